"""CSV in which no text becomes a formula."""

from __future__ import annotations

import csv
import sys

from gate.model.text import printable
from gate.report.page import Sheet


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = " ".join("-" if each is None else str(each) for each in value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write(sheet: Sheet) -> None:
    """Prints the sheet. All text is quoted, for the spreadsheets that also split at a semicolon."""
    print(",".join(sheet.columns))
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_cell(row.get(column)) for column in sheet.columns] for row in sheet.rows)
