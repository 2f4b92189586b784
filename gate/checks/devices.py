"""Every device of the profile is there and answers."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile

# The ways of being missing, as a finding's observed.
OFF_THE_BUS, ABSENT, NO_RDMA_PORT = "off-the-bus", "absent", "no-RDMA-port"


def _absence(facts: Facts, device: Device) -> str | None:
    function = facts.functions.get(device.address or "")
    if function and function.dead:
        return OFF_THE_BUS
    if device.address in facts.absent:
        return ABSENT
    return NO_RDMA_PORT if device.key in facts.absent else None


def check_devices(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    if "" in facts.late:
        yield Unknown("device.hung", None, f"out of time at /{facts.late['']}")
    for device in profile.devices:
        name = facts.name(device, profile)
        if absence := _absence(facts, device):
            yield device.finding("device.missing", name, absence, "present")
        elif device.adapter in facts.hung:
            file = facts.hung[device.adapter].rpartition("/")[2]
            yield device.finding("device.hung", name, f"blocked:{file}", "an-answer")
        elif device.adapter in facts.late:
            yield Unknown("device.hung", device.address, f"out of time at /{facts.late[device.adapter]}")
        elif device.address and device.address not in facts.functions:
            yield Unknown("device.missing", device.address, "its PCI function could not be read")
        elif device.port and device.key not in facts.ports:
            yield Unknown("device.missing", device.address, "the RDMA devices could not be listed")


def answering(facts: Facts, devices: list[Device]) -> list[Device]:
    """Those that are worth judging further: one fault is not reported again by every other check."""
    return [device for device in devices if not _absence(facts, device) and device.adapter not in facts.hung]
