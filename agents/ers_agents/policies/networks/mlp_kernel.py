"""An MLP's forward pass, for a few observations at a time.

Most observation values and most ReLU outputs are zero, and the kernel skips them. Weights are
processed one tile at a time, which stays in the L1 cache while every row uses it. Unlike in a
matrix product, a row's result does not depend on the rest of its batch.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol

import numpy as np

from ers_env.engine.jit.compiler import (
    device_function,
    find_lowest_bit,
    inline_function,
    kernel,
    macro_function,
    make_stack_allocator,
)
from ers_env.engine.jit.fields import Array, Int32, Ints, RecordArray, make_dtype
from ers_env.engine.jit.simd import (
    VECTOR_SIZE,
    add_scaled,
    dot,
    load,
    nonzero,
    relu,
    store,
    zeros,
)

MAX_WIDTH, MAX_LAYERS = 512, 4
BATCH_SIZE = 64
# Inputs per tile (one bit each in an integer mask), and outputs per tile (held in registers).
TILE = 2 * VECTOR_SIZE
# The extra vector of padding prevents cache set conflicts between rows.
_ROW_STRIDE = 2 * MAX_WIDTH + VECTOR_SIZE


class MlpShape(Protocol):
    """The layout of one network in an array of weights.

    From `offset`, each hidden layer has a strip for each `TILE` of its outputs: a row of biases,
    then a row of weights for each input. The logit's weights and bias come last. Widths are
    padded with zeros to whole vectors.
    """

    offset: Int32
    input_size: Int32
    num_layers: Int32
    widths: Annotated[Ints, np.int32, MAX_LAYERS]


class Scratch(Protocol):
    """Working memory of the forward pass.

    Each layer reads one half of an `activations` row and writes the other. Observations go in the
    first half.
    """

    activations: Annotated[Array, np.float32, BATCH_SIZE * _ROW_STRIDE]
    # One bit per nonzero input.
    nonzero_masks: Annotated[Array, np.int64, (BATCH_SIZE, MAX_WIDTH // TILE)]
    logits: Annotated[Array, np.float32, BATCH_SIZE]


class _RowScratch(Protocol):
    """A single-row `Scratch`. A full batch would overflow a small thread stack."""

    activations: Annotated[Array, np.float32, _ROW_STRIDE]
    nonzero_masks: Annotated[Array, np.int64, (1, MAX_WIDTH // TILE)]
    logits: Annotated[Array, np.float32, 1]


MLP_SHAPE, SCRATCH = make_dtype(MlpShape), make_dtype(Scratch)
allocate_row_scratch: Callable[[], Scratch] = make_stack_allocator(make_dtype(_RowScratch))


class PackedMlp(NamedTuple):
    shape: Array  # A single `MlpShape` record.
    weights: Array


@macro_function
def get_input_buffer(shape: MlpShape, scratch: Scratch, row_index: int) -> Array:
    """Return the observation buffer of `row_index`, after zeroing the padding that follows it."""
    inputs = scratch.activations[np.uint64(row_index * _ROW_STRIDE) :]
    store(inputs, shape.input_size, zeros())
    return inputs


@device_function
def run_network(shape: MlpShape, weights: Array, scratch: Scratch, row_count: int) -> None:
    """Compute the logits of the first `row_count` rows of `scratch`."""
    activations = scratch.activations
    offset, input_size, source_offset = shape.offset, shape.input_size, 0
    for layer_index in range(shape.num_layers):
        width, target_offset = shape.widths[layer_index], MAX_WIDTH - source_offset
        _mark_nonzero_inputs(scratch, row_count, source_offset, input_size)
        for unit_index in range(0, width, TILE):
            strip = weights[offset + unit_index * (1 + input_size) :]
            output_offset = target_offset + unit_index
            # A constant `num_vectors` lets the compiler eliminate the second vector's code.
            if width - unit_index == VECTOR_SIZE:
                _apply_strip(1, strip, scratch, row_count, source_offset, input_size, output_offset)
            else:
                _apply_strip(2, strip, scratch, row_count, source_offset, input_size, output_offset)
        offset, input_size, source_offset = offset + (1 + input_size) * width, width, target_offset
    for row_index in range(row_count):
        logit: float = weights[offset + input_size]
        for unit_index in range(0, input_size, VECTOR_SIZE):
            features = load(activations, row_index * _ROW_STRIDE + source_offset + unit_index)
            logit += dot(features, load(weights, offset + unit_index))
        scratch.logits[row_index] = logit


@inline_function
def _mark_nonzero_inputs(
    scratch: Scratch, row_count: int, source_offset: int, input_size: int
) -> None:
    for row_index in range(row_count):
        for tile_start in range(0, input_size, TILE):
            input_offset = row_index * _ROW_STRIDE + source_offset + tile_start
            nonzero_mask = nonzero(load(scratch.activations, input_offset))
            if tile_start + VECTOR_SIZE < input_size:
                nonzero_mask |= (
                    nonzero(load(scratch.activations, input_offset + VECTOR_SIZE)) << VECTOR_SIZE
                )
            scratch.nonzero_masks[row_index, tile_start // TILE] = nonzero_mask


@inline_function
def _apply_strip(
    num_vectors: int,
    strip: Array,
    scratch: Scratch,
    row_count: int,
    source_offset: int,
    input_size: int,
    target_offset: int,
) -> None:
    """Compute `num_vectors` output vectors of a layer. Both offsets are within a scratch row."""
    width, high_offset = num_vectors * VECTOR_SIZE, (num_vectors - 1) * VECTOR_SIZE
    activations = scratch.activations
    for tile_start in range(0, input_size, TILE):
        for row_index in range(row_count):
            input_offset = row_index * _ROW_STRIDE + source_offset + tile_start
            output_offset = row_index * _ROW_STRIDE + target_offset
            if tile_start:
                low_vector = load(activations, output_offset)
                high_vector = load(activations, output_offset + high_offset)
            else:
                low_vector, high_vector = load(strip, 0), load(strip, high_offset)
            nonzero_mask = scratch.nonzero_masks[row_index, tile_start // TILE]
            while nonzero_mask:
                index = find_lowest_bit(nonzero_mask)
                nonzero_mask &= nonzero_mask - 1
                value = activations[input_offset + index]
                weight_offset = (1 + tile_start + index) * width
                low_vector = add_scaled(low_vector, load(strip, weight_offset), value)
                high_vector = add_scaled(
                    high_vector, load(strip, weight_offset + high_offset), value
                )
            if tile_start + TILE >= input_size:
                low_vector, high_vector = relu(low_vector), relu(high_vector)
            store(activations, output_offset, low_vector)
            store(activations, output_offset + high_offset, high_vector)


@kernel
def fill_logits(
    network: PackedMlp, scratches: RecordArray[Scratch], observations: Array, logits: Array
) -> None:
    shape, scratch = network.shape[0], scratches[0]
    for batch_start in range(0, len(observations), BATCH_SIZE):
        row_count = min(BATCH_SIZE, len(observations) - batch_start)
        for row_index in range(row_count):
            inputs = get_input_buffer(shape, scratch, row_index)
            observation = observations[batch_start + row_index]
            for index in range(shape.input_size):
                inputs[index] = observation[index]
        run_network(shape, network.weights, scratch, row_count)
        for row_index in range(row_count):
            logits[batch_start + row_index] = scratch.logits[row_index]
