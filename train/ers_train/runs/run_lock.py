"""Creation of run directories, and their inter-process locks."""

import contextlib
import errno
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from ers_agents.policies.loading.policy_file import get_source_path
from ers_agents.policies.loading.registry import is_built_in
from ers_env.errors import InputError
from ers_env.utils.storage import PARTIAL_SUFFIX
from ers_train.runs.numbering import RUNS_DIRECTORY, create_numbered_directory
from ers_train.runs.run_directory import list_seed_directories

LOCK_FILE, _LEASE_FILE = ".lock", ".lock.lease"
_LEASE_SECONDS = 15
_INITIALIZING_FILE = ".starting"  # Exists until a new directory is fully initialized.
_LOCK_TIMEOUT_SECONDS = 1  # A command that is about to be rejected holds the lock briefly.


@contextlib.contextmanager
def create_output_directory(out: Path | None, name: str) -> Iterator[Path]:
    """Yield `out`, or the next unused `runs/NAME-N`, to initialize. On failure, empty it."""
    if out and is_built_in(out.as_posix()):
        raise InputError(f"{out} is the name of a built-in policy: choose another --out")
    path = out or create_numbered_directory(name)
    _check_unused(path)
    path.mkdir(parents=True, exist_ok=True)
    with lock_directory(path):
        _check_unused(path)  # Recheck: another process may have acquired the lock first.
        _remove_partial_run(path)
        try:
            (path / _INITIALIZING_FILE).touch()
            yield path
        except BaseException:
            _remove_partial_run(path)
            raise
        (path / _INITIALIZING_FILE).unlink()


def _check_unused(path: Path) -> None:
    if not path.exists() or (path / _INITIALIZING_FILE).exists():
        return
    if not path.is_dir() or any(not is_temporary_file(entry) for entry in path.iterdir()):
        is_run = list_seed_directories(path)[0].history_file.exists()
        hint = ", or add --resume to continue it" * is_run
        raise InputError(f"{path} is in use: choose another --out{hint}")


def is_temporary_file(path: Path) -> bool:
    is_partial = path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX
    return is_partial or path.name.startswith(LOCK_FILE)


def _remove_partial_run(path: Path) -> None:
    """Remove the files of an initialization that failed or was killed."""
    if not (path / _INITIALIZING_FILE).exists():
        return
    for run_directory in list_seed_directories(path):
        source_path = get_source_path(run_directory.policy_file)
        for subdirectory in (run_directory.copies_directory, source_path.with_suffix("")):
            shutil.rmtree(subdirectory, ignore_errors=True)
        for file in (run_directory.config_file, run_directory.history_file, source_path):
            file.unlink(missing_ok=True)
        if run_directory.path != path:
            shutil.rmtree(run_directory.path)
    (path / _INITIALIZING_FILE).unlink()


def lock_directory(path: Path) -> contextlib.AbstractContextManager[object]:
    """Lock a run directory for writing. A killed process's lock is released or expires."""
    try:
        return _acquire_lock(path)
    except filelock.Timeout:
        raise InputError(f"{path} is in use: it is being trained by another process") from None


def _acquire_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return filelock.FileLock(path / LOCK_FILE, fallback_to_soft=False).acquire(
            _LOCK_TIMEOUT_SECONDS
        )
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    # The file system has no flock, so use a lease, which expires. filelock's fallback lock would
    # outlive a job on another node.
    lease = filelock.SoftFileLease(path / _LEASE_FILE, lease_duration=_LEASE_SECONDS)
    return lease.acquire(_LEASE_SECONDS + 2 * _LOCK_TIMEOUT_SECONDS)


def find_started_run(out: Path | None, name: str | None) -> Path | None:
    """Return `out` if initialized; without `out`, the newest run in runs/ matching `name`."""
    candidates = [
        path for path in RUNS_DIRECTORY.glob("*-*") if name in (None, path.name.rpartition("-")[0])
    ]
    runs = list(filter(is_initialized, [out] if out else candidates))
    return max(runs, key=_get_modification_time, default=None)


def _get_modification_time(path: Path) -> int:
    return list_seed_directories(path)[0].history_file.stat().st_mtime_ns


def is_initialized(path: Path) -> bool:
    return (
        list_seed_directories(path)[0].history_file.exists()
        and not (path / _INITIALIZING_FILE).exists()
    )
