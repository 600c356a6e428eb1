"""`ers benchmark` and `ers compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ers_train.cli import options
from ers_train.cli.options import Assignments
from ers_train.cli.training import report_interruption

if TYPE_CHECKING:
    from ers_agents import Workers
    from ers_agents.evaluation.benchmark.suite import Suite
    from ers_agents.evaluation.loading import AnyResult
    from ers_train.cli.output import Outputs

_DEFAULT_SEED_COUNT = 3
_SUITE_HELP = "main for ers-benchmark-v2, or memory for ers-memory-v1."
_OPERAND_HELP = "A file that `ers benchmark` saved, or a policy or directory to score."


@options.expand_option_groups
def run_benchmark(
    policies: Annotated[
        list[str] | None, Argument(metavar="[POLICY]...", help=options.POLICY_HELP)
    ] = None,
    track_assignments: Annotated[
        list[str] | None,
        Option("--track", metavar="TRACK=POLICY", help="Policy for a single track; repeatable."),
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Score the policies as runs of one method.")
    ] = None,
    train: Annotated[
        Path | None, Option(metavar="CONFIG", help="Train this on every track, and score it.")
    ] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="With --train: 2 or more. [3]")] = None,
    suite: Annotated[str, Option(metavar="NAME", help=_SUITE_HELP)] = "main",
    track_filter: Annotated[
        str | None, Option("--tracks", metavar="A,B", help="Partial benchmark: only these tracks.")
    ] = None,
    games: Annotated[
        int | None, Option(metavar="N", help="Partial benchmark: games per match. [2400]")
    ] = None,
    assignments: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="With --train. [runs/method-N]")] = None,
    resume: Annotated[bool, Option("--resume", help="With --train: resume --out.")] = False,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
    workers: "Workers",
) -> None:
    """Score policies or methods on a suite.

    A directory from `ers train --seeds`, or from --train, is scored as one method.
    """
    from ers_agents.evaluation.benchmark.suites import get_suite
    from ers_env.errors import InputError
    from ers_train.cli import output
    from ers_train.experiments.entries import score_entries

    selected_suite = get_suite(suite).select_partial_benchmark(track_filter, games)
    if bool(train) == bool(policies or track_assignments):
        raise InputError("specify either policies to score or --train CONFIG")
    if not train and (seeds is not None or assignments or out or resume):
        raise InputError("--seeds, --set, --out and --resume require --train")
    if resume and not out:
        raise InputError("--resume needs --out, set to the method's directory")
    if train:
        seed_count = _DEFAULT_SEED_COUNT if seeds is None else seeds
        name = method or train.stem
        results = _train_method(
            selected_suite, train, name, seed_count, assignments, out, resume, trust, workers
        )
    else:
        with output.show_progress("benchmarking", workers) as workers:
            results = score_entries(
                selected_suite, policies or [], method, track_assignments or [], workers, trust
            )
    outputs.write_results(results)


def _train_method(
    suite: "Suite", config_file: Path, name: str, seeds: int, assignments: list[str] | None,
    out: Path | None, resume: bool, trust: bool, workers: "Workers",
) -> list["AnyResult"]:  # fmt: skip
    from ers_env.errors import require_training
    from ers_train.cli import output

    require_training()
    from ers_train.experiments import methods
    from ers_train.runs.run_directory import RunDirectory

    if resume and out:
        methods.check_official_results(suite, RunDirectory(out))
    with output.send_prints_to_stderr():
        config = methods.load_method_config(config_file, options.read_changes(assignments))
        runs = methods.open_method(
            suite, config, seeds, out, resume, trust, remote=bool(workers.scheduler)
        )
    print(f"Budget: {config.steps:,} steps on each track, for each seed.", file=sys.stderr)
    with report_interruption(runs, "repeat this command with"):
        with output.show_progress("training", workers) as workers:
            runs.run(workers)
        with output.show_progress("benchmarking", workers) as workers:
            entries, method = methods.score_method(suite, runs, name, workers)
    for path in methods.save_method(RunDirectory(runs.path), entries, method):
        print(f"Plot: {path}", file=sys.stderr)
    return [*entries, method]


@options.expand_option_groups
def compare_results(
    first: Annotated[str, Argument(metavar="A", help=_OPERAND_HELP)],
    second: Annotated[str, Argument(metavar="B", help="The same, for the other side.")],
    suite: Annotated[
        str | None, Option(metavar="NAME", help=f"{_SUITE_HELP} [a saved result's, or main]")
    ] = None,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
    workers: "Workers",
) -> None:
    """Compare two policies or methods."""
    import ers_agents
    from ers_agents.evaluation.benchmark.suites import get_suite
    from ers_train.cli import output
    from ers_train.experiments.entries import resolve_results

    with output.show_progress("benchmarking", workers) as workers:
        selected_suite = get_suite(suite) if suite else None
        result = ers_agents.compare(
            *resolve_results([first, second], selected_suite, workers, trust)
        )
    outputs.write_results([result])
