"""Training on a Dask cluster, whose workers share no file system with the client.

A run directory is sent to its worker, and is sent back at every checkpoint.
"""

import contextlib
import json
import tempfile
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import distributed

from ers_agents import Workers
from ers_agents.execution.dask_executor import connect_client
from ers_agents.policies.loading.run_status import HISTORY_FILE
from ers_env.utils.storage import write_atomically
from ers_train.experiments.subprocess_training import Job, train_in_subprocess
from ers_train.runs.run_directory import RunDirectory
from ers_train.runs.run_lock import is_temporary_file, lock_directory
from ers_train.training.plan import Plan

Files = dict[str, bytes]
_POLL_SECONDS = 0.25


class _Task(NamedTuple):
    job_index: int
    plan: Plan
    files: Files
    channel: str  # Name of both the checkpoint queue and the stop event.


def train_on_cluster(
    jobs: Sequence[Job], workers: Workers, stop: threading.Event
) -> list[Exception | None]:
    """Return each run's error, or `None` for a run without one."""
    channel, errors = f"ers-{uuid.uuid4()}", []
    with contextlib.ExitStack() as stack:
        for _, directory in jobs:
            stack.enter_context(lock_directory(directory.path))
        client = stack.enter_context(connect_client(str(workers.scheduler)))
        receiver = _CheckpointReceiver([directory for _, directory in jobs], client, channel, stop)
        stack.callback(receiver.closed.set)
        tasks = [
            _Task(job_index, plan, _pack_directory(directory), channel)
            for job_index, (plan, directory) in enumerate(jobs)
        ]
        for job_index, (files, error) in workers.iter_results(_train_on_worker, tasks):
            receiver.receive_checkpoint(job_index, files, is_last=True)
            errors.append(error)
    return errors


class _CheckpointReceiver:
    """Client side: a background thread writes incoming checkpoints and forwards stop requests."""

    def __init__(
        self,
        directories: list[RunDirectory],
        client: distributed.Client,
        channel: str,
        stop: threading.Event,
    ) -> None:
        self._directories, self._stop, self._write_lock = directories, stop, threading.Lock()
        self._queue, self._remote_stop = _open_channel(channel, client)
        self.closed = threading.Event()
        threading.Thread(target=self._poll_channel, daemon=True).start()

    def _poll_channel(self) -> None:
        while not self.closed.wait(_POLL_SECONDS):
            # The main thread reports a lost scheduler or a full disk when it hits the same error.
            with contextlib.suppress(Exception):
                if self._stop.is_set():
                    self._remote_stop.set()
                while self._queue.qsize():
                    self.receive_checkpoint(*self._queue.get())

    def receive_checkpoint(self, job_index: int, files: Files, is_last: bool = False) -> None:
        """Write `files`, unless they predate the stored checkpoint, as after a worker restart."""
        directory = self._directories[job_index]
        with self._write_lock:
            new_steps = json.loads(files[HISTORY_FILE])["steps"] - directory.read_history().steps
            if new_steps > 0 or (is_last and new_steps == 0):
                _unpack_directory(files, directory)


def _train_on_worker(task: _Task) -> tuple[Files, Exception | None]:
    with tempfile.TemporaryDirectory(prefix="ers-") as temporary_path:
        _unpack_directory(task.files, directory := RunDirectory(Path(temporary_path)))
        error = train_in_subprocess(
            (task.plan, directory), _CheckpointSender(task, directory).sync_with_client
        )
        return _pack_directory(directory), error


class _CheckpointSender:
    """Worker side: the connection to the client that submitted the run."""

    def __init__(self, task: _Task, directory: RunDirectory) -> None:
        self._job_index, self._directory, self._sent_history = (
            task.job_index,
            directory,
            task.files[HISTORY_FILE],
        )
        self._client, self._last_poll_time = distributed.get_client(), 0.0
        self._queue, self._remote_stop = _open_channel(task.channel, self._client)
        self._task_key = distributed.get_worker().get_current_task()

    def sync_with_client(self) -> bool:
        """Send any new checkpoint to the client, and return whether the run should stop."""
        if time.monotonic() - self._last_poll_time < _POLL_SECONDS:
            return False
        # The scheduler drops a task when the client that submitted it is killed.
        is_scheduled = any(self._task_key in keys for keys in self._client.processing().values())
        if self._remote_stop.is_set() or not is_scheduled:
            return True
        if self._directory.history_file.read_bytes() != self._sent_history:
            self._queue.put([self._job_index, files := _pack_directory(self._directory)])
            self._sent_history = files[HISTORY_FILE]
        self._last_poll_time = time.monotonic()
        return False


def _open_channel(
    channel: str, client: distributed.Client
) -> tuple[distributed.Queue, distributed.Event]:
    return distributed.Queue(channel, client), distributed.Event(channel, client)


def _pack_directory(directory: RunDirectory) -> Files:
    """Read all files. run.json is read first and written last, so no other file is older."""
    paths = directory.path.rglob("*")
    other_paths = [
        path for path in paths if path != directory.history_file and not is_temporary_file(path)
    ]
    files = [directory.history_file, *filter(Path.is_file, other_paths)]
    return {file.relative_to(directory.path).as_posix(): file.read_bytes() for file in files}


def _unpack_directory(files: Files, directory: RunDirectory) -> None:
    for name in sorted(files, key=HISTORY_FILE.__eq__):
        (directory.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory.path / name, files[name])
