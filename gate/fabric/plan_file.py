"""Read a cabling plan in UFM's CSV form (NDT): a row for each cable, with a device and a port for each end."""

from __future__ import annotations

import csv
import io
from itertools import islice
from typing import NamedTuple

from gate.fabric.textfile import parse_file
from gate.model.errors import GateError

COLUMNS = ("StartDevice", "StartPort", "EndDevice", "EndPort")
HEADER_WITHIN = 50  # lines
MAX_CABLES = 1_000_000


class PlannedEnd(NamedTuple):
    device: str
    port: str


PlannedCable = tuple[PlannedEnd, PlannedEnd]


def parse_plan(text: str) -> list[PlannedCable]:
    lines = list(islice(io.StringIO(text.replace("\0", "?"), newline=None), MAX_CABLES + 1))
    if len(lines) > MAX_CABLES:
        raise GateError(f"it has more than {MAX_CABLES:,} lines")
    try:
        start, delimiter, columns = _find_header(lines)
        rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        cables = []
        for row in rows:
            cells = [" ".join(row[at].split()) if at < len(row) else "" for at in columns]
            if not any(cells) or row[0].startswith(("#", "```")) or _heading(cells[0]) == COLUMNS[0].lower():
                continue
            if not all(cells):
                raise GateError(f"line {start + rows.line_num} has no {COLUMNS[cells.index('')]}")
            cables.append((PlannedEnd(*cells[:2]), PlannedEnd(*cells[2:])))
    except csv.Error as error:
        raise GateError(f"this is no CSV file: {error}") from error
    if not cables:
        raise GateError("it has no cable under its header")
    return cables


def _heading(cell: str) -> str:
    return "".join(cell.split()).lower().lstrip("#").removeprefix("fields:")


def _find_header(lines: list[str]) -> tuple[int, str, list[int]]:
    """The number of the header's line, its delimiter, and the places of the columns."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            header = [
                _heading(cell)
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            if all(name.lower() in header for name in COLUMNS):
                return number, delimiter, [header.index(name.lower()) for name in COLUMNS]
    raise GateError(f"this is no cabling plan: it has no header with the columns {', '.join(COLUMNS)}")


def read_plans(paths: list[str]) -> list[PlannedCable]:
    return [cable for path in paths for cable in parse_file(path, parse_plan)]
