"""The nodes' changes: each drain from its start to its end, and the faults that the cap has left in service."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from math import inf

from gate.events.changes import Change, Kind
from gate.events.comparison import Comparison
from gate.events.of_fabric import told_outage
from gate.model.catalogue import describe
from gate.model.finding import DRAINING, Finding
from gate.model.reason import Reason, decode
from gate.model.remedy import PERSON, REBOOT
from gate.policy.endings import last_resume
from gate.store.fleet import attempts, downtime, drains, holds, nodes, outages, outcomes, records
from gate.store.fleet.downtime import Downtime
from gate.store.fleet.events import Told

DRAIN, _STEP = "drain", "step"


def _reason(drain: Downtime) -> Reason:
    return decode(drain.reason) or Reason(str(drain.check), None, {})


def _outage_id(comparison: Comparison, drain: Downtime) -> str | None:
    database, reason = comparison.database, _reason(drain)
    if not outages.explains(database, drain.node, reason, drain.since):
        return None
    outage = outages.behind_last_loss(database, drain.node, str(reason.finding().rail))
    return told_outage(comparison, outage).id if outage else None


def _shared_ids(comparison: Comparison, new: list[Downtime]) -> dict[Downtime, str]:
    """The drains of one outage share an id. So do those of one rail at one time, whose switch is unknown."""
    least, window = comparison.config.report["event_nodes"], comparison.config.report["event_window"]
    ids = {drain: id for drain in new if (id := _outage_id(comparison, drain))}
    bursts: dict[object, list[list[Downtime]]] = defaultdict(list)
    for drain in new:
        if (
            drain not in ids
            and describe(str(drain.check)).far_end
            and (rail := _reason(drain).finding().rail)
        ):
            alike = bursts[drain.check, rail]
            if not alike or drain.since - alike[-1][0].since > window:
                alike.append([])
            alike[-1].append(drain)
    for burst in (burst for alike in bursts.values() for burst in alike):
        if len({drain.node for drain in burst}) >= least:
            ids.update(dict.fromkeys(burst, f"rail-{drains.public_id(burst[0].node, str(burst[0].id))}"))
    return ids


def _start_text(comparison: Comparison, drain: Downtime, is_shared: bool) -> str:
    found = comparison.config.defaults.with_steps(_reason(drain).finding())
    if is_shared:
        return f"drained together for {found.check} on rail {found.rail}. Check the switch before any node"
    return f"drained for {found.line()}. Next: {found.repair[0].rstrip('.').replace('NODE', drain.node)}"


def _steps(comparison: Comparison, drain: Downtime) -> Iterator[tuple[float, Kind, str]]:
    """The drain's new remedies and holds. A reboot is told when it is asked for, and any other step at its end."""
    node = drain.node
    for step in attempts.of_node(comparison.database, node):
        is_due = step.drain == drain.id and (step.result != "started" or step.step in (REBOOT, PERSON))
        if is_due and comparison.keep(Told(_STEP, node, f"{step.id} {step.time}")):
            if step.step == PERSON:
                yield step.time, "held", f"waits for a person: {step.text}"
            elif step.time >= comparison.start or step.result == "started":
                yield (
                    step.time,
                    "remedy",
                    f"remedy for {step.check} ({step.step}, {step.result}): {step.text}",
                )
    hold = holds.of_node(comparison.database, node)
    if hold and (drain.since <= hold.since <= (drain.ended or inf) or not (hold.released or drain.ended)):
        is_new = comparison.keep(Told(_STEP, node, f"hold {drain.id} {hold.since}"))
        if is_new and (hold.released or inf) >= comparison.start:
            yield hold.since, "held", f"waits for a person: {hold.why}"


class _Drains:
    """known are the drains that were on record before Slurm was read, and fenced the nodes in a test since."""

    def __init__(
        self, comparison: Comparison, known: Collection[tuple[str, str]], fenced: Collection[str]
    ) -> None:
        self.comparison, self.known, self.fenced = comparison, known, fenced
        self.told = {(entry.subject, entry.key): entry for entry in comparison.told_of(DRAIN)}
        self.rows = [
            row
            for row in downtime.after(comparison.database, -inf)
            if row.check and ((row.ended or inf) > comparison.oldest or self._is_told(row))
        ]
        self.of_node: dict[str, list[Downtime]] = defaultdict(list)
        # The drain that is open is the last, whatever the node's clock has said.
        for row in sorted(self.rows, key=lambda row: (row.ended is None, row.since)):
            self.of_node[row.node].append(row)

    def _later(self, drain: Downtime) -> list[Downtime]:
        rows = self.of_node[drain.node]
        return rows[rows.index(drain) + 1 :]

    def _stands(self, drain: Downtime) -> bool:
        return drain.ended is None and drain.node in self.comparison.states and not self._later(drain)

    def _end(self, drain: Downtime, entry: Told) -> tuple[float, str] | None:
        """When and how the node came back. A person's reason ends the gate's drain, but leaves the node out."""
        comparison = self.comparison
        following = [row.since for row in self._later(drain) if self._is_told(row) or self._is_new(row)]
        if not following and (drain.ended is None or drain.node in self.fenced):
            return None
        until = min([comparison.now, *following])
        if resume := last_resume(outcomes.of_drain(comparison.database, drain.node, entry.since, until)):
            # Nodes that come back together share one text, which has no room for each one's partner.
            is_shared = entry.id != drains.public_id(drain.node, str(drain.id))
            why = f"{drain.check} proven gone" if is_shared else resume.why
            return resume.time, f"resumed by a sweep: {why}"
        state = comparison.states.get(drain.node)
        is_back = following or (state and not state.out_of_service)
        return (until, f"back in service after {drain.check}") if is_back else None

    def _is_told(self, drain: Downtime) -> bool:
        return (drain.node, drain.id) in self.told

    def _is_new(self, drain: Downtime) -> bool:
        if entry := self.told.get((drain.node, str(drain.id))):
            # Slurm can drain a resumed node again for a job that the gate has refused.
            return not entry.is_open and self._stands(drain) and drain.node not in self.fenced
        recent = self.comparison.start <= drain.since <= self.comparison.now
        return self._stands(drain) or (recent and (drain.node, drain.id) in self.known)

    def _course(self, drain: Downtime, shared: str | None) -> Iterator[tuple[Told, float, Kind, str]]:
        key = drain.node, str(drain.id)
        entry = self.told.get(key) or Told(DRAIN, *key, shared or drains.public_id(*key))
        if self._is_new(drain):
            began = self.comparison.now if self._is_told(drain) else drain.since
            entry = entry._replace(is_open=True, since=began, until=self.comparison.now)
            yield entry, began, "drained", _start_text(self.comparison, drain, bool(shared))
        if entry.is_open:
            for step in sorted(_steps(self.comparison, drain)):
                yield (entry, *step)
            if end := self._end(drain, entry):
                entry = entry._replace(is_open=False, until=self.comparison.now)
                yield entry, end[0], "resumed", end[1]
        if entry.until:
            self.comparison.keep(entry)

    def changes(self) -> Iterator[Change]:
        comparison = self.comparison
        for entry in self.told.values():
            if entry.is_open or entry.until > comparison.oldest:
                comparison.keep(entry)
        shared = _shared_ids(
            comparison, [row for row in self.rows if self._is_new(row) and not self._is_told(row)]
        )
        for node, rows in self.of_node.items():
            clock = 0.0  # the node's clock may differ from this host's
            for drain in rows:
                late = not self._is_told(drain) and any(
                    self._is_told(row) and not self._is_new(row) for row in self._later(drain)
                )
                for entry, when, kind, text in self._course(drain, shared.get(drain)):
                    clock = max(clock, min(when, comparison.now))
                    yield Change(clock, kind, entry.id, [node], str(drain.check), text, late)
        drained = {entry.subject for entry in comparison.kept.values() if entry.kind == DRAIN}
        for entry in comparison.told_of(_STEP):
            if entry.subject in drained:
                comparison.keep(entry)


def _still_waits(comparison: Comparison, node: str, check: str) -> bool:
    last, state = nodes.last_fetch(comparison.database, node), comparison.states.get(node)
    faults = last.status["faults"] if last and state and not state.out_of_service else ()
    return any(fault["finding"]["check"] == check and not fault["acted"] for fault in faults)


def _left_in_service(node: str, check: str, time: float) -> Change:
    text = f"left in service with {check}, since the cap on drains is reached. Repair or resume others"
    return Change(time, "capped", f"cap-{check}", [node], check, text)


def _capped(comparison: Comparison) -> Iterator[Change]:
    """Each fault once, however many hooks have met it. Those of a switch's outage are in its event."""
    for record in records.news(comparison.database, records.CAPPED, comparison.oldest):
        node, failing = record["node"], (each for each in record["findings"] if each["severity"] in DRAINING)
        if not (found := next(map(Finding.from_json, failing), None)):
            continue
        if not comparison.keep(Told("capped", node, f"{found.check} {record.get('first_seen')}")):
            continue
        reason = Reason(found.check, None, {"rail": found.rail or ""})
        is_news = record["time"] >= comparison.start or _still_waits(comparison, node, found.check)
        if is_news and not outages.explains(comparison.database, node, reason, record["time"]):
            yield _left_in_service(node, found.check, record["time"])
    for node, check, time in outcomes.capped(comparison.database, comparison.oldest):
        if comparison.keep(Told("capped", node, check)):
            yield _left_in_service(node, check, time)


def node_changes(
    comparison: Comparison, known: Collection[tuple[str, str]], fenced: Collection[str]
) -> list[Change]:
    return [*_Drains(comparison, known, fenced).changes(), *_capped(comparison)]
