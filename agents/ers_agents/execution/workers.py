"""Job dispatch: in this process, on local cores, or on a Dask cluster."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

import loky

from ers_agents.execution.serialization import run_serialized, serialize_jobs
from ers_env.errors import ErsError, require_extra, validate_integer

_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Workers:
    """Execution settings for playing games.

    Args:
        cores: Number of local CPU cores to use; all by default.
        scheduler: The address of a dask.distributed scheduler, to use its workers instead.
        progress: Callback that receives the finished job count and the total job count.
    """

    cores: int | None = None
    scheduler: str | None = None
    progress: Callable[[int, int], None] | None = None

    def __post_init__(self) -> None:
        if self.cores is not None:
            validate_integer("cores", self.cores, 1)

    @property
    def num_cores(self) -> int:
        return self.cores or int(loky.cpu_count())

    def iter_results[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], releases_gil: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Yield each job's index and result, in completion order."""
        report_progress = self.progress or (lambda _finished, _total: None)
        report_progress(0, len(jobs))
        is_serial = not self.scheduler and 1 in (self.num_cores, len(jobs))
        results = (
            enumerate(map(function, jobs))
            if is_serial
            else self._run_jobs(function, jobs, releases_gil)
        )
        for finished_count, result in enumerate(results, start=1):
            report_progress(finished_count, len(jobs))
            yield result

    def _run_jobs(
        self, function: Callable[[Any], Any], jobs: Sequence[Any], releases_gil: bool
    ) -> Iterator[tuple[int, Any]]:
        use_threads = releases_gil and not self.scheduler
        argument_tuples = (
            [(job,) for job in jobs] if use_threads else serialize_jobs(function, jobs)
        )
        job_function: Callable[..., Any] = function if use_threads else run_serialized
        with self._open_executor(min(self.num_cores, len(jobs)), use_threads) as executor:
            job_index_by_future = {
                executor.submit(job_function, *arguments): job_index
                for job_index, arguments in enumerate(argument_tuples)
            }
            try:
                yield from (
                    (job_index_by_future.pop(future), future.result())
                    for future in as_completed(job_index_by_future)
                )
            finally:
                for future in job_index_by_future:
                    future.cancel()

    def _open_executor(
        self, worker_count: int, use_threads: bool
    ) -> contextlib.AbstractContextManager[Executor]:
        if self.scheduler:
            require_extra("cluster", "distributed")
            from ers_agents.execution.dask_executor import open_dask_executor

            return open_dask_executor(self.scheduler)
        return ThreadPoolExecutor(worker_count) if use_threads else _open_process_pool(worker_count)


@contextlib.contextmanager
def _open_process_pool(worker_count: int) -> Iterator[Executor]:
    """Yield loky's process pool, which is reused across calls and needs no `__main__` guard."""
    thread_count = str(max(loky.cpu_count() // worker_count, 1))
    thread_limits = {name: os.environ.get(name, thread_count) for name in _THREAD_LIMIT_VARIABLES}
    executor = loky.get_reusable_executor(worker_count, timeout=300, env=thread_limits)
    try:
        yield executor
    except BrokenExecutor:
        raise ErsError(
            f"a worker process terminated unexpectedly (cores={worker_count}); likely causes: out "
            "of memory, or a crash in the policy"
        ) from None
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise
