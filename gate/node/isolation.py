"""Reads that may block in the kernel for minutes, run so that the caller can walk away from them."""

from __future__ import annotations

import _pickle as pickle  # the pure-Python half of pickle is slow to import, and unused
import _thread
import os
import select
import time

from gate.model.errors import GateError
from gate.typed import Callable, TypeVar

T = TypeVar("T")
_SIGKILL = 9  # the signal module is slow to import
_QUICK_SECONDS = 0.002


class NoAnswer(GateError):
    """The child crashed, was killed or ran out of time."""


def _serve(work: Callable[[], object], pipe: int) -> None:
    # slurmd waits until all holders of a hook's output have closed it.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in (null, pipe):
            os.dup2(null, descriptor)
    answer: tuple[object, str | None]
    try:
        answer = (work(), None)
    except Exception as error:
        answer = (None, f"the reader failed: {error!r}")
    with open(pipe, "wb") as stream:
        pickle.dump(answer, stream)


def _receive(pipe: int, ends: float) -> bytes | None:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    chunks = []
    while poller.poll(max(ends - time.monotonic(), 0) * 1000):
        chunks.append(os.read(pipe, 1 << 16))
        if not chunks[-1]:
            return b"".join(chunks)
    return None


def in_child(work: Callable[[], T], seconds: float, kill: bool = True) -> T:
    """The result of work, done in a forked child that is abandoned after that many seconds."""
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            if not kill:
                os.setsid()  # slurmd kills a hook's process group when the hook ends
            _serve(work, writing)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        data = _receive(reading, time.monotonic() + seconds)
    finally:
        os.close(reading)
    if data is None and kill:
        os.kill(pid, _SIGKILL)
    # A thread that is stuck in the kernel outlives any signal, so never wait for the child.
    os.waitpid(pid, os.WNOHANG)
    if data is None:
        raise NoAnswer(f"no answer within {seconds:.0f} s")
    try:
        result: T
        result, failure = pickle.loads(data)
    except (pickle.UnpicklingError, EOFError):
        raise NoAnswer("the reader was killed") from None
    if failure:
        raise NoAnswer(failure)
    return result


def side_by_side(tasks: dict[str, Callable[[], None]], seconds: float) -> list[str]:
    """Runs the tasks in threads, and names those that have not ended in time.

    Threads that never wait for a device only fight over the interpreter. So one thread takes task after
    task for as long as they are quick, and at the first slow one, each of the rest gets its own.
    """
    ends = time.monotonic() + seconds
    errors: list[Exception] = []
    running = {name: _thread.allocate_lock() for name in tasks}
    waiting = list(reversed(tasks))

    def work() -> None:
        while True:
            try:
                name = waiting.pop()
            except IndexError:
                return
            try:
                tasks[name]()
            except Exception as error:
                errors.append(error)
            running[name].release()

    for lock in running.values():
        lock.acquire()
    _thread.start_new_thread(work, ())
    late = []
    for name, lock in running.items():
        if not lock.acquire(True, _QUICK_SECONDS if waiting else 0):
            for _ in range(len(waiting)):
                _thread.start_new_thread(work, ())
            if not lock.acquire(True, max(ends - time.monotonic(), 0)):
                late.append(name)
    if errors:
        raise errors[0]
    return late
