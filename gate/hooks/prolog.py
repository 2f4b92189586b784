"""Before each job: check the data path, and take the snapshot that opens the job's window."""

from __future__ import annotations

from gate.hooks.judging import judge, read
from gate.hooks.runner import finish
from gate.hooks.steps import Ending, HookRun
from gate.model.window import snapshot
from gate.policy.memory import note_new_job
from gate.store.snapshots import Snapshots


def steps(run: HookRun) -> Ending:
    seen = read(run, counters=run.job is not None)
    start = snapshot(seen.facts)
    judged = judge(run, seen, lambda ledger: note_new_job(ledger, None, run.time))
    ending = finish(run, judged)
    if run.job and start["counters"] and not ending.fails:
        start.update({"drained_at": judged.ledger.drained_at, "multi_node": run.job.multi_node})
        start["gpus"] = run.job.gpus
        try:
            Snapshots(run.setup.state_dir).save(run.job, start)
        except OSError as error:
            return ending._replace(problems=[*ending.problems, f"cannot save the snapshot: {error}"])
    return ending
