"""Packs MLP weights into the layout that compiled code reads."""

from collections.abc import Sequence

import numpy as np

from ers_agents.policies.networks.mlp_kernel import (
    MAX_LAYERS,
    MAX_WIDTH,
    MLP_SHAPE,
    TILE,
    PackedMlp,
)
from ers_env.engine.jit.fields import Array
from ers_env.engine.jit.simd import VECTOR_SIZE
from ers_env.utils.arrays import allocate_aligned

Layer = tuple[Array, Array]  # Weights in torch's shape, (outputs, inputs), and biases.


def pack_mlp(hidden_layers: Sequence[Layer], logit_layer: Layer) -> PackedMlp | None:
    """Return the packed MLP, or None if it is too large or has no hidden layer."""
    sizes = [size for weight, _ in hidden_layers for size in weight.shape]
    if not (0 < len(hidden_layers) <= MAX_LAYERS and max(sizes) <= MAX_WIDTH):
        return None
    shape, blocks = np.zeros(1, MLP_SHAPE), []
    shape["num_layers"] = len(hidden_layers)
    shape["input_size"] = input_size = hidden_layers[0][0].shape[1]
    for layer_index, (weight, bias) in enumerate(hidden_layers):
        shape["widths"][0, layer_index] = width = _pad_width(len(bias))
        block = np.zeros((1 + input_size, width), np.float32)
        block[: 1 + weight.shape[1], : len(bias)] = np.vstack([bias, weight.T])
        blocks += np.hsplit(block, range(TILE, width, TILE))
        input_size = width
    weight, bias = logit_layer
    blocks.append(logit_block := np.zeros(input_size + VECTOR_SIZE, np.float32))
    logit_block[: len(weight)], logit_block[input_size] = weight, bias
    return PackedMlp(shape, concatenate_aligned(blocks))


def concatenate_aligned(blocks: Sequence[Array]) -> Array:
    """Concatenate `blocks` with cache-line alignment, so a vector load spans the fewest lines."""
    output = allocate_aligned(sum(block.size for block in blocks), np.dtype(np.float32))
    return np.concatenate([block.ravel() for block in blocks], out=output)


def _pad_width(width: int) -> int:
    return -(-width // VECTOR_SIZE) * VECTOR_SIZE
