"""Where a hook's record goes: the journal, the system log, slurmd's log and the metrics."""

from __future__ import annotations

import os
import time

from gate.hooks.visit import Visit
from gate.model.finding import DRAINING
from gate.model.ledger import EVENT, Ledger
from gate.model.settings import Settings
from gate.model.text import printable
from gate.store.journal import Journal
from gate.typed import Any


def say(text: str, severity: str) -> None:
    from gate.store import syslog

    syslog.log({"warn": syslog.WARNING, "info": syslog.INFO}.get(severity, syslog.ERROR), text)
    try:
        if severity != "info":
            os.write(2, f"slurm-gate: {printable(text)}\n".encode())
    except OSError:
        pass


def complain(text: str) -> None:
    for line in text.splitlines():
        say(line, "fail")


def store(visit: Visit) -> None:
    try:
        Journal(visit.setup.state_dir).write(
            visit.record(), visit.settings.journal_records, visit.journal_days
        )
    except OSError as error:
        visit.problems.append(f"cannot write the journal: {error}")


def _is_news(visit: Visit) -> bool:
    """Whether it differs from the hook's last run: a standing warning is not recorded at every job."""
    findings = [finding for finding in visit.findings if finding.severity != "info"]
    seen = [f"{finding.key} {finding.severity}" for finding in findings] + [
        f"{u.check} {u.device}" for u in visit.unknown
    ]
    summary = "|".join(sorted(seen)) + f"|{visit.action}" if seen else ""
    if visit.earlier.last_recorded.get(visit.hook, "") == summary:
        return False

    def note(ledger: Ledger) -> None:
        ledger.last_recorded[visit.hook] = summary

    visit.ledger_file.change(note)
    return True


def publish(visit: Visit) -> None:
    failing = any(finding.severity in DRAINING for finding in visit.findings)
    if failing and not visit.settings.enforcing:
        visit.action = "observed"
    news = (
        _is_news(visit)
        or bool(visit.found[EVENT])
        or visit.action == "drained"
        or (failing and visit.job is not None)
    )
    if news or visit.window or visit.reason:
        store(visit)
    if not news:
        return
    where = f"{visit.setup.node} {visit.hook}" + (f" job {visit.job.id}" if visit.job else "")
    for finding in visit.findings:
        if finding.severity != "info":
            say(f"{where}: {finding.severity}: {finding.line()}", finding.severity)
    if visit.unknown:
        say(
            f"{where}: unknown: {', '.join(dict.fromkeys(unknown.check for unknown in visit.unknown))}",
            "info",
        )
    if failing:
        say(
            f"{where}: {visit.action}: {visit.why or visit.reason or 'nothing was changed'} (record {visit.id})",
            "fail",
        )


def write_hook_metrics(
    hook: str, settings: Settings, started: float, errors: int, visit: Visit | None
) -> None:
    from gate.store.metrics import hook_metrics, rail_metrics, write_metrics

    folder = str(settings.textfile_dir)
    record: dict[str, Any] | None = visit.record() if visit else None
    write_metrics(folder, hook, hook_metrics(hook, time.monotonic() - started, time.time(), errors, record))
    if visit and visit.inspection.facts.counters:
        write_metrics(folder, "rails", rail_metrics(visit.inspection.facts, visit.inspection.profile))
