"""Services, limits, versions and the site's own checks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from gate.checks.link import judged_ports
from gate.checks.site_json import MESSAGE_LENGTH, parse_findings
from gate.model.catalogue import site_check_id
from gate.model.errors import GateError
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.health import UNLIMITED, Drivers, GpuHealth, Processes, Result
from gate.model.profile import Profile
from gate.model.record import SiteCheck
from gate.model.text import printable

_WARNING = 1
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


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


def _allowed(versions: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (versions,) if isinstance(versions, str) else versions or ()


def check_versions(drivers: Drivers, facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    if profile.gpudirect and drivers.gpudirect is None:
        yield Unknown("gpu.direct", None, "the driver's kind could not be read")
    elif profile.gpudirect and not drivers.gpudirect:
        yield Finding("gpu.direct", None, None, "unsupported", "peermem-or-dmabuf")
    if profile.driver and not drivers.version:
        yield Unknown("version.driver", None, "the driver's version could not be read")
    elif profile.driver and drivers.version not in (allowed := _allowed(profile.driver)):
        yield Finding("version.driver", None, "nvidia", str(drivers.version), " or ".join(allowed))
    for device, port in judged_ports(facts, profile):
        if device.firmware and not port.firmware:
            yield device.unknown("version.firmware", f"the firmware of {port.name} could not be read")
        elif device.firmware and port.firmware not in (allowed := _allowed(device.firmware)):
            yield device.finding("version.firmware", port.name, str(port.firmware), " or ".join(allowed))


def _by_status(site_check: SiteCheck, result: Result) -> list[Finding | Unknown]:
    """The Nagios convention, with the statuses that the config calls critical."""
    check, status = site_check_id(site_check), result.status
    first_line = (result.output.strip() or result.errors.strip()).partition("\n")[0].strip()
    message = printable(_COLOUR.sub("", first_line)[:MESSAGE_LENGTH]) or f"exit-{status}"
    if status in site_check["critical"] or (result.timed_out and site_check.get("on_timeout") == "fail"):
        return [Finding(check, None, None, message, "ok")]
    if status is not None and status < 0:
        return [Unknown(check, None, f"it was ended by signal {-status}")]
    if status == _WARNING:
        return [Finding(check, None, None, message, "ok", "warn")]
    return [] if status == 0 else [Unknown(check, None, message)]


def _by_json(
    site_check: SiteCheck, result: Result, names: Mapping[str, str | None]
) -> list[Finding | Unknown]:
    """The findings decide, and the status only where there are none."""
    check = site_check_id(site_check)
    try:
        found = parse_findings(check, result.output, names)
    except GateError as error:
        last_line = (result.errors.strip() or result.output.strip()).rpartition("\n")[2].strip()
        ending = f"exit status {result.status}: {last_line[:MESSAGE_LENGTH] or 'no output'}"
        return [Unknown(check, None, printable(f"its output cannot be read: {error} ({ending})"))]
    return found or _by_status(site_check, result._replace(output=""))


def judge_site_check(
    site_check: SiteCheck, result: Result, names: Mapping[str, str | None] | None = None
) -> list[Finding | Unknown]:
    """names has the node's devices by PCI address."""
    if site_check.get("output") == "json" and result.status is not None and result.status >= 0:
        found = _by_json(site_check, result, names or {})
    else:
        found = _by_status(site_check, result)
    steps = tuple(site_check.get("repair", ()))
    return [each._replace(steps=steps) if isinstance(each, Finding) else each for each in found]
