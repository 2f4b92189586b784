"""Pairs run side by side, each in a thread that mostly waits."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def each(work: Callable[[T], R], items: Sequence[T], at_once: int | None = None) -> list[R]:
    """All have ended when it returns or raises."""
    with ThreadPoolExecutor(at_once or len(items) or 1) as pool:
        return list(pool.map(work, items))


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Asks ever less often, since the condition may cost the controller a call."""
    ends, pause = time.monotonic() + seconds, 0.1
    while not condition():
        if time.monotonic() >= ends:
            return False
        time.sleep(pause)
        pause = min(pause * 1.3, 2)
    return True


class SharedReading(Generic[T]):
    """A reading that began after it was asked for. Threads that ask together share one."""

    _value: T

    def __init__(self, read: Callable[[], T]) -> None:
        self._read, self._turn, self._began = read, threading.Lock(), float("-inf")

    def __call__(self) -> T:
        asked = time.monotonic()
        with self._turn:
            if self._began <= asked:
                began = time.monotonic()
                self._value, self._began = self._read(), began
            return self._value
