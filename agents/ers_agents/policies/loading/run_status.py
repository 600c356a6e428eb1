"""Reads the progress of a run without importing the trainer, which requires torch."""

from pathlib import Path

import pydantic

from ers_env.utils.storage import read_json

RUN_FORMAT = 2
CONFIG_FILE, HISTORY_FILE, CHECKPOINTS_DIRECTORY = "config.yaml", "run.json", "checkpoints"


class Progress(pydantic.BaseModel):
    """The fields of run.json that determine whether the run's policy is ready."""

    format: int = RUN_FORMAT
    steps: int = 0
    policy_steps: int = 0  # The step count at the policy file's checkpoint; 0 if there is none.


def read_progress(directory: Path) -> Progress | None:
    file = directory / HISTORY_FILE
    return read_json(file, Progress, RUN_FORMAT) if file.is_file() else None
