"""The record arrays of a batch."""

from collections.abc import Sequence

import numpy as np

from ers_env.batch.config import BatchConfig
from ers_env.engine.belief.state import BELIEF_STATE
from ers_env.engine.game.rewards import REWARDS
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import EPISODE_STATS, GAME, INFO
from ers_env.engine.stepping.kernels import broadcast_belief_state, initialize_belief_states
from ers_env.engine.stepping.setup import SETUP
from ers_env.engine.stepping.step import BatchState
from ers_env.errors import InputError
from ers_env.utils.arrays import OwnsArrays, copy_records, to_bytes
from ers_env.utils.memory_guard import check_available_memory, enable_memory_reuse

_LARGE_STEP_BYTES = 2**20
_LATE_BELIEFS_MESSAGE = (
    "belief tracking must start with the game: create the environment with count_cards=True, or "
    "request beliefs or forks immediately after reset()"
)
_LATE_FORK_BELIEFS_MESSAGE = "forks track beliefs only if they are requested before the first step"


class Buffers(OwnsArrays):
    """The arrays of a batch. `belief_states` and `origin_*` are empty until needed."""

    def __init__(
        self, config: BatchConfig, num_tables: int, learners: Sequence[int], autoreset: bool,
        extra_bytes_per_table: int,
    ) -> None:  # fmt: skip
        observers = learners or [0]
        tracks_beliefs = (
            config.count_cards or config.observation.privileged_features.needs_belief_state
        )
        output_bytes = config.observation.size * np.float32().itemsize + INFO.itemsize
        step_bytes = num_tables * len(observers) * (EPISODE_STATS.itemsize + 2 * output_bytes)
        table_bytes = GAME.itemsize + BELIEF_STATE.itemsize * tracks_beliefs + extra_bytes_per_table
        check_available_memory(step_bytes + num_tables * table_bytes, f"{num_tables:,} tables")
        if step_bytes > _LARGE_STEP_BYTES:
            enable_memory_reuse()
        self.setup = setup = np.zeros(1, SETUP)
        setup["reward"], setup["layout"] = REWARDS.index(config.reward), config.observation.layout
        setup["autoreset"], setup["tracks_all_beliefs"] = autoreset, tracks_beliefs
        for name, seat_indices in (("learner_mask", learners), ("observer_mask", observers)):
            setup[name] = sum(1 << seat_index for seat_index in seat_indices)
        self.games = np.zeros(num_tables, GAME)
        self.games["finished"] = True
        self.episode_stats = np.zeros(num_tables * len(observers), EPISODE_STATS)
        self.alive = np.zeros(len(self.episode_stats), np.bool_)
        self.belief_states = np.zeros(num_tables * tracks_beliefs, BELIEF_STATE)
        self.origin_belief_state = np.zeros(0, BELIEF_STATE)
        self.origin_keys = self.origin_ticks = np.zeros(0, np.int64)

    def make_state(self, config: BatchConfig) -> BatchState:
        belief_states = self.belief_states if len(self.belief_states) else None
        arrays = self.games, config.rule_rows, self.setup, self.episode_stats, self.alive
        return BatchState(*arrays, belief_states, config.observation.foresight or None)

    def allocate_belief_states(self) -> None:
        if not len(self.belief_states):
            num_tables = len(self.games)
            check_available_memory(
                num_tables * BELIEF_STATE.itemsize, f"the belief states of {num_tables:,} tables"
            )
            self.belief_states = np.zeros(num_tables, BELIEF_STATE)

    def set_fork_origin(self, belief_state: Array) -> None:
        """Store `belief_state` for forks to copy lazily, as it is 20 times the size of a game."""
        self.origin_belief_state = copy_records(belief_state)
        self.origin_keys, self.origin_ticks = self.games["key"].copy(), self.games["ticks"].copy()

    def start_belief_tracking(self, config: BatchConfig, table_indices: Array) -> None:
        """Track beliefs in all unstepped games. Raise if it is too late for `table_indices`."""
        games = self.games
        is_fork = np.zeros(len(games), np.bool_)
        if len(self.origin_belief_state):  # A redealt table has a different key.
            is_fork = (games["key"] == self.origin_keys) & (games["ticks"] == self.origin_ticks)
        if not (games["has_belief_state"] | is_fork | (games["ticks"] == 0))[table_indices].all():
            has_origin = len(self.origin_belief_state) > 0
            raise InputError(_LATE_FORK_BELIEFS_MESSAGE if has_origin else _LATE_BELIEFS_MESSAGE)
        self.allocate_belief_states()
        self.setup["tracks_all_beliefs"] = True
        if is_fork.any():
            broadcast_belief_state(
                self.origin_belief_state, self.belief_states, np.flatnonzero(is_fork)
            )
            games["has_belief_state"] |= is_fork
        initialize_belief_states(self.make_state(config), self.belief_states)

    def copy_arrays(self) -> dict[str, Array]:
        arrays = vars(self).items()
        return {name: copy_records(array) if len(array) else array for name, array in arrays}

    def restore_arrays(self, arrays: dict[str, Array]) -> None:
        for name, array in arrays.items():
            if len(array) != len(target := getattr(self, name)):
                setattr(self, name, copy_records(array))
            elif len(array):
                to_bytes(target)[:] = to_bytes(array)
