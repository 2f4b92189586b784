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
from gate.node.source import Source
from gate.policy import memory
from gate.store.journal import new_id
from gate.store.ledger import LedgerFile
from gate.typed import Any, Callable

# Without a ledger, as after an installation, an Xid older than this may have been dealt with long ago.
_UNWATCHED_SECONDS = 900
_FOR_EVER = 100 * 365


def _confined(root: str) -> bool:
    """Whether this hook runs in a job's cgroup, as under PrologFlags=RunInJob, where other GPUs look lost."""
    return "/step_" in (Source(root).text("proc/self/cgroup") or "")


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
        self.problems: list[str] = list(filter(None, [self.ledger_file.damage]))  # the gate's own
        self.clock_lead = 0.0
        self._read_once = self.earlier.read_once

    def add(self, origin: str, results: Iterable[Finding | Unknown]) -> None:
        findings, unknown = grade(results, self.settings)
        self.found.setdefault(origin, []).extend(findings)
        self.unknown += unknown

    def look(self, counters: bool, health: bool = False, log_after: int | None = None) -> None:
        """Runs the checks. A fault of the slow ones that still waits for its drain brings them in too."""
        earlier = self.earlier
        pending = any(fault.origin == HEALTH and not fault.acted for fault in earlier.faults)
        health = health or (pending and not _confined(self.setup.root))
        sequence = earlier.sequence if log_after is None else min(earlier.sequence, log_after)
        request = Request(None, counters, (earlier.boot, sequence), firmware=health)
        self.inspection = inspect(self.setup.root, self.settings, request)
        self.unknown += self.inspection.unknown
        if not self.inspection.facts.failure:
            self.found[PATH] = self.inspection.findings
        site_checks = [check for check in self.settings.site_checks if self.hook in check["hooks"]]
        if health or site_checks:
            from gate.health import read_slow

            lock = os.path.join(self.setup.state_dir, "nvml.lock")
            # Slurm kills a health check that takes long, so the next one may be its second reading.
            once = earlier.read_once if self.hook == "healthcheck" else None
            slow = read_slow(self.setup, self.settings, self.inspection, health, site_checks, lock, once)
            self._read_once = slow.read_once
            for origin, results in slow.results.items():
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

    def _left_to_the_sweep(self, fault: Fault) -> bool:
        """The sweep's job is there to prove what an earlier job's window has left pending."""
        earlier = fault.origin == EVENT and fault.since != self.time and fault.finding.check != "gpu.xid"
        return bool(earlier and self.job and self.job.is_test)

    def give_grace(self, ledger: Ledger, waits: Callable[..., bool]) -> None:
        """Makes warnings of the faults for which waits, one of memory's tests of grace, is true."""
        uptime, grace = self.inspection.facts.uptime, self.settings.link_grace
        for origin in self.found.keys() & {PATH, HEALTH}:
            self.found[origin] = [
                finding._replace(severity="warn")
                if finding.severity in DRAINING and waits(ledger, finding, uptime, self.time, grace)
                else finding
                for finding in self.found[origin]
            ]

    def remember(self, judge_more: Callable[[Ledger], None] | None = None) -> None:
        """Judges what depends on the past, and settles which faults are due, in one turn at the ledger."""

        def update(ledger: Ledger) -> list[Fault]:
            self._judge_log(ledger)
            self.clock_lead = memory.clock_lead(ledger, self.inspection.facts.uptime, self.time)
            if self.hook == "healthcheck":
                ledger.read_once = self._read_once
            if PATH in self.found:
                memory.note_down_links(ledger, self.found[PATH], self.inspection.facts.uptime, self.time)
            if judge_more:
                judge_more(ledger)
            if not self.settings.enforcing:
                memory.forget_pending(ledger)
                return []
            ledger.faults = [
                f for f in ledger.faults if f.acted or self.settings.level(f.finding.check) in DRAINING
            ]
            due = memory.update_faults(ledger, self._seen(), self.found.keys() - {EVENT})
            self.earlier = ledger
            return [fault for fault in due if not self._left_to_the_sweep(fault)]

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

    @property
    def journal_days(self) -> float:
        """The age at which records go. None goes for a clock that has jumped, or while a fault is open."""
        return _FOR_EVER if self.earlier.faults else self.settings.journal_days + self.clock_lead / 86400

    def record(self) -> dict[str, Any]:
        findings, log = self.findings, self.inspection.facts.log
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
            "log_sequence": log.last if log else None,
        }
