"""Gives the waiting events to on_event, one at a time.

It runs as a process of its own, so that a sweep that is killed leaves neither a program without its deadline
nor a delivered event in the queue.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence

from gate import files
from gate.model.errors import GateError
from gate.model.text import printable
from gate.node.programs import SYSTEM_PATH, run
from gate.store.fleet import events, open_database

# No further event is begun after this time, so that a slow program cannot hold up a sweep for long.
BUDGET_SECONDS = 120
# Another process that has just found the queue empty lets go within this time.
_TURN_SECONDS = 2
_PASSED_ON = ("SLURM_CONF", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def _tell(command: Sequence[str], seconds: float, event: events.Waiting) -> str | None:
    """Returns what went wrong."""
    line = json.dumps({"schema": 1, "seq": event.seq, **json.loads(event.body)}) + "\n"
    environment = {"PATH": SYSTEM_PATH, **{key: os.environ[key] for key in _PASSED_ON if key in os.environ}}
    result = run(command, seconds, environment, line)
    words = printable(result.errors.strip()[-200:]) or f"exit status {result.status}"
    return None if result.status == 0 else words


def deliver(path: str, seconds: float, command: Sequence[str]) -> None:
    """Stops at the first failure, since no event may overtake another."""
    try:
        turn = files.lock(f"{path}.delivery", _TURN_SECONDS)
    except TimeoutError:
        return  # whoever has it takes the new events too
    try:
        ends, error = time.monotonic() + BUDGET_SECONDS, None
        with open_database(path, write=True) as database:
            while not error and time.monotonic() < ends and (event := events.next_waiting(database)):
                error = _tell(command, seconds, event)
                events.note_try(database, event.seq, error)
    finally:
        os.close(turn)


if __name__ == "__main__":
    try:
        deliver(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
    except (GateError, OSError) as failure:
        sys.exit(str(failure))
