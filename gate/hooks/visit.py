"""One run of a hook: what it has seen, the faults that this leaves open, and its record."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from gate.config.setup import Setup
from gate.inspection import Inspection, grade, inspect, worst_first
from gate.model.finding import DRAINING, Finding, Unknown, verdict
from gate.model.job import Job
from gate.model.ledger import EVENT, HEALTH, PATH, Fault, Ledger
from gate.model.settings import Settings
from gate.node.reader import Request
from gate.policy import memory
from gate.store.journal import new_id
from gate.store.ledger import LedgerFile
from gate.typed import Any, Callable

# Without a ledger, as after an installation, an Xid older than this may have been dealt with long ago.
_UNWATCHED_SECONDS = 900


class Visit:
    inspection: Inspection

    def __init__(self, hook: str, setup: Setup, settings: Settings, job: Job | None) -> None:
        self.hook, self.setup, self.settings, self.job = hook, setup, settings, job
        self.id, self.time = new_id(), time.time()
        self.ledger_file = LedgerFile(setup.state_dir)
        self.earlier = self.ledger_file.read()
        self.found: dict[str, list[Finding]] = {EVENT: []}  # by origin
        self.unknown: list[Unknown] = []
        self.window: dict[str, Any] | None = None
        # What a window saw across a drain of ours has been dealt with, or is the repair itself.
        self.across_drain = False
        self.due: list[Fault] = []
        self.action = "none"
        self.why: str | None = None
        self.reason: str | None = None
        self.problems: list[str] = []  # the gate's own

    def add(self, origin: str, results: Iterable[Finding | Unknown]) -> None:
        findings, unknown = grade(results, self.settings)
        self.found.setdefault(origin, []).extend(findings)
        self.unknown += unknown

    def look(self, counters: bool, health: bool = False, log_after: int | None = None) -> None:
        """Runs the checks. A fault of the slow ones that still waits for its drain brings them in too."""
        earlier = self.earlier
        health = health or any(fault.origin == HEALTH and not fault.acted for fault in earlier.faults)
        sequence = earlier.sequence if log_after is None else min(earlier.sequence, log_after)
        request = Request(None, counters, (earlier.boot, sequence), firmware=health)
        self.inspection = inspect(self.setup.root, self.settings, request)
        self.unknown += self.inspection.unknown
        if not self.inspection.facts.failure:
            self.found[PATH] = self.inspection.findings
        site_checks = [check for check in self.settings.site_checks if self.hook in check["hooks"]]
        if health or site_checks:
            from gate.health import check_slow

            lock = os.path.join(self.setup.state_dir, "nvml.lock")
            for origin, results in check_slow(self.setup, self.inspection, health, site_checks, lock).items():
                self.add(origin, results)

    def _judge_log(self, ledger: Ledger) -> None:
        facts, profile = self.inspection.facts, self.inspection.profile
        watched, last_seen = ledger.boot is not None, ledger.sequence
        memory.note_boot(ledger, facts.boot)
        if profile.gpus and not facts.failure and not (facts.log and facts.boot):
            self.add(EVENT, [Unknown("gpu.xid", None, "the kernel log could not be read")])
        elif profile.gpus and facts.log and 0 <= min(last_seen, ledger.sequence) < facts.log.first - 1:
            self.add(EVENT, [Unknown("gpu.xid", None, "the kernel log has wrapped, and messages were lost")])
        events = memory.new_events(ledger, facts)
        if events:
            from gate.checks.xid import check_xids

            start = 0 if watched else (facts.uptime or 0) - _UNWATCHED_SECONDS
            old = check_xids(
                [event for event in events if event.uptime < start], facts, profile, self.settings
            )
            self.add(EVENT, (finding._replace(severity="warn") for finding in old))
            self.add(
                EVENT,
                check_xids(
                    [event for event in events if event.uptime >= start], facts, profile, self.settings
                ),
            )

    def _seen(self) -> list[Fault]:
        job = self.job.id if self.job else None
        return [
            Fault(
                finding,
                origin,
                self.time,
                self.hook,
                job,
                only_if_held=self.across_drain and origin == EVENT and finding.check != "gpu.xid",
            )
            for origin, findings in self.found.items()
            for finding in findings
            if finding.severity in DRAINING
        ]

    def remember(self, judge_more: Callable[[Ledger], None] | None = None) -> None:
        """Judges what depends on the past, and settles which faults are due, in one turn at the ledger."""

        def update(ledger: Ledger) -> list[Fault]:
            self._judge_log(ledger)
            if PATH in self.found:
                memory.note_down_links(ledger, self.found[PATH], self.inspection.facts.uptime, self.time)
            if judge_more:
                judge_more(ledger)
            if not self.settings.enforcing:
                memory.forget_pending(ledger)
                return []
            if self.hook == "prolog":
                memory.note_job_start(ledger, self.time)
            ledger.faults = [
                f for f in ledger.faults if f.acted or self.settings.level(f.finding.check) in DRAINING
            ]
            due = memory.update_faults(ledger, self._seen(), self.found.keys() - {EVENT})
            self.earlier = ledger
            return due

        self.due = self.ledger_file.change(update)
        if self.ledger_file.problem:
            # An event that cannot be ticked off would drain the node again after every resume.
            self.problems.append(self.ledger_file.problem)
            self.dismiss([fault for fault in self.due if fault.origin == EVENT])

    def dismiss(self, faults: list[Fault]) -> None:
        """These events will drain nothing, so they go on record as warnings."""
        findings = [fault.finding for fault in faults]
        self.due = [fault for fault in self.due if fault not in faults]
        self.found[EVENT] = [f._replace(severity="warn") if f in findings else f for f in self.found[EVENT]]

    @property
    def findings(self) -> list[Finding]:
        """With those that an earlier hook left pending."""
        seen = [finding for findings in self.found.values() for finding in findings]
        return worst_first(dict.fromkeys([*seen, *(fault.finding for fault in self.due)]))

    def record(self) -> dict[str, Any]:
        findings = self.findings
        return {
            "id": self.id,
            "node": self.setup.node,
            "time": self.time,
            "hook": self.hook,
            "job": self.job and self.job.id,
            "restart": self.job and self.job.restart,
            "boot": self.inspection.facts.boot,
            "profile": self.settings.profile and self.settings.profile.name,
            "mode": "enforce" if self.settings.enforcing else "observe",
            "verdict": verdict(findings, self.unknown),
            "action": self.action,
            "why": self.why,
            "reason": self.reason,
            "first_seen": min((fault.since for fault in self.due), default=None),
            "findings": [finding.as_json() for finding in findings],
            "unknown": [unknown._asdict() for unknown in self.unknown],
            "window": self.window,
        }
