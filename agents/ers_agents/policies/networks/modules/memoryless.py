"""The experimental control: a network that uses only the current observation."""

import torch
from torch import Tensor, nn

from ers_agents.policies.networks.modules.sequence import FeedForward
from ers_env.observation import ObservationSpec


class Memoryless(nn.Module):
    def __init__(self, spec: ObservationSpec, width: int = 80, layers: int = 3) -> None:
        super().__init__()
        blocks = (FeedForward(width) for _ in range(layers))
        self.layers = nn.Sequential(nn.Linear(spec.size, width), *blocks, nn.LayerNorm(width))

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([observations, self.layers(observations)], -1), memory
