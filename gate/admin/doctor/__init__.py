"""What would make the gate useless or harmful on this host, and the line that fixes it."""

from __future__ import annotations

from gate.admin.doctor import (
    admission,
    controller,
    hooks,
    limits,
    permissions,
    remedies,
    site_checks,
    storage,
    sweeping,
)
from gate.admin.doctor.host import SEVERITIES, Advice, Host
from gate.config.setup import Setup

_CHECKS = (
    controller.check_reach,
    controller.check_profiles,
    controller.check_flags,
    hooks.check_wiring,
    hooks.check_nvml,
    site_checks.check_site_checks,
    limits.check_time_limits,
    permissions.check_writers,
    storage.check_state,
    admission.check_jobs,
    sweeping.check_tools,
    sweeping.check_python,
    sweeping.check_memlock,
    remedies.check_remedies,
    sweeping.check_last_sweeps,
    sweeping.check_events,
)


def examine(setup: Setup, one_of_many: bool = False) -> tuple[Host, list[Advice]]:
    """Runs every check, and changes nothing. The worst finding comes first."""
    host = Host(setup, one_of_many)
    advice = dict.fromkeys(each for check in _CHECKS for each in check(host))
    return host, sorted(advice, key=lambda each: SEVERITIES.index(each.severity))
