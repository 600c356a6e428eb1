"""Executor for a dask.distributed cluster. Workers need ers-env; the scheduler does not."""

import asyncio
import contextlib
import functools
import importlib.util
import logging
import pickle
import platform
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from pathlib import Path
from typing import Any, override

import distributed

from ers_env.engine.jit.cache import hash_sources
from ers_env.errors import ErsError, InputError
from ers_env.utils.storage import get_versions

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1
_NO_WORKER_TIMEOUT_SECONDS = 30  # Much longer than a worker takes to restart.


def _read_installed_versions() -> dict[str, str]:
    """Return the package versions and source hashes that a job's results depend on."""
    versions = get_versions() | {"python": ".".join(platform.python_version_tuple()[:2])}
    for package in ("ers_env", "ers_agents", "ers_train"):
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            versions[f"{package} sources"] = hash_sources(
                *sorted(Path(spec.origin).parent.rglob("*.py"), key=Path.as_posix)
            )
    return versions


# Read at import time, since source files may change during a long-running worker's lifetime.
INSTALLED_VERSIONS = _read_installed_versions()


class DaskExecutor(Executor):
    """An executor that, unlike Dask's, verifies worker installations and fails without workers.

    Submitted functions take bytes. Every argument after the first is sent to the cluster only once.
    """

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._run_job = _make_verifying_runner(INSTALLED_VERSIONS)
        for worker, response in client.run(self._run_job).items():
            _unpack_response(response, worker)
        # Arguments are sent as tasks, which the scheduler can rerun if their worker terminates.
        self._send_once = functools.cache(functools.partial(client.submit, bytes, pure=False))
        self._futures: list[Future[Any]] = []
        self._closed = threading.Event()
        self._monitor = threading.Thread(target=self._run_cluster_monitor)
        self._monitor.start()

    @override
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()
        self._monitor.join()

    @override
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        job_bytes, *shared_arguments = arguments
        call_arguments = pickle.dumps(function), job_bytes, *map(self._send_once, shared_arguments)
        fetch_coroutine = self._fetch_result(
            self._client.submit(self._run_job, *call_arguments, pure=False)
        )
        # Only asyncio may complete `fetch_future`, so the monitor thread fails `future` instead.
        self._futures.append(future := Future[Any]())
        fetch_future = asyncio.run_coroutine_threadsafe(
            fetch_coroutine, self._client.loop.asyncio_loop
        )
        fetch_future.add_done_callback(functools.partial(_copy_outcome, target=future))
        return future

    async def _fetch_result(self, task: Any) -> Any:
        """Download the result of `task`, since the only copy is on a worker that can fail."""
        with _convert_cluster_errors(self._address):
            response = await self._client.gather(task, asynchronous=True)
        return _unpack_response(response, "that joined late")

    def _run_cluster_monitor(self) -> None:
        try:
            with _convert_cluster_errors(self._address):
                self._wait_for_cluster_failure()
        except ErsError as error:
            while not self._closed.wait(_POLL_INTERVAL_SECONDS):
                for future in self._futures:
                    with contextlib.suppress(InvalidStateError):  # The future is already done.
                        future.set_exception(error)

    def _wait_for_cluster_failure(self) -> None:
        last_worker_time = time.monotonic() if self._client.nthreads() else None
        if not last_worker_time:
            print("Waiting for a dask worker to join.", file=sys.stderr)
        while not self._closed.wait(_POLL_INTERVAL_SECONDS):
            if self._client.status != "running":
                raise CancelledError
            if self._client.nthreads():
                last_worker_time = time.monotonic()
            elif (
                last_worker_time
                and time.monotonic() - last_worker_time > _NO_WORKER_TIMEOUT_SECONDS
            ):
                raise ErsError("every dask worker has died: restart the workers and retry")


def _copy_outcome(source: Future[Any], target: Future[Any]) -> None:
    # After a cluster failure, `target` may already have an exception and `source` be cancelled.
    with contextlib.suppress(InvalidStateError, CancelledError):
        if error := source.exception():
            target.set_exception(error)
        else:
            target.set_result(source.result())


@contextlib.contextmanager
def open_dask_executor(address: str) -> Iterator[Executor]:
    with (
        connect_client(address) as client,
        _convert_cluster_errors(address),
        DaskExecutor(client, address) as executor,
    ):
        yield executor


@contextlib.contextmanager
def connect_client(address: str) -> Iterator[distributed.Client]:
    with (
        warnings.catch_warnings(action="ignore"),
        _disable_logger("distributed"),
        _disable_logger("distributed.client"),
    ):
        try:
            client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot connect to a dask scheduler at {address}: {error}") from None
        with client:
            yield client


@contextlib.contextmanager
def _disable_logger(logger_name: str) -> Iterator[None]:
    """Silence `logger_name`: Dask logs many tracebacks for a failure reported here in one line."""
    logger = logging.getLogger(logger_name)
    original_level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(original_level)


def _make_verifying_runner(client_versions: dict[str, str]) -> Callable[..., tuple[str, bytes]]:
    """Return a closure, which is pickled by value and so runs without a matching ers-env.

    The closure returns `(mismatch, pickled_result)`: how the worker's installation differs from
    `client_versions`, or an empty string and the job's pickled result or exception.
    """

    def run_job(*call_arguments: bytes) -> tuple[str, bytes]:
        # The first argument is the pickled function. With no arguments, only verify the worker.
        try:
            from ers_agents.execution import dask_executor
        except ImportError as error:
            return f"lacks this release of ers-env ({error})", b""
        for name, client_version in client_versions.items():
            if (worker_version := dask_executor.INSTALLED_VERSIONS.get(name)) != client_version:
                return f"has {name} {worker_version}, but this machine has {client_version}", b""
        try:
            return "", pickle.dumps(
                pickle.loads(call_arguments[0])(*call_arguments[1:]) if call_arguments else None
            )
        except Exception as error:
            return "", pickle.dumps(error)

    return run_job


def _unpack_response(response: tuple[str, bytes], worker_label: str) -> Any:
    mismatch, pickled_result = response
    if mismatch:
        raise ErsError(
            f"the dask worker {worker_label} {mismatch}, so its results could differ: "
            "install the same versions on the worker and restart it"
        )
    if isinstance(result := pickle.loads(pickled_result), OSError):
        raise ErsError(f"on a dask worker: {result}")
    if isinstance(result, Exception):
        raise result
    return result


@contextlib.contextmanager
def _convert_cluster_errors(address: str) -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise ErsError(
            "a job terminated every dask worker that ran it; likely causes: out of memory, or a "
            "crash in the policy; see the worker logs"
        ) from None
    except CancelledError, asyncio.CancelledError, OSError:
        raise ErsError(
            f"connection to the dask scheduler at {address} was lost: restart it and retry"
        ) from None
