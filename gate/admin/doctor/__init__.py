"""What would make the gate useless or harmful on this host, and the line that fixes it."""

from __future__ import annotations

from gate.admin.doctor import admission, controller, hooks, limits, permissions, storage, sweeping
from gate.admin.doctor.patient import SEVERITIES, Advice, Patient
from gate.config.setup import Setup

_EXAMINATIONS = (
    controller.reach,
    controller.profiles,
    controller.flags,
    hooks.wiring,
    hooks.nvml,
    limits.time_limits,
    permissions.writers,
    storage.state,
    admission.jobs,
    sweeping.tools,
    sweeping.memlock,
    sweeping.last_sweeps,
)


def examine(setup: Setup) -> tuple[Patient, list[Advice]]:
    """Changes nothing. The worst comes first."""
    patient = Patient(setup)
    advice = dict.fromkeys(each for examination in _EXAMINATIONS for each in examination(patient))
    return patient, sorted(advice, key=lambda each: SEVERITIES.index(each.severity))
