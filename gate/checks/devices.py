"""Every device of the profile is there, answers, and can be opened by a job."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.catalogue import NO_DEVICE_FILE, NO_VERBS
from gate.model.facts import Facts, Function
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile

# The ways of being missing, as a finding's observed.
OFF_THE_BUS, ABSENT, NO_RDMA_PORT = "off-the-bus", "absent", "no-RDMA-port"
NO_NETDEV, NO_VF, NO_DRIVER = "no-netdev", "no-VF", "no-driver"
# A node that is still booting shows these, and slurmd may start before they pass.
UNTIL_BOOTED = (NO_NETDEV, NO_VF, NO_DRIVER, NO_VERBS, NO_DEVICE_FILE)
_VERBS_PLACES = ("", "sysfs", "dev")
# They take an NVIDIA GPU, and CUDA cannot use it.
_DRIVERS_WITHOUT_CUDA = ("nouveau", "NovaCore", "nova-core", "nova_core")


def _absence(facts: Facts, device: Device) -> str | None:
    function = facts.functions.get(device.address or "")
    if function and function.dead:
        return OFF_THE_BUS
    if device.address in facts.absent:
        return ABSENT
    if device.key in facts.absent:
        return NO_RDMA_PORT if device.rdma else NO_NETDEV
    return None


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
            yield device.unknown("device.hung", f"out of time at /{facts.late[device.adapter]}")
        elif device.address and device.address not in facts.functions:
            yield device.unknown("device.missing", "its PCI function could not be read")
        elif device.port and device.key not in facts.ports:
            kind = "RDMA devices" if device.rdma else "netdevs"
            yield device.unknown("device.missing", f"the {kind} could not be listed")


def _has_driver(function: Function) -> bool:
    return bool(function.driver) and not function.passed_through


def check_drivers(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    """A GPU or Data Direct function needs a driver if the profile says so, or another of its model has one."""
    for device in (*profile.gpus, *profile.data_direct):
        function = facts.endpoint(device)
        if not function or (function.driver and function.driver not in _DRIVERS_WITHOUT_CUDA):
            continue
        alike = (
            each.driver for each in facts.functions.values() if each.id == function.id and _has_driver(each)
        )
        wanted = device.bound_to or next((name for name in alike if name not in _DRIVERS_WITHOUT_CUDA), None)
        check = "gpu.count" if device.role == "gpu" else "device.missing"
        if wanted and function.driver is None:
            yield device.unknown(check, f"{wanted} is being loaded or unloaded, or could not be asked")
        elif wanted and function.driver != wanted:
            yield device.finding(check, facts.name(device, profile), function.driver or NO_DRIVER, wanted)


def check_verbs(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    """A rail needs a verbs device as the profile says, or as the best rail of its model has one."""
    rails = [(rail, facts.ports[rail.key].name) for rail in profile.rdma_rails if rail.key in facts.ports]
    best: dict[str | None, int] = {}
    for rail, name in rails:
        best[rail.id] = max(best.get(rail.id, 0), _VERBS_PLACES.index(facts.verbs.get(name, "")))
    for rail, name in rails:
        wanted, place = max(best[rail.id], _VERBS_PLACES.index(profile.verbs or "")), facts.verbs.get(name)
        if wanted and place is None:
            yield rail.unknown("device.missing", f"the verbs device of {name} could not be told")
        elif _VERBS_PLACES.index(place or "") < wanted and answering(facts, [rail]):
            yield rail.finding("device.missing", name, NO_DEVICE_FILE if place else NO_VERBS, "present")


def answering(facts: Facts, devices: list[Device]) -> list[Device]:
    """Those that are worth judging further: one fault is not reported again by every other check."""
    return [device for device in devices if not _absence(facts, device) and device.adapter not in facts.hung]
