"""A training run's settings. The defaults are those of `ers train` with no arguments."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from ers_agents.environments.opponents import parse_learner_seats
from ers_agents.evaluation.matches.evaluation import DEFAULT_GAMES
from ers_agents.evaluation.matches.schedule import MAX_GAMES
from ers_agents.evaluation.tournaments.entrants import MAX_ENTRANTS
from ers_agents.policies.networks.architecture import BUILT_IN_MODULES
from ers_agents.policies.user_code.source import split_member
from ers_env.errors import MAX_SEED
from ers_env.observation import ObservationOptions
from ers_env.rules import Rules, make_rules
from ers_env.rules.card_worth import CardWorth
from ers_env.utils.settings import (
    Integer,
    Number,
    Settings,
    is_sequence,
    normalize_keys,
    normalize_name,
    validate_choice,
)

_PositiveInteger = Annotated[Integer, Field(ge=1, le=10**12)]
_Width = Annotated[Integer, Field(ge=1, le=4096)]
_Fraction = Annotated[Number, Field(ge=0, le=1)]


def _to_schedule(value: Any) -> Any:
    return value if is_sequence(value) else (value, value)


# A constant, or `[start, end]` for linear interpolation over the run.
LinearSchedule = Annotated[tuple[_Fraction, _Fraction], pydantic.BeforeValidator(_to_schedule)]


def evaluate_schedule(schedule: LinearSchedule, progress: float) -> float:
    start, end = schedule
    return start + (end - start) * min(progress, 1)


class TrainingObservation(ObservationOptions):
    # Learning rank comparisons from one-hot ranks takes many times more steps.
    comparisons: bool = True


class NetworkSettings(Settings):
    hidden: tuple[_Width, ...] = (64,)
    value_hidden: tuple[_Width, ...] = (64,)
    lstm: _Width | None = None
    module: str | None = Field(None, exclude_if=lambda module: module is None)
    args: dict[str, pydantic.JsonValue] = Field({}, exclude_if=lambda args: not args)

    @pydantic.field_validator("module")
    @classmethod
    def _check_module(cls, module: str | None) -> str | None:
        if module is None or (split_member(module.strip()) or [None])[-1]:
            return module and module.strip()
        if ".py" in module or "/" in module:
            raise ValueError(f"expected FILE.py:Name, where Name is the class, got {module!r}")
        return validate_choice("module", module, BUILT_IN_MODULES)


class PpoSettings(Settings):
    n_steps: _PositiveInteger = 32
    epochs: _PositiveInteger = 1
    gae_lambda: _Fraction = 0.7
    entropy: LinearSchedule = (0.03, 0.01)
    seeing: LinearSchedule = (1.0, 0.0)  # The weight of the loss on which piles are slappable.
    # The weight of the loss on the next card.
    next_card: LinearSchedule = Field((0.0, 0.0), exclude_if=lambda schedule: not any(schedule))
    routine_share: _Fraction = 0.2  # The sampled fraction of show ticks that the policy gets right.
    clip_range: Annotated[Number, Field(gt=0, le=1)] = 0.2
    value_warmup: _Fraction = 0.0  # The fraction of the run in which only the critic trains.


class DqnSettings(Settings):
    buffer_size: _PositiveInteger = 1_000_000
    gradient_steps: _PositiveInteger = 1
    target_every: _PositiveInteger = 50_000  # Steps between target network updates.
    exploration: LinearSchedule = (0.5, 0.02)


class SupervisedSettings(Settings):
    ticks: Annotated[Integer, Field(ge=1, le=10**6)] = 128  # Training ticks per game.
    imitation: Annotated[Number, Field(gt=0, le=10**6)] = 0.3  # Imitation loss weight.
    # The prediction target: the card that landed, or the belief state's probabilities.
    target: Literal["card", "odds"] = Field("card", exclude_if=lambda target: target == "card")
    # The fraction of rollouts in which the student acts and the teacher only labels.
    own_games: LinearSchedule = Field((0.0, 0.0), exclude_if=lambda schedule: not any(schedule))


class PretrainingSettings(Settings):
    """A supervised stage before PPO.

    Its `tables`, `batch_size` and `learning_rate` override the run's during that stage.
    """

    share: Annotated[Number, Field(gt=0, lt=1)] = 0.5  # The fraction of the run's steps.
    tables: _PositiveInteger = 1024
    batch_size: Annotated[_PositiveInteger, Field(ge=2)] = 2048
    learning_rate: LinearSchedule = (6e-3, 0.0)


class LeagueSettings(Settings):
    """Self-play: a frozen copy of each checkpoint is added to the opponents."""

    size: Annotated[Integer, Field(ge=1, le=64)] = 6  # The maximum number of frozen checkpoints.
    weight: Annotated[Number, Field(gt=0)] = 1.0  # Each frozen checkpoint's base sampling weight.


_REWARD_SETTINGS = ("reward", "card_worth", "reward_scale", "gamma", "learners", "league")
_UNUSED_SETTINGS_BY_ALGORITHM = {
    "ppo": ("dqn", "supervised", "teacher"),
    "recurrent_ppo": ("dqn", "pretraining", "supervised", "teacher"),
    "dqn": ("ppo", "pretraining", "supervised", "teacher"),
    "supervised": ("ppo", "dqn", "pretraining", *_REWARD_SETTINGS),
}


class TrainConfig(Settings):
    algorithm: Literal["ppo", "dqn", "recurrent_ppo", "supervised"] = "ppo"
    seed: Annotated[Integer, Field(ge=0, le=MAX_SEED)] = 0
    steps: _PositiveInteger = 7_000_000
    rules: Rules = Rules()
    mix: tuple[Rules, ...] = ()  # Each table draws one of these changes to `rules`.
    reward: Literal["worth", "cards", "win"] = "worth"
    card_worth: CardWorth = CardWorth()
    reward_scale: Annotated[Number, Field(gt=0, le=10**6)] = 10.0
    observation: TrainingObservation = TrainingObservation()
    opponents: dict[str, Annotated[Number, Field(gt=0)]] = Field(
        {"reflex": 2, "odds": 2, "last_attempt": 2, "pile": 1, "challenge": 1},
        min_length=1,
        max_length=MAX_ENTRANTS,
    )
    learners: Literal["all"] | tuple[Integer, ...] = (0,)
    league: LeagueSettings | None = None
    start_from: str | None = None
    teacher: str | None = None
    network: NetworkSettings = NetworkSettings()
    tables: _PositiveInteger = 1024
    batch_size: Annotated[_PositiveInteger, Field(ge=2)] = 2048
    learning_rate: LinearSchedule = (5e-3, 0.0)
    gamma: LinearSchedule = (0.93, 0.93)
    ppo: PpoSettings = PpoSettings()
    dqn: DqnSettings = DqnSettings()
    supervised: SupervisedSettings = SupervisedSettings()
    pretraining: PretrainingSettings | None = Field(None, exclude_if=lambda stage: not stage)
    checkpoints: _PositiveInteger = 4
    keep_checkpoints: bool = Field(False, exclude_if=lambda keep: not keep)
    validation_games: Annotated[Integer, Field(ge=1, le=10**6)] = 200
    # Games per opponent in the final evaluation.
    closing_games: Annotated[Integer, Field(ge=1, le=MAX_GAMES)] = Field(
        DEFAULT_GAMES, exclude_if=lambda games: games == DEFAULT_GAMES
    )
    threads: Annotated[Integer, Field(ge=1, le=1024)] = 1
    device: str = "cpu"

    @property
    def table_rules(self) -> tuple[Rules, ...]:
        return self.mix or (self.rules,)

    @property
    def is_ppo(self) -> bool:
        return self.algorithm in ("ppo", "recurrent_ppo")

    @property
    def has_supervised_stage(self) -> bool:
        """Whether the run uses supervised learning, as its algorithm or as pretraining."""
        return self.algorithm == "supervised" or self.pretraining is not None

    def make_pretraining_config(self) -> Self:
        """Return the config of the supervised stage. Requires `pretraining`."""
        assert self.pretraining
        overrides = {name: value for name, value in self.pretraining if name != "share"}
        pretraining_steps = math.ceil(self.pretraining.share * self.steps)
        # The last rollout overshoots `steps`. Cap the tables so that most of PPO's budget remains.
        table_count = min(
            overrides["tables"],
            max((self.steps - pretraining_steps) // (2 * self.supervised.ticks), 1),
        )
        stage_settings = {
            "algorithm": "supervised",
            "steps": pretraining_steps,
            "tables": table_count,
            "pretraining": None,
        }
        return self.model_copy(update=overrides | stage_settings)

    @property
    def learner_seats(self) -> list[int]:
        return parse_learner_seats(self.learners, self.table_rules)

    @property
    def is_self_play(self) -> bool:
        """Whether the learner controls every seat, so `opponents` are only for evaluation."""
        return len(self.learner_seats) == max(rules.seats for rules in self.table_rules)

    @property
    def rows(self) -> int:
        """The number of environment rows: one per learner seat at each table."""
        return self.tables * len(self.learner_seats)

    @pydantic.field_validator("rules", mode="before")
    @classmethod
    def _parse_rules(cls, value: Any) -> Rules:
        return make_rules(value)

    @pydantic.field_validator("mix", mode="before")
    @classmethod
    def _parse_mix(cls, value: Any, info: pydantic.ValidationInfo) -> tuple[Rules, ...]:
        if not is_sequence(value) or not all(isinstance(entry, Mapping | Rules) for entry in value):
            raise ValueError(f"expected a list of changes to the rules, got {value!r}")
        base_rules = info.data.get("rules", {})
        return tuple(
            entry if isinstance(entry, Rules) else make_rules(base_rules, **normalize_keys(entry))
            for entry in value
        )

    @pydantic.field_validator("opponents", mode="before")
    @classmethod
    def _parse_opponents(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        if is_sequence(names) and all(isinstance(name, str) for name in names):
            return {name: names.count(name) for name in names}
        return value

    @pydantic.field_validator("learners", mode="before")
    @classmethod
    def _parse_learners(cls, value: Any) -> Any:
        if not is_sequence(value) and normalize_name(value) != "all":
            raise ValueError(f"expected all, or a list of seats such as [0, 1], got {value!r}")
        return value if is_sequence(value) else "all"

    @pydantic.field_validator("league", mode="before")
    @classmethod
    def _parse_league(cls, value: Any) -> Any:
        if isinstance(value, bool | str):
            return {} if pydantic.TypeAdapter(bool).validate_python(value) else None
        return value

    @pydantic.model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        for setting, reason in self._unused_settings.items():
            if getattr(self, setting) != TrainConfig.model_fields[setting].default:
                raise ValueError(f"{setting}: this would be ignored with {reason}")
        if self.has_supervised_stage:
            self._check_supervised()
        if 0 not in self.learner_seats:
            raise ValueError("learners must include seat 0, where a policy is evaluated")
        if self.pretraining:
            self._check_stages()
        elif not (self.start_from or self._can_train_actor(self.steps)):
            raise ValueError(
                "this run would learn nothing: it needs a learning_rate above 0, and a rollout "
                "that starts after ppo.value_warmup"
            )
        if self.is_self_play and self.league:
            raise ValueError("league: this would be ignored, since the learners have every seat")
        self._check_network()
        if self.is_ppo and self.rows * self.ppo.n_steps < 2:
            raise ValueError("tables times ppo.n_steps must be at least 2")
        return self

    def _check_supervised(self) -> None:
        if not (self.network.module or self.start_from):
            raise ValueError("supervised needs a network.module, such as lstm or my_net.py:Net")
        if not any(rules.risk_slaps for rules in self.table_rules):
            raise ValueError("supervised predicts cards on flip ticks, so it needs risk_slaps")
        for setting in () if self.teacher else ("imitation", "own_games"):
            if getattr(self.supervised, setting) != getattr(SupervisedSettings(), setting):
                raise ValueError(f"supervised.{setting}: this would be ignored without a teacher")

    def _check_stages(self) -> None:
        pretraining_config = self.make_pretraining_config()
        if not any(pretraining_config.learning_rate):
            raise ValueError("pretraining.learning_rate must be above 0")
        remaining_steps = (
            self.steps
            - pretraining_config.steps
            - pretraining_config.tables * pretraining_config.supervised.ticks
        )
        if remaining_steps < 1 or not self._can_train_actor(remaining_steps):
            raise ValueError(
                "PPO might learn nothing after pretraining: it needs a learning_rate above 0, and "
                "enough steps for a rollout that starts after ppo.value_warmup"
            )

    def _check_network(self) -> None:
        """Validate `network`. With `start_from`, this runs again once that policy is loaded."""
        network, is_architecture_known = (
            self.network,
            bool(self.network.module or not self.start_from),
        )
        needs_lstm = self.algorithm == "recurrent_ppo" and not network.module
        if network.module and network.lstm:
            raise ValueError("network.module and network.lstm are mutually exclusive")
        if needs_lstm != bool(network.lstm) and (network.lstm or is_architecture_known):
            raise ValueError(
                "network.lstm (a width such as 64) is required by recurrent_ppo and invalid "
                f"otherwise, got {network.lstm} with algorithm: {self.algorithm}"
            )
        if (
            is_architecture_known
            and not network.module
            and (any(self.ppo.next_card) or network.args)
        ):
            setting = "network.args" if network.args else "ppo.next_card"
            raise ValueError(f"{setting} needs a network.module, such as my_net.py:Net")
        if needs_lstm and self.ppo.routine_share not in (1, PpoSettings().routine_share):
            raise ValueError("ppo.routine_share: recurrent_ppo trains on full sequences")
        if not self.is_ppo and network.value_hidden != NetworkSettings().value_hidden:
            raise ValueError(f"network.value_hidden: {self.algorithm} has no value network")

    def _can_train_actor(self, steps: int) -> bool:
        """Whether the last rollout in `steps` follows value warm-up with a learning rate > 0."""
        rollout_size = self.rows * (self.ppo.n_steps if self.is_ppo else 1)
        last_progress = (steps - 1) // rollout_size * rollout_size / steps
        return (
            last_progress >= self.ppo.value_warmup
            and evaluate_schedule(self.learning_rate, last_progress) > 0
        )

    @property
    def _unused_settings(self) -> dict[str, str]:
        """Maps each ignored setting to the reason that it is ignored."""
        reward_reasons = {} if self.reward == "worth" else {"card_worth": f"reward: {self.reward}"}
        unused_names = (
            ("dqn",)
            if self.algorithm == "ppo" and self.pretraining
            else _UNUSED_SETTINGS_BY_ALGORITHM[self.algorithm]
        )
        return dict.fromkeys(unused_names, f"algorithm: {self.algorithm}") | reward_reasons

    def to_settings(self) -> dict[str, Any]:
        """Return all effective settings, as plain data that parses to the same config."""
        settings = self.model_dump(mode="json", exclude=set(self._unused_settings))
        if not self.is_ppo:
            del settings["network"]["value_hidden"]
        if self.start_from:  # The start policy sets the architecture, so omit unused defaults.
            for section_name, keys in (
                ("network", ["hidden"]),
                ("observation", list(settings["observation"])),
            ):
                for key in set(keys) - getattr(self, section_name).model_fields_set:
                    del settings[section_name][key]
        base_rules = settings["rules"] = self.rules.to_settings()
        settings["mix"] = [
            {key: value for key, value in rules.to_settings().items() if value != base_rules[key]}
            for rules in self.mix
        ]
        return settings
