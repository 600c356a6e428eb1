"""Renders rows as CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from ers_agents.reports.report import Row

# In locales with another delimiter, a cell also starts after `;`, tab or newline, even if quoted.
_FORMULA_START = re.compile(r'^(?= *[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=[ "]*[-=+@])')
_TRAILING_COLUMNS = ("seed", "rules", "versions", "format")


def render_csv(nested_rows: Iterable[Row]) -> str:
    rows = list(map(_flatten_row, nested_rows))
    columns = sorted(
        dict.fromkeys(key for row in rows for key in row), key=_TRAILING_COLUMNS.__contains__
    )
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, quoting=csv.QUOTE_STRINGS)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def _flatten_row(row: Row) -> Row:
    flat_row: Row = {}
    for key, value in row.items():
        if key == "ci95":
            flat_row["ci95_low"], flat_row["ci95_high"] = value
        elif key in ("slaps", "swept"):
            flat_row |= _flatten_row(value)
        else:
            flat_row[_disable_formulas(key)] = _disable_formulas(
                json.dumps(value) if isinstance(value, dict | list | tuple) else value
            )
    return flat_row


def _disable_formulas(value: Any) -> Any:
    """Insert an apostrophe where a spreadsheet would evaluate a cell of `value` as a formula."""
    return _FORMULA_START.sub("'", value) if isinstance(value, str) else value
