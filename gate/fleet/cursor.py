"""Which of a node's journal records the sweep's host has not seen.

A cursor is a digest of each run of files that the host has, by name. It trusts no clock and needs no state
on the node: a record that is late, rewritten or from before a jump of the clock changes its run's digest.
"""

from __future__ import annotations

import hashlib
import os
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from gate.store.journal import Journal

RECORD_LIMIT = 256 << 10
_RUN_LENGTH = 32
# More than a run of the largest records, so that every batch gets further.
BATCH_LIMIT = 16 << 20

Cursor = Sequence[Sequence[str]]  # the last name and the digest of each run


class _File(NamedTuple):
    name: str
    stamp: str
    path: str


class Batch(NamedTuple):
    records: list[str]
    cursor: Cursor
    more: bool


def _files(journal: Journal) -> list[_File]:
    found = []
    for path in journal.paths():
        try:
            status = os.stat(path)
        except FileNotFoundError:
            continue
        name = os.path.basename(path)
        found.append(_File(name, f"{name} {status.st_ino} {status.st_size} {status.st_mtime_ns}", path))
    return found


def _digest(run: list[_File]) -> str:
    return hashlib.blake2b(ascii([file.stamp for file in run]).encode(), digest_size=8).hexdigest()


def _seen(files: list[_File], cursor: Cursor) -> set[_File]:
    ends = [end for end, _ in cursor]
    runs: list[list[_File]] = [[] for _ in range(len(ends) + 1)]
    for file in files:
        runs[bisect_left(ends, file.name)].append(file)
    return {file for run, (_, digest) in zip(runs, cursor) if _digest(run) == digest for file in run}


def news(journal: Journal, cursor: Cursor, limit: int = BATCH_LIMIT) -> Batch:
    """The records after the cursor, oldest first. A file rewritten while it is read is sent again."""
    files = _files(journal)
    seen, records = _seen(files, cursor), []
    for file in (file for file in files if file not in seen):
        if limit <= 0:
            break
        try:
            with open(file.path, errors="replace") as content:
                records.append(content.read(RECORD_LIMIT))
        except FileNotFoundError:
            continue
        limit -= len(records[-1])
        seen.add(file)
    known = sorted(seen)
    runs = [known[start : start + _RUN_LENGTH] for start in range(0, len(known), _RUN_LENGTH)]
    return Batch(records, [[run[-1].name, _digest(run)] for run in runs], limit <= 0)
