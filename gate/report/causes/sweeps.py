"""What the last sweep before a job and the first after it found on its nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from gate.model.text import iso_time
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.job_documents import PortCell
from gate.report.layouts.parts import figure
from gate.report.page import minute
from gate.report.sources import Sources
from gate.store.fleet import outcomes, sweeps
from gate.store.fleet.outcomes import OutcomeRow, RailRow

KIND = "sweep"
_WHAT = "the sweep's figures"
_NEAR_DAYS = 7
_MOST_OUTCOMES = 200
Row = TypeVar("Row", RailRow, OutcomeRow)


def _around(rows: Sequence[Row], start: float, end: float) -> list[Row]:
    """The last before the job and the first after its start, of those that are near enough."""
    near = [row for row in rows if start - _NEAR_DAYS * 86400 <= row.time <= end + _NEAR_DAYS * 86400]
    near.sort(key=lambda row: row.time)
    return [row for row in near if row.time <= start][-1:] + [row for row in near if row.time > start][:1]


def _when(time: float, start: float) -> str:
    return f"{minute(iso_time(time))} UTC, {'before' if time <= start else 'after'} the job's start"


def _is_slow(row: RailRow) -> bool:
    return row.verdict in ("blamed", "suspect") or bool(row.value and row.value < (row.expected or 0))


def _slow_rail(node: str, rows: list[RailRow], start: float) -> LikelyCause:
    rail, slow = rows[0].rail, list(filter(_is_slow, rows))
    seen = "; ".join(
        f"{'no figure' if row.value is None else f'{figure(row.value)} Gb/s'} at {_when(row.time, start)}"
        for row in rows
    )
    # An undecided figure may be the partner's doing.
    sure = len(slow) == len(rows) and any(row.verdict in ("blamed", "suspect") for row in slow)
    return LikelyCause(
        KIND,
        Weight.LIKELY if sure else Weight.POSSIBLE,
        [node],
        f"A slow rail: the sweep expects {figure(slow[0].expected)} Gb/s of {node} rail {rail}, and had {seen}.",
        _WHAT,
        "Test it again with gate-sweep --nodes.",
        f"Slow rails: the sweep found rail {rail} slow on {{nodes}}.",
        [PortCell(node=node, rail=rail, name=None)],
    )


def _doubted(sources: Sources, node: str, start: float, end: float) -> Iterator[LikelyCause]:
    """For what is no rail's figure, such as a GPU's copies."""
    tested = sources.ask(outcomes.latest, node, _MOST_OUTCOMES) or []
    rows = _around([row for row in tested if row.result not in ("untested", "held")], start, end)
    # A node that was drained before the job has been seen to since.
    doubts = [
        row for row in rows if row.result == "suspect" or (row.result == "drained" and row.time > start)
    ]
    for row in doubts[-1:]:
        text = f"The sweep doubted {node} at {_when(row.time, start)}: {row.why or row.result}."
        action = "Its tests are in gate-report NODE."
        yield LikelyCause(KIND, Weight.POSSIBLE, [node], text, _WHAT, action, "The sweep doubted {nodes}.")


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if not run.start:
        return
    start, end = run.start, run.end or sources.now
    near = sources.ask(sweeps.measuring_since, start - (_NEAR_DAYS + 1) * 86400) or []
    first = min((sweep.id for sweep in near), default=None)
    for node in run.nodes:
        rails: dict[str, list[RailRow]] = {}
        for row in [] if first is None else sources.ask(outcomes.rails_since, node, first) or []:
            rails.setdefault(row.rail, []).append(row)
        measured = [found for rows in rails.values() if (found := _around(rows, start, end))]
        if measured:
            yield LookedAt(_WHAT, [node])
        else:
            yield NotSeen(_WHAT, f"none was measured within {_NEAR_DAYS} days of the job", [node])
        slow = [rows for rows in measured if any(map(_is_slow, rows))]
        if not slow:
            yield from _doubted(sources, node, start, end)
        elif not run.one_node:
            yield from (_slow_rail(node, rows, start) for rows in slow)
