"""Before each job: check the data path, and take the snapshot that opens the job's window."""

from __future__ import annotations

from gate.hooks import runner
from gate.hooks.visit import Visit
from gate.model.window import snapshot
from gate.policy.memory import note_new_job
from gate.store.snapshots import Snapshots


def prolog(visit: Visit) -> bool:
    visit.look(counters=visit.job is not None)
    start = {**snapshot(visit.inspection.facts), "drained_at": visit.earlier.drained_at}
    visit.remember(lambda ledger: note_new_job(ledger, visit.time))
    refused = runner.conclude(visit)
    if visit.job and start["counters"] and not refused:
        try:
            Snapshots(visit.setup.state_dir).save(visit.job, {**start, "multi_node": visit.job.multi_node})
        except OSError as error:
            visit.problems.append(f"cannot save the snapshot: {error}")
    return refused
