"""Between and during jobs: the prolog's checks, and those that are too slow for it."""

from __future__ import annotations

import time

from gate.examine import Examination
from gate.health import nvml_gpus
from gate.hooks.judging import judge, read
from gate.hooks.runner import finish
from gate.hooks.steps import Ending, HookRun
from gate.model.gpu_usage import noted
from gate.model.ledger import Ledger
from gate.model.record import Snapshot
from gate.model.window import between, snapshot
from gate.node.nvml_usage import read_usage
from gate.policy.flaps import date_losses
from gate.store.journal import Journal
from gate.store.snapshots import Snapshots

# Slurm allows a health check 60 s. One that has waited for the driver does not ask it again.
_USAGE_SECONDS, _LATEST_USAGE_SECONDS = 5, 15


def _date_losses(run: HookRun, seen: Examination, starts: list[Snapshot], ledger: Ledger) -> None:
    # In a window across a drain, a lost link may be the admin changing the cable.
    boot = seen.facts.boot
    running = [s for s in starts if s["boot"] == boot and s.get("drained_at", 0) == ledger.drained_at]
    if running and boot:
        oldest = min(running, key=lambda start: (start["uptime"] or 0, start["time"]))
        date_losses(ledger, between(oldest, snapshot(seen.facts)), seen.facts, seen.profile, run.settings)


def _note_gpus(run: HookRun, seen: Examination, starts: list[Snapshot]) -> list[str]:
    """Adds what NVML counts to each running job's notes, and returns the gate's own problems."""
    facts, state_dir = seen.facts, run.setup.state_dir
    starts = [start for start in starts if start["boot"] == facts.boot]
    addresses = [str(gpu.address) for gpu in nvml_gpus(facts, seen.profile, seen.findings)]
    if not (starts and addresses and facts.uptime):
        return []
    readings = read_usage(run.setup.root, addresses, _USAGE_SECONDS, run.setup.nvml_lock)
    snapshots = Snapshots(state_dir)
    try:
        for start in starts if readings else ():
            snapshots.save_gpu_notes(start, noted(snapshots.gpu_notes(start), readings, facts.uptime))
    except OSError as error:
        return [f"cannot note the GPUs' figures: {error}"]
    return []


def steps(run: HookRun) -> Ending:
    snapshots, settings = Snapshots(run.setup.state_dir), run.settings
    began, starts = time.monotonic(), snapshots.of_running_jobs()
    seen = read(run, counters=bool(starts) or settings.textfile_dir is not None, health=True)
    judged = judge(run, seen, lambda ledger: _date_losses(run, seen, starts, ledger))
    ending = finish(run, judged)
    snapshots.clean(seen.facts.boot, judged.clock_lead)
    Journal(run.setup.state_dir).prune(settings.journal_records, judged.journal_days(settings))
    # Last, and in a child of its own: these figures judge nothing, so they must not cost the verdict.
    if time.monotonic() - began < _LATEST_USAGE_SECONDS:
        return ending._replace(problems=[*ending.problems, *_note_gpus(run, seen, starts)])
    return ending
