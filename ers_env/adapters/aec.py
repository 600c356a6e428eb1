"""The PettingZoo AEC environment: seats act in sequence, and the tick runs after the last."""

from typing import Any, Unpack

from gymnasium import spaces
from pettingzoo import AECEnv

from ers_env.adapters.base import SingleGameAdapter
from ers_env.adapters.parallel import ErsParallelEnv
from ers_env.batch.actions import validate_action
from ers_env.batch.config import EnvKeywords
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, NotPlayingError, make_unknown_name_error
from ers_env.rules import RulesLike


class ErsEnv(SingleGameAdapter, AECEnv[str, Array, Any]):
    """One game, as a PettingZoo AEC environment in which the seats act in sequence.

    The tick runs after the last seat has acted, so no seat observes another's action. It has the
    standard PettingZoo methods, and the `views`, `positions` and `fork` of `parallel_env`.

    Args:
        render_mode: `"ansi"` for text, `"rgb_array"` for an image, or `"human"` for a window.
    """

    metadata = ErsParallelEnv.metadata

    def __init__(
        self,
        rules: RulesLike = "standard",
        *,
        render_mode: str | None = None,
        **options: Unpack[EnvKeywords],
    ) -> None:
        self.parallel = parallel = ErsParallelEnv(rules, render_mode=render_mode, **options)
        self.possible_agents = parallel.possible_agents
        self.observation_spaces = parallel.observation_spaces
        self.action_spaces = parallel.action_spaces
        self.state_space = parallel.state_space
        self.observation_spec = parallel.observation_spec
        self.tables, self.renderer = parallel.tables, parallel.renderer
        self.agents = []
        self._observations: dict[str, Array] = {}

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._observations, self.infos = self.parallel.reset(seed, options)
        self.agents = self.possible_agents.copy()
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._actions: dict[str, Any] = {}
        self._skip_agent_selection = None  # type: ignore[assignment]

    def observe(self, agent: str) -> Array:
        if agent not in self._observations:
            self.tables.check_dealt()
            raise make_unknown_name_error("agent", agent, self.possible_agents)
        return self._observations[agent].copy()

    def step(self, action: Any) -> None:
        if not self.parallel.agents:
            self._remove_finished_agent(action)
            return
        agent, actions = self.agent_selection, self._actions
        actions[agent] = validate_action(action, agent)
        self._cumulative_rewards[agent] = 0.0
        if len(actions) == len(self.agents):
            self._run_tick()
        elif len(actions) == 1:
            self.rewards = dict.fromkeys(self.agents, 0.0)
        self.agent_selection = self.agents[len(actions)]

    def _run_tick(self) -> None:
        outputs = self.parallel.step(self._actions)
        self._observations, self.rewards, self.terminations, self.truncations, self.infos = outputs
        self._cumulative_rewards = self.rewards.copy()
        self._actions.clear()

    def _remove_finished_agent(self, action: Any) -> None:
        """Remove the selected agent. After the game ends, each agent steps once with `None`."""
        self.tables.check_dealt()
        if not self.agents:
            raise NotPlayingError("the game is over: call reset()")
        if action is not None:
            raise InputError(
                f"the game is over, so {self.agent_selection} must step with None, "
                f"got {action!r:.60}"
            )
        self._was_dead_step(action)
