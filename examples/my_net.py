"""A custom network. Train it with: ers train configs/own_network.yaml"""

import torch
from torch import nn

WIDTH = 64


class Net(nn.Module):
    """An LSTM whose output is concatenated with the observation."""

    memory_size = 2 * WIDTH  # Floats of state per seat, zeroed at the start of each game.

    def __init__(self, spec):
        super().__init__()
        self.lstm = nn.LSTM(spec.size, WIDTH, batch_first=True)

    def forward(self, observations, memory):
        """Map (rows, spec.size) and (rows, memory_size) to one tick's features and new memory."""
        features, state = self.run_lstm(observations[:, None], memory)
        return features[:, 0], torch.cat(state, dim=-1)[0]

    def unroll(self, observations, memory):
        """Process many ticks at once. Optional, but trains faster than `forward` in a loop."""
        features, _ = self.run_lstm(observations, memory)
        return features

    def run_lstm(self, observations, memory):
        state = [part.contiguous() for part in memory[None].chunk(2, dim=-1)]
        outputs, state = self.lstm(observations, state)
        return torch.cat([observations, outputs], dim=-1), state
