"""The multi-agent environment: a vector env with the leading axes (table, learner)."""

from typing import Unpack

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from ers_agents.environments.opponents import Learners, Opponents
from ers_agents.environments.seated_tables import make_seated_batch
from ers_agents.environments.vector_base import BaseVectorEnv, Infos, parse_autoreset_mode
from ers_env.batch.config import EnvKeywords
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import Step
from ers_env.rules import MixLike


class ErsMultiAgentEnv(BaseVectorEnv):
    """A Gymnasium vector environment with several learners at each table.

    Observations, actions, rewards and done flags have the leading axes (table, learner). All of a
    table's learners end together, and `infos["alive"]` marks those whose next actions are used.

    Args:
        num_envs: Number of tables.
        learners: The seats that the caller acts for, in ascending order, or `"all"`.
        opponents: The policies for any other seats; `reflex` by default.
        autoreset_mode: When a finished table is reset: `"next_step"`, `"same_step"`, or
            `"disabled"` to wait for `reset(options={"reset_mask": ...})`.
        max_episode_steps: Tick limit per game; applies if lower than the rules' `max_cycles`.
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.
    """

    def __init__(
        self,
        num_envs: int = 1,
        rules: MixLike = "standard",
        learners: Learners = "all",
        *,
        opponents: Opponents | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        autoreset = parse_autoreset_mode(autoreset_mode) is not AutoresetMode.DISABLED
        tables = make_seated_batch(num_envs, rules, learners, opponents, autoreset, **options)
        super().__init__(tables, autoreset_mode, max_episode_steps, render_mode)
        observation_size = self.observation_spec.size
        self.single_observation_space = spaces.Box(
            0, 1, (len(self.learners), observation_size), np.float32
        )
        self.single_action_space = spaces.MultiDiscrete([2] * len(self.learners))
        self.single_state_space = spaces.Box(0, 1, (tables.seats * observation_size,), np.float32)

    def state(self) -> Array:
        """Return each table's concatenated seat observations, for a centralized critic."""
        return self.tables.state()

    def _build_infos(self, step: Step, present_mask: Array) -> Infos:
        tables, ended_mask = self.tables, step.terminated | step.truncated
        row_indices = np.flatnonzero(ended_mask)
        episode_returns, episode_lengths = (
            np.zeros(ended_mask.shape),
            np.zeros(ended_mask.shape, np.int64),
        )
        episode_returns.flat[row_indices], episode_lengths.flat[row_indices] = (
            tables.get_episode_stats(row_indices)
        )
        ended_table_mask = _reduce_to_table_mask(ended_mask)
        episode_stats = {
            "r": episode_returns,
            "l": episode_lengths,
            "_r": ended_table_mask,
            "_l": ended_table_mask,
        }
        infos = self._build_seat_infos(step, present_mask)
        return infos | {"episode": episode_stats, "_episode": ended_table_mask}

    def _build_seat_infos(self, step: Step, present_mask: Array) -> Infos:
        infos = super()._build_infos(step, present_mask)
        return infos | {"alive": self.tables.alive(), "_alive": present_mask}

    def _reset_ended_tables(self, flat_step: Step, step: Step) -> tuple[Array, Infos]:
        ended_mask = _reduce_to_table_mask(step.terminated | step.truncated)
        final_info = self._build_infos(step, ended_mask)
        next_step = self.tables.reshape_outputs(self.tables.reset_ended_tables(flat_step))
        return next_step.observations, self._build_seat_infos(next_step, self._all_tables) | {
            "episode": final_info["episode"],
            "_episode": ended_mask,
            "final_obs": step.observations,
            "_final_obs": ended_mask,
            "final_info": final_info,
            "_final_info": ended_mask,
        }


def _reduce_to_table_mask(ended_mask: Array) -> Array:
    """Return one flag per table, as Gymnasium's masks require. A table's learners end together."""
    return ended_mask[:, 0].copy()
