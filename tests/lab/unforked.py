"""Reads a tree in the test's own process, since a fork of pytest costs more than the reading."""

import os
import pickle

from gate.node.isolation import NoAnswer, in_child

_CALLERS = ("node.reader", "node.nvml", "health", "capture.copying", "capture.record")


def read_in_process(monkeypatch):
    """Holds until the test makes a FIFO, which is how a read is made to block. Then the children are real."""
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

    monkeypatch.setattr(os, "mkfifo", mkfifo)
    for module in _CALLERS:
        monkeypatch.setattr(f"gate.{module}.in_child", in_process)
