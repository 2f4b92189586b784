"""A site's long checks. Each is a step on one node, under the check's own id."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gate.checks.host import judge_site_check
from gate.model import health
from gate.model.catalogue import site_check_id
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.record import Level, SiteCheck
from gate.model.sweep import Status
from gate.node import launcher
from gate.node.programs import SYSTEM_PATH
from gate.policy.trials import Trial
from gate.probes.host import HOST_SLACK, KILL_AFTER, finished, with_deadline
from gate.probes.reading import NodeReading
from gate.probes.records import Invocation, Verdict
from gate.probes.step import Assignment, Step

SETTLE_SECONDS = 3.0


class _Reading(NamedTuple):
    results: list[Finding | Unknown]
    end: Invocation
    if_unknown: Status

    @property
    def failing(self) -> set[str]:
        return {each.key for each in self.results if isinstance(each, Finding) and each.severity in DRAINING}


def _read(check: SiteCheck, level: Level, work: Assignment) -> _Reading:
    host, seconds = work.nodes[0].toolkit.host, check["deadline"]
    command = [work.rules.python or sys.executable, "-m", launcher.__name__, *check["command"]]
    argv, due = with_deadline(command, seconds), time.monotonic() + seconds
    outcome = host.start(argv, {"PATH": SYSTEM_PATH}, seconds + KILL_AFTER + HOST_SLACK).wait()
    # The check may run timeout(1) itself, and pass on its status.
    overdue = time.monotonic() >= due
    if overdue and finished(host.name, "", outcome, overdue).timed_out:
        words = f"{os.path.basename(check['command'][0])}: no answer within {seconds:g} s"
        result, status = health.Result(None, "", words, True), Status.TIMED_OUT
    elif why := launcher.why_not_started(outcome.exit_status, outcome.output):
        result, status = health.Result(None, "", why), Status.MISSING
    else:
        result, status = health.Result(outcome.exit_status, outcome.output, ""), Status.UNPROVEN
    results = [
        each._replace(severity=each.severity or level) if isinstance(each, Finding) else each  # type: ignore[arg-type]
        for each in judge_site_check(check, result, work.nodes[0].reading.document["names"])
    ]
    return _Reading(results, Invocation(host.name, shlex.join(check["command"]), outcome.exit_status), status)


def _run(check: SiteCheck, level: Level, work: Assignment) -> Trial:
    """What would drain the node is read a second time. The trial's findings are those that stand."""
    clock, first, again = time.monotonic(), _read(check, level, work), set[str]()
    if first.failing:
        time.sleep(SETTLE_SECONDS)
        again = _read(check, level, work).failing
    findings = [each for each in first.results if isinstance(each, Finding)]
    unknown = [each for each in first.results if isinstance(each, Unknown)]
    once = [each for each in findings if each.severity in DRAINING and each.key not in again]
    findings = [each for each in findings if each not in once]
    if failing := [each for each in findings if each.severity in DRAINING]:
        verdict = Verdict(Status.FAILED, "; ".join(each.account() for each in failing))
    elif once:
        verdict = Verdict(Status.FAILED, f"{once[0].account()}, but not in a second run")
    elif unknown:
        verdict = Verdict(first.if_unknown, unknown[0].why)
    else:
        verdict = Verdict(Status.OK)
    trial = work.trial_of(verdict.result(work.step, [first.end], 0, clock), [])
    said = {
        "findings": [each.as_json() for each in findings],
        "unknown": [each.as_json() for each in unknown],
    }
    return trial._replace(why=verdict.detail, findings=tuple(findings), body={**trial.body, **said})


def site_steps(reading: NodeReading) -> Iterator[Step[Trial]]:
    """Those that the node's own config gives it."""
    for check, level in reading.document.get("long_checks", ()):
        if level != "off":
            name, tool, run = site_check_id(check), check["command"][0], partial(_run, check, level)
            yield Step(name, tool, tool, run, lambda _, trial: [trial], nodes=1, rails="none")
