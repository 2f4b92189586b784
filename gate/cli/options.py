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
    """A list, or a value that makes its items as they are read, is printed one item at a time."""

    def indented(value: object, depth: int) -> str:
        return json.dumps(value, indent=2).replace("\n", "\n" + "  " * depth)

    write = sys.stdout.write
    write('{\n  "schema": 1')
    for key, value in document.items():
        write(f",\n  {json.dumps(key)}: ")
        if isinstance(value, Iterable) and not isinstance(value, (str, Mapping)):
            opening = "["
            for item in value:
                write(f"{opening}\n    {indented(item, 2)}")
                opening = ","
            write("[]" if opening == "[" else "\n  ]")
        else:
            write(indented(value, 1))
    write("\n}\n")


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
    except MemoryError:
        pass  # until this block ends, the traceback keeps what has filled the memory
    warn(f"{name}: out of memory; ask for less at a time, or raise the limit that ulimit -v shows")
    return COULD_NOT_RUN
