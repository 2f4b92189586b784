"""Between and during jobs: the prolog's checks, and those that are too slow for it."""

from __future__ import annotations

from gate.examine import Examination
from gate.hooks.judging import judge, read
from gate.hooks.runner import finish
from gate.hooks.steps import Ending, HookRun
from gate.model.ledger import Ledger
from gate.model.record import Snapshot
from gate.model.window import between, snapshot
from gate.policy.flaps import date_losses
from gate.store.journal import Journal
from gate.store.snapshots import Snapshots


def _date_losses(run: HookRun, seen: Examination, starts: list[Snapshot], ledger: Ledger) -> None:
    # In a window across a drain, a lost link may be the admin changing the cable.
    boot = seen.facts.boot
    running = [s for s in starts if s["boot"] == boot and s.get("drained_at", 0) == ledger.drained_at]
    if running and boot:
        oldest = min(running, key=lambda start: (start["uptime"] or 0, start["time"]))
        date_losses(ledger, between(oldest, snapshot(seen.facts)), seen.facts, seen.profile, run.settings)


def steps(run: HookRun) -> Ending:
    snapshots, settings = Snapshots(run.setup.state_dir), run.settings
    starts = snapshots.of_running_jobs()
    seen = read(run, counters=bool(starts) or settings.textfile_dir is not None, health=True)
    judged = judge(run, seen, lambda ledger: _date_losses(run, seen, starts, ledger))
    ending = finish(run, judged)
    snapshots.clean(seen.facts.boot, judged.clock_lead)
    Journal(run.setup.state_dir).prune(settings.journal_records, judged.journal_days(settings))
    return ending
