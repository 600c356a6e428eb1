"""Renders charts as a Matplotlib figure."""

import functools
import io
import math
import textwrap
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.ticker import EngFormatter, PercentFormatter

from ers_agents.reports.charts import Chart, DataPoint
from ers_agents.reports.report import group_by
from ers_env.render.text import escape_text

_FIGURE_WIDTH, _PANEL_HEIGHT, _ROW_HEIGHT, _TITLE_HEIGHT = 10, 3, 0.3, 1.2  # Inches.
_TITLE_WRAP_WIDTH, _TICK_LABEL_WRAP_WIDTH, _MAX_PANEL_COLUMNS, _MAX_MARKERS = 90, 14, 2, 12
_GROUP_WIDTH = 0.8  # The fraction of a category's width that its series occupy.
_DEFAULT_FONT = "DejaVu Sans"
# SVG and PDF keep text as text, in font types that journals accept. Math parsing is disabled.
_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "text.parse_math": False}


def render_figure(charts: Sequence[Chart], suffix: str) -> bytes:
    fonts = {_find_font_family(char) or _DEFAULT_FONT for char in set(str(charts))}
    families = sorted(fonts, key=lambda name: (name != _DEFAULT_FONT, name))
    heights, output = list(map(_compute_height, charts)), io.BytesIO()
    with matplotlib.rc_context(_STYLE | {"font.family": families}):
        figure = Figure(figsize=(_FIGURE_WIDTH, sum(heights)), layout="constrained")
        subfigures = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
        for chart, subfigure in zip(charts, subfigures.flat, strict=True):
            _draw_chart(chart, subfigure)
        figure.savefig(output, format=suffix.removeprefix("."), dpi=110)
    return output.getvalue()


def _compute_height(chart: Chart) -> float:
    row_count = math.ceil(len({point.panel for point in chart.points}) / _MAX_PANEL_COLUMNS) or 1
    body_height = (
        _ROW_HEIGHT * len(chart.points) if chart.is_horizontal else _PANEL_HEIGHT * row_count
    )
    return _TITLE_HEIGHT + body_height


def _draw_chart(chart: Chart, subfigure: SubFigure) -> None:
    subfigure.suptitle(textwrap.fill(_format_label(chart.title), _TITLE_WRAP_WIDTH))
    panels = group_by(chart.points, attrgetter("panel")) or {"": []}
    column_count = min(len(panels), _MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    grid = subfigure.subplots(row_count, column_count, sharey=True, squeeze=False)
    legend_handles: dict[str, Any] = {}
    for axes, (panel_title, points) in zip(grid.flat, panels.items(), strict=False):
        categories = list(dict.fromkeys(point.x for point in points if isinstance(point.x, str)))
        series_names = list(
            dict.fromkeys(
                point.series for point in points if point.mark not in ("reference", "floor")
            )
        )
        for (series_name, _), series_points in group_by(
            points, attrgetter("series", "mark")
        ).items():
            series_index = series_names.index(series_name) if series_name in series_names else None
            handle = _draw_series(
                axes, chart, series_points, categories, series_index, len(series_names)
            )
            legend_handles.setdefault(_format_label(series_name), handle)
        _format_axes(axes, chart, panel_title, categories, {point.x for point in points} - {None})
    if legend_handles:
        legend_options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        grid[0, -1].legend(
            legend_handles.values(), legend_handles, title=chart.legend_title, **legend_options
        )


def _draw_series(
    axes: Axes, chart: Chart, points: list[DataPoint], categories: list[str],
    series_index: int | None, series_count: int,
) -> Any:  # fmt: skip
    """Draw `points` and return their legend handle.

    `series_index` is the index among the colored series, or `None` for a reference or floor.
    """
    mark, y = points[0].mark, np.array([point.y for point in points])
    if points[0].x is None:
        return axes.axhline(y.item(), color="black", linestyle=":")
    x = np.array(
        [categories.index(point.x) if isinstance(point.x, str) else point.x for point in points],
        float,
    )
    if series_index is None:
        axes.fill_between(x, y, y * (mark != "floor"), color="grey", alpha=0.15, linewidth=0)
        return axes.plot(x, y, "k--" if mark == "floor" else "k_:")[0]
    interval_bounds = np.transpose([point.ci95 or (point.y, point.y) for point in points])
    color = f"C{series_index}"
    error_lengths, series_width = (
        np.abs(interval_bounds - y) if points[0].ci95 else None,
        _GROUP_WIDTH / series_count,
    )
    x += ((series_index + 0.5) * series_width - _GROUP_WIDTH / 2) * bool(categories)
    if mark == "bar":
        return axes.bar(x, y, series_width, yerr=error_lengths, color=color)
    if mark == "band":
        axes.fill_between(x, *interval_bounds, color=color, alpha=0.2, linewidth=0)
        return axes.plot(x, y, "-" if len(x) > _MAX_MARKERS else ".-", color=color)[0]
    style: Any = {"fmt": "o-" if mark == "line" and not categories else "o", "color": color}
    if chart.is_horizontal:
        return axes.errorbar(y, x, xerr=error_lengths, capsize=3, **style)
    return axes.errorbar(x, y, error_lengths, capsize=3, **style)


def _format_axes(
    axes: Axes, chart: Chart, title: str, categories: list[str], x_values: set[Any]
) -> None:
    x_axis, y_axis = (axes.yaxis, axes.xaxis) if chart.is_horizontal else (axes.xaxis, axes.yaxis)
    axes.set(title=_format_label(title), axisbelow=True)
    axes.grid(alpha=0.3)
    x_axis.set_label_text(_format_label(chart.x_label))
    y_axis.set_label_text(chart.y_label * axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    if chart.is_rate:
        y_axis.set_major_formatter(PercentFormatter(1))
    if chart.is_horizontal:
        x_axis.set_ticks(range(len(categories)), list(map(_format_label, categories)))
        axes.set_ylim(len(categories) - 0.5, -0.5)
        return
    if chart.is_rate:
        axes.set_ylim(-0.02, 1.02)
    if categories:
        labels = [textwrap.fill(_format_label(name), _TICK_LABEL_WRAP_WIDTH) for name in categories]
        axes.set_xticks(range(len(labels)), labels, fontsize="small")
    elif chart.is_log_scale:
        axes.set_xscale("log")
        axes.set_xticks(sorted(x_values), list(map(str, sorted(x_values))))
        axes.minorticks_off()
    elif max(x_values, default=0) >= 10_000:
        x_axis.set_major_formatter(EngFormatter(sep=""))


def _format_label(text: str) -> str:
    """Escape the characters that no installed font has, so that names stay distinct."""
    return escape_text(text, lambda char: _find_font_family(char) is not None)


@functools.cache
def _find_font_family(char: str) -> str | None:
    for font in sorted(
        fontManager.ttflist, key=lambda font: (font.name != _DEFAULT_FONT, font.name)
    ):
        is_regular = font.style == "normal" and not font.name.startswith("Last Resort")
        if is_regular and get_font(font.fname).get_char_index(ord(char)):
            return font.name
    return None
