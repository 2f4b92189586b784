"""How long a workflow still takes, by what its runs have taken so far."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from gate.model.acceptance import SCALE

# Until a step has run once. Most are perftest's, of three seconds.
_FIRST_GUESS = 4.0


class Countdown:
    """Any thread may use it."""

    def __init__(self, load_seconds: float = 0) -> None:
        self._ahead: dict[str, float] = defaultdict(float)  # runs of each step, one after the other
        self._taken: dict[str, tuple[int, float]] = {}  # runs and seconds
        self._load_seconds, self._load_ends = load_seconds, 0.0
        self._turn = threading.Lock()

    def expect(self, runs: Mapping[str, float]) -> None:
        """At least so many runs of each step are still to come."""
        with self._turn:
            for step, count in runs.items():
                self._ahead[step] = max(count, self._ahead[step])

    def ran(self, side_by_side: int, step: str, seconds: float) -> None:
        with self._turn:
            count, total = self._taken.get(step, (0, 0))
            self._taken[step] = count + 1, total + seconds
            self._ahead[step] = max(self._ahead[step] - 1 / side_by_side, 0)

    def begin_load(self) -> float:
        """Only the search at scale comes after it. Returns its end."""
        with self._turn:
            self._ahead = defaultdict(float, {SCALE: self._ahead[SCALE]})
            self._load_ends, self._load_seconds = time.monotonic() + self._load_seconds, 0
            return self._load_ends

    def seconds_of(self, runs: Mapping[str, float]) -> float:
        paces = {step: total / count for step, (count, total) in dict(self._taken).items()}
        return sum(count * paces.get(step, _FIRST_GUESS) for step, count in dict(runs).items())

    def seconds_left(self) -> float:
        """Zero until it has been told what to expect."""
        if not self._ahead:
            return 0
        load = self._load_seconds + max(self._load_ends - time.monotonic(), 0)
        return self.seconds_of(self._ahead) + load
