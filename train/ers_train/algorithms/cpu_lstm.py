"""A CPU LSTM over full sequences, which makes training about 19% faster than `nn.LSTM`.

Matrix products use torch. The elementwise gate operations are one compiled kernel per direction;
trained policies use the same forward kernel for inference.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ers_agents.policies.networks.lstm_kernel import apply_gates, gates_backward


def unroll_lstm(lstm: nn.LSTM, observations: Tensor, memory: Tensor) -> Tensor:
    """Return the hidden states for `observations` of shape (rows, ticks, observation_size)."""
    input_weight, hidden_weight, *biases = lstm.parameters()
    inputs = observations.transpose(0, 1).contiguous()
    hidden: Tensor = _Lstm.apply(inputs, memory, input_weight, hidden_weight, sum(biases))
    return hidden.transpose(0, 1)


class _Lstm(torch.autograd.Function):
    """Tensors are time-major. `inputs` and the initial `memory` get no gradient."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, memory: Tensor, input_weight: Tensor, hidden_weight: Tensor,
        bias: Tensor,
    ) -> Tensor:  # fmt: skip
        (num_ticks, num_rows, _), (_, width) = inputs.shape, hidden_weight.shape
        gates, hidden_weight_transposed = inputs @ input_weight.T, hidden_weight.T.contiguous()
        memories = torch.empty(1 + num_ticks, *memory.shape)
        hidden = torch.empty(1 + num_ticks, num_rows, width)
        memories[0], hidden[0] = memory, memory[:, :width]
        gate_rows, memory_rows, hidden_rows = gates.numpy(), memories.numpy(), hidden.numpy()
        gates_and_states = zip(gates.unbind(), hidden.unbind(), strict=False)
        for tick, (tick_gates, hidden_state) in enumerate(gates_and_states):
            tick_gates.addmm_(hidden_state, hidden_weight_transposed)
            memory_rows[tick + 1] = memory_rows[tick]
            apply_gates(gate_rows[tick], bias.numpy(), memory_rows[tick + 1], hidden_rows[tick + 1])
        ctx.save_for_backward(inputs, hidden_weight, gates, hidden)
        ctx.memories = memory_rows
        return hidden[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, hidden_weight, gates, hidden = ctx.saved_tensors
        state_grads = gradients[0].clone(memory_format=torch.contiguous_format)
        gate_rows, state_grad_rows, memories = gates.numpy(), state_grads.numpy(), ctx.memories
        cell_grad = np.zeros_like(state_grad_rows[0])
        gates_by_tick, state_grads_by_tick = gates.unbind(), state_grads.unbind()
        for tick in reversed(range(len(gates))):
            old_memory, new_memory = memories[tick : tick + 2]
            gates_backward(
                gate_rows[tick], old_memory, new_memory, state_grad_rows[tick], cell_grad
            )
            if tick:
                state_grads_by_tick[tick - 1].addmm_(gates_by_tick[tick], hidden_weight)
        gate_grads = gates.flatten(0, 1)
        weight_grads = (gate_grads.T @ tensor.flatten(0, 1) for tensor in (inputs, hidden[:-1]))
        return None, None, *weight_grads, gate_grads.sum(0)
