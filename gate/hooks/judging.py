"""A hook's first two steps: read the node, and judge the reading against the ledger."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gate.examine import Examination, Scope, examine, with_causes
from gate.hooks.steps import HookRun, Judgement
from gate.inspection import grade
from gate.model.catalogue import SITE_PREFIX, needs_reset
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.ledger import EVENT, HEALTH, PATH, Fault, Ledger
from gate.node.source import Source
from gate.policy import memory
from gate.typed import TYPE_CHECKING, Callable, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import WindowJson

# Without a ledger, as after an installation, an Xid older than this may have been dealt with long ago.
_UNWATCHED_SECONDS = 900
_GRACE = {"healthcheck": memory.in_grace, "epilog": memory.link_in_grace}


class JobEvents(NamedTuple):
    """What a job's window adds to a reading."""

    results: Sequence[Finding | Unknown] = ()
    window: WindowJson | None = None
    # What a window saw across a drain of ours has been dealt with, or is the repair itself.
    across_drain: bool = False


def _confined(root: str) -> bool:
    """Whether this hook runs in a job's cgroup, as under PrologFlags=RunInJob, where other GPUs look lost."""
    return "/step_" in (Source(root).text("proc/self/cgroup") or "")


def read(run: HookRun, counters: bool, health: bool = False, log_after: int | None = None) -> Examination:
    """Runs the hook's checks. A fault of the slow ones that still waits for its drain brings them in too."""
    earlier = run.ledger_file.read()
    pending = any(fault.origin == HEALTH and not fault.acted for fault in earlier.faults)
    scope = Scope(
        health or (pending and not _confined(run.setup.root)),
        [check for check in run.settings.site_checks if run.hook in check["hooks"]],
        counters,
        (earlier.boot, earlier.sequence if log_after is None else min(earlier.sequence, log_after)),
        run.setup.nvml_lock,
        # Slurm kills a health check that takes long, so the next one may be its second reading.
        earlier.read_once if run.hook == "healthcheck" else None,
        at_intervals=True,
        keep=True,
        versions=counters and run.hook == "epilog",
    )
    return examine(run.setup, run.settings, scope)


def _judge_log(run: HookRun, seen: Examination, ledger: Ledger) -> Iterator[list[Finding] | list[Unknown]]:
    """The kernel's messages that no hook has judged, in groups that are each graded alone."""
    facts, watched, last_seen = seen.facts, ledger.boot is not None, ledger.sequence
    memory.note_boot(ledger, facts.boot)
    wrapped = facts.log and 0 <= min(last_seen, ledger.sequence) < facts.log.first - 1
    if wrapped and facts.boot and seen.profile.gpus:
        yield [Unknown("gpu.xid", None, "the kernel log has wrapped, and messages were lost")]
    start = 0 if watched else (facts.uptime or 0) - _UNWATCHED_SECONDS
    if facts.log and facts.log.causes:
        from gate.checks.causes import check_causes, since

        yield check_causes(since(ledger.sequence, facts, seen.profile), facts, seen.profile, start)
    if events := memory.new_events(ledger, facts):
        from gate.checks.xid import check_xids

        old = [event for event in events if event.uptime < start]
        yield [each._replace(severity="warn") for each in check_xids(old, facts, seen.profile, run.settings)]
        recent = [event for event in events if event.uptime >= start]
        yield check_xids(recent, facts, seen.profile, run.settings)


def _with_grace(run: HookRun, seen: Examination, ledger: Ledger) -> dict[str, list[Finding]]:
    """The reading's findings by origin. Those that may yet come right by themselves only warn."""
    waits, uptime, grace = _GRACE.get(run.hook), seen.facts.uptime, run.settings.link_grace
    if PATH in seen.found:
        memory.note_down_links(ledger, seen.found[PATH], uptime, run.time)

    def graced(finding: Finding) -> Finding:
        if finding.severity in DRAINING and waits and waits(ledger, finding, uptime, run.time, grace):
            return finding._replace(severity="warn")
        return finding

    found = dict(seen.found)
    if HEALTH in found:
        from gate.policy.lasting import with_lasting

        found[HEALTH] = with_lasting(ledger, found[HEALTH], seen.facts, run.settings)
    return {origin: list(map(graced, findings)) for origin, findings in found.items()}


def _due(run: HookRun, found: dict[str, list[Finding]], across_drain: bool, ledger: Ledger) -> list[Fault]:
    """Enters the faults into the ledger, and returns those that call for a drain now."""
    if not run.settings.enforcing:
        memory.forget_pending(ledger)
        return []

    def of_a_window(origin: str, finding: Finding) -> bool:
        return origin == EVENT and not needs_reset(finding.check)

    def still_drains(check: str) -> bool:
        removed = check.startswith(SITE_PREFIX) and not run.settings.site_check(check)
        return run.settings.level(check) in DRAINING and not removed

    job = run.job.id if run.job else None
    seen = [
        Fault(each, origin, run.time, run.hook, job, only_if_held=across_drain and of_a_window(origin, each))
        for origin, findings in found.items()
        for each in findings
        if each.severity in DRAINING
    ]
    ledger.faults = [f for f in ledger.faults if f.acted or still_drains(f.finding.check)]
    due = memory.update_faults(ledger, seen, found.keys() - {EVENT})
    if run.job and run.job.is_test:  # it is there to prove what an earlier job's window has left pending
        return [f for f in due if f.since == run.time or not of_a_window(f.origin, f.finding)]
    return due


def judge(run: HookRun, seen: Examination, of_job: Callable[[Ledger], JobEvents | None]) -> Judgement:
    """Judges all that depends on the node's past, in one turn at the ledger."""

    def update(ledger: Ledger) -> Judgement:
        graded = [grade(results, run.settings) for results in _judge_log(run, seen, ledger)]
        lead = memory.clock_lead(ledger, seen.facts.uptime, run.time)
        if run.hook == "healthcheck":
            ledger.read_once = seen.read_once
        found, job = _with_grace(run, seen, ledger), of_job(ledger) or JobEvents()
        graded.append(grade(job.results, run.settings))
        events = [finding for findings, _ in graded for finding in findings]
        events = events and with_causes(run.setup.root, seen, events)
        unknown = [*seen.unknown, *(each for _, unread in graded for each in unread)]
        due = _due(run, {EVENT: events, **found}, job.across_drain, ledger)
        standing = [finding for findings in found.values() for finding in findings]
        return Judgement(seen, ledger, standing, events, unknown, due, job.window, lead)

    file = run.ledger_file
    judged = file.change(update)._replace(problems=list(filter(None, (file.damage, file.problem))))
    # An event that cannot be ticked off would drain the node again after every resume.
    return judged.without([fault for fault in judged.due if file.problem and fault.origin == EVENT])
