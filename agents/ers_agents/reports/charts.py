"""Charts as plain data. `figures.py` draws them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ers_agents.reports.tables import Estimate, Interval, ReportTable

# A `reference` is a dotted line, across the whole panel if its x is None. A `floor` is shaded.
type Mark = Literal["line", "band", "point", "bar", "reference", "floor"]


class DataPoint(NamedTuple):
    """One point of a chart, with the series and panel that it belongs to."""

    series: str
    x: float | str | None
    y: float
    ci95: Interval | None = None
    mark: Mark = "line"
    panel: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[DataPoint]
    x_label: str = ""
    y_label: str = ""
    legend_title: str | None = None
    is_rate: bool = False  # Whether y ranges from 0 to 100%.
    is_log_scale: bool = False  # Whether x has a logarithmic scale.
    is_horizontal: bool = False  # Whether x is plotted on the vertical axis.


def build_estimate_chart(table: ReportTable) -> Chart:
    """Build a chart with one point per estimate in `table` and one series per column."""
    estimates = [
        (column_name, ": ".join(map(str, cells[: table.name_column_count])), cell)
        for cells in table.rows
        for column_name, cell in zip(table.header, cells, strict=True)
        if isinstance(cell, Estimate)
    ]
    points = [
        DataPoint(column_name, row_name, estimate.value, estimate.ci95, "point")
        for column_name, row_name, estimate in estimates
    ]
    is_rate = all(estimate.style.endswith("%") for _, _, estimate in estimates)
    title = f"{table.title}, with 95% intervals"
    return Chart(title, points, table.header[0], is_rate=is_rate, is_horizontal=True)
