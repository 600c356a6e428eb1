"""A causal transformer over a sliding window, with rotary positions (Su and others, 2021).

A token is the concatenation of the last `stride` observations. A token is processed every `stride`
ticks, starting at the first tick. Between tokens, the features of the last token are reused.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ers_agents.policies.networks.modules.sequence import FeedForward, GatedFeedForward
from ers_env.errors import validate_integer
from ers_env.observation import ObservationSpec

_BLOCK_SIZE = 64  # Queries per attention block; a block uses the keys visible to any of them.


class _Memory(NamedTuple):
    """Tensor views of the parts of `memory`."""

    tick_count: Tensor
    pending_observations: Tensor  # The observations that the next token starts with.
    features: Tensor  # The output features of the last token.
    kv_caches: tuple[Tensor, ...]  # Each layer's ring buffer of keys and values.


class _Block(NamedTuple):
    key_slice: slice
    bias: Tensor | None  # -inf for masked keys; None for causal attention.


class Transformer(nn.Module):
    def __init__(
        self, spec: ObservationSpec, width: int = 48, layers: int = 4, heads: int = 3,
        window: int = 128, stride: int = 1, gated: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if width % (2 * heads):
            raise ValueError(f"width must be a multiple of 2 * heads = {2 * heads}, got {width}")
        self.window = validate_integer("window", window, 1)
        self.stride, self.rotary_pair_count = (
            validate_integer("stride", stride, 1),
            width // heads // 2,
        )
        self.embed, self.norm = nn.Linear(stride * spec.size, width), nn.LayerNorm(width)
        self.layers: Any = nn.ModuleList(_Layer(width, heads, gated) for _ in range(layers))
        self.kv_cache_shape = layers, 2, heads, window, width // heads
        self.part_sizes = [1, (stride - 1) * spec.size, width, layers * 2 * window * width]
        self.memory_size = sum(self.part_sizes)

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run one tick. `memory` is updated in place, since only one slot per cache changes."""
        state = self._split_memory(memory)
        tokens = torch.cat([state.pending_observations, observations], -1)
        if (is_token_due := state.tick_count % self.stride == 0).any():
            features = self._process_token(tokens, self._count_tokens(state), state.kv_caches)
            state.features.copy_(features.where(is_token_due, state.features))
        state.pending_observations.copy_(tokens[:, observations.shape[1] :])
        state.tick_count.add_(1)
        return torch.cat([observations, state.features], -1), memory

    def _process_token(
        self, tokens: Tensor, positions: Tensor, kv_caches: tuple[Tensor, ...]
    ) -> Tensor:
        """Cache the keys and values of one token per row, and return its output features.

        A row whose token is not yet due writes to the slot that its next token overwrites.
        """
        row_indices = torch.arange(len(positions), device=positions.device)
        slot_indices = positions[:, 0] % self.window
        slot_count = min(int(positions.max()) + 1, self.window)
        bias = _make_attention_bias(
            torch.arange(slot_count, device=positions.device) <= positions[:, None, None]
        )
        features, rotations = self.embed(tokens[:, None]), self.compute_rotations(positions)
        for layer, kv_cache in zip(self.layers, kv_caches, strict=True):
            queries, *keys_and_values = layer.project(features, rotations)
            kv_cache[row_indices, :, :, slot_indices] = torch.stack(keys_and_values, 1)[..., 0, :]
            keys, values = kv_cache[..., :slot_count, :].unbind(1)
            features = layer(features, _compute_attention(queries, keys, values, bias))
        return self.norm(features[:, 0])  # type: ignore[no-any-return]

    def unroll(self, observations: Tensor, memory: Tensor) -> Tensor:
        state = self._split_memory(memory)
        if self.stride == 1:
            return torch.cat([observations, self._process_tokens(observations, state)], -1)
        row_count, tick_count, observation_size = observations.shape
        tick_indices = torch.arange(tick_count, device=memory.device)
        row_indices = torch.arange(row_count, device=memory.device)[:, None]
        ticks_until_next_token = -state.tick_count.long()
        ticks_until_next_token %= self.stride
        token_tick_indices = (ticks_until_next_token + tick_indices[:: self.stride]).clamp(
            max=tick_count - 1
        )
        flat_observations = torch.cat(
            [state.pending_observations.flatten(1), observations.flatten(1)], 1
        )
        tokens = flat_observations.unfold(1, self.stride * observation_size, observation_size)[
            row_indices, token_tick_indices
        ]
        features = torch.cat([state.features[:, None], self._process_tokens(tokens, state)], 1)
        token_indices = (tick_indices - ticks_until_next_token) // self.stride + 1
        return torch.cat([observations, features[row_indices, token_indices]], -1)

    def _process_tokens(self, tokens: Tensor, state: _Memory) -> Tensor:
        start_position = self._count_tokens(state)
        positions = start_position + torch.arange(tokens.shape[1], device=start_position.device)
        slot_count = min(int(start_position.max()), self.window)
        block_size, blocks = self._make_blocks(start_position, positions, slot_count)
        features, rotations = self.embed(tokens), self.compute_rotations(positions)
        for layer, kv_cache in zip(self.layers, state.kv_caches, strict=True):
            queries, *keys_and_values = layer.project(features, rotations)
            if slot_count:
                cached_and_new = zip(
                    kv_cache[..., :slot_count, :].unbind(1), keys_and_values, strict=True
                )
                keys_and_values = [torch.cat(parts, -2) for parts in cached_and_new]
            keys, values = keys_and_values
            attended = [
                _compute_attention(
                    block_queries, keys[..., key_slice, :], values[..., key_slice, :], bias
                )
                for block_queries, (key_slice, bias) in zip(
                    queries.split(block_size, -2), blocks, strict=True
                )
            ]
            features = layer(features, torch.cat(attended, 1))
        return self.norm(features)  # type: ignore[no-any-return]

    def _make_blocks(
        self, start_position: Tensor, positions: Tensor, slot_count: int
    ) -> tuple[int, list[_Block]]:
        """Return the block size and each block's keys: ring buffer slots, then new tokens."""
        token_count = positions.shape[1]
        if not slot_count and token_count <= self.window:
            return token_count, [_Block(slice(token_count), None)]
        cached_positions = (
            start_position
            - 1
            - (start_position - 1 - torch.arange(slot_count, device=start_position.device))
            % self.window
        )
        key_positions, blocks = torch.cat([cached_positions, positions], 1), []
        for block_start in range(0, token_count, _BLOCK_SIZE):
            first_key_index = (
                slot_count + block_start - self.window if block_start >= self.window else 0
            )
            key_slice = slice(first_key_index, slot_count + block_start + _BLOCK_SIZE)
            block_key_positions = key_positions[:, None, None, key_slice]
            ages = (
                positions[:, None, block_start : block_start + _BLOCK_SIZE, None]
                - block_key_positions
            )
            blocks.append(
                _Block(
                    key_slice,
                    _make_attention_bias(
                        (block_key_positions >= 0) & (ages >= 0) & (ages < self.window)
                    ),
                )
            )
        return _BLOCK_SIZE, blocks

    def _split_memory(self, memory: Tensor) -> _Memory:
        tick_count, pending_observations, features, kv_caches = torch.split(
            memory, self.part_sizes, 1
        )
        layer_caches = torch.unflatten(kv_caches, 1, self.kv_cache_shape).unbind(1)
        return _Memory(tick_count, pending_observations, features, layer_caches)

    def _count_tokens(self, state: _Memory) -> Tensor:
        return (state.tick_count.long() + self.stride - 1) // self.stride

    def compute_rotations(self, positions: Tensor) -> Tensor:
        """Return the rotary embedding of each position, for each pair of head dimensions."""
        frequencies = self.window ** -torch.linspace(
            0, 1, self.rotary_pair_count, device=positions.device
        )
        return torch.exp(1j * positions[..., None] * frequencies)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, gated: bool) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.feed_forward = GatedFeedForward(width) if gated else FeedForward(width)
        # `inward` is the query/key/value projection; `outward` is the output projection.
        self.inward, self.outward = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def project(self, features: Tensor, rotations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return queries, keys and values, each with shape (rows, heads, tokens, head size)."""
        parts = self.inward(self.norm(features)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        return _rotate_vectors(queries, rotations), _rotate_vectors(keys, rotations), values

    def forward(self, features: Tensor, attended: Tensor) -> Tensor:
        return self.feed_forward(features + self.outward(attended))  # type: ignore[no-any-return]


def _compute_attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
) -> Tensor:
    """Return the concatenated head outputs, with shape (rows, tokens, width)."""
    attended = scaled_dot_product_attention(queries, keys, values, bias, is_causal=bias is None)
    return attended.transpose(1, 2).flatten(2)


def _make_attention_bias(is_visible: Tensor) -> Tensor:
    return torch.where(is_visible, 0, -torch.inf)


def _rotate_vectors(vectors: Tensor, rotations: Tensor) -> Tensor:
    pairs = torch.view_as_complex(torch.unflatten(vectors, -1, (-1, 2)))
    return torch.view_as_real(pairs * rotations[:, None]).flatten(-2)
