"""Training one run in a subprocess, which saves a checkpoint if its parent stops or dies.

Runs cannot share a process, since torch's and NumPy's RNGs are global. A process pool would kill
all runs, with no checkpoint, when one dies or on Ctrl-C; and a Dask worker cannot start a pool.
The job is sent on stdin, where EOF is the stop request. An error is returned on stdout.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from ers_agents.execution.serialization import run_serialized, serialize_jobs
from ers_env.errors import ErsError
from ers_train.runs.run_directory import RunDirectory
from ers_train.training.plan import Plan
from ers_train.training.stop_signals import stop_on_signals
from ers_train.training.trainer import run_training

type Job = tuple[Plan, RunDirectory]
_POLL_SECONDS = 0.05
_ENTRY_POINT = f"""
import os
result_descriptor = os.dup(1)
os.dup2(2, 1)  # An opponent may print.
from ers_train.gc_tuning import raise_gc_threshold
raise_gc_threshold()
from {__name__} import run_job
run_job(result_descriptor)
"""


def train_in_subprocess(job: Job, should_stop: Callable[[], bool]) -> Exception | None:
    """Train `job` in a subprocess. Return its error, or `None` if there was none."""
    if should_stop():
        return None
    (serialized_job,) = serialize_jobs(tuple, [job])
    with subprocess.Popen(
        [sys.executable, "-c", _ENTRY_POINT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Keeps Ctrl-C from interrupting the subprocess's imports.
    ) as process:
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):  # The exit status reports the error.
            pickle.dump(serialized_job, process.stdin)
            process.stdin.flush()
        while process.poll() is None and not should_stop():
            time.sleep(_POLL_SECONDS)
        was_stopped = process.poll() is None or should_stop()
        pickled_error, _ = process.communicate()
    if pickled_error:
        return pickle.loads(pickled_error)  # type: ignore[no-any-return]
    if not process.returncode or was_stopped:
        return None
    return ErsError(
        f"the process training seed {job[0].config.seed} was killed or crashed, with status "
        f"{process.returncode}. If it ran out of memory, free some; then use --resume"
    )


def run_job(result_descriptor: int) -> None:
    import scipy.linalg  # noqa: F401  # On Windows, loading BLAS deadlocks while stdin is read.

    with stop_on_signals() as stop:
        serialized_job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_stop_on_stdin_eof, args=[stop], daemon=True).start()
        try:
            plan, directory = run_serialized(*serialized_job)
            run_training(plan, directory, stop)
        except (ErsError, OSError) as error:
            os.write(result_descriptor, pickle.dumps(error))


def _stop_on_stdin_eof(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()
