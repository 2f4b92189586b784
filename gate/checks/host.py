"""Services, limits, versions and the site's own checks."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.link import judged_ports
from gate.model.catalogue import SITE_PREFIX
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.health import UNLIMITED, Drivers, GpuHealth, Processes, Result
from gate.model.profile import Profile
from gate.model.record import SiteCheck
from gate.model.text import printable

_WARNING = 1
_MESSAGE_LENGTH = 200


def check_processes(processes: Processes | None, profile: Profile) -> Iterator[Finding | Unknown]:
    for service in profile.services:
        if processes is None:
            yield Unknown(
                "host.service", None, "the host's processes cannot be listed, as in a job under CLONE_NEWPID"
            )
        elif not processes.runs(service):
            yield Finding("host.service", None, service, "stopped", "running")
    if profile.rails and (processes is None or processes.memlock is None):
        yield Unknown("host.memlock", None, "slurmd's limits could not be read")
    elif profile.rails and processes and processes.memlock != UNLIMITED:
        yield Finding("host.memlock", None, "slurmd", f"{(processes.memlock or 0) >> 10}KiB", "unlimited")


def check_strays(
    processes: Processes, gpus: dict[str, GpuHealth], facts: Facts, profile: Profile
) -> Iterator[Finding]:
    for gpu in profile.gpus:
        holders = gpus.get(str(gpu.address), GpuHealth()).pids
        if strays := sorted(set(holders).intersection(processes.strays)):
            yield gpu.finding(
                "gpu.stray", facts.name(gpu, profile), f"pid:{','.join(map(str, strays[:8]))}", "none"
            )


def check_versions(drivers: Drivers, facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    if profile.gpudirect and drivers.gpudirect is None:
        yield Unknown("gpu.direct", None, "the driver's kind could not be read")
    elif profile.gpudirect and not drivers.gpudirect:
        yield Finding("gpu.direct", None, None, "unsupported", "peermem-or-dmabuf")
    if profile.driver and not drivers.version:
        yield Unknown("version.driver", None, "the driver's version could not be read")
    elif profile.driver and drivers.version != profile.driver:
        yield Finding("version.driver", None, "nvidia", str(drivers.version), profile.driver)
    for device, port in judged_ports(facts, profile):
        if device.firmware and not port.firmware:
            yield device.unknown("version.firmware", f"the firmware of {port.name} could not be read")
        elif device.firmware and port.firmware != device.firmware:
            yield device.finding("version.firmware", port.name, str(port.firmware), device.firmware)


def judge_site_check(site_check: SiteCheck, result: Result) -> list[Finding | Unknown]:
    """Reads the result of a site's own check by the Nagios convention."""
    check = SITE_PREFIX + site_check["name"]
    first_line = (result.output.strip() or result.errors.strip()).partition("\n")[0]
    message = printable(first_line[:_MESSAGE_LENGTH]) or f"exit-{result.status}"
    if result.status in site_check["critical"]:
        return [Finding(check, None, None, message, "ok")]
    if result.status == _WARNING:
        return [Finding(check, None, None, message, "ok", "warn")]
    return [] if result.status == 0 else [Unknown(check, None, message)]
