"""The PettingZoo parallel environment: every seat acts on every tick."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ers_env.adapters.base import SingleGameAdapter
from ers_env.batch.actions import validate_action
from ers_env.batch.config import EnvKeywords
from ers_env.batch.infos import to_info_dict
from ers_env.batch.tables import Tables
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, NotPlayingError, make_unknown_name_error
from ers_env.render.renderer import make_render_metadata
from ers_env.rules import RulesLike, read_rule_fields
from ers_env.utils.arrays import OwnsArrays

Observations = dict[str, Array]
Infos = dict[str, dict[str, Any]]


class ErsParallelEnv(OwnsArrays, SingleGameAdapter, ParallelEnv[str, Array, Any]):
    """One game, as a PettingZoo parallel environment in which every seat acts on every tick.

    The agents are `player_0`, `player_1` and so on. A seat that is out stays in `agents` until the
    game ends. `observation_spec` describes the observations, and `rules` holds the active rules.

    Args:
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.
    """

    metadata = {"name": "ers_v0", "is_parallelizable": True, **make_render_metadata()}  # noqa: RUF012

    def __init__(
        self,
        rules: RulesLike = "standard",
        *,
        render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        # `read_rule_fields` rejects a list of rules, which only a batch accepts.
        self.tables = Tables(1, read_rule_fields(rules), **options)
        self.observation_spec = spec = self.tables.observation_spec
        self.render_mode = render_mode
        self.possible_agents = self.tables.policies.get_names(0, self.tables.seats)
        self.agents = []
        self.observation_spaces = {agent: spec.space() for agent in self.possible_agents}
        self.action_spaces = {agent: spaces.Discrete(2) for agent in self.possible_agents}
        self.state_space = spaces.Box(0.0, 1.0, (self.tables.seats * spec.size,), np.float32)
        self._agent_names = set(self.possible_agents)
        self._indexed_agents = tuple(enumerate(self.possible_agents))
        self._false_by_agent = dict.fromkeys(self.possible_agents, False)
        self._slaps = np.zeros(self.tables.seats, np.bool_)
        self._step = self.tables.allocate_outputs()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Deal a new game.

        Args:
            seed: The seed for this deal and all later deals.
            options: `{"stacks": [...], "first": 0}` fixes the deal.

        Returns:
            The observations and the infos, each as a dict by agent.
        """
        self._step = self.tables.reset_rows(seed, options, None)
        self.agents = self.possible_agents.copy()
        observations, _, infos = self._collect_outputs()
        return observations, infos

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Play one tick.

        Args:
            actions: `WAIT` or `SLAP` for every agent, by name.

        Returns:
            The observations, rewards, terminations, truncations and infos, each a dict by agent.
        """
        agents, slaps, step = self.agents, self._slaps, self._step
        if not (agents and type(actions) is dict and actions.keys() == self._agent_names):
            self._check_agents(actions)
        for seat_index, agent in self._indexed_agents:
            slaps[seat_index] = validate_action(actions[agent], agent)
        self.tables.advance_unchecked(slaps, step)
        observations, rewards, infos = self._collect_outputs()
        terminations, truncations = self._false_by_agent.copy(), self._false_by_agent.copy()
        if (is_terminated := step.terminated[0]) or step.truncated[0]:
            (terminations if is_terminated else truncations).update(dict.fromkeys(agents, True))
            self.agents = []
        return observations, rewards, terminations, truncations, infos

    def _check_agents(self, actions: object) -> None:
        if not self.agents:
            self.tables.check_dealt()
            raise NotPlayingError("the game is over: call reset()")
        if not isinstance(actions, Mapping):
            raise InputError(f"actions must map each agent to its action, got {actions!r:.60}")
        if unknown_agents := [agent for agent in actions if agent not in self.agents]:
            raise make_unknown_name_error("agent", unknown_agents[0], self.agents)
        if missing_agents := [agent for agent in self.agents if agent not in actions]:
            raise InputError(
                f"no action for {', '.join(missing_agents)}: every seat acts on every tick"
            )

    def _collect_outputs(self) -> tuple[Observations, dict[str, float], Infos]:
        observations, rewards, infos = {}, {}, {}
        observation_rows, reward_rows, _, _, info_rows = self._step
        observation_rows, reward_rows, info_rows = (
            observation_rows.copy(),
            reward_rows.tolist(),
            info_rows.tolist(),
        )
        for seat_index, agent in self._indexed_agents:
            observations[agent], rewards[agent] = (
                observation_rows[seat_index],
                reward_rows[seat_index],
            )
            infos[agent] = to_info_dict(info_rows[seat_index])
        if self.renderer.mode == "human":
            self.render()
        return observations, rewards, infos
