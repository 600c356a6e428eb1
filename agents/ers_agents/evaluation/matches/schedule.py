"""Playing a fixed list of games to completion.

Taking the first games to finish from an auto-resetting batch would be biased towards short games.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ers_agents.environments.opponents import PolicyWeights
from ers_agents.environments.seated_tables import SeatedTables
from ers_agents.evaluation.matches.kernel import (
    DRAW_FROM_POOL,
    OUTCOME,
    SCHEDULED_GAME,
    SLAP_COUNTS,
    play_games,
)
from ers_agents.execution.workers import Workers
from ers_agents.policies.policy import Policy
from ers_agents.policies.traits import get_traits
from ers_env.engine.jit.fields import Array
from ers_env.engine.rng import EVALUATION
from ers_env.errors import InputError
from ers_env.rules import Rules

MAX_GAMES = 100_000_000
# Job sizes are fixed, so that a policy receives the same batches for any number of workers.
_GAMES_PER_JOB = 5000
_COMPILED_GAMES_PER_JOB = 500  # Compiled networks are unbatched, and small jobs balance well.
_SEARCH_GAMES_PER_JOB = 50
_MAX_TABLES = 512


@dataclass(frozen=True)
class Schedule:
    """Games to play. Each seat has an index into `policy_pool`, or draws a policy from `pools`."""

    rules: Rules
    pools: Sequence[PolicyWeights]
    games: Array
    seed: int
    purpose: int = EVALUATION

    @property
    def policy_pool(self) -> list[Policy]:
        return list(dict.fromkeys(policy for pool in self.pools for policy in pool))

    @property
    def is_compiled(self) -> bool:
        return all(get_traits(policy).is_compiled for policy in self.policy_pool)

    @property
    def games_per_job(self) -> int:
        if any(policy.uses_forks for policy in self.policy_pool):
            return _SEARCH_GAMES_PER_JOB
        has_networks = self.is_compiled and any(
            get_traits(policy).packed for policy in self.policy_pool
        )
        return _COMPILED_GAMES_PER_JOB if has_networks else _GAMES_PER_JOB

    def replace_games(self, games: Array) -> Schedule:
        """Return a copy of this schedule with different `games`."""
        return replace(self, games=games)


class ScheduleResult(NamedTuple):
    outcomes: Array  # One for each game.
    slap_counts: Array  # One for each policy in `policy_pool`.


def make_games(
    deal_indices: Array, rotations: Array | int = 0, lineups: Array | None = None
) -> Array:
    games = np.zeros(len(deal_indices), SCHEDULED_GAME)
    games["deal"], games["rotation"], games["lineup"] = deal_indices, rotations, DRAW_FROM_POOL
    if lineups is not None:
        games["lineup"][:, : lineups.shape[-1]] = lineups
    return games


def make_tables(schedule: Schedule, num_tables: int = 1) -> SeatedTables:
    """Create tables with a policy in every seat, seeded with `schedule.seed`."""
    tables = SeatedTables(num_tables, schedule.rules, opponents=list(schedule.pools), learner=False)
    tables.configure_dealer(purpose=schedule.purpose)
    tables.set_seed(schedule.seed)
    return tables


def play_schedules(
    schedules: Sequence[Schedule], workers: Workers | None = None
) -> list[ScheduleResult]:
    """Play every schedule, split into jobs for `workers`."""
    if not isinstance(workers, Workers | None):
        raise InputError(
            f"workers must be an ers_agents.Workers, got {workers!r}; use Workers({workers!r})"
        )
    results = [_allocate_result(schedule) for schedule in schedules]
    job_slices = [
        (schedule, schedule_result, slice(start_index, start_index + games_per_job))
        for schedule, schedule_result in zip(schedules, results, strict=True)
        for games_per_job in [schedule.games_per_job]
        for start_index in range(0, len(schedule.games), games_per_job)
    ]
    jobs = [
        schedule.replace_games(schedule.games[game_slice]) for schedule, _, game_slice in job_slices
    ]
    releases_gil = all(schedule.is_compiled for schedule in schedules)
    for job_index, job_result in (workers or Workers(1)).iter_results(
        _play_job, jobs, releases_gil
    ):
        _, schedule_result, game_slice = job_slices[job_index]
        schedule_result.outcomes[game_slice] = job_result.outcomes
        schedule_result.slap_counts.view(np.int64)[:] += job_result.slap_counts.view(np.int64)
    return results


def _allocate_result(schedule: Schedule) -> ScheduleResult:
    return ScheduleResult(
        np.zeros(len(schedule.games), OUTCOME), np.zeros(len(schedule.policy_pool), SLAP_COUNTS)
    )


def _play_job(schedule: Schedule) -> ScheduleResult:
    tables = make_tables(
        schedule, 1 if schedule.is_compiled else min(_MAX_TABLES, len(schedule.games))
    )
    result, game_indices = _allocate_result(schedule), np.zeros(tables.num_tables, np.int64)
    policy_records = tables.launcher.policy_records._replace(networks=tables.policies.networks)
    outputs = tables.allocate_outputs()
    arguments = tables.launcher.state, policy_records, outputs, schedule.games, game_indices
    num_started, num_pending = play_games(*arguments, *result, 0)
    while num_pending:
        tables.policies.run_python_policies(tables)
        num_started, num_pending = play_games(*arguments, *result, num_started)
    return result
