"""The policies entered in a tournament."""

from collections.abc import Sequence

from ers_agents.evaluation.matches.schedule import (
    Schedule,
    ScheduleResult,
    make_games,
    play_schedules,
)
from ers_agents.execution.workers import Workers
from ers_agents.policies.loading.registry import PolicyLike, load
from ers_agents.policies.policy import Policy
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, validate_integer
from ers_env.rules import Rules

MAX_ENTRANTS = 64


def load_entrants(policies: Sequence[PolicyLike], min_count: int) -> list[Policy]:
    if isinstance(policies, str):
        raise InputError(f"policies must be a list, such as [{policies!r}], got {policies!r}")
    validate_integer("the number of entrants", len(policies), min_count, MAX_ENTRANTS)
    entrants = [load(policy) for policy in policies]
    names = [entrant.name for entrant in entrants]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"entrant names must be unique, got {duplicates[0]!r} more than once")
    return entrants


def play_lineups(
    entrants: Sequence[Policy],
    lineups: Array,
    deal_indices: Array,
    rules: Rules,
    seed: int,
    workers: Workers | None,
) -> ScheduleResult:
    """Play one game per row of `lineups`, which holds an index into `entrants` for each seat."""
    pools = [dict.fromkeys(entrants, 1.0)] * rules.seats
    (result,) = play_schedules(
        [Schedule(rules, pools, make_games(deal_indices, 0, lineups), seed)], workers
    )
    return result
