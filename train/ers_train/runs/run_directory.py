"""The run directory. docs/training.md describes its files."""

import json
from pathlib import Path

import pydantic

from ers_agents import Policy, load
from ers_agents.policies.loading.policy_file import POLICY_FILE, get_source_path, save_policy
from ers_agents.policies.loading.run_status import (
    CHECKPOINTS_DIRECTORY,
    CONFIG_FILE,
    HISTORY_FILE,
    RUN_FORMAT,
    Progress,
)
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.user_code.source import Source
from ers_env.errors import InputError
from ers_env.utils.settings import to_yaml
from ers_env.utils.storage import StoredModel, get_versions, read_json, write_atomically
from ers_train.config.loading import load_config
from ers_train.config.train_config import TrainConfig

_LIBRARIES = ("torch", "stable-baselines3")


class Point(StoredModel):
    """Win rates by opponent after `steps` steps."""

    steps: int
    win_rates: dict[str, float]
    next_card_loss: float | None = pydantic.Field(None, exclude_if=lambda loss: loss is None)

    @property
    def mean(self) -> float:
        return sum(self.win_rates.values()) / len(self.win_rates)


class History(Progress):
    """The contents of run.json."""

    versions: dict[str, str] = pydantic.Field(default_factory=lambda: get_versions(*_LIBRARIES))
    seed: int
    seconds: float = 0
    # The step at which PPO started after pretraining, or 0.
    pretrained_steps: int = pydantic.Field(0, exclude_if=lambda steps: not steps)
    # Opponents not in the config: those set by a callback, and baselines that an opponent imitates.
    other_opponents: list[str] = pydantic.Field([], exclude_if=lambda names: not names)
    training: list[Point] = pydantic.Field([])  # Training games, including exploration.
    validation: list[Point] = pydantic.Field([])  # Greedy play on the validation deals.


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path, self.policy_file = path, path / POLICY_FILE
        self.config_file, self.history_file = path / CONFIG_FILE, path / HISTORY_FILE
        self.checkpoint_file = path / "checkpoint.safetensors"
        self.curve_file, self.results_file = path / "curve.png", path / "results.json"
        self.levels_file = path / "levels.png"
        # `kept` holds copies of the policies that the config names.
        self.copies_directory, self.log_directory = path / "kept", path / "tensorboard"

    def initialize_run(self, config: TrainConfig, source: Source | None) -> None:
        if source:
            source.save_copy(get_source_path(self.policy_file))
        self.write_config(config, source)
        self.write_history(History(seed=config.seed))

    def write_config(self, config: TrainConfig, source: Source | None) -> None:
        settings = config.to_settings()
        if source:
            settings["network"]["module"] = (
                f"{get_source_path(self.policy_file).name}:{source.name}"
            )
        write_atomically(self.config_file, to_yaml(settings).encode())

    def read_config(self) -> TrainConfig:
        self.read_history()  # Validates the directory's format version.
        return load_config(self.path)

    def load_policy(self) -> Policy:
        """Load the run's policy with `trust=True`, since training has already run its code."""
        return load(self.path, trust=True)

    def save_policy_checkpoint(self, policy: NetworkPolicy, steps: int) -> None:
        (self.path / CHECKPOINTS_DIRECTORY).mkdir(exist_ok=True)
        save_policy(policy, self.path / CHECKPOINTS_DIRECTORY / f"{steps}.safetensors")

    def list_policy_checkpoints(self) -> dict[int, Path]:
        """Return the policy checkpoint files, keyed by step count."""
        files = (self.path / CHECKPOINTS_DIRECTORY).glob("*.safetensors")
        return {int(file.stem): file for file in files if file.stem.isdecimal()}

    def read_history(self) -> History:
        if not self.history_file.is_file():
            raise InputError(
                f"{self.path} is not a run directory: it has no {self.history_file.name}"
            )
        return read_json(self.history_file, History, RUN_FORMAT)

    def write_history(self, history: History) -> None:
        write_atomically(self.history_file, json.dumps(history.model_dump(), indent=1).encode())


def list_seed_directories(path: Path) -> list[RunDirectory]:
    """Return the runs in a directory written by `--seeds`, or else `path` as a single run."""
    directories = [
        directory
        for directory in path.glob("seed-*")
        if directory.name.removeprefix("seed-").isdecimal()
    ]
    directories.sort(key=lambda directory: int(directory.name.removeprefix("seed-")))
    return [RunDirectory(directory) for directory in directories or [path]]
