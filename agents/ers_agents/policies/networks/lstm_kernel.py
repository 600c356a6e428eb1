"""The elementwise part of an LSTM, fused into one pass instead of about a dozen in NumPy."""

import numpy as np

from ers_env.engine.jit.compiler import inline_function, kernel
from ers_env.engine.jit.fields import Array

GATES = 4
INPUT_GATE, FORGET_GATE, CANDIDATE, OUTPUT_GATE = range(GATES)  # In torch's order.

# Lambert's continued fraction for tanh, truncated at float32 precision.
_TANH_INPUT_LIMIT = np.float32(9)
_NUM_TERMS = 7


def _compute_tanh_coefficients(num_terms: int) -> tuple[Array, Array]:
    """Return the numerator and denominator of `tanh(x) / x` in `x * x`, highest power first."""
    square, numerator, denominator = np.poly1d([1, 0]), np.poly1d([0]), np.poly1d([1])
    for odd_term in range(4 * num_terms - 3, 0, -2):
        numerator, denominator = denominator, odd_term * denominator + square * numerator
    polynomials = numerator, denominator
    return tuple(
        (polynomial.coeffs / denominator(0)).astype(np.float32) for polynomial in polynomials
    )


_NUMERATOR, _DENOMINATOR = _compute_tanh_coefficients(_NUM_TERMS)
_HALF, _ONE = np.float32(0.5), np.float32(1)


@inline_function
def _compute_tanh(value: np.float32) -> np.float32:
    """Approximate tanh by a rational function, which unlike a tanh call can be vectorised."""
    x = min(max(value, -_TANH_INPUT_LIMIT), _TANH_INPUT_LIMIT)
    square, numerator, denominator = x * x, np.float32(0), np.float32(0)
    for term_index in range(_NUM_TERMS):
        numerator = numerator * square + _NUMERATOR[term_index]
        denominator = denominator * square + _DENOMINATOR[term_index]
    return x * numerator / denominator


@inline_function
def _compute_sigmoid(value: np.float32) -> np.float32:
    return _HALF + _HALF * _compute_tanh(_HALF * value)


@inline_function
def _split_gates(gates: Array) -> tuple[Array, Array, Array, Array]:
    width = len(gates) // GATES
    return (
        gates[INPUT_GATE * width : FORGET_GATE * width],
        gates[FORGET_GATE * width : CANDIDATE * width],
        gates[CANDIDATE * width : OUTPUT_GATE * width],
        gates[OUTPUT_GATE * width :],
    )


@inline_function
def _apply_activations(gates: Array, bias: Array) -> None:
    """Add `bias` and activate `gates` in place. Each loop uses few arrays, so it vectorises."""
    for index in range(len(gates)):
        gates[index] += bias[index]
    input_gate, forget_gate, candidate, output_gate = _split_gates(gates)
    for index in range(len(input_gate)):
        input_gate[index] = _compute_sigmoid(input_gate[index])
        forget_gate[index] = _compute_sigmoid(forget_gate[index])
    for index in range(len(output_gate)):
        candidate[index] = _compute_tanh(candidate[index])
        output_gate[index] = _compute_sigmoid(output_gate[index])


@kernel
def apply_gates(gates: Array, bias: Array, memory: Array, hidden: Array) -> None:
    """Update `memory`, whose rows are (hidden state, cell), and copy the state to `hidden`.

    `gates` is overwritten with the activations, which the backward pass needs.
    """
    width = hidden.shape[1]
    for row_index in range(len(memory)):
        _apply_activations(gates[row_index], bias)
        input_gate, forget_gate, candidate, output_gate = _split_gates(gates[row_index])
        hidden_state, cell = memory[row_index, :width], memory[row_index, width:]
        for index in range(width):
            cell[index] = forget_gate[index] * cell[index] + input_gate[index] * candidate[index]
        for index in range(width):
            hidden_state[index] = hidden[row_index, index] = output_gate[index] * _compute_tanh(
                cell[index]
            )


@kernel
def gates_backward(
    gates: Array,
    memory_before: Array,
    memory_after: Array,
    state_gradients: Array,
    cell_gradients: Array,
) -> None:
    """Replace one tick's activated gates by the gradients of their inputs.

    `memory_before` and `memory_after` are the tick's input and output memory. `cell_gradients` is
    overwritten with the gradients for the previous tick.
    """
    width = state_gradients.shape[1]
    for row_index in range(len(gates)):
        input_gate, forget_gate, candidate, output_gate = _split_gates(gates[row_index])
        state_grad, cell_grad = state_gradients[row_index], cell_gradients[row_index]
        old_cell, cell = memory_before[row_index, width:], memory_after[row_index, width:]
        for index in range(width):
            tanh_cell, gated_grad = (
                _compute_tanh(cell[index]),
                state_grad[index] * output_gate[index],
            )
            cell_grad[index] += gated_grad * (_ONE - tanh_cell * tanh_cell)
            output_gate[index] = gated_grad * tanh_cell * (_ONE - output_gate[index])
        for index in range(width):
            gated_grad, activation = cell_grad[index] * input_gate[index], candidate[index]
            input_gate[index] = gated_grad * activation * (_ONE - input_gate[index])
            candidate[index] = gated_grad * (_ONE - activation * activation)
        for index in range(width):
            cell_grad[index] *= forget_gate[index]
            forget_gate[index] = cell_grad[index] * old_cell[index] * (_ONE - forget_gate[index])
