"""Whether a fault that a hook has recorded has since gone, and what shows that."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gate.model.catalogue import SITE_PREFIX
from gate.model.finding import Finding
from gate.report.page import Document
from gate.report.sources import Sources

# What happened once. No later reading shows it, so none shows that it has gone.
EVENTS = ("gpu.xid", "pcie.aer", "link.errors", "link.flap", "link.retries", "link.idle", "link.bandwidth")
# What every hook and gate check read. The health check alone reads the rest.
PATH_CHECKS = (
    *("device.missing", "device.hung", "link.state", "link.rate", "roce.gid", "roce.mtu"),
    *("pcie.width", "pcie.speed", "pcie.acs", "topo.locality", "profile.stale"),
)
WAITING = ("capped", "pending")
_HOOKS = ("prolog", "epilog", "healthcheck")
_UNREAD_DEVICE = ("device.missing", "device.hung")
_CLOCK_SKEW_SECONDS = 3600


class _Observation(NamedTuple):
    """Something later than the record that speaks of its fault."""

    time: float
    by: str  # a hook, check, sweep, reboot or drain
    gone: bool


def horizon(sources: Sources) -> float:
    """Whatever is dated later than this was dated by a wrong clock."""
    return sources.now + _CLOCK_SKEW_SECONDS


def _shows(reading: Document, finding: Finding) -> bool:
    return any(Finding.from_json(each).key == finding.key for each in reading["findings"])


def _missed(reading: Document, finding: Finding) -> bool:
    """Whether the reading could not see the place of the fault."""
    return any(
        each["check"] in (finding.check, *_UNREAD_DEVICE) and each["device"] in (None, finding.device)
        for each in (*reading["unknown"], *(f for f in reading["findings"] if f["check"] in _UNREAD_DEVICE))
    )


def _on_path(finding: Finding) -> bool:
    # A GPU's link may be slow while it idles, so that is judged through the driver.
    return finding.check in PATH_CHECKS and not (finding.check == "pcie.speed" and finding.port is None)


class LaterEvidence:
    """What has happened on a node since one of its records."""

    def __init__(self, sources: Sources, node: str, record: Document) -> None:
        self.sources, self.node, self.record = sources, node, record
        self.misdated: bool = record["time"] > horizon(sources)
        # Of a misdated record, only its order among the other misdated ones is known.
        self._later_records = (record["time"], float("inf") if self.misdated else horizon(sources))
        self._later = (sources.recent if self.misdated else record["time"], horizon(sources))

    def _record(self, column: str, *values: str) -> Document | None:
        """The latest one with one of these values."""
        query = f"""SELECT body FROM records WHERE node = ? AND time > ? AND time <= ?
            AND {column} IN ({", ".join("?" * len(values))}) ORDER BY time DESC"""
        row = self.sources.first(query, self.node, *self._later_records, *values)
        return json.loads(row["body"]) if row else None

    def _swept(self, result: str) -> float | None:
        query = "SELECT time FROM outcomes WHERE node = ? AND time > ? AND time <= ? AND result = ?"
        row = self.sources.first(f"{query} ORDER BY sweep DESC", self.node, *self._later, result)
        return row["time"] if row else None

    @cached_property
    def _status(self) -> Document:
        status = self.sources.status(self.node)
        return status if status and status["fetched"] > self._later[0] else {}

    def _readers(self, finding: Finding) -> list[str]:
        """The hooks that run the finding's check."""
        if _on_path(finding):
            return list(_HOOKS)
        for check in self.sources.config.defaults.site_checks:
            if SITE_PREFIX + check["name"] == finding.check:
                return list(check["hooks"])
        return [self.record["hook"] if finding.check.startswith(SITE_PREFIX) else "healthcheck"]

    def _readings(self, finding: Finding) -> Iterator[_Observation]:
        readings = []
        if later := self._record("hook", *self._readers(finding)):
            readings.append((later["time"], later["hook"], later))
        if self._status and _on_path(finding):
            readings.append((self._status["fetched"], "check", self._status["check"]))
        # A fault that waits for its drain is open on the node until one of its hooks finds it gone.
        waits = self.record["action"] in WAITING and not self.misdated
        for time, by, reading in readings:
            if _shows(reading, finding):
                yield _Observation(time, by, False)
            elif not _missed(reading, finding) and not (waits and by == "check"):
                yield _Observation(time, by, True)

    def _resets(self, finding: Finding) -> Iterator[_Observation]:
        """An Xid takes a reset, which a sweep asks for only before it resumes a node."""
        boots = [(self._status["fetched"], self._status["boot"])] if self._status else []
        if later := self._record("hook", *_HOOKS):
            boots.append((later["time"], later["boot"]))
        for time, boot in boots:
            if boot and self.record["boot"] and not boot.startswith(self.record["boot"]):
                yield _Observation(time, "reboot", True)
        waiting = [fault["finding"] for fault in self._status.get("faults", ()) if not fault["acted"]]
        if _shows({"findings": waiting}, finding):
            yield _Observation(self._status["fetched"], "check", False)

    def _observations(self, finding: Finding) -> Iterator[_Observation]:
        xid = finding.check == "gpu.xid"
        if xid:
            yield from self._resets(finding)
        elif finding.check not in EVENTS:
            yield from self._readings(finding)
        for result in ("resumed",) if xid and self.record["action"] not in WAITING else ("resumed", "passed"):
            if time := self._swept(result):
                yield _Observation(time, "sweep", True)
        # The node is in service, so that drain has been lifted.
        if drained := self._record("action", "drained", "failed-hook"):
            yield _Observation(drained["time"], "drain", True)

    def end_of(self, finding: Finding) -> Document | None:
        """What last showed that the fault has gone, and when. None while it may still be there."""
        last = max(self._observations(finding), key=lambda seen: (seen.time, not seen.gone), default=None)
        return {"by": last.by, **self.sources.dated(last.time, "time")} if last and last.gone else None

    def passed(self) -> bool:
        """Whether a sweep has passed the node."""
        return bool(self._swept("passed") or self._swept("resumed"))

    def only_observed(self) -> bool:
        """Whether the node has been in observe mode or paused, where no fault waits for a drain."""
        return bool(self._record("action", "observed", "paused"))
