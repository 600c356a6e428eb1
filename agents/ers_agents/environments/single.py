"""The Gymnasium environment: the learner has seat 0, and policies have the others."""

from typing import Any, Unpack

import gymnasium
import numpy as np

from ers_agents.environments.opponents import Opponents
from ers_agents.environments.plain_spec import SerializableSpec
from ers_agents.environments.seated_tables import SeatedTables
from ers_agents.environments.seeding import SeedingMixin
from ers_env.adapters.base import BatchAdapter
from ers_env.batch.actions import validate_action
from ers_env.batch.config import EnvKeywords
from ers_env.batch.infos import to_info_dict
from ers_env.batch.tables import Tables
from ers_env.engine.jit.fields import Array
from ers_env.errors import NotPlayingError
from ers_env.render.renderer import make_render_metadata
from ers_env.rules import RulesLike
from ers_env.utils.arrays import OwnsArrays


class ErsGymEnv(
    OwnsArrays, BatchAdapter, SerializableSpec, SeedingMixin, gymnasium.Env[Array, Any]
):
    """One game as a Gymnasium environment, created by `gymnasium.make("ers_env:ERS-v0")`.

    The learner has seat 0. An episode ends with the game, or when the learner is out.

    Args:
        opponents: A policy or policy name for all other seats; a list with one per seat; or a
            mapping of policies to weights, which is sampled for each seat at each deal.
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.
    """

    metadata = make_render_metadata()
    tables: SeatedTables

    def __init__(
        self,
        rules: RulesLike = "standard",
        *,
        opponents: Opponents = "reflex",
        render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        self.tables = SeatedTables(1, rules, opponents=opponents, **options)
        self.observation_spec = self.tables.observation_spec
        self.observation_space = self.tables.observation_spec.space()
        self.action_space = gymnasium.spaces.Discrete(2)
        self.render_mode = render_mode
        self._wait_action, self._slap_action = np.array([False]), np.array([True])
        self._is_playing = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        self._step = step = self.tables.reset(seed, options)
        self._update_generator(seed)
        self._is_playing = True
        if self.renderer.mode == "human":
            self.render()
        return step.observations.flatten(), to_info_dict(step.infos.item())

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self._is_playing:
            self.tables.check_dealt()
            raise NotPlayingError("the episode has ended: call reset()")
        observations, rewards, terminations, truncations, infos = step = self._step
        slaps = self._slap_action if validate_action(action) else self._wait_action
        self.tables.advance_unchecked(slaps, step)
        terminated, truncated = terminations.item(), truncations.item()
        self._is_playing = not (terminated or truncated)
        if self.renderer.mode == "human":
            self.render()
        info = to_info_dict(infos.item())
        return observations.flatten(), rewards.item(), terminated, truncated, info

    def fork(self, count: int, *, seed: int | None = None) -> Tables:
        """Sample games consistent with the learner's information, as `Tables.fork` does.

        Args:
            count: Number of forks.
            seed: Random seed for the forks. If `None`, they differ on every call.

        Returns:
            New `Tables`, in which the caller acts for every seat.
        """
        return self.tables.fork(0, count, seed=seed)
