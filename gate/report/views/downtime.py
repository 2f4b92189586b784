"""The drains of a period, and the time that each has cost. No hour of a node counts twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.model.catalogue import describe
from gate.model.cluster import NodeState
from gate.model.reason import Reason, decode, without_additions
from gate.model.remedy import Attempt
from gate.model.text import iso_time, name_order
from gate.policy.endings import Ending, ending, last_resume
from gate.policy.ownership import our_reason
from gate.report.history_documents import PastDrain
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.entry import gpu_count, is_busy, is_fenced
from gate.store.fleet import attempts, downtime, drains, outages, outcomes
from gate.store.fleet.downtime import Downtime, Span

OUTAGE = "a switch's outage"
# A sweep records its resume once the fence is down, and another may see the node in service before that.
_RECORDED_WITHIN = 300


class Cost(NamedTuple):
    """A drain, and the times in which it alone kept the node's GPUs idle."""

    drain: PastDrain
    spans: list[Span]
    gpus: int

    def hours(self, start: float = 0, end: float = float("inf")) -> float:
        return (
            sum(max(min(until, end) - max(since, start), 0) for since, until in self.spans) / 3600 * self.gpus
        )


def _unrecorded(sources: Sources, state: NodeState) -> Downtime:
    """The drain that Slurm shows now."""
    since = state.since or sources.now
    if reason := our_reason(state):
        id = reason.id
        return Downtime(state.name, id, reason.check, str(state.reason), since, None, since)
    return Downtime(
        state.name, None, None, without_additions(state.reason) or state.state, since, None, since
    )


def _present(sources: Sources, node: str, rows: list[Downtime]) -> Iterator[Downtime]:
    """The rows as Slurm's present state corrects them, for a caller who cannot write the database."""
    state, now = sources.fleet.nodes.get(node), sources.now
    reason = state and our_reason(state)
    shown = False
    for row in rows:
        if row.ended is not None:
            yield row
        elif not state:
            yield row._replace(ended=row.seen or row.since)
        elif is_fenced(sources, node) or (state.out_of_service and (not reason or reason.id == row.id)):
            shown = True
            yield row
        else:
            yield row._replace(ended=max(min(state.since or now, now) if reason else now, row.since))
    if state and state.out_of_service and not shown:
        yield _unrecorded(sources, state)


def _without(span: Span, covered: Sequence[Span]) -> list[Span]:
    spans, since = [], span.since
    for start, end in sorted(covered):
        spans.append(Span(since, min(start, span.until)))
        since = max(since, end)
    return [each for each in (*spans, Span(since, span.until)) if each.since < each.until]


def _part(reason: Reason) -> str | None:
    """A PCIe fault is that of its hop, which several devices may share."""
    found = reason.finding()
    if found.hop:
        return f"PCIe link at {found.hop}"
    rail = found.rail and describe(found.check).far_end and f"rail {found.rail}"
    return rail or " ".join(filter(None, (found.name, found.device))) or None


def _ended(
    sources: Sources, row: Downtime, rows: list[Downtime], steps: list[Attempt], outage: bool
) -> tuple[Downtime, Ending | None]:
    """The row with the time of the sweep's resume, which is more exact than the next reading."""
    if not row.check or row.ended is None:
        return row, None
    until = min([row.ended + _RECORDED_WITHIN, *(r.since for r in rows if r.since > row.since and r.check)])
    results = sources.ask(outcomes.of_drain, row.node, row.since, until) or []
    resume = last_resume(results)
    ended = min(resume.time, row.ended) if resume else row.ended
    return row._replace(ended=ended), ending(row.check, results, steps, outage)


def _repair_seconds(row: Downtime, rows: list[Downtime]) -> int | None:
    """A person who puts their own reason on the node ends the gate's drain, but not the repair."""
    back = row.ended
    for other in rows:
        if back is not None and not other.check and other.since <= back < (other.ended or float("inf")):
            back = other.ended
    return None if back is None else round(back - row.since)


def _of_node(
    sources: Sources, node: str, rows: list[Downtime], steps: list[Attempt], period: Span
) -> Iterator[Cost]:
    now, gpus, covered = sources.now, gpu_count(sources, node), list[Span]()
    start, end = period
    latest = end if end < now else sources.horizon
    # The gate's first: Slurm's words after a failed hook look like another's drain until the node has answered.
    for row in sorted(rows, key=lambda row: not row.check):
        reason = decode(row.reason) if row.check else None
        outage = bool(sources.ask(outages.explains, node, reason, row.since))
        whole = Span(row.since, now if row.ended is None else min(row.ended, now))
        own = _without(whole, covered)
        covered.append(whole)
        row, how = _ended(sources, row, rows, [each for each in steps if each.drain == row.id], outage)
        is_open = row.ended is None
        if row.since >= latest or (row.ended or now) < start or not (row.check or own or is_open):
            continue
        idle = now if is_open and is_busy(sources, node) else max(row.idle, start)
        spans = [Span(max(since, idle), min(until, row.ended or now, end)) for since, until in own]
        ended_later = end < min(row.ended or 0, now)
        drain = PastDrain(
            node=node,
            check=row.check,
            since=iso_time(row.since),
            until=None if row.ended is None else iso_time(row.ended),
            gpu_hours=None,
            owner="gate" if row.check else "other",
            cause=OUTAGE if outage else row.check or row.reason,
            part=_part(reason) if reason else None,
            reason=row.reason,
            id=drains.public_id(node, row.id) if row.id is not None else None,
            ending=None if ended_later else how,
            repair_seconds=None if ended_later else _repair_seconds(row, rows),
        )
        cost = Cost(drain, spans, gpus)
        drain["gpu_hours"] = round(cost.hours(), 3) if gpus else None
        yield cost


def costs(sources: Sources, selection: Selection, period: Span) -> list[Cost]:
    """The oldest first."""
    rows: dict[str, list[Downtime]] = defaultdict(list)
    for row in sources.ask(downtime.after, period.since) or ():
        rows[row.node].append(row)
    steps: dict[str, list[Attempt]] = defaultdict(list)
    for step in sources.ask(attempts.since, 0) or ():
        steps[step.node].append(step)
    nodes = {*rows, *(name for name, state in sources.fleet.nodes.items() if state.out_of_service)}
    found = (
        cost
        for node in filter(selection.has_node, nodes)
        for cost in _of_node(sources, node, list(_present(sources, node, rows[node])), steps[node], period)
        if selection.has_check(cost.drain["check"])
    )
    return sorted(found, key=lambda cost: (cost.drain["since"], name_order(cost.drain["node"])))
