"""Command output: progress on stderr, and results on stdout and in files."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ers_agents import Workers
from ers_agents.reports.report import Reportable, build_report, to_json
from ers_agents.reports.saving import (
    FIGURE_SUFFIXES,
    check_output_path,
    render_results,
    save_results,
)
from ers_agents.reports.terminal import print_tables
from ers_env.errors import ErsError
from ers_env.utils.storage import write_atomically
from ers_train.runs.numbering import create_numbered_directory

_STDOUT_FD, _STDERR_FD = 1, 2


def make_progress_bar(transient: bool) -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        transient=transient,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=transient and not console.is_terminal,
    )


@contextlib.contextmanager
def show_progress(activity: str, workers: Workers) -> Iterator[Workers]:
    """Yield a copy of `workers` that reports its progress to a progress bar."""
    with send_prints_to_stderr(), make_progress_bar(transient=True) as bar:
        task = bar.add_task(activity, total=None)
        yield replace(
            workers, progress=lambda done, total: bar.update(task, completed=done, total=total)
        )


@contextlib.contextmanager
def send_prints_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, also in workers started in the block, since policies may print."""
    sys.stdout.flush()
    saved_stdout = os.dup(_STDOUT_FD)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_stdout, _STDOUT_FD)
        os.close(saved_stdout)


class Outputs:
    """The destinations of a command's results. `--save` paths are validated before any work."""

    def __init__(self, as_json: bool, save_paths: Sequence[Path] | None, overwrite: bool) -> None:
        self._as_json, self._overwrite = as_json, overwrite
        self._paths = list({path.absolute(): path for path in save_paths or ()}.values())
        for path in self._paths:
            check_output_path(path, overwrite)

    def save_default_figure(self, results: Sequence[Reportable], name: str) -> None:
        """Save a figure of `results` under runs/, unless a `--save` path is already a figure."""
        if not any(path.suffix.lower() in FIGURE_SUFFIXES for path in self._paths):
            save_results(results, path := create_numbered_directory(name) / f"{name}.png")
            print(f"Plot: {path}", file=sys.stderr)

    def write_results(self, results: Sequence[Reportable], include_slaps: bool = True) -> None:
        # Save first, since printing to a closed pipe terminates the process.
        failures = [failure for path in self._paths if (failure := self._save_file(results, path))]
        backup_path = _save_backup(results) if failures else None
        if self._as_json or (failures and not backup_path):
            print(to_json(results))
        else:
            tables = build_report(results).tables
            print_tables([table for table in tables if include_slaps or table.style != "slaps"])
        if failures:
            outcome = f"were saved to {backup_path}" if backup_path else "were printed as JSON"
            causes = "; ".join(failures)
            raise ErsError(f"{causes}. The results {outcome}; `ers report` converts them")

    def _save_file(self, results: Sequence[Reportable], path: Path) -> str | None:
        try:
            write_atomically(path, render_results(results, path), self._overwrite)
        except OSError as error:
            return f"could not save {path}: {error.strerror}"
        except Exception as error:  # A rendering failure must not discard the results.
            return f"could not save {path}: {error!r}"
        return None


def _save_backup(results: Sequence[Reportable]) -> Path | None:
    try:
        path = Path(tempfile.mkdtemp(prefix="ers-"), "results.json")
        write_atomically(path, to_json(results).encode())
    except OSError:
        return None
    return path
