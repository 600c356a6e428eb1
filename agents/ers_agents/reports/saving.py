"""Writes results to a file, in the format selected by its suffix."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from ers_agents.reports.charts import Chart
from ers_agents.reports.markup import render_markup
from ers_agents.reports.report import Reportable, build_report, to_json
from ers_agents.reports.spreadsheet import render_csv
from ers_env.errors import InputError, require_extra, validate_bool
from ers_env.utils.settings import expand_path, is_sequence
from ers_env.utils.storage import check_destination, write_atomically

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
_TEXT_SUFFIXES = (".json", ".csv", ".html", ".tex", ".md")


def check_output_path(path: Path, overwrite: bool) -> None:
    check_destination(path, *_TEXT_SUFFIXES, *FIGURE_SUFFIXES, overwrite=overwrite)
    if path.suffix.lower() in FIGURE_SUFFIXES:
        require_extra("plot", "matplotlib")


def save_results(
    results: Sequence[Reportable], path: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Write several results as one file, table or figure, as `--save` does.

    Args:
        results: Any results, such as those of `evaluate`, `benchmark` or `load_results`.
        path: Output file, with the suffix `.json`, `.csv`, `.tidy.csv`, `.html`, `.tex`, `.md`,
            `.png`, `.pdf` or `.svg`. Only JSON can be loaded again.
        overwrite: Replace the file if it exists.
    """
    if not (
        is_sequence(results)
        and results
        and all(isinstance(result, Reportable) for result in results)
    ):
        raise InputError(f"results must be a non-empty list of results, got {results!r:.60}")
    check_output_path(path := expand_path(path), validate_bool("overwrite", overwrite))
    write_atomically(path, render_results(results, path), overwrite)


def render_results(results: Sequence[Reportable], path: Path) -> bytes:
    if (suffix := path.suffix.lower()) in FIGURE_SUFFIXES:
        return _render_charts(build_report(results).charts, suffix)
    if suffix == ".csv":
        is_tidy = path.name.lower().endswith(".tidy.csv")
        rows_per_result = (
            result.iter_tidy_rows() if is_tidy else result.iter_csv_rows() for result in results
        )
        # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
        return render_csv(itertools.chain(*rows_per_result)).encode("utf-8-sig", "backslashreplace")
    text = to_json(results) if suffix == ".json" else render_markup(results, suffix)
    return text.encode(errors="backslashreplace")


def save_chart(chart: Chart, path: Path) -> None:
    write_atomically(path, _render_charts([chart], path.suffix))


def _render_charts(charts: Sequence[Chart], suffix: str) -> bytes:
    from ers_agents.reports.figures import render_figure  # Matplotlib is optional.

    return render_figure(charts, suffix)
