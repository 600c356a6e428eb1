"""Base class of the vector and multi-agent environments: Gymnasium's protocol over one batch."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ers_agents.environments.plain_spec import SerializableSpec
from ers_agents.environments.seated_tables import SeatedBatch
from ers_agents.environments.seeding import SeedingMixin
from ers_env.adapters.base import BatchAdapter
from ers_env.batch.actions import validate_table_mask
from ers_env.batch.infos import INFO_KEYS
from ers_env.batch.tables import Tables
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import Step
from ers_env.errors import NotPlayingError, validate_integer
from ers_env.render.renderer import make_render_metadata
from ers_env.utils.settings import normalize_name, validate_choice

Infos = dict[str, Any]

_AUTORESET_MODES = {mode.name.lower(): mode for mode in AutoresetMode}
_MASK_KEYS = tuple(f"_{key}" for key in INFO_KEYS)


class BaseVectorEnv(BatchAdapter, SerializableSpec, SeedingMixin, VectorEnv[Array, Array, Array]):
    """A Gymnasium `VectorEnv` that steps every table in one compiled call."""

    metadata = make_render_metadata()
    tables: SeatedBatch

    def __init__(
        self,
        tables: SeatedBatch,
        autoreset_mode: AutoresetMode | str,
        max_episode_steps: int | None,
        render_mode: str | None,
    ) -> None:
        if max_episode_steps is not None:
            tick_limit = validate_integer("max_episode_steps", max_episode_steps, 1)
            tables.set_max_cycles(
                [min(rules.max_cycles, tick_limit) for rules in tables.config.mix]
            )
        self.tables, self.num_envs = tables, tables.num_tables
        self.observation_spec = tables.observation_spec
        self._autoreset_mode = parse_autoreset_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        self.action_space = spaces.MultiDiscrete(np.full(tables.shape, 2))
        # A mask that selects every table. It is read-only, so infos can share it.
        self._all_tables = np.broadcast_to(True, self.num_envs)

    @property
    def autoreset_mode(self) -> AutoresetMode:
        return self._autoreset_mode

    @functools.cached_property
    def observation_space(self) -> spaces.Box:  # type: ignore[override]
        """The batched space, created on first use since its bounds use more memory than games."""
        return spaces.Box(0.0, 1.0, (*self.tables.shape, self.observation_spec.size), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, Infos]:
        reset_mask = options.get("reset_mask") if isinstance(options, dict) else None
        step = self.tables.reset(seed, options, reset_mask)
        self._update_generator(seed)
        if self.renderer.mode == "human":
            self.render()
        present_mask = (
            self._all_tables
            if reset_mask is None
            else validate_table_mask(reset_mask, self.tables.shape)
        )
        return step.observations, self._build_infos(step, present_mask)

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, Infos]:
        tables = self.tables
        slaps = tables.validate_slaps(actions)
        if self._autoreset_mode is AutoresetMode.DISABLED:
            self._check_playing()
        flat_step = tables.allocate_outputs()
        tables.advance_unchecked(slaps, flat_step)
        observations, rewards, terminated, truncated, _ = step = tables.reshape_outputs(flat_step)
        if self._autoreset_mode is AutoresetMode.SAME_STEP:
            observations, infos = self._reset_ended_tables(flat_step, step)
        else:
            infos = self._build_infos(step, self._all_tables)
        if self.renderer.mode == "human":
            self.render()
        return observations, rewards, terminated, truncated, infos

    def _check_playing(self) -> None:
        if (ended_mask := self.tables.finished()).any():
            raise NotPlayingError(
                f"table {ended_mask.tolist().index(True)} is finished and autoreset is disabled: "
                "call reset(options={'reset_mask': terminated | truncated})"
            )

    def _build_infos(self, step: Step, present_mask: Array) -> Infos:
        """Build Gymnasium's vector infos. `present_mask` marks the tables that have an info."""
        infos, info_records = dict.fromkeys(_MASK_KEYS, present_mask), step.infos
        for key in INFO_KEYS:
            infos[key] = info_records[key]
        return infos

    def _reset_ended_tables(self, flat_step: Step, step: Step) -> tuple[Array, Infos]:
        """Same-step autoreset: reset the ended tables and put their final step in the infos."""
        raise NotImplementedError

    def fork(self, table: int, count: int, *, seed: int | None = None, seat: int = 0) -> Tables:
        """Sample games consistent with one seat's information, as `Tables.fork` does.

        Args:
            table: Index of the table to fork.
            count: Number of forks.
            seed: Random seed for the forks. If `None`, they differ on every call.
            seat: Index of the seat whose information the forks are conditioned on.

        Returns:
            New `Tables`, in which the caller acts for every seat.
        """
        return self.tables.fork(table, count, seed=seed, seat=seat)

    def close(self, **_options: Any) -> None:
        super().close()
        self.closed = True

    def render(self) -> tuple[Any, ...] | None:
        """Return a frame for each table. In `human` mode, show table 0 in a window."""
        table_indices = range(1 if self.render_mode in (None, "human") else self.num_envs)
        tables = self.tables
        frames = [
            self.renderer.render(tables.scene(table_index), tables.get_seat_names(table_index))
            for table_index in table_indices
        ]
        return None if frames[0] is None else tuple(frames)


def parse_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    for candidate in AutoresetMode:
        if mode is candidate or normalize_name(mode) == normalize_name(candidate.value):
            return candidate
    return _AUTORESET_MODES[validate_choice("autoreset_mode", mode, _AUTORESET_MODES)]
