"""What the three hooks share. Whatever goes wrong in the gate itself, the job runs, and the gate says so."""

from __future__ import annotations

import os
import time

from gate.config.cache import cached_settings, last_good_settings
from gate.config.setup import Setup
from gate.hooks.output import complain, publish, write_hook_metrics
from gate.hooks.visit import Visit
from gate.model.errors import GateError
from gate.model.job import Job
from gate.model.settings import Settings
from gate.typed import Callable

Work = Callable[[Visit], bool]


def conclude(visit: Visit) -> bool:
    """Records the visit and acts on it. Returns whether the hook must fail."""
    unseen = [fault for fault in visit.earlier.faults if fault not in visit.due]
    if not visit.settings.enforcing or not (visit.due or unseen):
        publish(visit)
        return False
    from gate.hooks.enforce import enforce

    return enforce(visit, unseen)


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


def run_hook(hook: str, work: Work, setup: Setup, job: Job | None) -> bool:
    """Whether the hook must fail."""
    started, visit, fails = time.monotonic(), None, False
    settings: Settings | None
    try:
        settings = cached_settings(setup)
        if not _has_work(hook, settings, job):
            return False
        setup.require_root()
        visit = Visit(hook, setup, settings, job)
        fails, problems = work(visit), list(dict.fromkeys(visit.problems))
    except Exception as error:
        problems = [f"{_describe(error)}\nthe {hook} has not checked {setup.node}, and lets jobs run"]
        visit, settings = None, last_good_settings(setup)
    for problem in problems:
        complain(problem)
    if settings and settings.textfile_dir:
        try:
            write_hook_metrics(hook, settings, started, len(problems), visit)
        except OSError as error:
            complain(f"cannot write the metrics: {error}")
    return fails
