"""A run's TensorBoard log."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import override

from stable_baselines3.common.logger import Logger, make_output_format


class TrainingLogger(Logger):
    """Keeps `persistent_values` readable after `dump`, which any callback may call."""

    def __init__(self, directory: Path) -> None:
        super().__init__(str(directory), [make_output_format("tensorboard", str(directory))])
        self.persistent_values: dict[str, float] = {}

    @override
    def dump(self, step: int = 0) -> None:
        super().dump(step)
        self.restore_persistent_values()

    def restore_persistent_values(self) -> None:
        for key, value in self.persistent_values.items():
            self.record(key, value, exclude="tensorboard")


@contextlib.contextmanager
def open_log(directory: Path) -> Iterator[TrainingLogger]:
    """Open the log, suppressing tracebacks from TensorBoard's writer thread.

    TensorBoard re-raises that thread's error (such as a full disk) in the calling thread, so the
    traceback would be a duplicate.
    """
    previous_hook = threading.excepthook

    def handle_thread_exception(failure: threading.ExceptHookArgs) -> None:
        if not type(failure.thread).__module__.startswith("tensorboard"):
            previous_hook(failure)

    threading.excepthook = handle_thread_exception
    try:
        with contextlib.closing(TrainingLogger(directory)) as logger:
            yield logger
    finally:
        threading.excepthook = previous_hook
