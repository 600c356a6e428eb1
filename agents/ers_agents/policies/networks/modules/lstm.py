"""A long short-term memory (Hochreiter and Schmidhuber, 1997)."""

import torch
from torch import Tensor, nn

from ers_agents.policies.networks.modules.sequence import FeedForward, SequenceModule
from ers_env.observation import ObservationSpec


class Lstm(SequenceModule):
    """The memory holds each layer's hidden state, followed by each layer's cell state."""

    def __init__(self, spec: ObservationSpec, width: int = 80, layers: int = 1) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(spec.size, width), nn.LayerNorm(width))
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)
        self.read = FeedForward(width)  # The output block.
        self.memory_size = 2 * layers * width

    def run(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        state = memory.reshape(len(memory), -1, self.lstm.hidden_size).transpose(0, 1).contiguous()
        hidden_states, next_state = self.lstm(self.embed(observations), state.chunk(2))
        return self.read(hidden_states), torch.cat(next_state).transpose(0, 1).flatten(1)
