"""Read pairwise figures from a CSV file, as scripts write it or spreadsheets save it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from gate.model.errors import GateError
from gate.sweep.blame import Measurement

MAX_BYTES = 32 * 2**20
MAX_RAILS = 256
HEADER_WITHIN = 50  # lines
REQUIRED = ("a", "b", "value")
COLUMNS = (*REQUIRED, "rail")

_NUMBER = re.compile(r"\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}[.,][0-9]{3}")


class _Row(NamedTuple):
    line: int
    a: str
    b: str
    value: str
    rail: str


def read_figures(path: str) -> list[Measurement]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GateError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise GateError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB: split it by rail")
    try:
        return parse_figures(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GateError(f"{path}: line {line}: not UTF-8 text; save the file as CSV UTF-8") from error
    except GateError as error:
        raise GateError(f"{path}: {error}") from error


def parse_figures(text: str) -> list[Measurement]:
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(lines)
    rows = list(_rows(lines, start, delimiter, header))
    if all(row.a == row.b for row in rows):
        raise GateError(f"no pair of two nodes under the header in line {start + 1}")
    _check_rails(rows)
    measurements = [Measurement(row.a, row.b, row.rail or None, _value(row)) for row in rows]
    _check_decimal_mark(rows, delimiter)
    return measurements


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
        "the header needs a, b and value, and may have rail"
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
            raise GateError(f"line {line}: the name {name[:40]!r} holds a character that cannot be printed")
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


def _value(row: _Row) -> float | None:
    if not row.value:
        return None
    value = float(row.value.replace(",", ".")) if _NUMBER.fullmatch(row.value) else math.nan
    if not value < 1e300:
        raise GateError(
            f"line {row.line}: the value {row.value[:40]!r} is not a number of 0 or more; "
            "write it without unit or thousands separator, and leave it empty for a run that failed"
        )
    return value


def _check_decimal_mark(rows: list[_Row], delimiter: str) -> None:
    """Refuse 1,234 where it may be a thousand times more and that would change how the rows compare."""
    values = [row for row in rows if row.value.strip("0")]
    for mark, other in ((",", "."), (".", ",")):
        marked = [row for row in values if mark in row.value]
        unsure = [row for row in marked if _MAYBE_THOUSANDS.fullmatch(row.value)]
        if not unsure or len(unsure) < len(marked) or len(unsure) == len(values):
            continue
        is_native = (mark, delimiter) in ((".", ","), (",", ";"))
        if not is_native or any(other in row.value for row in values):
            raise GateError(
                f"line {unsure[0].line}: in {unsure[0].value!r}, {mark!r} may mark decimals or thousands; "
                "save the values without thousands separators"
            )
