"""A batch of games with array inputs and outputs. Every environment wraps one."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from ers_env.batch.actions import validate_actions, validate_slap_times, validate_table_mask
from ers_env.batch.buffers import Buffers
from ers_env.batch.config import BatchConfig, EnvKeywords, parse_config
from ers_env.batch.deals import apply_fixed_deal, parse_fixed_deal
from ers_env.batch.forks import Positions
from ers_env.batch.launcher import CpuLauncher
from ers_env.batch.policy_seats import PolicySeats
from ers_env.engine.cards import NUM_SUITS
from ers_env.engine.jit.fields import Array, read_record
from ers_env.engine.records import INFO, MAX_SEATS, MICROSECONDS_PER_MS, VIEW, Game
from ers_env.engine.stepping.kernels import (
    add_foresight,
    fill_forks,
    fill_views,
    write_all_observations,
)
from ers_env.engine.stepping.step import REDEAL, REPORT, RESET, Step
from ers_env.errors import MAX_SEED, InputError, NotPlayingError, validate_bool, validate_integer
from ers_env.observation import PrivilegedFeatures
from ers_env.render.scene import BeliefSummary, Scene, build_belief_summary, build_scene
from ers_env.rules import MAX_CYCLES, MixLike, Rules, make_rules
from ers_env.utils.arrays import copy_records, make_writable
from ers_env.utils.settings import is_sequence


class Snapshot(NamedTuple):
    """An in-memory copy of a batch's state. It is not a storage format."""

    signature: tuple[Any, ...]
    arrays: dict[str, Array]
    policy_state: dict[str, Any]


class Batch[Policies: PolicySeats]:
    """Games in which the caller acts for the seats in `learners`, and `policies` for the rest.

    A table is finished when its game is over or its learners are all out. With `autoreset`,
    stepping it deals its next game. Without `seat_axis`, arrays have one row for each table.
    """

    def __init__(
        self, num_tables: int, config: BatchConfig, learners: Sequence[int], policies: Policies,
        autoreset: bool, seat_axis: bool = True,
    ) -> None:  # fmt: skip
        self.num_tables = num_tables = validate_integer("the number of tables", num_tables, 1)
        self.config, self.policies, self.learners = config, policies, tuple(learners)
        self.seats, self.observation_spec = config.num_seats, config.observation
        self.shape: tuple[int, ...] = (num_tables, len(learners)) if seat_axis else (num_tables,)
        self.buffers = Buffers(config, num_tables, learners, autoreset, policies.bytes_per_table)
        self.games, self.rows = self.buffers.games, len(self.buffers.alive)
        self._observations_shape = self.rows, config.observation.size
        self.dealt = self._seeded = False
        policies.attach_buffers(self.buffers)
        self._bind_launcher()

    def _bind_launcher(self) -> None:
        """Rebuild the launcher. Required after any buffer or policy array is replaced."""
        state = self.buffers.make_state(self.config)
        self.launcher = CpuLauncher(state, self.policies, self.config.threads)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"launcher": None, "games": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.games, self.config.rule_rows = self.buffers.games, make_writable(self.config.rule_rows)
        self._bind_launcher()

    # Stepping.

    def step(self, actions: Any, slap_ms: Any = None) -> Step:
        """Play one tick at every table.

        Args:
            actions: `WAIT` or `SLAP` for each learner seat, with shape (tables, seats)
                for `Tables`, and (tables,) for `SeatedTables`.
            slap_ms: The landing time of each slap in milliseconds, with the same shape. Where it
                is -1 or omitted, the time is sampled from the rules' distribution.

        Returns:
            A `Step`.
        """
        slaps, step = self.validate_slaps(actions), self.allocate_outputs()
        if slap_ms is not None:
            self._set_slap_times(
                validate_slap_times(slap_ms, self.shape).reshape(self.num_tables, -1)
            )
        self.advance_unchecked(slaps, step)
        return self.reshape_outputs(step)

    def validate_slaps(self, actions: Any) -> Array:
        """Validate `actions` and return them as a flat bool array."""
        if not self.dealt:
            self.check_dealt()
        return validate_actions(actions, self.shape).ravel()

    def allocate_outputs(self) -> Step:
        """Allocate the outputs of one step, with a row for each observer of each table."""
        return allocate_step(*self._observations_shape)

    def reshape_outputs(self, step: Step) -> Step:
        """Reshape the rows of `step` to the action shape."""
        if len(self.shape) == 1:
            return step
        return Step(*(part.reshape(self.shape + part.shape[1:]) for part in step))

    def advance_unchecked(self, slaps: Array, step: Step) -> None:
        """Step without validating `slaps`, writing into `step` from `allocate_outputs`."""
        if self.policies.needs_python:
            self.policies.run_python_policies(self)
        self.launcher.step_tables(slaps, step)

    def reset_unchecked(self, table_mask: Array, step: Step) -> None:
        """Redeal the tables in `table_mask` and write their first observations into `step`.

        Adapters use this for same-step autoreset.
        """
        self.launcher.run_command(REDEAL, table_mask, step)

    def reset_ended_tables(self, rows: Step) -> Step:
        """Redeal the ended tables, and return a copy of `rows` with their first outputs."""
        step = rows._replace(observations=rows.observations.copy(), infos=copy_records(rows.infos))
        ended_mask = (rows.terminated | rows.truncated)[:: len(self.learners)].copy()
        self.reset_unchecked(ended_mask, step)
        return step

    def _set_slap_times(self, slap_ms: Array) -> None:
        is_timed = (slap_ms >= 0) & self._compute_slap_tick_mask()[:, None]
        observers = self.learners or [0]
        table_indices, observer_indices = is_timed.nonzero()
        self.games["timed_mask"] = is_timed @ (1 << np.array(observers))
        microseconds = np.rint(slap_ms[is_timed] * MICROSECONDS_PER_MS)
        self.games["landed_at"][table_indices, np.take(observers, observer_indices)] = microseconds

    def _compute_slap_tick_mask(self) -> Array:
        """Return a mask of tables whose last step flipped a card and whose next resolves slaps."""
        has_automatic_reflexes = self.config.rule_rows["automatic_reflexes"][
            self.games["rules_index"]
        ]
        table_mask: Array = self.games["show_tick"] | has_automatic_reflexes
        return table_mask

    # Dealing.

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None, mask: Any = None
    ) -> Step:
        """Deal new games.

        Args:
            seed: The seed for all later deals. If `None`, the current deal sequence continues.
            options: `{"stacks": [...], "first": 0}` fixes the deal, with a string of cards for
                each player.
            mask: A bool per table that selects those to deal. The others are reported unchanged.

        Returns:
            A `Step` with the first observations.
        """
        return self.reshape_outputs(self.reset_rows(seed, options, mask))

    def reset_rows(self, seed: int | None, options: Mapping[str, Any] | None, mask: Any) -> Step:
        """Reset as `reset` does, but return flat rows, as from `allocate_outputs`."""
        for num_players in {rules.players for rules in self.config.mix}:
            deal = parse_fixed_deal(options, num_players)
        table_mask = (
            self.launcher.all_tables if mask is None else validate_table_mask(mask, self.shape)
        )
        if mask is not None and (seed is not None or not self.dealt) and not table_mask.all():
            raise InputError(
                "mask must select every table on the first reset or when seed is set, "
                f"got {table_mask.sum()} of {self.num_tables}"
            )
        if seed is not None or not self._seeded:
            # A seed is drawn here, not in `__init__`, so that copies of an unseeded batch differ.
            self.set_seed(seed)
        step = self.allocate_outputs()
        if mask is not None:
            self.launcher.run_command(REPORT, self.launcher.all_tables, step)
        with apply_fixed_deal(self.buffers.setup, deal):
            self.launcher.run_command(RESET, table_mask, step)
        self.dealt = True
        return step

    def set_seed(self, seed: int | None) -> None:
        """Restart each table's deal sequence from `seed`, or from a random seed if `None`."""
        self.configure_dealer(
            seed=secrets.randbelow(MAX_SEED) if seed is None else validate_integer("seed", seed, 0)
        )
        self.games["episode"], self._seeded = 0, True

    def configure_dealer(self, **fields: int) -> None:
        for name, value in fields.items():
            self.buffers.setup["dealer"][name] = value

    @property
    def seed(self) -> int | None:
        """The seed of the deal sequence, or `None` before seeding."""
        return int(self.buffers.setup["dealer"]["seed"].item()) if self._seeded else None

    def set_max_cycles(self, max_cycles: int | Sequence[int]) -> None:
        """Set the truncation limit in ticks: one value, or one per entry of the rules mix."""
        config = self.config
        raw_limits = max_cycles if is_sequence(max_cycles) else [max_cycles] * len(config.mix)
        limits = [validate_integer("max_cycles", limit, 1, MAX_CYCLES) for limit in raw_limits]
        rules_and_limits = zip(config.mix, limits, strict=True)
        config.mix = tuple(make_rules(rules, max_cycles=limit) for rules, limit in rules_and_limits)
        config.rule_rows["max_cycles"] = limits

    def set_opponents(self, opponents: Any) -> None:
        """Replace the opponent pool. Each table keeps its policies until its next deal.

        Args:
            opponents: Any value that the `opponents` keyword accepts.
        """
        self.policies.set_opponents(opponents, self.buffers)
        self._bind_launcher()

    def check_dealt(self) -> None:
        if not self.dealt:
            raise NotPlayingError("no game has been dealt: call reset() first")

    # Accessors, which return copies.

    def finished(self) -> Array:
        """Return, for each table, whether its game is over or its learners are all out."""
        return self.games["finished"].copy()

    def slappable(self) -> Array:
        """Return, for each table, whether a slappable pile is showing."""
        return self.games["slappable"].copy()

    def get_landed_ranks(self) -> Array:
        """Return, for each table, the rank of the card flipped in the last step, or `NO_RANK`."""
        ranks: Array = self.games["last_card"] // NUM_SUITS * self._compute_slap_tick_mask()
        return ranks

    def ticks(self) -> Array:
        """Return, for each learner, the length of the current episode in ticks."""
        return self._copy_episode_stat("episode_length")

    def returns(self) -> Array:
        """Return, for each learner, the sum of this episode's rewards."""
        return self._copy_episode_stat("episode_return")

    def alive(self) -> Array:
        """Return, for each learner, whether its next action has an effect."""
        return self.buffers.alive.copy().reshape(self.shape)

    def get_episode_stats(self, rows: Array) -> tuple[Array, Array]:
        """Return `returns` and `ticks` for `rows`, much faster than computing all rows."""
        stats = self.buffers.episode_stats
        return stats["episode_return"][rows], stats["episode_length"][rows]

    def _copy_episode_stat(self, field: str) -> Array:
        return self.buffers.episode_stats[field].copy().reshape(self.shape)

    def state(self) -> Array:
        """Return each table's concatenated seat observations, for a centralised critic."""
        self.check_dealt()
        shape = self.num_tables, self.seats, self.observation_spec.size
        write_all_observations(self.launcher.state, observations := np.zeros(shape, np.float32))
        return observations.reshape(self.num_tables, -1)

    def rules_at(self, table: int = 0) -> Rules:
        """Return the rules that one table sampled.

        Args:
            table: The table index.

        Returns:
            Its `Rules`.
        """
        table = self._validate_table_index(table)
        return self.config.mix[int(self.games["rules_index"][table])]

    def lineup(self, table: int = 0) -> list[Any]:
        """Return the policies at one table.

        Args:
            table: The table index.

        Returns:
            Its policies, in the order of their seats.
        """
        return list(self.policies.get_lineup(table, self.rules_at(table).seats).values())

    def get_seat_names(self, table_index: int = 0) -> list[str]:
        return self.policies.get_names(table_index, self.rules_at(table_index).seats)

    def scene(self, table: int = 0) -> Scene:
        """Return the public state of one table.

        Args:
            table: The table index.

        Returns:
            A named tuple with the `tick`, `phase`, `cards`, `pile`, `hands`, `winner` and more.
        """
        rules = self.rules_at(table)
        return build_scene(read_record(self.games[table], Game), rules)

    def odds(self, table: int = 0) -> BeliefSummary | None:
        """Summarize the belief state of one table. This requests beliefs, as `views` can.

        Args:
            table: The table index.

        Returns:
            The next-card probabilities and each seat's expected risk slap gain, or `None` except
            on a flip tick.
        """
        table, seat_indices = self._validate_table_index(table), np.arange(self.seats)
        views = self.get_views(table * MAX_SEATS + seat_indices, PrivilegedFeatures(beliefs=True))
        game, rules = read_record(self.games[table], Game), self.rules_at(table)
        return build_belief_summary(game, rules, views) if views["next_odds"].any() else None

    def views(self, recall: bool = False, beliefs: bool = False, foresight: bool = False) -> Array:
        """Return the information available to each seat, in the format that a `Policy` takes.

        Args:
            recall: Populate the recall fields, which are otherwise empty.
            beliefs: Populate the belief fields. Unless `count_cards` or the observation enables
                belief tracking, the first request must precede the first step after a reset.
            foresight: Populate the foresight fields, under the same condition as `beliefs`.

        Returns:
            A structured array of views, in the shape (tables, seats).
        """
        names, flags = PrivilegedFeatures._fields, (recall, beliefs, foresight)
        features = PrivilegedFeatures(*map(validate_bool, names, flags, strict=True))
        views = self.get_views(self._list_seat_ids(), features)
        return views.reshape(self.num_tables, self.seats)

    def _list_seat_ids(self) -> Array:
        """Return `table_index * MAX_SEATS + seat_index` for every seat of every table."""
        return (np.arange(self.num_tables)[:, None] * MAX_SEATS + np.arange(self.seats)).ravel()

    def get_views(self, seat_ids: Array, features: PrivilegedFeatures) -> Array:
        """Return the views of `seat_ids`, each `table_index * MAX_SEATS + seat_index`."""
        self.check_dealt()
        if features.needs_belief_state:
            self.ensure_belief_states(seat_ids // MAX_SEATS)
        return self.fill_views(seat_ids, features, np.zeros(len(seat_ids), VIEW))

    def fill_views(self, seat_ids: Array, features: PrivilegedFeatures, views: Array) -> Array:
        """Write into `views` as `get_views` does, without validation."""
        state = self.launcher.state
        fill_views(state, seat_ids, bool(features.recall), bool(features.beliefs), views)
        if features.foresight and state.belief_states is not None:
            add_foresight(state, state.belief_states, seat_ids, views)
        return views

    def ensure_belief_states(self, table_indices: Array) -> None:
        """Start tracking beliefs for `table_indices` if needed, or raise if it is too late."""
        if not self.games["has_belief_state"][table_indices].all():
            self.buffers.start_belief_tracking(self.config, table_indices)
            self._bind_launcher()

    def _validate_table_index(self, table_index: int) -> int:
        self.check_dealt()
        return validate_integer("table", table_index, 0, self.num_tables - 1)

    # Forks.

    def fork(self, table: int, count: int, *, seed: int | None = None, seat: int = 0) -> "Tables":
        """Sample games consistent with everything that `seat` has observed at `table`.

        The face-down cards are resampled from the belief state, and future random draws are
        reseeded. The other seats' hidden risk slaps are discarded. Belief tracking must have
        started with the game, which `count_cards=True` guarantees.

        Args:
            table: The table index.
            count: The number of forks.
            seed: The seed for sampling the forks. If `None`, they differ on every call.
            seat: The index of the seat whose information the forks are consistent with.

        Returns:
            New `Tables`, ready to step, with this table's rules, reward and observation.
        """
        count = validate_integer("the number of forks", count, 1)
        seat = validate_integer("seat", seat, 0, self.rules_at(table).seats - 1)
        rules_index = int(self.games["rules_index"][table])
        seat_ids = np.array([int(table) * MAX_SEATS + seat])
        forks = self._make_forks(count, slice(rules_index, rules_index + 1), seat_ids, seed)
        forks.buffers.set_fork_origin(self.buffers.belief_states[table, None])
        return forks

    def positions(self) -> Positions:
        """Return the extra input of a policy that sets `uses_forks`, for a custom loop.

        Returns:
            `Positions`, with one for each seat of each table, in the order of `views().ravel()`.
        """
        self.check_dealt()
        return self.get_positions(self._list_seat_ids())

    def get_positions(self, seat_ids: Array) -> Positions:
        forks = self._make_forks(len(seat_ids), slice(None), seat_ids, seed=0)
        return Positions(forks, np.arange(len(seat_ids)), seat_ids % MAX_SEATS)

    def _make_forks(
        self, num_forks: int, mix_slice: slice, seat_ids: Array, seed: int | None
    ) -> "Tables":
        """Create forks with the rules in `mix_slice`. Forks of one game track beliefs lazily."""
        config, is_lazy = self.config, mix_slice != slice(None)
        mix, rows = config.mix[mix_slice], copy_records(config.rule_rows[mix_slice])
        forks = Tables(num_forks, replace(config, mix=mix, rule_rows=rows, count_cards=not is_lazy))
        forks.set_seed(seed)
        self.ensure_belief_states(seat_ids // MAX_SEATS)
        fill_forks(self.games, self.buffers.belief_states, seat_ids, forks.launcher.state)
        forks.dealt = True
        return forks

    # Snapshots.

    def snapshot(self) -> Snapshot:
        """Return a copy of the state of every game, for `restore`. It is not a file format.

        It includes the face-down cards and all future random draws. To search without hidden
        information, use `fork`.
        """
        self.check_dealt()
        return Snapshot(
            self._compute_signature(), self.buffers.copy_arrays(), self.policies.copy_state()
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Restore the state saved in `snapshot`.

        Args:
            snapshot: From `snapshot()`, of this batch or of one with the same settings.
        """
        if not isinstance(snapshot, Snapshot) or snapshot.signature != self._compute_signature():
            raise InputError(
                "snapshot must come from tables with the same size, rules and observation"
            )
        previous_belief_states = self.buffers.belief_states
        self.buffers.restore_arrays(snapshot.arrays)
        has_new_policy_arrays = self.policies.restore_state(snapshot.policy_state)
        if has_new_policy_arrays or previous_belief_states is not self.buffers.belief_states:
            self._bind_launcher()
        self.dealt = self._seeded = True

    def _compute_signature(self) -> tuple[Any, ...]:
        config = self.config
        settings = config.observation, config.reward, config.card_worth, list(map(vars, config.mix))
        return type(self), self.shape, self.learners, *settings


class Tables(Batch[PolicySeats]):
    """A batch of games in which the caller acts for every seat, without an adapter.

    Outputs are zero for seats that a table does not have.

    Args:
        count: The number of tables.
        autoreset: Whether stepping a finished table deals its next game. Otherwise the table
            keeps its last observation, with zero reward, until it is reset.
    """

    def __init__(
        self,
        count: int = 1,
        rules: MixLike | BatchConfig = "standard",
        *,
        autoreset: bool = False,
        **options: Unpack[EnvKeywords],
    ) -> None:
        config = parse_config(rules, **options)
        self._autoreset = validate_bool("autoreset", autoreset)
        super().__init__(count, config, range(config.num_seats), PolicySeats(), self._autoreset)

    def step(self, actions: Any, slap_ms: Any = None) -> Step:
        if not self._autoreset and self.games[0]["over"] and self.finished().all():
            raise NotPlayingError("every game is over: call reset()")
        return super().step(actions, slap_ms)

    def reshape_outputs(self, step: Step) -> Step:
        """Reshape `step` with one flag per table, since all its seats end together."""
        observations, rewards, terminated, truncated, infos = step
        shape, num_seats = self.shape, self.seats
        return Step(
            observations.reshape(*shape, -1),
            rewards.reshape(shape),
            terminated[::num_seats],
            truncated[::num_seats],
            infos.reshape(shape),
        )


def allocate_step(num_rows: int, observation_size: int) -> Step:
    return Step(
        np.empty((num_rows, observation_size), np.float32),
        np.empty(num_rows, np.float32),
        np.empty(num_rows, np.bool_),
        np.empty(num_rows, np.bool_),
        np.empty(num_rows, INFO),
    )
