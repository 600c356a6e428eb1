"""One policy against opponents, on a fixed list of deals, each played from every seat."""

import copy
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ers_agents.environments.opponents import Opponents, describe_pools, load_pools
from ers_agents.evaluation.intervals import compute_win_rate_interval
from ers_agents.evaluation.matches.results import Evaluation
from ers_agents.evaluation.matches.schedule import (
    MAX_GAMES,
    Schedule,
    ScheduleResult,
    make_games,
    play_schedules,
)
from ers_agents.evaluation.result import SlapStats
from ers_agents.execution.workers import Workers
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_env.engine.records import NO_SEAT
from ers_env.engine.rng import EVALUATION
from ers_env.errors import validate_integer
from ers_env.rules import Rules, RulesLike, make_rules
from ers_env.rules.keywords import RuleKeywords

DEFAULT_GAMES = 10_000


def evaluate(
    policy: PolicyLike,
    against: Opponents = "reflex",
    games: int = DEFAULT_GAMES,
    *,
    rules: RulesLike = "standard",
    seed: int = 0,
    workers: Workers | None = None,
    **overrides: Unpack[RuleKeywords],
) -> Evaluation:
    """Estimate a policy's win rate.

    Args:
        policy: A policy or its name.
        against: Its opponents: one for every other seat, a list with one for each, or a mapping of
            policies to the weights by which they are drawn.
        games: The number of games, rounded up so that each deal is played from every seat.
        rules: A preset's name, a YAML file, a mapping of fields, or `Rules`.
        seed: The seed of the deals.
        workers: The workers that play the games. The default is the current process.

    Returns:
        An `Evaluation`, which prints as one sentence.
    """
    schedule = schedule_match(policy, against, make_rules(rules, **overrides), games, seed)
    return evaluate_all([schedule], workers)[0]


def schedule_match(
    policy: PolicyLike,
    against: Opponents,
    rules: Rules,
    games: int,
    seed: int,
    purpose: int = EVALUATION,
) -> Schedule:
    """Schedule `games` games, replaying each deal with the stacks rotated.

    `policy` stays in seat 0, so it keeps that seat's latency.
    """
    num_deals = -(-validate_integer("games", games, 1, MAX_GAMES) // rules.players)
    scheduled_games = make_games(*np.divmod(np.arange(num_deals * rules.players), rules.players))
    # Copy the policy, so that its slaps are counted separately if it is also an opponent.
    pools = [{copy.copy(load(policy)): 1.0}, *load_pools(against, rules.seats - 1)]
    return Schedule(rules, pools, scheduled_games, validate_integer("seed", seed, 0), purpose)


def evaluate_all(schedules: Sequence[Schedule], workers: Workers | None = None) -> list[Evaluation]:
    return list(map(summarize_match, schedules, play_schedules(schedules, workers), strict=True))


def summarize_match(schedule: Schedule, result: ScheduleResult) -> Evaluation:
    rules, outcomes, policy = schedule.rules, result.outcomes, schedule.policy_pool[0]
    won = outcomes["winner"] == 0
    opponents = schedule.policy_pool[1:]
    untrained_fields = [
        field for opponent in opponents for field in opponent.untrained_rules(rules)
    ]
    return Evaluation(
        policy=policy.name,
        opponent=describe_pools(schedule.pools[1:]),
        games=len(won),
        wins=int(won.sum()),
        truncated=int((outcomes["winner"] == NO_SEAT).sum()),
        win_rate=float(won.mean()),
        ci95=compute_win_rate_interval(won.reshape(-1, rules.players).mean(axis=1)),
        fair_share=1 / rules.players,
        mean_ticks=float(outcomes["ticks"].mean()),
        mean_flips=float(outcomes["flips"].mean()),
        slaps=SlapStats.from_counts(result.slap_counts[0]),
        unseen_patterns=policy.unseen_patterns(rules),
        untrained_rules=policy.untrained_rules(rules),
        opponents_untrained_rules=tuple(dict.fromkeys(untrained_fields)),
        rules=rules,
        seed=schedule.seed,
    )
