"""Prints tables to a terminal. Every cell is `Text`, so that no name is parsed as markup."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ers_agents.reports.tables import Cell, ReportTable
from ers_env.render.text import escape_text

_PIPED_WIDTH = 160


def print_tables(report_tables: Sequence[ReportTable]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    for report_table in report_tables:
        console.print(_make_text(report_table.title, "bold"))
        console.print(_build_rich_table(report_table))
        for note in report_table.notes:
            console.print(_make_text(note, "dim"))
        console.print()


def _build_rich_table(report_table: ReportTable) -> Table:
    columns = [
        Column(
            _make_text(column_name),
            justify="left" if column_index < report_table.name_column_count else "right",
            overflow="fold",
        )
        for column_index, column_name in enumerate(report_table.header)
    ]
    padding = (0, 0 if report_table.style == "heat" else 1)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for row in report_table.rows:
        table.add_row(*map(_render_cell, row))
    return table


def _render_cell(cell: Cell) -> Text:
    if isinstance(cell, float):
        return Text(f"{100 * cell:3.0f}", "green" if cell > 0.5 else "red")
    return _make_text("" if cell is None else str(cell))


def _make_text(text: str, style: str = "") -> Text:
    return Text(escape_text(text), style)
