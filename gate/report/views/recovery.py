"""Whether a fault that a hook has recorded has since gone, and what shows that."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import NamedTuple

from gate.config.schema import HOOKS
from gate.model.catalogue import CHECKS, DATA_PATH, SITE_PREFIX, describe, needs_reset
from gate.model.finding import Finding
from gate.model.record import FindingJson, Record
from gate.report.documents import Latest
from gate.report.sources import Sources
from gate.store.fleet import outcomes, records
from gate.store.fleet.nodes import Checked, NodeStatus

WAITING, OBSERVED = records.with_action("capped", "pending"), records.with_action("observed", "paused")


class _Observation(NamedTuple):
    """Something later than the record that speaks of its fault."""

    time: float
    by: str  # a hook, check, sweep, reboot or drain
    gone: bool


def _shows(findings: list[FindingJson], finding: Finding) -> bool:
    return any(Finding.from_json(each).key == finding.key for each in findings)


def _missed(reading: Checked | Record, finding: Finding) -> bool:
    """Whether the reading could not see the place of the fault."""
    here = (None, finding.device)
    unknown = [each["check"] for each in reading["unknown"] if each["device"] in here]
    failed = [each["check"] for each in reading["findings"] if each["device"] in here]
    return finding.check in unknown or any(describe(check).hides_device for check in unknown + failed)


def _on_path(finding: Finding) -> bool:
    """Whether every hook and gate check read it. The health check alone reads the rest."""
    on_path = finding.check in CHECKS and CHECKS[finding.check].reads == DATA_PATH
    # A GPU's link may be slow while it idles, so that is judged through the driver.
    return on_path and not (finding.check == "pcie.speed" and finding.port is None)


class LaterEvidence:
    """What has happened on a node since one of its records."""

    def __init__(self, sources: Sources, node: str, record: Record) -> None:
        self.sources, self.node, self.record = sources, node, record
        self.misdated = record["time"] > sources.horizon
        # Of a misdated record, only its order among the other misdated ones is known.
        self._later_records = (record["time"], inf if self.misdated else sources.horizon)
        self._later = (sources.recent if self.misdated else record["time"], sources.horizon)

    def _record(self, kind: records.Kind) -> Record | None:
        """The latest of this kind."""
        found = self.sources.ask(records.latest, self.node, kind, *self._later_records, 1)
        return next(iter(found or ()), None)

    def _swept(self, result: str) -> float | None:
        return self.sources.ask(outcomes.last_time, self.node, result, *self._later)

    @cached_property
    def _status(self) -> NodeStatus:
        status = self.sources.status(self.node)
        return status if status and status["fetched"] > self._later[0] else {}

    def _readers(self, finding: Finding) -> list[str]:
        """The hooks that run the finding's check."""
        if _on_path(finding):
            return list(HOOKS)
        if check := self.sources.config.defaults.site_check(finding.check):
            return list(check["hooks"])
        return [self.record["hook"] if finding.check.startswith(SITE_PREFIX) else "healthcheck"]

    def _readings(self, finding: Finding) -> Iterator[_Observation]:
        readings: list[tuple[float, str, Checked | Record]] = []
        if later := self._record(records.of_hooks(*self._readers(finding))):
            readings.append((later["time"], later["hook"], later))
        if self._status and _on_path(finding):
            readings.append((self._status["fetched"], "check", self._status["check"]))
        # A fault that waits for its drain is open on the node until one of its hooks finds it gone.
        waits = self.record["action"] in WAITING.values and not self.misdated
        for time, by, reading in readings:
            if _shows(reading["findings"], finding):
                yield _Observation(time, by, False)
            elif not _missed(reading, finding) and not (waits and by == "check"):
                yield _Observation(time, by, True)

    def _resets(self, finding: Finding) -> Iterator[_Observation]:
        """An Xid takes a reset, which a sweep asks for only before it resumes a node."""
        boots = [(self._status["fetched"], self._status["boot"])] if self._status else []
        if later := self._record(records.of_hooks(*HOOKS)):
            boots.append((later["time"], later["boot"]))
        for time, boot in boots:
            if boot and self.record["boot"] and not boot.startswith(self.record["boot"]):
                yield _Observation(time, "reboot", True)
        waiting = [fault["finding"] for fault in self._status.get("faults", ()) if not fault["acted"]]
        if _shows(waiting, finding):
            yield _Observation(self._status["fetched"], "check", False)

    def _observations(self, finding: Finding) -> Iterator[_Observation]:
        xid = needs_reset(finding.check)
        if xid:
            yield from self._resets(finding)
        elif not describe(finding.check).is_event:
            yield from self._readings(finding)
        needs_resume = xid and self.record["action"] not in WAITING.values
        for result in ("resumed",) if needs_resume else ("resumed", "passed"):
            if time := self._swept(result):
                yield _Observation(time, "sweep", True)
        # The node is in service, so that drain has been lifted.
        if drained := self._record(records.DRAINS):
            yield _Observation(drained["time"], "drain", True)

    def end_of(self, finding: Finding) -> Latest | None:
        """What last showed that the fault has gone, and when. None while it may still be there."""
        last = max(self._observations(finding), key=lambda seen: (seen.time, not seen.gone), default=None)
        return {"by": last.by, **self.sources.timed(last.time)} if last and last.gone else None

    def passed(self) -> bool:
        """Whether a sweep has passed the node."""
        return bool(self._swept("passed") or self._swept("resumed"))

    def only_observed(self) -> bool:
        """Whether the node has been in observe mode or paused, where no fault waits for a drain."""
        return bool(self._record(OBSERVED))
