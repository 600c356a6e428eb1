"""Scoring one entry on the suite."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ers_agents.evaluation.benchmark import suite as suites
from ers_agents.evaluation.benchmark.divisions import apply_division_limits
from ers_agents.evaluation.benchmark.entries import Entry, EntryLike, load_entry
from ers_agents.evaluation.benchmark.results import Benchmark
from ers_agents.evaluation.benchmark.scores import (
    REFERENCE_SCORE,
    Score,
    compute_relative_blocks,
    compute_score,
)
from ers_agents.evaluation.benchmark.suite import HELD_OUT, REFERENCE, Suite
from ers_agents.evaluation.benchmark.suites import get_suite
from ers_agents.evaluation.intervals import compute_win_rate_interval
from ers_agents.evaluation.matches.evaluation import schedule_match, summarize_match
from ers_agents.evaluation.matches.results import Evaluation
from ers_agents.evaluation.matches.schedule import play_schedules
from ers_agents.execution.workers import Workers
from ers_env.engine.jit.fields import Array


class _MatchResults(NamedTuple):
    evaluations: list[Evaluation]
    win_rates: Array  # Shape (matches, blocks).


def benchmark(
    entry: EntryLike | Entry,
    workers: Workers | None = None,
    *,
    name: str | None = None,
    suite: str = "main",
    tracks: Sequence[str] | None = None,
    games: int | None = None,
) -> Benchmark:
    """Score an entry on a suite.

    Args:
        entry: A policy or its name, or a mapping with one for each of the suite's tracks.
        workers: The workers that play the games. The default is the current process.
        name: The entry's name. The default is its policies' names.
        suite: `"main"` for `ers-benchmark-v2`, or `"memory"` for `ers-memory-v1`.
        tracks: The tracks of a partial benchmark, which does not give the official score.
        games: The games per match of a partial benchmark, instead of 2,400. It is rounded up to a
            multiple of 120, and to at least 240.

    Returns:
        Its score overall, on each track and against held-out opponents, and every match.
    """
    loaded_entry = load_entry(
        entry, name, suite=get_suite(suite).select_partial_benchmark(tracks, games)
    )
    return score_entry(loaded_entry, workers, loaded_entry.suite.blocks)


def score_entry(entry: Entry, workers: Workers | None, num_blocks: int) -> Benchmark:
    """Score `entry`. A `num_blocks` below the suite's estimates the same score less precisely."""
    records, suite = entry.build_records(), entry.suite
    entry_results = _play_matches(entry, workers, num_blocks)
    reference_win_rates = _get_reference_win_rates(suite, workers, num_blocks)
    track_scores = {
        name: metric.compute(entry.policies[track], track, num_blocks)
        if metric.compute
        else _score_tracks(suite, entry_results, reference_win_rates, [track])
        for name, (metric, track) in suite.scores.items()
    }
    overall = _score_tracks(suite, entry_results, reference_win_rates, list(suite.tracks))
    if any(metric.compute for metric in suite.metrics):
        overall = compute_score(np.mean([score.matrix for score in track_scores.values()], axis=0))
    results = list(zip(suite.list_matches(), entry_results.evaluations, strict=True))
    return Benchmark(
        suite=suite.name,
        quick_look=suite.quick_look,
        name=entry.name,
        division=entry.division,
        overall=overall,
        held_out=_score_tracks(
            suite, entry_results, reference_win_rates, list(suite.tracks), HELD_OUT
        ),
        tracks=track_scores,
        held_out_tracks={
            name: _score_tracks(suite, entry_results, reference_win_rates, [name], HELD_OUT)
            for name in suite.tracks
        },
        policies=records,
        matches={
            name: [result for match, result in results if match.track == name]
            for name in suite.tracks
        },
        seed=suite.first_seed,
    )


def _score_tracks(
    suite: Suite,
    entry_results: _MatchResults,
    reference_win_rates: Array,
    tracks: Sequence[str],
    opponents: Sequence[str] | None = None,
) -> Score:
    """Return the mean score over `tracks`, from the matches against `opponents` (default: all)."""
    matches = suite.list_matches()
    is_included = np.array([opponents is None or match.opponent in opponents for match in matches])
    track_masks = [is_included & [match.track == name for match in matches] for name in tracks]
    win_rate_pairs = [
        (entry_results.win_rates[mask].mean(0), reference_win_rates[mask].mean(0))
        for mask in track_masks
    ]
    score = compute_score(
        np.mean(
            [[REFERENCE_SCORE * compute_relative_blocks(*pair)] for pair in win_rate_pairs], axis=0
        )
    )
    if score.score:
        return score
    # With no wins the blocks have zero variance, so bound the win rate by its Wilson interval.
    lost_matches = itertools.compress(entry_results.evaluations, np.any(track_masks, axis=0))
    num_deals = sum(match.games // match.rules.players for match in lost_matches)
    _, max_win_rate = compute_win_rate_interval(np.zeros(num_deals))
    upper_bound = (
        REFERENCE_SCORE
        * max_win_rate
        / min(reference_rates.mean() for _, reference_rates in win_rate_pairs)
    )
    return score.model_copy(update={"ci95": (0.0, float(upper_bound))})


def _play_matches(entry: Entry, workers: Workers | None, num_blocks: int) -> _MatchResults:
    num_games = num_blocks * suites.GAMES_PER_BLOCK
    schedules = [
        schedule_match(
            apply_division_limits(entry.policies[match.track]),
            match.opponent,
            match.rules,
            num_games,
            match.seed,
        )
        for match in entry.suite.list_matches()
    ]
    results = play_schedules(schedules, workers)
    won = np.array([result.outcomes["winner"] == 0 for result in results])
    evaluations = list(map(summarize_match, schedules, results, strict=True))
    return _MatchResults(evaluations, won.reshape(len(won), num_blocks, -1).mean(axis=-1))


_reference_cache: dict[tuple[object, ...], Array] = {}


def _get_reference_win_rates(suite: Suite, workers: Workers | None, num_blocks: int) -> Array:
    """Return the reference policy's win rates, cached per process."""
    key = (suite.name, *suite.tracks, num_blocks, suites.GAMES_PER_BLOCK)
    if key not in _reference_cache:
        entry = load_entry(REFERENCE, suite=suite)
        _reference_cache[key] = _play_matches(entry, workers, num_blocks).win_rates
    return _reference_cache[key]
