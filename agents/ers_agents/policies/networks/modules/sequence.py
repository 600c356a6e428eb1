"""Shared components of the reference modules. None of them is specific to the game."""

import torch
from torch import Tensor, nn


class SequenceModule(nn.Module):
    """Subclasses implement `run`. The features from `run` are appended to the observation."""

    def run(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return features for (rows, ticks, size) observations, and the final memory."""
        raise NotImplementedError

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        features, memory = self.run(observations[:, None], memory)
        return torch.cat([observations, features[:, 0]], -1), memory

    def unroll(self, observations: Tensor, memory: Tensor) -> Tensor:
        return torch.cat([observations, self.run(observations, memory)[0]], -1)


class FeedForward(nn.Module):
    """A residual MLP applied to each tick independently."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)  # type: ignore[no-any-return]


class GatedFeedForward(nn.Module):
    """ReGLU (Shazeer, 2020). It multiplies pairs of units, so it learns comparisons faster."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_width, self.norm = 3 * width // 2, nn.LayerNorm(width)
        # `inward` is the up projection; `outward` is the down projection.
        self.gate, self.inward = nn.Linear(width, hidden_width), nn.Linear(width, hidden_width)
        self.outward = nn.Linear(hidden_width, width)

    def forward(self, features: Tensor) -> Tensor:
        normed = self.norm(features)
        return features + self.outward(self.gate(normed).relu() * self.inward(normed))  # type: ignore[no-any-return]
