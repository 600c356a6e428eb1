"""Rewards. Each is the difference of an integer score, so rounding errors do not accumulate."""

import numpy as np

from ers_env.engine.bit_masks import has_bit
from ers_env.engine.cards import AVERAGE_WORTH
from ers_env.engine.jit.compiler import inline_function
from ers_env.engine.records import NO_SEAT, PILE, EpisodeStats, Game, RuleRow

REWARDS = ("cards", "win", "worth")
CARDS, WIN, WORTH = range(len(REWARDS))


@inline_function
def compute_score(game: Game, rules: RuleRow, reward_type: int, seat_index: int) -> tuple[int, int]:
    """Return `(score, scale)` for a seat. A score increase of `scale` is a reward of 1."""
    if reward_type == CARDS:
        return game.stack_sizes[seat_index], game.dealt
    is_active = has_bit(seat_index, game.active_mask)
    if reward_type == WORTH:  # The seat's stack plus an equal fraction of the pile.
        scaled_worth = game.worth[seat_index] * rules.seats + game.worth[PILE]
        return scaled_worth * is_active, AVERAGE_WORTH * rules.seats * game.dealt
    num_rivals, is_decided = rules.seats - 1, game.winner != NO_SEAT or not is_active
    return num_rivals if game.winner == seat_index else -1 * is_decided, num_rivals


@inline_function
def compute_reward(
    stats: EpisodeStats, game: Game, rules: RuleRow, reward_type: int, seat_index: int
) -> np.float32:
    score, scale = compute_score(game, rules, reward_type, seat_index)
    reward = np.float32(score - stats.rewarded_score) / np.float32(scale)
    stats.rewarded_score = score
    stats.episode_return += reward  # type: ignore[assignment]
    return reward
