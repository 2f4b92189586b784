"""Read pairwise figures from a CSV file, as scripts write it or spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from gate.blame import Measurement
from gate.fabric.textfile import parse_bytes
from gate.model.errors import GateError

MAX_BYTES = 64 * 2**20
MAX_LINES = 2_000_000
MAX_RAILS = 256
MAX_VALUE = 1e300
HEADER_WITHIN = 50  # lines
REQUIRED = ("a", "b", "value")
COLUMNS = (*REQUIRED, "rail")
NATIVE_MARK = {",": ".", ";": ","}  # the decimal mark that goes with a delimiter


class _Row(NamedTuple):
    line: int
    a: str
    b: str
    value: str
    rail: str


def read_figures(path: str) -> list[Measurement]:
    """The file's rows in order, or a GateError that names the file and the line."""

    def parse(data: bytes) -> list[Measurement]:
        # A note in a spreadsheet's own code page does no harm in a column that is not read.
        return parse_figures(data.decode("utf-8-sig", "surrogateescape"))

    return parse_bytes(path, parse, MAX_BYTES, ": split it by rail")


def parse_figures(text: str) -> list[Measurement]:
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise GateError(f"over the limit of {MAX_LINES:,} lines: take out blank ones, or split it by rail")
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(lines)
    rows = list(_rows(lines, start, delimiter, header))
    if all(row.a == row.b for row in rows):
        raise GateError(f"no pair of two nodes under the header in line {start + 1}")
    _check_rails(rows)
    values = _values({row.line: row.value for row in rows if row.value}, NATIVE_MARK.get(delimiter))
    return [Measurement(row.a, row.b, row.rail or None, values.get(row.line)) for row in rows]


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names the columns also shows the delimiter. Lines above it are a title."""
    nearest: tuple[int, list[str]] = (0, list(REQUIRED))
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[:65536].replace("\0", "?")], delimiter=delimiter, skipinitialspace=True)
            )
            header = [cell.strip().lower() for cell in cells]
            missing = [name for name in REQUIRED if name not in header]
            if not missing:
                for name in COLUMNS:
                    if header.count(name) > 1:
                        raise GateError(f"line {index + 1}: two columns are named {name}")
                return index, delimiter, header
            if len(missing) < len(nearest[1]):
                nearest = (index, missing)
    index, missing = nearest
    raise GateError(
        f"line {index + 1}: no column named {' or '.join(missing)}; "
        "the header needs a, b and value, and may have rail, in UTF-8"
    )


def _rows(lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[_Row]:
    places = [header.index(name) if name in header else None for name in COLUMNS]
    width = max(place for place, name in enumerate(header) if name) + 1
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 2
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            # Files that were joined repeat their header.
            if any(cells) and [cell.lstrip("\ufeff").lower() for cell in cells] != header:
                if any(cells[width:]) and not (delimiter != "," and len(cells) <= len(header)):
                    raise GateError(
                        f"line {line}: more cells than the header has names; "
                        f"name each column, and quote a cell that holds {delimiter!r}"
                    )
                yield _row(line, cells, places)
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise GateError(f"line {line}: not valid CSV: {error}") from error


def _row(line: int, cells: list[str], places: list[int | None]) -> _Row:
    for name, place in zip(COLUMNS, places):
        # A row that was cut short must not pass for a failed run.
        if place is not None and place >= len(cells):
            raise GateError(f"line {line}: the row ends before column {name}; a failed run has an empty cell")
    row = _Row(line, *("" if place is None else cells[place] for place in places))
    if not row.a or not row.b:
        raise GateError(f"line {line}: no node in column {'b' if row.a else 'a'}")
    for name in (row.a, row.b, row.rail):
        if not name.isprintable():
            raise GateError(f"line {line}: the name {name[:40]!r} is not printable UTF-8 text")
    return row


def _check_rails(rows: list[_Row]) -> None:
    rails = {row.rail for row in rows}
    if "" in rails and len(rails) > 1:
        line = next(row.line for row in rows if not row.rail)
        raise GateError(f"line {line}: no rail, though other rows name one")
    if len(rails) > MAX_RAILS:
        raise GateError(
            f"{len(rails)} rails, over the limit of {MAX_RAILS}: a rail has one name on all nodes"
        )


_SPACES = " \u00a0\u202f'\u2019"


def _numeral(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+"
    return re.compile(rf"\+?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?")


_NUMERAL = {".": _numeral(".", ","), ",": _numeral(",", ".")}
_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def _values(cells: dict[int, str], native: str | None) -> dict[int, float]:
    """The number in each line's cell. The column as a whole shows which mark is the decimal one."""
    readings = {mark: _read(cells, mark) for mark in _NUMERAL}
    whole = [mark for mark, values in readings.items() if len(values) == len(cells)]
    if not whole:
        raise _unreadable(cells, readings)
    if len(whole) == 1:
        return readings[whole[0]]
    unsure = [line for line in cells if readings["."][line] != readings[","][line]]
    # Where all are like 1,234, either reading is only another unit.
    if 0 < len(unsure) < sum(map(bool, readings["."].values())):
        unsure = [line for line in unsure if not native or native not in cells[line]]
        if unsure:
            raise GateError(
                f"line {unsure[0]}: the mark in {cells[unsure[0]]!r} may stand for decimals or thousands; "
                "save the values without thousands separators"
            )
    return readings[native or "."]


def _read(cells: dict[int, str], mark: str) -> dict[int, float]:
    numeral, plain = _NUMERAL[mark], _PLAIN[mark]
    values = ((line, float(text.translate(plain))) for line, text in cells.items() if numeral.fullmatch(text))
    return {line: value for line, value in values if value < MAX_VALUE}


def _unreadable(cells: dict[int, str], readings: dict[str, dict[int, float]]) -> GateError:
    best = max(readings.values(), key=len)
    line = next(line for line in cells if line not in best)
    start = f"line {line}: the value {cells[line][:40]!r}"
    if any(line in values for values in readings.values()):
        return GateError(f"{start} has another decimal mark than other rows; use one throughout")
    return GateError(
        f"{start} is not a number of 0 or more; "
        "write it without a unit, and leave it empty for a run that failed"
    )
