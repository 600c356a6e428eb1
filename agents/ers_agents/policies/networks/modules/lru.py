"""A linear recurrent unit (Orvieto and others, 2023).

The initialization is the paper's. docs/networks.md lists the differences in the parameters.
"""

import math

import torch
from torch import Tensor, nn

from ers_agents.policies.networks.modules.sequence import FeedForward, SequenceModule
from ers_env.observation import ObservationSpec

# Bounds of the initial eigenvalues.
_MIN_RADIUS, _MAX_RADIUS, _MAX_PHASE = 0.5, 0.99, math.pi / 2


class Lru(SequenceModule):
    """The memory holds `width` complex numbers per layer."""

    def __init__(self, spec: ObservationSpec, width: int = 56, layers: int = 3) -> None:
        super().__init__()
        self.embed, self.norm = nn.Linear(spec.size, width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layers))
        self.memory_size = layers * 2 * width

    def run(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        features, states = self.embed(observations), []
        for layer, state in zip(self.layers, memory.chunk(len(self.layers), 1), strict=True):
            features, next_state = layer(features, state)
            states.append(next_state)
        return self.norm(features), torch.cat(states, 1)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        squared_radii = torch.empty(width).uniform_(_MIN_RADIUS**2, _MAX_RADIUS**2)
        # The initial eigenvalues are uniform over the annulus between the two radii.
        self.log_decay = nn.Parameter((-squared_radii.log() / 2).log())
        self.angle = nn.Parameter(_MAX_PHASE * torch.rand(width))
        self.norm, self.feed_forward = nn.LayerNorm(width), FeedForward(width)
        # `write` is the input projection; `read` is the output projection.
        self.write, self.read = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        nn.init.normal_(self.write.weight, std=(2 * width) ** -0.5)
        nn.init.normal_(self.read.weight, std=width**-0.5)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        eigenvalues = torch.complex(-self.log_decay.exp(), self.angle).exp()
        # `gain` normalizes slowly decaying states.
        gain = (1 - eigenvalues.abs() ** 2).clamp(min=1e-6).sqrt()
        current_state, states = _to_complex(state), []
        for tick_input in (gain * _to_complex(self.write(self.norm(features)))).unbind(1):
            states.append(current_state := torch.addcmul(tick_input, eigenvalues, current_state))
        state_sequence = torch.view_as_real(torch.stack(states, 1)).flatten(-2)
        return self.feed_forward(features + self.read(state_sequence)), state_sequence[:, -1]


def _to_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(torch.unflatten(pairs, -1, (-1, 2)).contiguous())
