"""Counter-based RNG: draws are hashes of a game's key, independent of batching and threading."""

import numpy as np

from ers_env.engine.jit.compiler import inline_function
from ers_env.engine.records import MAX_SEATS, Game

# A game's key includes its purpose, so evaluation never reuses a training deal, and a fork never
# reuses the random draws of a real game.
TRAINING, VALIDATION, EVALUATION, FORKING = range(4)

# RNG stream IDs. Seat i uses `SLAP_TIME_STREAM + i` and `POLICY_STREAM + i`, so its draws are
# independent of the other seats.
RULES_STREAM, LINEUP_STREAM, DEAL_STREAM, SHUFFLE_STREAM, SLAP_TIME_STREAM = range(5)
POLICY_STREAM = SLAP_TIME_STREAM + MAX_SEATS

# The constants of SplitMix64 (Steele, Lea and Flood, 2014; Stafford's variant 13).
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_LOW_32_BITS_MASK = 2**32 - 1  # Bits 0 to 31 are set.
_FLOAT32_STEPS = 2**24


@inline_function
def hash_combine(key: int, value: int) -> int:
    """Hash `value` into `key` and return 64 pseudorandom bits."""
    bits = np.uint64(key) + _GAMMA * np.uint64(value) + _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return int(np.int64(bits ^ (bits >> np.uint64(31))))


@inline_function
def make_game_key(purpose: int, seed: int, table_index: int, episode_index: int) -> int:
    return hash_combine(
        hash_combine(hash_combine(hash_combine(0, purpose), seed), table_index), episode_index
    )


@inline_function
def draw_bits(game: Game, stream_id: int, position: int) -> int:
    """Return the 64 bits at `position` in the game's stream `stream_id`."""
    return hash_combine(game.key, (stream_id << 32) + position)


@inline_function
def sample_below(bits: int, limit: int) -> int:
    """Return an integer in [0, `limit`), from the low 32 bits of `bits`."""
    return ((bits & _LOW_32_BITS_MASK) * limit) >> 32


@inline_function
def sample_uniform(bits: int) -> float:
    """Return a float in [0, 1) that is exactly representable as float32."""
    return bits % _FLOAT32_STEPS / _FLOAT32_STEPS
