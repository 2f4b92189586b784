"""Follows a profile's devices to new PCI addresses, as after a BIOS update."""

from __future__ import annotations

from collections import defaultdict

from gate.model.facts import Facts, Function
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.topology import is_gpu, place

_NETWORK_CLASSES = (0x02, 0x0C)


def _kind(function: Function) -> str | None:
    if function.class_code is None or function.id is None:
        return None
    if is_gpu(function.id[:4], function.class_code):
        return "gpu"
    return "adapter" if function.class_code >> 16 in _NETWORK_CLASSES else "neither"


def _kind_wanted(device: Device) -> str:
    return "gpu" if device.role == "gpu" else "adapter"


def _numbers(address: str) -> tuple[int, ...]:
    return tuple(int(part, 16) for part in address.replace(".", ":").split(":"))


def _gap(a: str, b: str) -> tuple[int, ...]:
    domain, bus, *rest = (abs(x - y) for x, y in zip(_numbers(a), _numbers(b)))
    return (domain + bus, *rest)


def _pair_up(expected: list[str], found: list[str]) -> dict[str, str]:
    """Renumbering keeps the order. With one gone or added, each takes the nearest address that is left."""
    if len(expected) == len(found):
        return dict(zip(sorted(expected, key=_numbers), sorted(found, key=_numbers)))
    pairs: dict[str, str] = {}
    for _, old, new in sorted((_gap(old, new), old, new) for old in expected for new in found):
        if old not in pairs and new not in pairs.values():
            pairs[old] = new
    return pairs


def _new_addresses(survey: Facts, devices: dict[str, Device]) -> dict[str, str]:
    alike: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for address, device in devices.items():
        alike[_kind_wanted(device), device.id, device.place].append(address)
    with_ports = {port.address for port in survey.ports.values()}
    moves: dict[str, str] = {}
    for (kind, id, position), addresses in alike.items():
        found = [
            function.address
            for function in survey.functions.values()
            if _kind(function) == kind
            and (id == function.id if id else kind == "gpu" or function.address in with_ports)
            and position in (place(function), None)
            and function.address not in moves.values()
        ]
        # A profile that gives no ids may leave like devices out, and a spare must not stand in for a dead one.
        if id or len(found) == len(addresses):
            moves.update(_pair_up(addresses, found))
    for address, device in devices.items():
        there = survey.functions.get(address)
        if there and address not in moves.values() and _kind(there) in (_kind_wanted(device), None):
            moves.setdefault(address, address)
    return moves


def _gone(survey: Facts, profile: Profile, device: Device) -> Finding | Unknown:
    if survey.failure or any(function.id is None for function in survey.functions.values()):
        return Unknown("device.missing", device.address, "not at its address, and the search for it failed")
    return device.finding("device.missing", survey.name(device, profile), "absent", "present")


def follow_devices(survey: Facts, profile: Profile) -> tuple[Profile, list[Finding | Unknown]]:
    """The profile at today's addresses and without the devices that are nowhere, and what changed."""
    moves = _new_addresses(survey, {d.address: d for d in (*profile.gpus, *profile.ports) if d.address})
    changes: list[Finding | Unknown] = []

    def follow(devices: tuple[Device, ...]) -> tuple[Device, ...]:
        followed = []
        for device in devices:
            if device.role == "gpu":  # its number stays, whichever others are gone
                device = device._replace(name=survey.name(device, profile))
            if device.address in survey.hung or device.address in survey.late:
                moves.setdefault(device.address, device.address)
            if device.address and device.address not in moves:
                changes.extend([] if device.role == "unused" else [_gone(survey, profile, device)])
                continue
            moved = device._replace(address=moves.get(device.address or ""))
            there = survey.functions.get(moved.address or "")
            if moved.address != device.address:
                changes.append(moved.finding("profile.stale", None, str(moved.address), str(device.address)))
            elif there and device.id and there.id not in (device.id, None):
                changes.append(moved.finding("profile.stale", None, str(there.id), device.id))
            followed.append(moved)
        return tuple(followed)

    return profile._replace(gpus=follow(profile.gpus), ports=follow(profile.ports)), changes
