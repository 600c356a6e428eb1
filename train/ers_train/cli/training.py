"""`ers train` and `ers exploit`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ers_train.cli import options
from ers_train.cli.options import Assignments, RulesName, Seed

if TYPE_CHECKING:
    from ers_agents import Workers
    from ers_train.cli.output import Outputs
    from ers_train.experiments.seeds import Runs
    from ers_train.runs.run_directory import History
    from ers_train.training.trainer import OnProgress

Out = Annotated[Path | None, Option(metavar="DIR", help="The run directory. [runs/NAME-N]")]
Resume = Annotated[bool, Option("--resume", help="Resume --out or the newest run, if it exists.")]
Games = Annotated[int, Option(min=1, max=10**8, help="Games per final evaluation.")]


@options.expand_option_groups
def train_policy(
    config: options.Config = None,
    out: Out = None,
    seed: Annotated[int | None, Option(help="The first seed. [the config's]")] = None,
    assignments: Assignments = None,
    resume: Resume = False,
    seeds: Annotated[int | None, Option(metavar="N", help="Train N seeds and plot them.")] = None,
    device: Annotated[str | None, Option(help="Torch device, such as cuda. [cpu]")] = None,
    games: Annotated[
        int | None,
        Option(min=1, max=10**8, help="Games per final evaluation. [the config's]"),
    ] = None,
    trust: options.Trust = False,
    *,
    workers: "Workers",
) -> None:
    """Train a policy, and evaluate it."""
    from ers_env.errors import require_training
    from ers_train.cli import output
    from ers_train.config.loading import load_config

    require_training()
    changes = options.read_changes(assignments, seed=seed, device=device)
    if not resume:  # Report config errors before the slow torch import.
        load_config(config, changes)
    from ers_train.experiments.seeds import open_runs
    from ers_train.runs.run_directory import RunDirectory

    runs = open_runs(config, changes, out, seeds, resume, trust, remote=bool(workers.scheduler))
    results_file = RunDirectory(runs.path).results_file
    save_paths = [results_file] if runs.list_unfinished_jobs() or not results_file.exists() else []
    outputs = output.Outputs(as_json=False, save_paths=save_paths, overwrite=True)
    with report_interruption(runs, "ers train"):
        if len(runs.plans) > 1 or workers.scheduler:
            with output.show_progress("training", workers) as workers:
                runs.run(workers)
        else:
            with _show_step_progress(runs.plans[0].config.steps) as on_progress:
                runs.run(on_progress=on_progress)
        with output.show_progress("evaluating", workers) as workers:
            results = runs.evaluate(games, workers)
    outputs.write_results(results, include_slaps=False)


@contextlib.contextmanager
def report_interruption(runs: "Runs", command: str) -> Iterator[None]:
    """Print the run directory and, on `KeyboardInterrupt`, how to resume with `command`."""
    trust_flag = " --trust" * any(plan.architecture.source for plan in runs.plans)
    command += f"{trust_flag} --resume --out {shlex.quote(str(runs.path))}"
    try:
        print(f"Run directory: {runs.path}", file=sys.stderr)
        yield
    except KeyboardInterrupt:
        histories = [directory.read_history() for directory in runs.directories]
        trained_count = sum(history.policy_steps > 0 for history in histories)
        run_count = len(runs.plans)
        if not trained_count:
            state = "Nothing has been learned, so there is no policy yet."
        elif trained_count < run_count:
            state = f"{trained_count} of {run_count} runs have a policy; the others are untrained."
        else:
            state = "The best policy so far is saved."
        print(f"Stopped. {state} To resume: {command}", file=sys.stderr)
        raise


@contextlib.contextmanager
def _show_step_progress(total_steps: int) -> Iterator["OnProgress"]:
    from ers_train.cli.output import make_progress_bar

    def update_bar(history: "History", steps: int) -> None:
        latest_rates = [point.mean for point in history.training if point.win_rates][-1:]
        win_rate_text = "".join(f", winning {rate:.0%}" for rate in latest_rates)
        bar.update(task, completed=steps, description=f"{steps / 1e6:.1f}M steps{win_rate_text}")

    with make_progress_bar(transient=False) as bar:
        task = bar.add_task("training", total=total_steps)
        yield update_bar


@options.expand_option_groups
def train_best_responses(
    policy: options.Policy,
    out: Out = None,
    rules: RulesName = "standard",
    seed: Seed = 0,
    assignments: Assignments = None,
    games: Games = 10_000,
    resume: Resume = False,
    trust: options.Trust = False,
    *,
    outputs: "Outputs",
    workers: "Workers",
) -> None:
    """Measure how exploitable a policy is."""
    from ers_env.errors import require_training
    from ers_train.cli import output

    require_training()
    changes = options.read_changes(assignments)
    from ers_train.experiments import best_responses

    with output.send_prints_to_stderr():
        runs = best_responses.open_responses(policy, out, rules, seed, changes, resume, trust)
    with (
        report_interruption(runs, "repeat this command with"),
        output.show_progress("training responses", workers) as workers,
    ):
        runs.run(workers)
        result = best_responses.evaluate_responses(runs, games, workers)
    outputs.write_results([result])
