"""What the kernel has said of the profile's devices: as findings of their own, and beside other findings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gate.model.causes import CAUSES, MODULE_STATES, PLUGGED
from gate.model.facts import Facts, LogEvent
from gate.model.finding import Finding
from gate.model.profile import Device, Profile

# An older message says little about what is wrong today.
_RECENT_SECONDS = 86400


def _owner(address: str, facts: Facts, profile: Profile) -> str | None:
    """The address of the profile's device that a message is about."""
    addresses = {device.address for device in profile.devices if device.address}
    if address.count(":") == 1:  # without a domain
        alike = [each for each in addresses if each.endswith(f":{address}")]
        return alike[0] if len(alike) == 1 else None
    if address in addresses:
        return address

    def shares_card(device: Device) -> bool:
        """A bond's second leg has a function of its own, and a VF's module belongs to its physical function."""
        function = facts.functions.get(device.address or "")
        bonded = device.legs and (device.address or "")[:-2] == address[:-2]
        return bool(bonded or (function and function.physical == address))

    return next((device.address for device in profile.devices if shares_card(device)), None)


def of_profile(events: Iterable[LogEvent], facts: Facts, profile: Profile) -> list[LogEvent]:
    """Those about the profile's devices, each at its device's address, and those about its GPUs' driver."""
    events = list(events)
    owners = {at: _owner(at, facts, profile) for at in {event.address for event in events} if at}
    return [
        event._replace(address=owners.get(event.address) or "")
        for event in events
        if (owners[event.address] if event.address else profile.gpus)
    ]


def in_force(events: Sequence[LogEvent], uptime: float | None) -> list[LogEvent]:
    """Those that can explain a fault that stands: a module's state since it last worked, and what is recent."""
    plugged = {event.address: event.sequence for event in events if event.kind == PLUGGED}
    return [
        event
        for event in events
        if (
            event.sequence > plugged.get(event.address, -1)
            if event.kind in MODULE_STATES
            else event.uptime >= (uptime or 0) - _RECENT_SECONDS
        )
    ]


def check_causes(events: Sequence[LogEvent], facts: Facts, profile: Profile, start: float) -> list[Finding]:
    """One finding for each device and kind. events are of the profile; those before the uptime start only warn."""
    devices = {device.address: device for device in reversed(profile.devices)}
    # The first message names the fault, and later ones its consequences.
    words = {(event.address, event.kind): event.words for event in reversed(events)}
    findings = []
    for (address, kind), last in {(event.address, event.kind): event for event in events}.items():
        check = CAUSES[kind].check
        if not check:
            continue
        if address:
            finding = devices[address].finding(check, facts.name(devices[address], profile), kind, "none")
        else:  # any job can bring a library of its own
            finding = Finding(check, None, "nvidia", kind, "working", "warn")
        severity = "warn" if last.uptime < start else finding.severity
        findings.append(finding._replace(severity=severity, cause=kind, logged=words[address, kind]))
    return findings


def explain(findings: Iterable[Finding], events: Sequence[LogEvent]) -> list[Finding]:
    """Gives each finding the likeliest cause among the events, which are of the profile."""
    latest = {(event.address, event.kind): event for event in events}

    def explained(finding: Finding) -> Finding:
        for kind, cause in CAUSES.items():
            event = latest.get((finding.device or "", kind))
            if event and finding.check in cause.explains and not finding.cause and finding.severity != "info":
                return finding._replace(cause=kind, logged=event.words)
        return finding

    return list(map(explained, findings))


def since(after: int, facts: Facts, profile: Profile) -> list[LogEvent]:
    """The messages of the profile with a sequence number above after, but for those that say all is well."""
    causes = facts.log.causes if facts.log and facts.boot else ()
    return of_profile(
        (each for each in causes if each.sequence > after and each.kind != PLUGGED), facts, profile
    )
