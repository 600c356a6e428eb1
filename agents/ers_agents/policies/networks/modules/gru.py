"""A gated recurrent unit (Cho and others, 2014)."""

from torch import Tensor, nn

from ers_agents.policies.networks.modules.sequence import FeedForward, SequenceModule
from ers_env.observation import ObservationSpec


class Gru(SequenceModule):
    """The memory holds each layer's hidden state."""

    def __init__(self, spec: ObservationSpec, width: int = 88, layers: int = 1) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(spec.size, width), nn.LayerNorm(width))
        self.gru = nn.GRU(width, width, layers, batch_first=True)
        self.read = FeedForward(width)  # The output block.
        self.memory_size = layers * width

    def run(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        state = memory.reshape(len(memory), -1, self.gru.hidden_size).transpose(0, 1).contiguous()
        hidden_states, next_state = self.gru(self.embed(observations), state)
        return self.read(hidden_states), next_state.transpose(0, 1).flatten(1)
