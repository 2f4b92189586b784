"""What is too slow to check before each job: the GPU driver, the host's processes, and a site's own checks."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

from gate.checks.devices import answering
from gate.checks.gpu import check_gpus
from gate.checks.host import check_processes, check_strays, check_versions
from gate.checks.site import judge_site_check
from gate.config.setup import Setup
from gate.inspection import Inspection
from gate.model.catalogue import SITE_PREFIX, describe
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.health import Drivers, GpuHealth, Processes
from gate.model.ledger import HEALTH
from gate.node.host import read_drivers, read_processes
from gate.node.isolation import NoAnswer, in_child
from gate.node.nvml import read_gpus
from gate.node.programs import Started, site_environment
from gate.node.source import Source

# With the sysfs deadline, the site's checks and Slurm's time-out, this has to fit into Slurm's 60 s.
NVML_SECONDS = 15
SETTLE_SECONDS = 3.0
_HOST_SECONDS = 5
_NVIDIA = "10de"


def read_host(root: str) -> tuple[Processes | None, Drivers]:
    try:
        return in_child(lambda: (read_processes(Source(root)), read_drivers(Source(root))), _HOST_SECONDS)
    except NoAnswer:
        return None, Drivers(None, None)


def check_health(root: str, inspection: Inspection, nvml_lock: str | None) -> Iterator[Finding | Unknown]:
    facts, profile = inspection.facts, inspection.profile
    gpus = [gpu for gpu in answering(facts, list(profile.gpus)) if (gpu.id or _NVIDIA).startswith(_NVIDIA)]
    found: dict[str, GpuHealth] | str = {}
    if gpus:
        found = read_gpus(root, [str(gpu.address) for gpu in gpus], NVML_SECONDS, nvml_lock)
        yield from check_gpus(gpus, found, facts, profile)
    if profile.devices or profile.services:
        processes, drivers = read_host(root)
        yield from check_processes(processes, profile)
        yield from check_versions(drivers, facts, profile)
        if processes and not isinstance(found, str):
            yield from check_strays(processes, found, facts, profile)


def _confirmed_health(setup: Setup, inspection: Inspection, nvml_lock: str | None) -> list[Finding | Unknown]:
    """A service that is being restarted, or a GPU that is being reset, looks like a fault for a moment."""
    started = time.monotonic()
    first = list(check_health(setup.root, inspection, nvml_lock))
    faults = [each for each in first if isinstance(each, Finding) and describe(each.check).level in DRAINING]
    # A driver that is this slow has no time for a second reading.
    if not faults or time.monotonic() - started > _HOST_SECONDS:
        return first
    time.sleep(SETTLE_SECONDS)
    again = {
        each.key for each in check_health(setup.root, inspection, nvml_lock) if isinstance(each, Finding)
    }
    return [
        each.seen_once() if isinstance(each, Finding) and each in faults and each.key not in again else each
        for each in first
    ]


def check_slow(
    setup: Setup,
    inspection: Inspection,
    health: bool,
    site_checks: Sequence[dict[str, Any]],
    nvml_lock: str | None,
) -> dict[str, list[Finding | Unknown]]:
    """The results by origin. The site's checks all start first, and run while the driver is asked."""
    started = [
        (check, Started(check["command"], check["deadline"], site_environment(setup.node)))
        for check in site_checks
    ]
    results = {HEALTH: _confirmed_health(setup, inspection, nvml_lock)} if health else {}
    for check, program in started:
        results[SITE_PREFIX + check["name"]] = judge_site_check(check, program.wait())
    return results
