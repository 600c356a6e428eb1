"""The native Stable-Baselines3 VecEnv."""

import time
from collections.abc import Sequence
from typing import Any, Unpack, override

import gymnasium
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from ers_agents.environments.opponents import Learners, Opponents
from ers_agents.environments.seated_tables import SeatedBatch, make_seated_batch
from ers_env.adapters.base import MUTABLE_SETTINGS, BatchAdapter
from ers_env.batch.actions import validate_actions
from ers_env.batch.config import EnvKeywords
from ers_env.batch.infos import to_info_dict
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import Step
from ers_env.errors import InputError, NotPlayingError, make_unknown_name_error, validate_bool
from ers_env.render.renderer import Renderer, make_render_metadata
from ers_env.rules import MixLike

Infos = list[dict[str, Any]]


class ErsVecEnv(BatchAdapter, VecEnv):
    """A `VecEnv` with one row per learner per table. See `make_sb3_env` for the parameters.

    Only the rows of finished tables get an info, unless `all_infos` is set.
    """

    tables: SeatedBatch

    def __init__(
        self, num_envs: int, rules: MixLike, learners: Learners, opponents: Opponents | None,
        seed: int | None = None, all_infos: bool = False, render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:  # fmt: skip
        self.tables = make_seated_batch(num_envs, rules, learners, opponents, True, **options)
        self.observation_spec = self.tables.observation_spec
        self.all_infos = validate_bool("all_infos", all_infos)
        self.render_mode = render_mode
        super().__init__(
            self.tables.rows, self.tables.observation_spec.space(), gymnasium.spaces.Discrete(2)
        )
        self.metadata = make_render_metadata()
        self._slaps: Array | None = None
        self._empty_infos: Infos = [{} for _ in range(self.num_envs)]
        self._start_time = time.time()
        if seed is not None:
            self.seed(seed)

    def reset(self) -> Array:
        if any(options != self._options[0] for options in self._options):
            raise InputError("options must be equal for all tables: pass one dict to set_options")
        # A table's RNG key is a hash of the first seed and the table index, not their sum.
        step = self.tables.reset_rows(self._seeds[0], self._options[0], None)
        self._reset_seeds()
        self._reset_options()
        self._slaps = None
        if self.all_infos:
            self.reset_infos = _build_all_infos(step)
        if self.renderer.mode == "human":
            self.render()
        return step.observations

    def step_async(self, actions: Any) -> None:
        self.tables.check_dealt()
        self._slaps = validate_actions(actions, (self.num_envs,))

    def step_wait(self) -> tuple[Array, Array, Array, Infos]:
        if self._slaps is None:
            raise NotPlayingError("step_async() must be called before step_wait()")
        step = self.tables.allocate_outputs()  # Never reused: SB3 keeps the last step by reference.
        self.tables.advance_unchecked(self._slaps, step)
        self._slaps = None
        dones = step.terminated | step.truncated
        infos = _build_all_infos(step) if self.all_infos else self._get_empty_infos()
        (finished_rows,) = dones.nonzero()
        if len(finished_rows):
            self._finish_episodes(finished_rows, dones, step, infos)
        if self.renderer.mode == "human":
            self.render()
        return step.observations, step.rewards, dones, infos

    def _get_empty_infos(self) -> Infos:
        """Return an empty dict per row, reused since allocating them costs more than a step."""
        if any(self._empty_infos):
            self._empty_infos = [{} for _ in self._empty_infos]
        return self._empty_infos.copy()

    def _finish_episodes(
        self, finished_rows: Array, dones: Array, step: Step, infos: Infos
    ) -> None:
        """Write the episode infos of `finished_rows` into `infos`, then reset their tables."""
        tables, elapsed_seconds = self.tables, time.time() - self._start_time
        info_records, last_observations = step.infos, step.observations.take(finished_rows, 0)
        row_indices, episode_returns, episode_lengths = (
            array.tolist() for array in (finished_rows, *tables.get_episode_stats(finished_rows))
        )
        for row_index, observation, episode_return, episode_length in zip(
            row_indices, last_observations, episode_returns, episode_lengths, strict=True
        ):
            info = infos[row_index] = to_info_dict(info_records.item(row_index))
            info["episode"] = {"r": episode_return, "l": episode_length, "t": elapsed_seconds}
            info["is_success"] = info["won"] == 1
            info["TimeLimit.truncated"] = step.truncated.item(row_index)
            info["terminal_observation"] = observation
        tables.reset_unchecked(dones[:: len(tables.learners)].copy(), step)
        if self.all_infos:
            for row_index in finished_rows:
                self.reset_infos[row_index] = to_info_dict(step.infos.item(row_index))

    def render(self, mode: str | None = None) -> Any:
        """Render table 0. `get_images` renders every table."""
        if mode not in (None, self.render_mode):
            raise InputError(
                f"mode must be None or render_mode ({self.render_mode!r}), got {mode!r}"
            )
        return super().render()

    def get_images(self) -> Sequence[Any]:
        tables, renderer = self.tables, Renderer("rgb_array")
        return [
            renderer.render(tables.scene(table_index), tables.get_seat_names(table_index))
            for table_index in range(tables.num_tables)
        ]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise InputError(
                f"indices must select all rows to set {attr_name}, which the tables share, "
                f"got {indices!r:.60}"
            )
        if attr_name not in (settable_names := [*MUTABLE_SETTINGS, "all_infos", "metadata"]):
            raise make_unknown_name_error("settable attribute", attr_name, settable_names)
        setattr(
            self, attr_name, validate_bool(attr_name, value) if attr_name == "all_infos" else value
        )

    @override
    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise InputError(f"cannot call {method_name}: there are no per-table envs; use .tables")

    @override
    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        """Return `True` only for `Monitor`, whose `episode` info the finished tables report."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _build_all_infos(step: Step) -> Infos:
    return list(map(to_info_dict, step.infos.tolist()))
