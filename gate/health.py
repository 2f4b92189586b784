"""What is too slow to check before each job: the GPU driver, the host's processes, and a site's own checks."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gate.checks.devices import answering
from gate.checks.gpu import check_gpus
from gate.checks.host import check_processes, check_strays, check_versions
from gate.config.setup import Setup
from gate.inspection import Inspection, draining_keys, seen_twice
from gate.model.catalogue import site_check_id
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.health import Drivers, GpuHealth, Processes
from gate.model.ledger import HEALTH
from gate.model.profile import Device, Profile
from gate.model.record import SiteCheck
from gate.model.settings import Settings
from gate.node.host import read_drivers, read_processes
from gate.node.isolation import NoAnswer, in_child
from gate.node.nvml import read_gpus
from gate.node.source import Source
from gate.site_checks import SiteChecks

# With the sysfs deadline, the site's checks and Slurm's time-out, this has to fit into Slurm's 60 s.
NVML_SECONDS = 15
SETTLE_SECONDS = 3.0
# A first reading that takes longer leaves a health check no time for a second.
QUICK_SECONDS = 10.0
_HOST_SECONDS = 5


def read_host(root: str) -> tuple[Processes | None, Drivers]:
    try:
        return in_child(lambda: (read_processes(Source(root)), read_drivers(Source(root))), _HOST_SECONDS)
    except NoAnswer:
        return None, Drivers(None, None)


def nvml_gpus(facts: Facts, profile: Profile, findings: Sequence[Finding]) -> list[Device]:
    """NVML cannot see a GPU that is a guest's, nor one whose lack of a driver is a finding already."""
    hidden = {each.address for each in facts.functions.values() if each.passed_through}
    hidden.update(str(each.device) for each in findings if each.check == "gpu.count")
    return [
        gpu for gpu in answering(facts, list(profile.gpus)) if gpu.may_be_nvidia and gpu.address not in hidden
    ]


def check_health(root: str, inspection: Inspection, nvml_lock: str | None) -> Iterator[Finding | Unknown]:
    facts, profile = inspection.facts, inspection.profile
    gpus = nvml_gpus(facts, profile, inspection.findings)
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


class Slow(NamedTuple):
    results: dict[str, list[Finding | Unknown]]  # by origin
    read_once: list[str]  # the keys of the faults that this run has read, and not found gone


def _read(
    setup: Setup,
    inspection: Inspection,
    health: bool,
    site: SiteChecks,
    site_checks: Sequence[SiteCheck],
    lock: str | None,
) -> dict[str, list[Finding | Unknown]]:
    """The site's checks all start first, and run while the driver is asked."""
    started = [(check, site.start(check)) for check in site_checks]
    results = {HEALTH: list(check_health(setup.root, inspection, lock))} if health else {}
    names = inspection.facts.names(inspection.profile)
    for check, run in started:
        results[site_check_id(check)] = site.finish(check, run, names)
    return results


def read_slow(
    setup: Setup,
    settings: Settings,
    inspection: Inspection,
    health: bool,
    site_checks: Sequence[SiteCheck],
    nvml_lock: str | None,
    read_once: Collection[str] | None = None,
    at_intervals: bool = False,
    keep: bool = False,
) -> Slow:
    """Runs the slow checks, and again those that would drain: a restart or a reset looks like a fault.

    A caller with little time passes its last run's read_once, which then stands in for a slow second reading.
    """
    started, site = time.monotonic(), SiteChecks(setup, settings)
    standing = {
        site_check_id(check): last
        for check in site_checks
        if at_intervals and (last := site.within_interval(check)) is not None
    }
    site_checks = [check for check in site_checks if site_check_id(check) not in standing]
    first = _read(setup, inspection, health, site, site_checks, nvml_lock)
    faults = {origin: keys for origin, found in first.items() if (keys := draining_keys(found, settings))}
    if not faults:
        again = set[str]()
    elif read_once is not None and time.monotonic() - started > QUICK_SECONDS:
        again = set(read_once)
    else:
        time.sleep(SETTLE_SECONDS)
        failed = [check for check in site_checks if site_check_id(check) in faults]
        second = _read(setup, inspection, HEALTH in faults, site, failed, nvml_lock)
        again = {key for found in second.values() for key in draining_keys(found, settings)}
        faults = {origin: keys & again for origin, keys in faults.items()}
    results = {origin: list(seen_twice(found, again, settings)) for origin, found in first.items()}
    for check in site_checks if keep else ():
        site.keep(check, results[site_check_id(check)])
    return Slow({**results, **standing}, sorted(key for keys in faults.values() for key in keys))
