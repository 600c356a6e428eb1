"""A policy's views and actions on each card of recorded games."""

from typing import NamedTuple

import numpy as np

from ers_agents.environments.opponents import Opponents
from ers_agents.evaluation.recording.recorder import Recorder
from ers_agents.policies.policy import Policy
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import BY_SLAP, MAX_SEATS, OBSERVER, SLAP
from ers_env.observation import PrivilegedFeatures
from ers_env.rules import Rules, make_rules

MAX_RECORDED_GAMES = 500
_MAX_TICKS_PER_GAME = 1000  # Keeps an endless game from dominating the sample.


class Decisions(NamedTuple):
    """A policy's decisions on flip ticks, and on show ticks that follow no risk slap by it."""

    flip_views: Array  # The view on each flip tick, including beliefs.
    risk_slaps: Array
    won: Array  # For each flip, whether a risk slap by the policy took the pile.
    show_views: Array
    reflex_slaps: Array


def record_decisions(
    policy: Policy, against: Opponents, rules: Rules, num_games: int, seed: int
) -> Decisions:
    num_games = min(num_games, MAX_RECORDED_GAMES)
    rules = make_rules(rules, max_cycles=min(rules.max_cycles, _MAX_TICKS_PER_GAME))
    recorder, tick_records, taken_by_tick = Recorder(against, num_games, rules), [], []
    for log, views in recorder.iter_rounds(policy, seed, with_views=True):
        next_views = recorder.tables.get_views(log.tables * MAX_SEATS, PrivilegedFeatures())
        taken_by_tick.append(
            (next_views["taker"] == OBSERVER) & (next_views["taken_how"] == BY_SLAP)
        )
        tick_records.append((log.tables, views, log.actions == SLAP))
    table_indices, views, actions = map(np.concatenate, zip(*tick_records, strict=True))
    # Sort by game, so that a show tick follows its flip tick.
    row_order = table_indices.argsort(kind="stable")
    views, actions, took_pile = (
        views.take(row_order),
        actions[row_order],
        np.concatenate(taken_by_tick)[row_order],
    )
    if not rules.automatic_reflexes:
        took_pile = np.append(took_pile[1:] & views["committed"][1:], False)
    is_flip, is_show = ~views["show_tick"], views["show_tick"] & ~views["committed"]
    return Decisions(
        views[is_flip],
        actions[is_flip],
        (actions & took_pile)[is_flip],
        views[is_show],
        actions[is_show],
    )
