"""Conversion of results to tables, charts and rows."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from ers_agents.reports.charts import Chart, build_estimate_chart
from ers_agents.reports.tables import Estimate, ReportTable
from ers_env.utils.storage import StoredModel

type Row = dict[str, Any]


class Report(NamedTuple):
    tables: list[ReportTable]  # For terminal and HTML output.
    summaries: list[ReportTable]  # For LaTeX and Markdown output.
    charts: list[Chart]

    @classmethod
    def from_tables(cls, summary: ReportTable, *detail_tables: ReportTable) -> Self:
        return cls([summary, *detail_tables], [summary], [build_estimate_chart(summary)])


class Reportable(StoredModel):
    """The interface that the output formats require of a result."""

    def get_report_key(self) -> Hashable:
        """Return the grouping key: results with equal keys are reported together."""
        return id(self)

    def build_report(self, group: Sequence[Any]) -> Report:
        """Build the report for `group`: this result and the others with the same report key."""
        raise NotImplementedError

    def iter_csv_rows(self) -> Iterator[Row]:
        """Yield a row for each policy or match, with the settings that reproduce it."""
        yield self.model_dump(mode="json")

    def iter_tidy_rows(self) -> Iterator[Row]:
        """Yield only the estimates, one per row."""
        for table in self.build_report([self]).summaries:
            for cells in table.rows:
                row: Row = {"table": table.title}
                for column_name, cell in zip(table.header, cells, strict=True):
                    if isinstance(cell, Estimate):
                        row |= {column_name.removesuffix(" (95%)"): cell.value, "ci95": cell.ci95}
                    else:
                        row[column_name or "name"] = cell
                yield row


def build_report(results: Sequence[Reportable]) -> Report:
    groups = group_by(results, lambda result: result.get_report_key()).values()
    reports = [group[0].build_report(group) for group in groups]
    return Report._make(
        [item for items in field_values for item in items]
        for field_values in zip(*reports, strict=True)
    )


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def filter_by_type[Item](items: Iterable[object], cls: type[Item]) -> list[Item]:
    return [item for item in items if isinstance(item, cls)]


def to_json(results: Sequence[Reportable]) -> str:
    return json.dumps({"results": [result.model_dump(mode="json") for result in results]}, indent=1)
