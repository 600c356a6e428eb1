"""Recording games from seat 0, a round of ticks at a time, and padding them into arrays."""

import functools
from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np

from ers_agents.environments.opponents import Opponents
from ers_agents.environments.seated_tables import SeatedTables
from ers_agents.evaluation.recording.kernel import (
    NO_CARD_LANDED,
    RECORDED_SEAT,
    RecordedPolicy,
    TickLog,
    record_ticks,
)
from ers_agents.policies.assignment.compilation import build_descriptors, pack_networks
from ers_agents.policies.assignment.seat_memory import SeatMemory
from ers_agents.policies.policy import Policy, compute_actions, get_privileged_features
from ers_agents.policies.traits import get_traits
from ers_env.batch.config import EnvKeywords
from ers_env.batch.tables import allocate_step
from ers_env.engine.cards import NUM_RANKS
from ers_env.engine.jit.compiler import SpecializedKernel
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import MAX_SEATS, NO_SEAT, VIEW
from ers_env.engine.stepping.step import Step
from ers_env.observation import PrivilegedFeatures
from ers_env.rules import MixLike, Rules
from ers_env.utils.memory_guard import (
    check_available_memory,
    enable_memory_reuse,
    get_available_memory,
)

_MAX_TICKS_PER_ROUND = 64
# A game with no winner at the default `max_cycles` is in a cycle, and would pad every other game
# to that length. Only its first ticks are stored.
_DEFAULT_MAX_CYCLES, _ENDLESS_GAME_TICKS = Rules.model_fields["max_cycles"].default, 500
_MEMORY_HINT = "(see record_batches, and max_cycles)"


class Games(NamedTuple):
    """Games from seat 0. The first six arrays start with the axes (games, ticks).

    Shorter games are padded with zeros, and with -1 in `next_rank`.

    Attributes:
        observations: The seat's observation before each action, as float32.
        actions: The seat's actions.
        rewards: The seat's reward for each tick.
        mask: True for the ticks that were played, and false for padding.
        next_rank: The card that then landed: 0 for an ace, up to 12 for a king and 13 for a joker.
            It is -1 if the tick was a show tick.
        next_odds: The belief state's probability of each of the 14 ranks, before the card landed.
        last_observations: For each game, the observation after its last tick.
        terminated: For each game, whether it was won, or the seat was eliminated.
        truncated: For each game, whether it reached `max_cycles` instead.
    """

    observations: Array
    actions: Array
    rewards: Array
    mask: Array
    next_rank: Array
    next_odds: Array
    last_observations: Array
    terminated: Array
    truncated: Array


class Recorder:
    """Plays one game at each of its tables, with a policy in seat 0."""

    def __init__(
        self, against: Opponents, num_tables: int, rules: MixLike, **options: Unpack[EnvKeywords]
    ) -> None:
        options["count_cards"] = True
        enable_memory_reuse()  # The logs are reallocated in each round.
        self.tables = SeatedTables(num_tables, rules, opponents=against, **options)

    def record_games(
        self, policy: Policy, seed: int, first_index: int = 0, num_games: int | None = None
    ) -> Games:
        """Record `num_games` games (default: one per table), starting at game `first_index`."""
        rounds = self.iter_rounds(policy, seed, first_index, num_games)
        return self.build_games([log for log, _ in rounds])

    def iter_rounds(
        self,
        policy: Policy,
        seed: int,
        first_index: int = 0,
        num_games: int | None = None,
        with_views: bool = False,
    ) -> Iterator[tuple[TickLog, Array | None]]:
        """Yield each round's log, with the views of its rows if `policy` runs in Python.

        A round is one tick if any policy runs in Python. `with_views` forces `policy` to run in
        Python, and includes beliefs in the views.
        """
        tables, launcher = self.tables, self.tables.launcher
        tables.configure_dealer(first_table_index=first_index)
        self._first_observations = tables.reset(seed).observations[:num_games]
        active_indices = np.arange(num_games := len(self._first_observations))
        tables.games["finished"][num_games:] = True
        runs_in_python = with_views or not get_traits(policy).is_compiled
        max_cycles = max(rules.max_cycles for rules in tables.config.mix)
        num_ticks = (
            1
            if runs_in_python or tables.policies.needs_python
            else min(_MAX_TICKS_PER_ROUND, max_cycles)
        )
        # In a round of one tick, the opponents' MLPs run beforehand, for all the tables at once.
        networks = pack_networks([] if num_ticks == 1 else tables.policies.policy_pool)
        policy_pool, policy_records = [] if runs_in_python else [policy], launcher.policy_records
        recorded_policy = RecordedPolicy(build_descriptors(policy_pool), pack_networks(policy_pool))
        kernel = SpecializedKernel(record_ticks)
        kernel_arguments = (
            launcher.state,
            tables.buffers.belief_states,
            policy_records._replace(networks=networks),
            recorded_policy,
        )
        features = get_privileged_features(policy)
        if with_views:
            features = features._replace(beliefs=True)
        memories, views = SeatMemory(policy.memory_size, num_games), None
        # Free memory is read at most once, so that the logs are not counted twice.
        self._log_bytes, self._get_free_bytes = 0, functools.cache(get_available_memory)
        while len(active_indices):
            log = self._allocate_log(len(active_indices) * num_ticks)
            if runs_in_python:
                active_indices, views, actions = self._run_policy(
                    policy, active_indices, memories, features
                )
                log.actions[:] = actions
            if num_ticks == 1:
                self._run_opponents()
            row_count = kernel.call(*kernel_arguments, active_indices, num_ticks, log)
            yield _select_rows(log, slice(row_count)), views
            if (finished := tables.games["finished"][active_indices]).any():
                active_indices = active_indices[~finished]
                self._check_memory(int(self._get_recorded_lengths().max()))

    def _run_policy(
        self,
        policy: Policy,
        active_indices: Array,
        memories: SeatMemory,
        features: PrivilegedFeatures,
    ) -> tuple[Array, Array, Array]:
        """Return `active_indices` in memory row order, with those tables' views and actions."""
        memory = None
        if policy.memory_size:
            active_indices, memory = (
                memories.assign_rows(active_indices),
                memories.rows[: len(active_indices)],
            )
        seat_ids = active_indices * MAX_SEATS + RECORDED_SEAT
        views = self.tables.fill_views(seat_ids, features, np.zeros(len(seat_ids), VIEW))
        positions = self.tables.get_positions(seat_ids) if policy.uses_forks else None
        return active_indices, views, compute_actions(policy, views, memory, positions)

    def _run_opponents(self) -> None:
        self.tables.policies.run_python_policies(self.tables)
        if hook := self.tables.launcher.slice_hook:
            hook(0, 0, self.tables.num_tables)

    def _allocate_log(self, num_rows: int) -> TickLog:
        tables, ticks, actions, next_rank = np.empty((4, num_rows), np.int64)
        outputs = allocate_step(num_rows, self.tables.observation_spec.size)
        log = TickLog(
            tables, ticks, actions, next_rank, np.empty((num_rows, NUM_RANKS), np.float32), outputs
        )
        byte_count = sum(column.nbytes for column in (*log[:-1], *outputs))
        self._log_bytes, self._row_bytes = self._log_bytes + byte_count, byte_count // num_rows
        self._check_memory(0)
        return log

    def _check_memory(self, padded_length: int) -> None:
        """Check the peak memory use, when all logs and the padded arrays are allocated."""
        num_games = len(self._first_observations)
        required_bytes = self._log_bytes + num_games * padded_length * self._row_bytes
        check_available_memory(
            required_bytes, f"{num_games:,} games {_MEMORY_HINT}", self._get_free_bytes
        )

    def _get_recorded_lengths(self) -> Array:
        """Return the number of ticks to store for each finished game, and 0 for the others."""
        games = self.tables.games[: len(self._first_observations)]
        is_endless = (games["ticks"] == _DEFAULT_MAX_CYCLES) & (games["winner"] == NO_SEAT)
        return np.where(is_endless, _ENDLESS_GAME_TICKS, games["ticks"] * games["finished"])

    def build_games(self, logs: list[TickLog]) -> Games:
        """Scatter the rows of finished games' logs by game and tick."""
        lengths, observation_size = self._get_recorded_lengths(), self.tables.observation_spec.size
        mask = np.arange(lengths.max()) < lengths[:, None]
        # A row's observation belongs to the next tick, or after the last tick to a trailing row.
        observations = np.zeros((mask.size + len(mask), observation_size), np.float32)
        games = Games(
            observations=observations[: mask.size].reshape(*mask.shape, observation_size),
            actions=np.zeros(mask.shape, logs[0].actions.dtype),
            rewards=np.zeros(mask.shape, np.float32),
            mask=mask,
            next_rank=np.full(mask.shape, NO_CARD_LANDED),
            next_odds=np.zeros((*mask.shape, NUM_RANKS), np.float32),
            last_observations=observations[mask.size :],
            terminated=np.zeros(len(mask), np.bool_),
            truncated=np.ones(len(mask), np.bool_),
        )
        games.observations[:, 0] = self._first_observations
        has_endless_games = (lengths < self.tables.games["ticks"][: len(lengths)]).any()
        for log in logs:
            if has_endless_games:
                log = _select_rows(log, log.ticks < lengths[log.tables])
            row_indices = log.tables * mask.shape[1] + log.ticks
            is_last_tick = log.ticks + 1 == lengths[log.tables]
            next_row_indices = np.where(is_last_tick, mask.size + log.tables, row_indices + 1)
            observations[next_row_indices] = log.outputs.observations
            games.actions.ravel()[row_indices], games.next_rank.ravel()[row_indices] = (
                log.actions,
                log.next_rank,
            )
            games.rewards.ravel()[row_indices] = log.outputs.rewards
            games.next_odds.reshape(-1, NUM_RANKS)[row_indices] = log.next_odds
            games.terminated[log.tables[log.outputs.terminated]] = True
        return games._replace(truncated=~games.terminated)


def _select_rows(log: TickLog, rows: slice | Array) -> TickLog:
    outputs = Step._make(column[rows] for column in log.outputs)
    return TickLog._make([*(column[rows] for column in log[:-1]), outputs])
