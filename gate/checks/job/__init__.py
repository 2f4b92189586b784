"""The checks of gate job: a task's settings, limits and CPUs against its node."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.job.adapters import check_gids, check_hca
from gate.checks.job.files import check_files
from gate.checks.job.process import check_affinity, check_memlock, check_visible
from gate.checks.job.settings import check_debug, check_transport
from gate.checks.job.usage import Usage
from gate.model.finding import Finding, Unknown

_NCCL_CHECKS = (check_transport, check_hca, check_gids, check_debug, check_files)
_PROCESS_CHECKS = (check_visible, check_memlock, check_affinity)


def check_job(usage: Usage) -> Iterator[Finding | Unknown]:
    for check in _PROCESS_CHECKS if usage.cpu_only else _PROCESS_CHECKS + _NCCL_CHECKS:
        yield from check(usage)
