"""What all the commands share: their JSON and their exit on an error."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Callable

from gate.model.errors import GateError
from gate.model.text import printable

COULD_NOT_RUN = 2


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"schema": 1, **document}, indent=2))


def show(document: Mapping[str, object], lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        print("\n".join(map(printable, lines)))


def warn(text: str) -> None:
    for line in text.splitlines():
        print(printable(line), file=sys.stderr)


def guarded(name: str, command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a reason may hold what the locale cannot
    try:
        status = command()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except (GateError, OSError) as error:
        warn("\n".join(f"{name}: {line}" for line in str(error).splitlines()))
        return COULD_NOT_RUN
