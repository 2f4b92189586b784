"""Where a hook's record goes: the journal, the system log, slurmd's log and the metrics."""

from __future__ import annotations

import os
import time

from gate.hooks.steps import Decision, Ending, HookRun, Judgement, record_of
from gate.model.ledger import Ledger
from gate.model.text import printable
from gate.store.journal import Journal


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


def write_record(run: HookRun, judged: Judgement, decision: Decision) -> list[str]:
    """Writes the record into the journal. Returns what went wrong."""
    record, days = record_of(run, judged, decision), judged.journal_days(run.settings)
    try:
        Journal(run.setup.state_dir).write(record, run.settings.journal_records, days)
    except OSError as error:
        return [f"cannot write the journal: {error}"]
    return []


def _is_news(run: HookRun, judged: Judgement, decision: Decision) -> bool:
    """Whether it differs from the hook's last run: a standing warning is not recorded at every job."""
    seen = [f"{each.key} {each.severity}" for each in judged.findings if each.severity != "info"]
    seen += [f"{each.check} {each.device}" for each in judged.unknown]
    summary = "|".join(sorted(seen)) + f"|{decision.action}" if seen else ""
    if judged.ledger.last_recorded.get(run.hook, "") == summary:
        return False

    def note(ledger: Ledger) -> None:
        ledger.last_recorded[run.hook] = summary

    run.ledger_file.change(note)
    return True


def _announce(run: HookRun, judged: Judgement, decision: Decision) -> None:
    where = f"{run.setup.node} {run.hook}" + (f" job {run.job.id}" if run.job else "")
    for finding in judged.findings:
        if finding.severity != "info":
            say(f"{where}: {finding.severity}: {finding.line()}", finding.severity)
    if judged.unknown:
        say(f"{where}: unknown: {', '.join(dict.fromkeys(each.check for each in judged.unknown))}", "info")
    if judged.failing:
        detail = decision.why or decision.reason or "nothing was changed"
        say(f"{where}: {decision.action}: {detail} (record {run.id})", "fail")


def record(run: HookRun, judged: Judgement, decision: Decision) -> list[str]:
    """Sends what is worth keeping to the journal and the logs. Returns what went wrong."""
    always = bool(judged.events) or decision.action == "drained" or (judged.failing and run.job is not None)
    news = _is_news(run, judged, decision) or always
    problems = write_record(run, judged, decision) if news or judged.window or decision.reason else []
    if news:
        _announce(run, judged, decision)
    return problems


def write_run_metrics(folder: str, run: HookRun, started: float, errors: int, ending: Ending | None) -> None:
    """ending is None if the hook itself has failed."""
    from gate.store.metrics import hook_metrics, rail_metrics, write_metrics

    found = record_of(run, ending.judged, ending.decision) if ending else None
    seconds = time.monotonic() - started
    write_metrics(folder, run.hook, hook_metrics(run.hook, seconds, time.time(), errors, found))
    if ending and (seen := ending.judged.seen).facts.counters:
        write_metrics(folder, "rails", rail_metrics(seen.facts, seen.profile))
