"""Runs a vendor's tools on a node, and brings back their output and the files that they write."""

from __future__ import annotations

import base64
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from voluptuous import All, Length, Optional

from gate.config.cluster import Config
from gate.config.foreign import conform, maybe, shape
from gate.config.setup import Setup
from gate.fleet.ssh import ask_one
from gate.fleet.wire import Message
from gate.node.programs import Started

FOLDER = "{dir}"
NOT_INSTALLED = "not installed"
SCRATCH = "/var/tmp"  # /tmp may be memory
OUTPUT_LIMIT = 4 << 20  # for each command
FILES_LIMIT = 24 << 20  # for all of one call


class Ran(NamedTuple):
    status: int | None
    output: str
    errors: str
    files: dict[str, bytes]
    problem: str | None  # why there is no result, or only a part of it


def _files(folder: str) -> dict[str, str]:
    found = (os.path.join(inner, name) for inner, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder): path for path in found if os.path.isfile(path)}


def _finish(started: Started, folder: str, room: int) -> tuple[Message, int]:
    result, paths = started.wait(), _files(folder)
    problem = None
    if result.status is None:
        problem = "stopped at its deadline" if result.timed_out else result.errors
    if len(result.output) > OUTPUT_LIMIT:
        problem = f"its output was cut at {OUTPUT_LIMIT >> 20} MiB"
    size, contents = sum(map(os.path.getsize, paths.values())), {}
    if size > room:
        problem, size = f"its files are too large to fetch, and stay in {folder}", 0
    else:
        for name, path in paths.items():
            with open(path, "rb") as file:
                contents[name] = base64.b64encode(file.read()).decode()
        shutil.rmtree(folder, ignore_errors=True)
    texts = {"output": result.output[:OUTPUT_LIMIT], "errors": result.errors[-10_000:]}
    return {"status": result.status, **texts, "files": contents, "problem": problem}, room - size


def _start(command: Sequence[str], seconds: float) -> tuple[Started, str] | None:
    if not (program := shutil.which(command[0])):
        return None
    folder = tempfile.mkdtemp(prefix="gate-", dir=SCRATCH)
    words = [word.replace(FOLDER, folder) for word in command[1:]]
    return Started(["env", "-C", folder, program, *words], seconds), folder


def run_here(commands: Sequence[Sequence[str]], seconds: float) -> list[Message]:
    """Runs the commands side by side, each in an empty folder of its own, which {dir} names."""
    running, results, room = [_start(command, seconds) for command in commands], [], FILES_LIMIT
    for each in running:
        result = Ran(None, "", "", {}, NOT_INSTALLED)._asdict()
        if each:
            result, room = _finish(*each, room)
        results.append(result)
    return results


_RAN = {"status": maybe(int), "output": str, "errors": str, "problem": maybe(str)}
_RESULT = shape({**_RAN, "files": {Optional(str): All(str, base64.b64decode)}})


def run_on(
    config: Config,
    setup: Setup,
    node: str,
    commands: Sequence[Sequence[str]],
    seconds: float,
    slack: float = 30,
) -> list[Ran]:
    """Runs the commands on a node, with slack more seconds for ssh. Raises GateError where it cannot be reached."""
    if node == setup.node:
        answer = {"results": run_here(commands, seconds)}
    else:
        question = {"ask": "commands", "commands": commands, "seconds": seconds}
        answer = ask_one(config, setup, node, question, seconds + slack)
    return results_of(node, answer, len(commands))


def results_of(node: str, answer: object, count: int) -> list[Ran]:
    """Raises GateError unless this is a node's answer to so many commands."""
    results = All([_RESULT], Length(count, count))
    checked = conform(shape({"results": results}), answer, f"the answer of {node}")["results"]
    return [Ran(*(result[key] for key in Ran._fields)) for result in checked]
