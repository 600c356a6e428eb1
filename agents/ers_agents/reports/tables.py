"""Tables of cells, built from records or by pivoting tidy rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

type Interval = tuple[float, float]
type TableStyle = Literal["table", "slaps", "heat"]
MAX_COLUMNS = 7  # Number of estimate columns, with margins, that fit the page width.
MARGIN_NOTE = "Margins are of 95% intervals."


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    ci95: Interval
    style: str = ".1%"  # The format specification of `value` and the bounds.

    def __str__(self) -> str:
        low, high = self.ci95
        return f"{self.value:{self.style}} ({low:{self.style}} to {high:{self.style}})"

    def format_with_margin(self) -> str:
        """Format as `value ± margin`, where margin is the distance to the farther bound."""
        low, high = self.ci95
        margin = max(self.value - low, high - self.value)
        return f"{self.value:{self.style}} ± {margin:{self.style.removeprefix('+')}}"


type Cell = str | Estimate | float | None  # A bare float is a fraction in a heat map.


@dataclass(frozen=True)
class ReportTable:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str]
    name_column_count: int = 1  # Number of leading columns that hold names rather than values.
    style: TableStyle = "table"

    def transpose(self) -> Self:
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return replace(self, header=list(map(str, header)), rows=rows)


def build_table(
    title: str, records: Sequence[Mapping[str, Cell]], notes: Iterable[str] = (),
    name_column_count: int = 1, style: TableStyle = "table",
) -> ReportTable:  # fmt: skip
    """Build a table with a row per record and a column per key. Duplicate notes are dropped."""
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [[record.get(key) for key in header] for record in records]
    return ReportTable(title, header, rows, list(dict.fromkeys(notes)), name_column_count, style)


def build_pivot(
    corner_header: str, triples: Iterable[tuple[str, str, Cell]]
) -> list[dict[str, Cell]]:
    """Build records from (row, column, cell) triples. A duplicate pair gets a separate row."""
    records: dict[str, dict[str, Cell]] = {}
    empty_record: dict[str, Cell] = {corner_header: None}  # Keeps the columns in input order.
    for row_name, column_name, cell in triples:
        empty_record[column_name] = None
        while column_name in records.get(row_name, ()):
            row_name += ", again"
        records.setdefault(row_name, {corner_header: row_name})[column_name] = cell
    return [empty_record | record for record in records.values()]


def format_number(value: float | None, style: str) -> str:
    return "-" if value is None else f"{value:{style}}"
