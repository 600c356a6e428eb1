"""Aggregation of several runs into a method, and comparison of two results."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ers_agents.evaluation.benchmark.budgets import is_same_budget
from ers_agents.evaluation.benchmark.divisions import Division
from ers_agents.evaluation.benchmark.results import (
    Benchmark,
    Comparison,
    Difference,
    Method,
    has_unequal_budgets,
    list_distinct_runs,
)
from ers_agents.evaluation.benchmark.scored import Policies, ScoredResult
from ers_agents.evaluation.benchmark.scores import Score, compute_score, estimate_sum
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError

UNFINISHED_RUNS, UNEQUAL_BUDGETS = " (unfinished runs)", " (unequal budgets)"


def check_method(method: str, divisions: Sequence[Division]) -> None:
    if len(divisions) < 2 or len(set(divisions)) > 1:
        raise InputError(
            f"{method}: a method needs two or more runs, all of one division, got {list(divisions)}"
        )


def aggregate(runs: Sequence[Benchmark], method: str) -> Method:
    """Score a method by the mean of its runs' scores.

    Args:
        runs: The `benchmark` result of each run, such as one for each seed. Runs whose policies are
            the same count as one.
        method: The method's name.

    Returns:
        The means, with intervals that account for both the seeds and the deals.
    """
    _validate_results(runs, Benchmark, "aggregate requires results of benchmark")
    check_method(method, [run.division for run in runs])
    is_unfinished = any(policy.unfinished for run in runs for policy in run.policies.values())
    runs = [runs[index] for index in list_distinct_runs([run.policies for run in runs])]
    policies = [records for run in runs for records in run.list_run_policies()]
    name_suffix = (
        UNFINISHED_RUNS if is_unfinished else UNEQUAL_BUDGETS * has_unequal_budgets(policies)
    )
    tracks = {name: _combine_scores([run.tracks[name] for run in runs]) for name in runs[0].tracks}
    held_out_names = runs[0].held_out_tracks if all(run.held_out_tracks for run in runs) else ()
    held_out = {
        name: _combine_scores([run.held_out_tracks[name] for run in runs])
        for name in held_out_names
    }
    return Method(
        suite=runs[0].suite,
        quick_look=runs[0].quick_look,
        name=method + name_suffix,
        division=runs[0].division,
        overall=_combine_scores(
            [run.overall for run in runs], _split_by_policy(runs[0], tracks, policies)
        ),
        held_out=_combine_scores(
            [run.held_out for run in runs], _split_by_policy(runs[0], held_out, policies)
        ),
        tracks=tracks,
        held_out_tracks=held_out,
        runs=[run.name for run in runs],
        policies=policies,
        seed=runs[0].seed,
    )


def _combine_scores(scores: Sequence[Score], terms: Sequence[Array] = ()) -> Score:
    pooled_score = compute_score(np.concatenate([score.matrix for score in scores]), terms)
    return (
        pooled_score
        if pooled_score.score
        else pooled_score.model_copy(update={"ci95": scores[0].ci95})
    )


def _split_by_policy(
    result: ScoredResult, tracks: Mapping[str, Score], runs: Sequence[Policies]
) -> list[Array]:
    """Split the mean of `tracks` into terms that share no policy.

    Separately trained policies are independent, whichever seed labels group them into runs.
    """
    terms: list[tuple[set[str], Array]] = []
    for name, score in tracks.items():
        hashes = {run[result.get_track(name)].sha256 for run in runs}
        linked_terms = [
            (hashes, score.matrix / len(tracks)),
            *(term for term in terms if term[0] & hashes),
        ]
        all_hashes, matrices = zip(*linked_terms, strict=True)
        terms = [term for term in terms if not term[0] & hashes]
        terms.append((set().union(*all_hashes), np.sum(matrices, axis=0)))
    return [matrix for _, matrix in terms]


def compare(first: ScoredResult, second: ScoredResult) -> Comparison:
    """Estimate the score difference between two entries or methods.

    Args:
        first: A result of `benchmark` or of `aggregate`.
        second: The result to subtract from `first`.

    Returns:
        The differences with their 95% intervals. It prints as a sentence that names the better one.
    """
    _validate_results(
        [first, second], ScoredResult, "compare requires results of benchmark or aggregate"
    )
    # A method that was saved in format 2 may contain duplicate runs.
    first_indices = list_distinct_runs(first.list_run_policies())
    second_indices = list_distinct_runs(second.list_run_policies())

    def compute_difference(
        get_scores: Callable[[ScoredResult], tuple[Score, Mapping[str, Score]]],
    ) -> Difference:
        """Estimate the score of `first` minus the score of `second`.

        `get_scores` returns a result's score and the track scores (if any) that it averages.
        """
        matrices: list[Array] = []
        for side, sign, run_indices in ((first, 1, first_indices), (second, -1, second_indices)):
            score, tracks = get_scores(side)
            terms = _split_by_policy(side, tracks, side.list_run_policies()) or [score.matrix]
            matrices += [sign * term[run_indices] for term in terms]
        difference, interval = estimate_sum(matrices)
        return Difference(difference=difference, ci95=interval)

    do_budgets_differ = (
        first.steps and second.steps and not is_same_budget(first.steps + second.steps)
    )
    return Comparison(
        suite=first.suite,
        quick_look=first.quick_look,
        names=(first.name, second.name),
        divisions=(first.division, second.division),
        runs=(len(first_indices), len(second_indices)),
        overall=compute_difference(attrgetter("overall", "tracks")),
        held_out=compute_difference(attrgetter("held_out", "held_out_tracks")),
        tracks={name: compute_difference(partial(_get_track_score, name)) for name in first.tracks},
        steps=[
            (min(result.steps), max(result.steps))
            for result in (first, second)
            if do_budgets_differ
        ],
        met_held_out=(first.met_held_out, second.met_held_out),
        seed=first.seed,
    )


def _get_track_score(name: str, result: ScoredResult) -> tuple[Score, dict[str, Score]]:
    return result.tracks[name], {}


def _validate_results(results: Sequence[Any], cls: type[ScoredResult], requirement: str) -> None:
    for result in results:
        if not isinstance(result, cls):
            raise InputError(f"{requirement}, got {result!s:.60}")
    if len(suites := sorted({result.suite_label for result in results})) > 1:
        raise InputError(f"{requirement} on one suite, got {' and '.join(suites)}")
