"""Reads a tree in the test's own process and thread, since a fork of pytest, or threads, cost more than the reading."""

import os
import pickle

from gate.node.isolation import NoAnswer, in_child, side_by_side

_CALLERS = ("node.reader", "node.nvml", "health", "capture.copying", "capture.record")


def read_in_process(monkeypatch):
    """Holds until the test makes a FIFO, which is how a read is made to block. Then all is real."""
    make_fifo, fifos = os.mkfifo, []

    def mkfifo(path, *arguments, **options):
        fifos.append(path)
        make_fifo(path, *arguments, **options)

    def in_process(work, seconds, kill=True):
        if fifos or not kill:  # a child that is never killed loads NVML, and holds a lock until it ends
            return in_child(work, seconds, kill)
        try:
            answer = work()
        except Exception as error:
            raise NoAnswer(f"the reader failed: {error!r}") from error
        return pickle.loads(pickle.dumps(answer))

    def in_turn(tasks, seconds):
        if fifos:
            return side_by_side(tasks, seconds)
        for task in tasks.values():
            task()
        return []

    monkeypatch.setattr("gate.node.reader.side_by_side", in_turn)
    monkeypatch.setattr("gate.capture.copying.side_by_side", in_turn)
    monkeypatch.setattr(os, "mkfifo", mkfifo)
    for module in _CALLERS:
        monkeypatch.setattr(f"gate.{module}.in_child", in_process)
