"""The vectorized training environment."""

from collections import Counter

import numpy as np

from ers_agents.environments.opponents import PolicyWeights
from ers_agents.environments.sb3 import ErsVecEnv, Infos
from ers_agents.policies.policy import Policy
from ers_env.engine.cards import NO_RANK
from ers_env.engine.jit.fields import Array
from ers_env.engine.stepping.step import Step
from ers_env.observation import ObservationSpec
from ers_train.config.train_config import TrainConfig


class TrainingEnv(ErsVecEnv):
    """Scales the reward, and counts the first learner's games and wins against each opponent."""

    acted: Array  # Per row: whether the last action took effect.
    ended: Array  # Whether the seat has won, lost or been eliminated. Excludes truncation.
    was_slappable: Array  # Whether the seat acted on a slappable pile.
    was_starting: Array  # Whether the step was a game's first, or followed the seat's elimination.
    dones: Array  # Whether the table was reset after the last step.
    alive: Array  # Whether the next action takes effect.

    def __init__(
        self, config: TrainConfig, spec: ObservationSpec, opponents: PolicyWeights
    ) -> None:
        super().__init__(
            config.tables,
            config.table_rules,
            learners=config.learners,
            opponents=None if config.is_self_play else opponents,
            reward=config.reward,
            card_worth=config.card_worth if config.reward == "worth" else None,
            observation=spec,
        )
        self._reward_scale, self._num_learners = config.reward_scale, len(self.tables.learners)
        self.games: Counter[Policy] = Counter()
        self.wins: Counter[Policy] = Counter()

    def reset(self) -> Array:
        observations = super().reset()
        self.alive, self.dones = self.tables.alive().ravel(), np.ones(self.num_envs, np.bool_)
        return observations

    @property
    def is_starting(self) -> Array:
        """Per row: whether the previous episode has ended, so that returns stop accumulating."""
        starting: Array = self.dones | ~self.alive
        return starting

    def step_wait(self) -> tuple[Array, Array, Array, Infos]:
        self._truncated: Array | bool = False
        self.was_starting = self.is_starting
        self.was_slappable = self.tables.slappable().repeat(self._num_learners)
        observations, rewards, dones, infos = super().step_wait()
        self.dones = dones
        self.acted, self.alive = self.alive, self.tables.alive().ravel()
        self.ended = self.is_starting > self._truncated
        return observations, rewards * self._reward_scale, dones, infos

    def get_landed_ranks(self) -> Array:
        """Return per row the rank of the card that the last step revealed, or `NO_RANK`."""
        return np.where(
            self.dones, NO_RANK, self.tables.get_landed_ranks().repeat(self._num_learners)
        )

    def _finish_episodes(
        self, finished_rows: Array, dones: Array, step: Step, infos: Infos
    ) -> None:
        step.truncated[step.infos["out"] == 1] = False  # Do not bootstrap eliminated seats.
        self._truncated = step.truncated
        won = step.infos["won"]
        for row_index in finished_rows[:: self._num_learners].tolist():
            for opponent in set(self.tables.lineup(row_index // self._num_learners)):
                self.games[opponent] += 1
                self.wins[opponent] += won.item(row_index)
        super()._finish_episodes(finished_rows, dones, step, infos)

    def pop_win_counts(self) -> dict[Policy, tuple[int, int]]:
        """Return and reset the (wins, games) counts for each opponent."""
        win_counts = {
            opponent: (self.wins[opponent], game_count)
            for opponent, game_count in self.games.items()
        }
        self.games.clear()
        self.wins.clear()
        return win_counts
