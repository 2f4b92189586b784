"""What the three hooks share. Whatever goes wrong in the gate itself, the job runs, and the gate says so."""

from __future__ import annotations

import os
import time

from gate.config.cache import cached_settings, last_good_settings
from gate.config.setup import Setup
from gate.hooks.output import complain, record, write_run_metrics
from gate.hooks.steps import Decision, Ending, HookRun, Judgement
from gate.model.errors import GateError
from gate.model.job import Job
from gate.model.settings import Settings
from gate.store.journal import new_id
from gate.typed import Callable


def finish(run: HookRun, judged: Judgement) -> Ending:
    """A hook's last steps: act on the open faults, and record."""
    if run.settings.enforcing and (judged.due or judged.ledger.faults):
        from gate.hooks.enforce import act

        return act(run, judged)
    decision = Decision("observed" if judged.failing and not run.settings.enforcing else "none")
    return Ending(False, [*judged.problems, *record(run, judged, decision)], judged, decision)


def _has_work(hook: str, settings: Settings, job: Job | None) -> bool:
    if job and job.is_sweep:
        return False
    if any(hook in check["hooks"] for check in settings.site_checks) or not settings.profile:
        return True
    return bool(settings.profile.devices or (settings.profile.services and hook == "healthcheck"))


def _describe(error: Exception) -> str:
    if isinstance(error, GateError):
        return str(error)
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"internal error at {os.path.basename(place.filename)}:{place.lineno}: {error!r}"


def run_guarded(hook: str, work: Callable[[HookRun], Ending], setup: Setup, job: Job | None) -> bool:
    """Runs a hook's steps, and returns whether it must fail."""
    started, ending = time.monotonic(), None
    run = HookRun(hook, setup, Settings(), job, new_id(), time.time())
    try:
        run = run._replace(settings=cached_settings(setup))
        if not _has_work(hook, run.settings, job):
            return False
        setup.require_root()
        ending = work(run)
        problems = list(dict.fromkeys(ending.problems))
    except Exception as error:
        problems = [f"{_describe(error)}\nthe {hook} has not checked {setup.node}, and lets jobs run"]
        run = run._replace(settings=last_good_settings(setup) or Settings())
    for problem in problems:
        complain(problem)
    if run.settings.textfile_dir:
        try:
            write_run_metrics(run.settings.textfile_dir, run, started, len(problems), ending)
        except OSError as error:
            complain(f"cannot write the metrics: {error}")
    return bool(ending and ending.fails and not ending.cancelled)
