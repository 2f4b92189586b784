"""What the steps of a hook hand on."""

from __future__ import annotations

from collections.abc import Sequence

from gate.config.setup import Setup
from gate.examine import Examination
from gate.inspection import worst_first
from gate.model.finding import DRAINING, Finding, Unknown, verdict
from gate.model.job import Job
from gate.model.ledger import Fault, Ledger
from gate.model.settings import Settings
from gate.store.ledger import LedgerFile
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import Action, Record, WindowJson

_FOR_EVER_DAYS = 100 * 365


class HookRun(NamedTuple):
    hook: str
    setup: Setup
    settings: Settings
    job: Job | None
    id: str
    time: float

    @property
    def ledger_file(self) -> LedgerFile:
        return LedgerFile(self.setup.state_dir)


class Judgement(NamedTuple):
    """What a reading means, given the node's past."""

    seen: Examination
    ledger: Ledger  # as this step has left it
    standing: list[Finding]
    events: list[Finding]
    unknown: list[Unknown]
    due: list[Fault]  # those that call for a drain now
    window: WindowJson | None = None
    clock_lead: float = 0  # seconds
    problems: Sequence[str] = ()  # the gate's own

    def journal_days(self, settings: Settings) -> float:
        """The age at which records go. None goes for a clock that has jumped, or while a fault is open."""
        return _FOR_EVER_DAYS if self.ledger.faults else settings.journal_days + self.clock_lead / 86400

    def without(self, faults: Sequence[Fault]) -> Judgement:
        """These events will drain nothing, so they go on record as warnings."""
        findings = [fault.finding for fault in faults]
        events = [each._replace(severity="warn") if each in findings else each for each in self.events]
        return self._replace(events=events, due=[fault for fault in self.due if fault not in faults])

    def with_due(self, faults: Sequence[Fault]) -> Judgement:
        known = {fault.finding.key for fault in self.due}
        return self._replace(due=[*self.due, *(fault for fault in faults if fault.finding.key not in known)])

    @property
    def findings(self) -> list[Finding]:
        """With those that an earlier hook left open."""
        due = [fault.finding for fault in self.due]
        return worst_first(dict.fromkeys([*self.events, *self.standing, *due]))

    @property
    def failing(self) -> bool:
        return any(finding.severity in DRAINING for finding in self.findings)


class Decision(NamedTuple):
    """What the hook has done about its faults."""

    action: Action = "none"
    why: str | None = None
    reason: str | None = None


class Ending(NamedTuple):
    fails: bool
    problems: Sequence[str]
    judged: Judgement
    decision: Decision
    cancelled: bool = False  # the refused job has ended, and slurmd would report a failure for minutes


def record_of(run: HookRun, judged: Judgement, decision: Decision) -> Record:
    findings, facts = judged.findings, judged.seen.facts
    return {
        "id": run.id,
        "node": run.setup.node,
        "time": run.time,
        "hook": run.hook,
        "job": run.job.id if run.job else None,
        "restart": run.job.restart if run.job else None,
        "boot": facts.boot,
        "profile": run.settings.profile.name if run.settings.profile else None,
        "mode": "enforce" if run.settings.enforcing else "observe",
        "verdict": verdict(findings, judged.unknown),
        "action": decision.action,
        "why": decision.why,
        "reason": decision.reason,
        "first_seen": min((fault.since for fault in judged.due), default=None),
        "findings": [finding.as_json() for finding in findings],
        "unknown": [unknown.as_json() for unknown in judged.unknown],
        "window": judged.window,
        "log_sequence": facts.log.last if facts.log else None,
    }
