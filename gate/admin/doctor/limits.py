"""Time limits must nest: the config's deadlines inside the entry's limit, and that inside Slurm's."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from gate.admin.doctor.entries import Wiring
from gate.admin.doctor.host import PROBLEM, WARN, Advice, Host
from gate.model.settings import Settings
from gate.scheduler.slurm import SlurmConfig

_NO_LIMIT = 65534
_HEALTH_CHECK_LIMIT = 60  # fixed until HealthCheckTimeout came
_MARGIN = 5  # an entry kills a hook 3 s after it has asked it to end
_SITE_PAUSE = 3  # before a site check that has failed runs again
_USUAL_LIMITS = {"GATE_HOOK_TIMEOUT": "120", "GATE_HEALTHCHECK_TIMEOUT": "55"}
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _needed(settings: Settings, hook: str) -> int:
    """A fault takes two readings and then the drain."""
    site = max((check["deadline"] for check in settings.site_checks if hook in check["hooks"]), default=0)
    # The health check leaves a slow second reading to its next run.
    if site and hook != "healthcheck":
        site = 2 * site + _SITE_PAUSE
    return math.ceil(2 * settings.deadline + float(site) + settings.slurm_timeout)


def _slurms_limit(slurm: SlurmConfig, wired: Wiring) -> tuple[str, int]:
    if wired.hook == "healthcheck":
        return "HealthCheckTimeout", slurm.number("HealthCheckTimeout") or _HEALTH_CHECK_LIMIT
    key = f"{wired.key}Timeout" if slurm.text(f"{wired.key}Timeout") else "PrologEpilogTimeout"
    return key, slurm.number(key) or _NO_LIMIT


def _of_hook(host: Host, slurm: SlurmConfig, wired: Wiring) -> Iterator[Advice]:
    variable, place = wired.limit_variable, f"in {host.defaults_path}"
    given = wired.variables.get(variable, _USUAL_LIMITS[variable])
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)([smhd]?)", given)
    if not found or not float(found[1]):
        what = f"{variable}={given} is no time limit"
        yield Advice(PROBLEM, "limits.entry", what, f"{place}: {variable}={_USUAL_LIMITS[variable]}")
        return
    ours, needed = float(found[1]) * _UNITS[found[2]], _needed(host.settings, wired.hook)
    key, theirs = _slurms_limit(slurm, wired)
    if theirs != _NO_LIMIT and theirs < ours + _MARGIN:
        fix = f"{place}: {variable}={theirs - _MARGIN}"
        if theirs - _MARGIN < needed and slurm.text(key):
            fix = f"in slurm.conf: {key}={math.ceil(ours) + _MARGIN}"
        if wired.hook == "healthcheck":
            what = f"Slurm kills the health check after {theirs} s, before its entry can say that it hung"
            yield Advice(WARN, "limits.slurm", what, fix)
        else:
            what = (
                f"{key} is {theirs} s and the gate's limit {ours:g} s, so a slow hook drains a healthy node"
            )
            yield Advice(PROBLEM, "limits.slurm", what, fix)
    if ours < needed:
        what = f"the {wired.hook} is ended after {ours:g} s, and may need {needed} s to drain a node"
        fix = f"{place}: {variable}={needed}"
        if needed + _MARGIN > theirs:
            fix = f"in {host.setup.config}: lower deadline and slurm_timeout"
        yield Advice(WARN, "limits.entry", what, fix)


def check_time_limits(host: Host) -> Iterator[Advice]:
    slurm, settings = host.slurm_config, host.settings
    if not slurm:
        return
    for wired in host.wirings:
        yield from _of_hook(host, slurm, wired)
    message, start = slurm.number("MessageTimeout") or 0, slurm.number("BatchStartTimeout") or 0
    # When a node registers, the controller gives up a batch job that has not started within these two.
    if start + min(message, 10) < (needed := _needed(settings, "prolog")):
        what = f"BatchStartTimeout is {start} s, so Slurm may give up a job whose prolog needs {needed} s"
        yield Advice(WARN, "limits.batch_start", what, f"in slurm.conf: BatchStartTimeout={max(needed, 60)}")
    if (patience := settings.slurm_timeout) < (wanted := min(message, 100)):
        what = f"MessageTimeout is {message} s, and the gate puts a drain off after {patience:g} s"
        yield Advice(WARN, "limits.message", what, f"in {host.setup.config}: slurm_timeout = {wanted}")
