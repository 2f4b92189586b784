"""Finds NCCL's messages in a job's output, a piece at a time.

A message is `HOST:PID:THREAD [GPU] NCCL INFO TEXT`, and a warning has its place in the source before `NCCL WARN`.
Launchers put labels and times in front. Ranks share one file, so lines are cut short and run into each other.
PyTorch quotes a rank's last warning when it fails, whatever NCCL_DEBUG is, and tells of collectives that timed out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from heapq import merge
from typing import NamedTuple

NUMBER = "[0-9]{1,9}"
# NCCL writes at most 1024 bytes a message, but a list of adapters may take twice that in a plugin.
_LONGEST = 2048
_PREFIX = re.compile(rf".*(?<![\w.-])([\w.-]+):({NUMBER}):{NUMBER} \[(-?{NUMBER})\] (.*)")
_NEXT_PREFIX = re.compile(rf":{NUMBER}:{NUMBER} (?:\[-?{NUMBER}\] |NCCL )")
# Some builds put a function and a line number before NCCL INFO too.
_PLACE = re.compile(rf"(?:\S{{1,80}} {NUMBER} )?")
_VERSION = re.compile(r"version [0-9.]{5,12}\+\w[\w.]{1,40}")
_ISO_TIME = re.compile(r".*(\d{4})[-/](\d\d)[-/](\d\d)[ T_](\d\d):(\d\d):(\d\d)([.,]\d+)?")
_MPIRUN_TIME = re.compile(r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}")
# Plain text, so that most pieces are quickly seen to have neither.
_LAST_ERROR, _TIMEOUT = re.compile("Last error:"), re.compile("Watchdog caught collective operation timeout")
_RESULT = re.compile(r"nccl(?:\w{1,20}Error|Invalid\w{1,10}): ")
_GLOBAL_RANK = re.compile(rf"\[rank({NUMBER})\]")
_LONGEST_HOST = 64  # as on Linux


class Message(NamedTuple):
    """host is empty where the line has no prefix. It may be cut, or have another line's end stuck to it."""

    host: str
    pid: int
    device: int
    text: str  # ends in "..." if the next message has cut it short
    warning: bool = False
    time: float | None = None  # of a warning, by the clock of whoever wrote the line
    from_pytorch: bool = False
    rank: int | None = None  # by PyTorch's label
    fatal: bool = False  # PyTorch has ended the rank with it, and does not blame a peer


def finder(starts: Iterable[str]) -> re.Pattern[str]:
    """Matches warnings, the version, and the INFO messages that start with one of these patterns."""
    return re.compile(rf"NCCL (?:WARN |INFO (?={'|'.join(starts)})|(?<!INFO NCCL )(?=version ))")


def messages(pieces: Iterable[str], wanted: re.Pattern[str]) -> Iterator[Message]:
    """Holds one piece at a time, however long a line is."""
    text, start = "", 0
    for piece in pieces:
        text += piece
        end = max(len(text) - _LONGEST, start)
        yield from _between(text, start, end, wanted)
        kept = max(end - _LONGEST, 0)
        text, start = text[kept:], end - kept
    yield from _between(text, start, len(text), wanted)


def _between(text: str, start: int, end: int, wanted: re.Pattern[str]) -> Iterator[Message]:
    present = (each for each in (_LAST_ERROR, _TIMEOUT) if each.pattern in text)
    searches = (each.finditer(text, start) for each in (wanted, *present))
    for found in merge(*searches, key=re.Match.start):
        at, after = found.span()
        if at >= end:
            return
        if found.re is not wanted:
            yield from _from_pytorch(text, found)
            continue
        stop = text.find("\n", after, at + _LONGEST)
        body = text[after : stop if stop >= 0 else at + _LONGEST].rstrip()
        if cut := _NEXT_PREFIX.search(body):
            body = body[: cut.start()] + "..."
        earliest = max(at - _LONGEST, 0)
        head = text[max(text.rfind("\n", earliest, at) + 1, earliest) : at].rpartition("NCCL ")[2]
        host, pid, device, place = _prefix(head[-_LONGEST // 2 :])
        if found[0] == "NCCL WARN ":
            yield Message(host, pid, device, body, True, _time(head))
        elif found[0] == "NCCL ":
            if _VERSION.fullmatch(body):
                yield Message("", 0, -1, f"NCCL {body}")
        elif host and _PLACE.fullmatch(place):
            yield Message(host, pid, device, body)


def _from_pytorch(text: str, found: re.Match[str]) -> Iterator[Message]:
    at, after = found.span()
    before = text[max(at - _LONGEST // 2, 0) : at]
    head = before.rpartition("\n")[2]
    rest, *following = text[after : at + _LONGEST].split("\n")
    if found.re is _TIMEOUT:
        body, fatal = found[0] + rest, False
    elif results := _RESULT.findall(before):
        # The quotation is the next line with the same label. Other ranks' lines may come between.
        labelled = (line[len(head) :] for line in following if line.startswith(head.rstrip()))
        body = rest.strip() or next(labelled, following[0] if following else "")
        if not body.strip() or "Exception raised from" in body[:80]:
            body = f"{results[-1]}NCCL gave no reason"
        fatal = not results[-1].startswith("ncclRemoteError")
    else:
        return
    rank = _GLOBAL_RANK.search(head)
    yield Message("", 0, -1, body.strip(), True, _time(head), True, int(rank[1]) if rank else None, fatal)


@lru_cache(4096)
def _prefix(head: str) -> tuple[str, int, int, str]:
    found = _PREFIX.match(head)
    return (found[1][-_LONGEST_HOST:], int(found[2]), int(found[3]), found[4]) if found else ("", 0, -1, "")


@lru_cache(4096)
def _time(head: str) -> float | None:
    """The last time before the message: NCCL's own comes after a launcher's."""
    try:
        if found := _ISO_TIME.match(head):
            year, month, day, hour, minute, second = map(int, found.groups()[:6])
            whole = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
            return whole + float((found[7] or "0").replace(",", "."))
        if found := _MPIRUN_TIME.search(head):
            return datetime.strptime(f"{found[0]} +0000", "%b %d %H:%M:%S %Y %z").timestamp()
    except ValueError:
        pass
    return None
