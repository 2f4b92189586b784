"""The view of a period: what the drains cost, how they ended, and what keeps coming back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import ceil
from statistics import median
from typing import TypeVar, cast

from gate.blame.failing_jobs import failing_nodes
from gate.model.catalogue import describe
from gate.model.nodeset import unfold
from gate.model.reason import decode
from gate.model.text import iso_time, name_order
from gate.policy.endings import UNAIDED
from gate.report import history_documents as documents
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.report.views.downtime import OUTAGE, Cost, costs
from gate.scheduler.commands import Commands
from gate.scheduler.ended_jobs import ended_jobs
from gate.store.fleet import downtime, outcomes, records, sweeps
from gate.store.fleet.downtime import Span

K = TypeVar("K", bound=Hashable)
_DAY, _WEEK = 86400, 7 * 86400
_FIRST_MONDAY = 4 * _DAY


def _grouped(found: Iterable[Cost], key: Callable[[documents.PastDrain], K]) -> dict[K, list[Cost]]:
    groups = defaultdict(list)
    for cost in found:
        groups[key(cost.drain)].append(cost)
    return groups


def _total(found: Iterable[Cost], *span: float) -> float:
    return round(sum(cost.hours(*span) for cost in found), 3)


def _hours(found: Sequence[Cost], *span: float) -> documents.Hours:
    by_owner = _grouped(found, lambda drain: drain["owner"])
    return {"gate": _total(by_owner["gate"], *span), "other": _total(by_owner["other"], *span)}


def _weeks(found: Sequence[Cost], start: float, end: float) -> Iterator[documents.Week]:
    """From the first week that has lost something. A week begins on Monday, in UTC."""
    first = max(start, min((span.since for cost in found for span in cost.spans), default=end))
    for monday in range(int(first - (first - _FIRST_MONDAY) % _WEEK), ceil(end), _WEEK):
        yield {"week": iso_time(monday)[:10], **_hours(found, monday, monday + _WEEK)}


def _repair_times(found: Iterable[Cost]) -> list[int]:
    return sorted(seconds for cost in found if (seconds := cost.drain["repair_seconds"]) is not None)


def _median(times: Sequence[int]) -> int | None:
    return round(median(times)) if times else None


def _causes(found: Sequence[Cost]) -> Iterator[documents.Cause]:
    for (owner, cause), group in _grouped(found, lambda drain: (drain["owner"], drain["cause"])).items():
        repair = _median(_repair_times(group))
        yield documents.Cause(
            cause=cause, owner=owner, drains=len(group), gpu_hours=_total(group), median_repair=repair
        )


def _repairs(found: Sequence[Cost]) -> documents.Repairs:
    ended = [cost for cost in found if cost.drain["ending"]]
    endings, times = Counter(str(cost.drain["ending"]) for cost in ended), _repair_times(ended)
    return {
        "ended": len(ended),
        "no_person": sum(endings[each] for each in UNAIDED),
        "endings": dict(endings.most_common()),
        "median": _median(times),
        "ninetieth": times[ceil(len(times) * 0.9) - 1] if times else None,
        "longest": max(times, default=None),
    }


def _commonest_causes(group: Sequence[Cost]) -> list[str]:
    return [cause for cause, _ in Counter(cost.drain["cause"] for cost in group).most_common()]


def _repeat_nodes(faults: Sequence[Cost]) -> Iterator[documents.RepeatNode]:
    for node, group in _grouped(faults, lambda drain: drain["node"]).items():
        if len(group) > 1:
            causes = _commonest_causes(group)
            yield {"node": node, "drains": len(group), "gpu_hours": _total(group), "causes": causes}


def _repeat_parts(sources: Sources, faults: Sequence[Cost]) -> Iterator[documents.RepeatPart]:
    """The same place in nodes of one profile, and the same switch at the far end of their cables."""

    def place(drain: documents.PastDrain) -> tuple[str | None, str | None]:
        profile = sources.config.profile_for(drain["node"])
        return drain["part"], profile.name if profile else None

    def switch(drain: documents.PastDrain) -> tuple[str | None, str | None]:
        reason = decode(drain["reason"])
        rail = reason.finding().rail if reason and describe(reason.check).far_end else None
        cable = sources.cable(drain["node"], rail)
        return f"switch {cable['switch']}" if cable else None, None

    for (part, profile), group in (*_grouped(faults, place).items(), *_grouped(faults, switch).items()):
        nodes = sorted({cost.drain["node"] for cost in group}, key=name_order)
        if part and len(nodes) > 1:
            causes = _commonest_causes(group)
            yield {"part": part, "profile": profile, "drains": len(group), "nodes": nodes, "causes": causes}


def _jobs_moved(sources: Sources, selection: Selection, start: float, end: float) -> int:
    """A job that several nodes have refused is one job."""
    return len(
        {
            record["job"]
            for record in sources.ask(records.news, records.REFUSALS, start) or ()
            if selection.has_node(record["node"])
            and (record["time"] < end or end == sources.now)
            and any(f["severity"] == "fail" and selection.has_check(f["check"]) for f in record["findings"])
        }
    )


def _unreached(sources: Sources, selection: Selection) -> list[documents.Unreached] | None:
    """Of the nodes in service that have rails to patrol. The longest wait comes first."""
    due = sources.now - sources.options["patrol_days"] * _DAY
    if (sources.ask(sweeps.first_start) or sources.now) > due:
        return None
    tested = {
        node: last.time for node, last in (sources.ask(outcomes.last_tested, sources.now) or {}).items()
    }
    profiles = (profile for profile in sources.config.profiles.values() if profile.rdma_rails)
    nodes = [node for profile in profiles for node in unfold(profile.nodes) if selection.has_node(node)]
    found: list[documents.Unreached] = []
    for node in sorted(nodes, key=lambda node: tested.get(node, 0)):
        state, last = sources.fleet.nodes.get(node), tested.get(node, 0)
        if state and not state.out_of_service and last < due:
            when, age = (iso_time(last), sources.age(last)) if last else (None, None)
            found.append({"node": node, "tested": when, "age": age, "state": state.state})
    return found


def _accounting(
    sources: Sources, selection: Selection, start: float, end: float
) -> documents.Accounting | None:
    commands = Commands(sources.config.defaults.slurm_bin, sources.options["sacct_deadline"])
    jobs, since, why = ended_jobs(commands, start, end)
    if since >= end:
        sources.unseen.append(f"how jobs have ended: {why}")
        return None
    own = sources.ask(records.sweep_jobs) or set()
    jobs = [job for job in jobs if job.user != "root" or job.id not in own]
    if why:
        sources.unseen.append(f"how jobs ended before {iso_time(since)}: {why}")
    return {
        "since": iso_time(since),
        "jobs": len(jobs),
        "users": len({job.user for job in jobs}),
        "nodes": [
            {"node": node, "jobs": count, "failed": failed, "expected": round(expected, 1), "users": users}
            for node, count, failed, expected, users in failing_nodes(jobs)
            if selection.has_node(node)
        ],
    }


def _gaps(
    found: Sequence[Cost], readings: Sequence[Span], period: Span, now: float
) -> Iterator[documents.Gap]:
    for before, after in zip(readings, [*readings[1:], Span(now, now)]):
        since, until = max(before.until, period.since), min(after.since, period.until)
        if after.since - before.until > downtime.GAP_SECONDS and since < until:
            first, last = iso_time(before.until), iso_time(after.since)
            ended = (cost for cost in found if first < (cost.drain["until"] or "") <= last)
            yield {
                "since": iso_time(since),
                "until": iso_time(until),
                "seconds": round(until - since),
                "gpu_hours": _total(ended, since, until),
            }


def history_view(
    sources: Sources, selection: Selection, seconds: float, with_jobs: bool = True, ago: float = 0
) -> documents.HistoryView:
    """From `seconds` before now until `ago` before now. with_jobs asks Slurm's accounting, which can take a minute."""
    now = sources.now
    start, end = period = Span(max(now - seconds, 0), now - ago)
    found, readings = costs(sources, selection, period), sources.ask(downtime.readings) or []
    kept = now - max(sources.config.fleet["history_days"], sources.config.fleet["keep_days"]) * _DAY
    faults = [cost for cost in found if cost.drain["owner"] == "gate" and cost.drain["cause"] != OUTAGE]
    document = sources.document(
        "history",
        since=iso_time(start),
        until=iso_time(end),
        seconds=round(end - start),
        recorded_since=iso_time(max(readings[0].since, kept)) if readings else None,
        gaps=list(_gaps(found, readings, period, now)),
        gpu_hours=_hours(found),
        drains=[cost.drain for cost in found],
        causes=sorted(_causes(found), key=lambda each: (each["owner"], -each["gpu_hours"], each["cause"])),
        weeks=list(_weeks(found, start, end)),
        jobs_moved=_jobs_moved(sources, selection, start, end),
        repairs=_repairs(found),
        repeat_nodes=sorted(_repeat_nodes(faults), key=lambda each: (-each["drains"], -each["gpu_hours"])),
        repeat_parts=sorted(_repeat_parts(sources, faults), key=lambda each: -len(each["nodes"])),
        patrol_days=sources.options["patrol_days"],
        unreached=_unreached(sources, selection),
        accounting=_accounting(sources, selection, start, end) if with_jobs else None,
    )
    return cast(documents.HistoryView, document)


def needs_a_look(view: documents.HistoryView) -> bool:
    """Whether --exit-code gives 1."""
    failing = view["accounting"] and view["accounting"]["nodes"]
    still_out = any(drain["until"] is None for drain in view["drains"])
    return bool(still_out or view["repeat_nodes"] or view["repeat_parts"] or view["unreached"] or failing)
