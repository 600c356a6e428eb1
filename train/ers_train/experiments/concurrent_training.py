"""Concurrent training of several runs, locally or on a cluster, with one process per run."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace

from ers_agents import Workers
from ers_env.errors import require_extra
from ers_train.experiments.subprocess_training import Job, train_in_subprocess


def train_concurrently(jobs: Sequence[Job], workers: Workers, stop: threading.Event) -> None:
    """Train all `jobs`. If one fails, the others continue, and its error is raised at the end."""
    if workers.scheduler:
        require_extra("cluster", "distributed")
        from ers_train.experiments.cluster_training import train_on_cluster

        errors = train_on_cluster(jobs, workers, stop)
    else:
        (plan, _), *_ = jobs
        concurrency = max(1, workers.num_cores // plan.config.threads)
        train_job = functools.partial(train_in_subprocess, should_stop=stop.is_set)
        results = replace(workers, cores=concurrency).iter_results(
            train_job, jobs, releases_gil=True
        )
        errors = [error for _, error in results]
    for error in filter(None, errors):
        raise error
