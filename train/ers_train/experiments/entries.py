"""Resolving command-line arguments to benchmark entries and methods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ers_agents import Workers, aggregate, benchmark
from ers_agents.evaluation.benchmark.entries import Entry, load_entry
from ers_agents.evaluation.benchmark.methods import UNFINISHED_RUNS, check_method
from ers_agents.evaluation.benchmark.results import Method
from ers_agents.evaluation.benchmark.scored import ScoredResult
from ers_agents.evaluation.benchmark.suite import Suite
from ers_agents.evaluation.benchmark.suites import MAIN, SUITES
from ers_agents.evaluation.loading import AnyResult, load_results
from ers_agents.policies.baselines.policy import format_options
from ers_agents.policies.loading.policy_file import UntrustedError
from ers_agents.policies.loading.registry import expand_groups, remove_trust_option, split_options
from ers_agents.reports.report import filter_by_type
from ers_env.errors import InputError, make_unknown_name_error
from ers_env.utils.settings import expand_path, validate_choice
from ers_train.experiments.method_directory import iter_method_runs


def score_entries(
    suite: Suite,
    names: Sequence[str],
    method: str | None,
    track_assignments: Sequence[str],
    workers: Workers,
    trust: bool,
) -> list[AnyResult]:
    """Return each entry's result, then an aggregate for `method` or for each seed group."""
    if track_assignments:
        groups = _load_per_track_entry(suite, names, track_assignments, trust)
    else:
        groups = {
            remove_trust_option(name): _load_entries(suite, name, trust)
            for name in expand_groups(names)
        }
    entries = {entry.name: entry for group in groups.values() for entry in group}
    methods = {name: group for name, group in groups.items() if len(group) > 1}
    if method:
        methods = {method: list(entries.values())}
    for name, group in methods.items():
        check_method(name, [entry.division for entry in group])
    results_by_name = {name: benchmark(entry, workers) for name, entry in entries.items()}
    aggregates = [
        aggregate([results_by_name[entry.name] for entry in group], name)
        for name, group in methods.items()
    ]
    return [*results_by_name.values(), *aggregates]


def _load_per_track_entry(
    suite: Suite, names: Sequence[str], track_assignments: Sequence[str], trust: bool
) -> dict[str, list[Entry]]:
    if len(names) > 1:
        raise InputError("--track makes one entry: specify at most one policy for the other tracks")
    track_policies: dict[str, str] = {}
    for assignment in track_assignments:
        track, _, policy = assignment.partition("=")
        if not policy.strip() or validate_choice("track", track, suite.tracks) in track_policies:
            example = f"{next(iter(suite.tracks))}=zoo/counter"
            raise InputError(f"specify each --track once, as in {example}, got {assignment!r}")
        track_policies[validate_choice("track", track, suite.tracks)] = policy
    entry = load_entry(
        {track: name for name in names for track in suite.tracks} | track_policies,
        trust=trust,
        suite=suite,
    )
    return {entry.name: [entry]}


def _load_entries(suite: Suite, text: str, trust: bool) -> list[Entry]:
    try:
        return list(_iter_entries(suite, text, trust))
    except UntrustedError as error:  # The original message suggests trusting only one run.
        raise UntrustedError.make_for_source(split_options(text)[0], error.file) from None


def _iter_entries(suite: Suite, text: str, trust: bool) -> Iterator[Entry]:
    name, options = split_options(text)
    path = expand_path(name)
    for seed, runs in iter_method_runs(path, suite):
        names_by_track = {
            track: text
            if run.path == path
            else ":".join(filter(None, [str(run.path), format_options(options)]))
            for track, run in runs.items()
        }
        entry = load_entry(names_by_track, trust=trust, suite=suite)
        if len(set(names_by_track.values())) > 1:
            is_unfinished = any(
                policy.provenance and policy.provenance.is_unfinished
                for policy in entry.policies.values()
            )
            label = ", ".join(filter(None, [str(path), seed]))
            entry = replace(entry, name=label + UNFINISHED_RUNS * is_unfinished)
        yield entry


def resolve_results(
    texts: Sequence[str], suite: Suite | None, workers: Workers, trust: bool
) -> list[ScoredResult]:
    """Load each of `texts` as a saved result, or else score it as a policy or a directory.

    If `suite` is `None`, scoring uses the suite of the saved results, if there are any.
    """
    saved_results = {text: result for text in texts if (result := _load_saved_result(text))}
    suite_labels = {result.suite_label for result in saved_results.values()}
    if suite and any(result.suite != suite.name for result in saved_results.values()):
        suite_labels.add(suite.name)
    if len(suite_labels) > 1:
        raise InputError(f"results of {' and '.join(sorted(suite_labels))} cannot be compared")
    for result in saved_results.values():
        suite = result.get_suite()
    suite = suite or MAIN
    return [
        saved_results.get(text)
        or filter_by_type(score_entries(suite, [text], None, (), workers, trust), ScoredResult)[-1]
        for text in texts
    ]


def _load_saved_result(text: str) -> ScoredResult | None:
    """Load `FILE.json` or `FILE.json:NAME`. Return `None` if `text` has neither form."""
    file, suffix, name_suffix = text.partition(".json")
    if not suffix or name_suffix[:1] not in ("", ":"):
        return None
    results = filter_by_type(load_results(expand_path(file + suffix)), ScoredResult)
    if not results:
        suite_names = " or ".join(suite.name for suite in SUITES.values())
        raise InputError(
            f"{file}{suffix} contains no result of {suite_names}: create one with ers benchmark"
        )
    if name_suffix:
        results_by_name = {result.name: result for result in results}
        if name_suffix[1:] not in results_by_name:
            raise make_unknown_name_error("result", name_suffix[1:], results_by_name)
        if sum(result.name == name_suffix[1:] for result in results) > 1:
            raise InputError(f"{text}: several results have that name: save one separately")
        return results_by_name[name_suffix[1:]]
    if len(choices := filter_by_type(results, Method) or results) > 1:
        raise InputError(
            f"{text} contains several results: specify one, as in {text}:{choices[0].name}"
        )
    return choices[0]
