"""Checkpoint selection, on deals that are used for neither training nor reported results."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ers_agents.evaluation.matches.schedule import Schedule, make_games, play_schedules
from ers_agents.policies.policy import Policy
from ers_env.engine.rng import VALIDATION
from ers_env.rules import Rules
from ers_train.config.train_config import TrainConfig
from ers_train.runs.run_directory import Point

_SIGNIFICANCE_MARGIN = 2  # Standard errors.


def validate_policy(
    policy: Policy, opponents: Sequence[Policy], config: TrainConfig
) -> dict[str, float]:
    """Return the greedy win rate against each opponent, over all of `config.table_rules`."""
    num_games = -(-config.validation_games // len(config.table_rules))
    repeat_counts = Counter(config.table_rules)  # Rules that the mix repeats get more deals.
    schedules = [
        _make_schedule(policy, opponents, rules, num_games * repeat_count, config)
        for rules, repeat_count in repeat_counts.items()
    ]
    win_flags = [
        result.outcomes["winner"].reshape(len(opponents), -1) == 0
        for result in play_schedules(schedules)
    ]
    rates = np.hstack(win_flags).mean(axis=1)
    return {opponent.name: rate for opponent, rate in zip(opponents, rates.tolist(), strict=True)}


def _make_schedule(
    policy: Policy, opponents: Sequence[Policy], rules: Rules, num_games: int, config: TrainConfig
) -> Schedule:
    """Put all opponents in one schedule, so that the network runs on large batches."""
    game_indices = np.arange(num_games * len(opponents))
    lineups = np.zeros((len(game_indices), rules.seats), int)
    lineups[:, 1:] = 1 + game_indices[:, None] // num_games
    pools = [dict.fromkeys([policy, *opponents], 1.0)] * rules.seats
    return Schedule(rules, pools, make_games(game_indices, 0, lineups), config.seed, VALIDATION)


def is_best(points: Sequence[Point], config: TrainConfig) -> bool:
    """Whether to select the newest checkpoint: true unless an older one is significantly better.

    Selecting the maximum score would mostly select noise, and discard a better-trained policy.
    """
    newest_win_rate, best_win_rate = points[-1].mean, max(point.mean for point in points)
    num_games = config.validation_games * len(config.opponents)
    standard_error = math.sqrt(
        (newest_win_rate * (1 - newest_win_rate) + best_win_rate * (1 - best_win_rate)) / num_games
    )
    return newest_win_rate >= best_win_rate - _SIGNIFICANCE_MARGIN * standard_error
