"""The windows of a node's running jobs, from their snapshots to now."""

from __future__ import annotations

from gate.config.setup import Setup
from gate.examine import Scope, examine
from gate.hooks.epilog import job_window
from gate.model.settings import Settings
from gate.model.window import between, snapshot
from gate.store.fleet.nodes import RunningJob
from gate.store.snapshots import Snapshots

# A node's status has a limit, and hundreds of small jobs may share a node.
MOST_JOBS = 16


def running_jobs(setup: Setup, settings: Settings, boot: str | None) -> list[RunningJob]:
    """Jobs of several nodes come first, and then the oldest. It changes nothing on the node."""
    starts = [(id, start) for id, start in Snapshots(setup.state_dir).by_job() if start["boot"] == boot]
    if not (boot and starts):
        return []
    starts = sorted(starts, key=lambda each: (not each[1].get("multi_node"), each[1]["time"]))[:MOST_JOBS]
    after = min(start["sequence"] or 0 for _, start in starts)
    seen = examine(setup, settings, Scope(counters=True, log_after=(boot, after), versions=True))
    if seen.facts.failure:
        return []
    now, jobs = snapshot(seen.facts), []
    for id, start in starts:
        window = job_window(
            seen, start, between(start, now), start.get("gpus"), bool(start.get("multi_node"))
        )
        if "gpus" not in start:  # an earlier release's prolog did not note what the job has
            window["whole_node"] = False
        unknown = [each.as_json() for each in seen.unknown]
        jobs.append(RunningJob(job=id, restart=start["restart"], window=window, unknown=unknown))
    return jobs
