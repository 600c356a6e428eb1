"""The learner's opponents: a fixed pool, or a league that adds past checkpoints."""

from collections.abc import Mapping

from ers_agents.environments.opponents import PolicyWeights
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.policy import Policy
from ers_train.config.train_config import TrainConfig

_SMOOTHING_GAMES = 500  # The weight, in games, of the previous value in a running win rate.
_MIN_WIN_RATE = 0.05  # Lower bound on a member's win rate, so that it is still sampled.


class League:
    """With `config.league`, members are weighted by their squared win rate against the learner."""

    def __init__(self, config: TrainConfig, policies: Mapping[str, Policy]) -> None:
        self._settings = config.league
        self.baselines: PolicyWeights = {
            policies[name]: weight for name, weight in config.opponents.items()
        }
        self.frozen: list[NetworkPolicy] = []
        self.win_rates: dict[str, float] = {}  # The learner's win rate against each member name.

    def get_pool(self) -> PolicyWeights:
        if not self._settings:
            return self.baselines
        members = self.baselines | dict.fromkeys(self.frozen, self._settings.weight)
        return {
            member: weight * self._compute_priority(member) for member, weight in members.items()
        }

    def record_results(self, win_counts: Mapping[Policy, tuple[int, int]]) -> None:
        for member, (win_count, game_count) in win_counts.items():
            previous_win_rate = self.win_rates.get(member.name, win_count / game_count)
            smoothed_wins = previous_win_rate * _SMOOTHING_GAMES + win_count
            self.win_rates[member.name] = smoothed_wins / (_SMOOTHING_GAMES + game_count)

    def add_checkpoint(self, checkpoint: NetworkPolicy) -> None:
        """Add `checkpoint`, replacing the weakest frozen member if the league is full."""
        if not self._settings:
            return
        if len(self.frozen) == self._settings.size:
            self.frozen.remove(min(self.frozen, key=self._compute_priority))
        self.frozen.append(checkpoint)

    def _compute_priority(self, member: Policy) -> float:
        return max(1 - self.win_rates.get(member.name, 0.5), _MIN_WIN_RATE) ** 2
