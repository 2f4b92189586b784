"""Read a dump, a plan or a table that a person has saved."""

from __future__ import annotations

import json
from typing import Callable, TypeVar

from gate.model.errors import GateError

MAX_BYTES = 128 * 2**20
Parsed = TypeVar("Parsed")


def parse_bytes(path: str, parse: Callable[[bytes], Parsed], limit: int, cure: str = "") -> Parsed:
    """What the parser makes of the file, or a GateError that names the file. "-" is the standard input."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise GateError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise GateError(f"{path} is over the limit of {limit // 2**20} MiB{cure}")
    try:
        return parse(data)
    except GateError as error:
        raise GateError(f"{path}: {error}") from error


def parse_file(path: str, parse: Callable[[str], Parsed]) -> Parsed:
    """As parse_bytes, for the text of a dump or a plan."""
    return parse_bytes(
        path, lambda data: parse(data.decode(json.detect_encoding(data), "replace")), MAX_BYTES
    )
