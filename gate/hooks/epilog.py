"""After each job: record and judge what the counters did during it, and check the data path again."""

from __future__ import annotations

from gate.checks.window import check_aer, check_idle_rails, check_port_counters
from gate.examine import Examination
from gate.hooks.judging import JobEvents, judge, read
from gate.hooks.runner import finish
from gate.hooks.steps import Ending, HookRun
from gate.model.ledger import Ledger
from gate.model.window import NO_SNAPSHOT, Window, between, describe, no_window, snapshot
from gate.policy.flaps import count_flaps
from gate.policy.memory import note_new_job
from gate.store.snapshots import Snapshots
from gate.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gate.model.facts import LogEvent
    from gate.model.record import Snapshot, WindowJson
    from gate.policy.markers import OutageMarker


def _outages(run: HookRun, seen: Examination, window: Window) -> Sequence[OutageMarker]:
    """Asks Slurm only if the lost links would otherwise drain the node."""
    if not run.settings.enforcing or not any(moved.links_lost for moved in window.moved.values()):
        return ()
    flaps = count_flaps(run.ledger_file.read(), window, seen.facts, seen.profile, run.settings, False)
    if all(flap.suspect for flap in flaps):
        return ()
    from gate.hooks.enforce import read_outages

    return read_outages(run)


def _logged_since(start: Snapshot, seen: Examination) -> list[LogEvent]:
    log, after = seen.facts.log, start["sequence"]
    return [event for event in log.events if event.sequence > after] if log and after is not None else []


def job_window(
    seen: Examination, start: Snapshot, window: Window, gpus: int | None, multi_node: bool
) -> WindowJson:
    """A job's window as the journal has it. gpus is how many the job has here, where Slurm says."""
    facts, profile, after = seen.facts, seen.profile, start["sequence"]
    log, during = facts.log if after is not None else None, _logged_since(start, seen)
    if log and log.causes:
        from gate.checks.causes import since

        during += since(after or 0, facts, profile)
    described = describe(window, facts, profile, during)
    whole_node = not start["shared"] and (not gpus or gpus >= len(profile.gpus))
    described.update({"shared": start["shared"], "multi_node": multi_node, "whole_node": whole_node})
    described["log_wrapped"] = bool(log and log.first > (after or 0) + 1)
    described["log_read"] = bool(log)
    if start.get("gpu_usage"):
        described["gpus"] = start["gpu_usage"]
    return described


def _of_window(
    run: HookRun,
    seen: Examination,
    start: Snapshot,
    window: Window,
    outages: Sequence[OutageMarker],
    ledger: Ledger,
) -> JobEvents:
    facts, profile, settings = seen.facts, seen.profile, run.settings
    across_drain = start.get("drained_at", 0) != ledger.drained_at
    multi_node = bool(start.get("multi_node") or (run.job and run.job.multi_node))
    described = job_window(seen, start, window, run.job.gpus if run.job else None, multi_node)
    testing = bool(run.job and run.job.is_test)  # the sweep loads one rail at a time
    results = [
        *check_port_counters(window, facts, profile, settings),
        *check_aer(window, _logged_since(start, seen), facts, profile, settings),
        *count_flaps(ledger, window, facts, profile, settings, across_drain, start["shared"], outages),
    ]
    if described["whole_node"] and multi_node and not testing:
        results += check_idle_rails(window, facts, profile, settings)
    return JobEvents(results, described, across_drain)


def _without_window(run: HookRun, seen: Examination, start: Snapshot | None, ledger: Ledger) -> JobEvents:
    boot = seen.facts.boot
    if not start:  # another prolog may have failed before ours
        note_new_job(ledger, run.job.id if run.job else None, run.time)
    why = NO_SNAPSHOT if not start else "rebooted" if boot and start["boot"] else "unreadable"
    return JobEvents(window=no_window(why) if run.job and seen.profile.devices else None)


def steps(run: HookRun) -> Ending:
    start = Snapshots(run.setup.state_dir).take(run.job) if run.job else None
    if start and run.job:
        run = run._replace(job=run.job._replace(restart=start["restart"]))
    seen = read(run, counters=start is not None, log_after=start["sequence"] if start else None)
    if not (start and seen.facts.boot and start["boot"] == seen.facts.boot):
        return finish(run, judge(run, seen, lambda ledger: _without_window(run, seen, start, ledger)))
    window = between(start, snapshot(seen.facts))
    outages = _outages(run, seen, window)
    return finish(run, judge(run, seen, lambda ledger: _of_window(run, seen, start, window, outages, ledger)))
