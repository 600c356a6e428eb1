"""The native Gymnasium vector environment, with one learner at each table."""

from typing import Unpack

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ers_agents.environments.opponents import Opponents
from ers_agents.environments.seated_tables import SeatedTables
from ers_agents.environments.vector_base import BaseVectorEnv, Infos
from ers_env.batch.config import EnvKeywords
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import Step
from ers_env.rules import MixLike
from ers_env.utils.arrays import copy_records


# skrl detects a Gymnasium environment by its direct base classes.
class ErsVectorEnv(BaseVectorEnv, VectorEnv[Array, Array, Array]):
    """A Gymnasium vector environment, created by `gymnasium.make_vec("ers_env:ERS-v0", n)`.

    The learner has seat 0 at each table, and one compiled call steps them all.

    Args:
        num_envs: Number of tables.
        opponents: A policy or policy name for all other seats; a list with one per seat; or a
            mapping of policies to weights, which is sampled for each seat at each deal.
        autoreset_mode: When a finished table is reset: `"next_step"`, `"same_step"`, or
            `"disabled"` to wait for `reset(options={"reset_mask": ...})`.
        max_episode_steps: Tick limit per game; applies if lower than the rules' `max_cycles`.
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.
    """

    def __init__(
        self,
        num_envs: int = 1,
        rules: MixLike = "standard",
        *,
        opponents: Opponents = "reflex",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        tables = SeatedTables(num_envs, rules, opponents=opponents, **options)
        super().__init__(tables, autoreset_mode, max_episode_steps, render_mode)
        self.single_observation_space = self.observation_spec.space()
        self.single_action_space = spaces.Discrete(2)

    def _reset_ended_tables(self, flat_step: Step, step: Step) -> tuple[Array, Infos]:
        infos = self._build_infos(step, self._all_tables)
        ended_mask = step.terminated | step.truncated
        if ended_mask.any():
            final_observations = np.full(self.num_envs, None, object)
            for table_index in np.flatnonzero(ended_mask):
                final_observations[table_index] = step.observations[table_index].copy()
            final_step = step._replace(infos=copy_records(step.infos))
            final_info = self._build_infos(final_step, ended_mask.copy())
            infos |= {"final_obs": final_observations, "_final_obs": ended_mask}
            infos |= {"final_info": final_info, "_final_info": ended_mask.copy()}
            self.tables.reset_unchecked(ended_mask, flat_step)
        return step.observations, infos
