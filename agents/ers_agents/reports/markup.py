"""Renders reports as HTML, LaTeX and Markdown from templates. All names are escaped."""

import json
import re
from collections.abc import Sequence

import jinja2

from ers_agents.reports.report import Reportable, build_report
from ers_agents.reports.tables import Cell, Estimate, ReportTable
from ers_env.render.text import escape_text

_LATEX_ESCAPES = str.maketrans(
    {symbol: rf"\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # Otherwise parsed as options of a row break.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$"}
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&#$@]|(?<=\w):(?=//)|(?<=www)\.")
_SETTING_FIELDS = {"seed", "suite", "rules", "versions", "configs", "config", "policies"}


def render_markup(results: Sequence[Reportable], suffix: str) -> str:
    loader = jinja2.PackageLoader(__package__, "templates")
    jinja_environment = jinja2.Environment(
        loader=loader, autoescape=suffix == ".html", trim_blocks=True
    )
    jinja_environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    jinja_environment.filters |= {
        "latex": _format_latex_cell,
        "markdown": _format_markdown_cell,
        "scale": _AxisScale,
    }
    settings = dict.fromkeys(map(_describe_settings, results))
    template = jinja_environment.get_template(f"report{suffix}")
    return template.render(report=build_report(results), settings=settings)


def _format_cell(cell: Cell) -> str:
    text = cell.format_with_margin() if isinstance(cell, Estimate) else cell
    return "" if text is None else escape_text(str(text))


def _format_latex_cell(cell: Cell) -> str:
    return re.sub("-(?=-)", "-{}", _format_cell(cell).translate(_LATEX_ESCAPES))


def _format_markdown_cell(cell: Cell) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _format_cell(cell))


def _describe_settings(result: Reportable) -> str:
    fields = result.model_dump(mode="json", include=_SETTING_FIELDS)
    return "\n".join(f"{key}: {json.dumps(value)}" for key, value in fields.items())


class _AxisScale:
    """Maps a table's estimates to positions on one axis, in percent of the axis width."""

    def __init__(self, table: ReportTable) -> None:
        estimates = [cell for row in table.rows for cell in row if isinstance(cell, Estimate)]
        bounds = [
            0.0,
            *(bound for estimate in estimates for bound in (estimate.value, *estimate.ci95)),
        ]
        self._minimum, self._span = min(bounds), max(bounds) - min(bounds) or 1

    def __call__(self, value: float) -> str:
        return f"{2 + 96 * (value - self._minimum) / self._span:.2f}%"
