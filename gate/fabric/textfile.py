"""Read a dump or a plan that a person has saved."""

from __future__ import annotations

import json
from typing import Callable, TypeVar

from gate.model.errors import GateError

MAX_BYTES = 128 * 2**20
Parsed = TypeVar("Parsed")


def parse_file(path: str, parse: Callable[[str], Parsed]) -> Parsed:
    """What the parser makes of the file's text, or a GateError that names the file."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GateError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise GateError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return parse(data.decode(json.detect_encoding(data), "replace"))
    except GateError as error:
        raise GateError(f"{path}: {error}") from error
