"""Follows a profile's devices to new PCI addresses, as after a BIOS update."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from gate.checks.devices import ABSENT, NO_VF
from gate.model.facts import Facts, Function
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.topology import DATA_DIRECT, is_address, is_gpu, place

_NETWORK_CLASSES = (0x02, 0x0C)


def _kind(function: Function) -> str | None:
    if function.class_code is None or function.id is None:
        return None
    if is_gpu(function.id[:4], function.class_code):
        return "gpu"
    if function.id == DATA_DIRECT:
        return "dma"
    return "adapter" if function.class_code >> 16 in _NETWORK_CLASSES else "neither"


def _kind_wanted(device: Device) -> str:
    return device.role if device.role in ("gpu", "dma") else "adapter"


def _number(address: str) -> int:
    domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
    return domain << 16 | bus << 8 | slot << 3 | function


def _lookalikes(survey: Facts, devices: dict[str, Device]) -> list[tuple[list[str], list[str]]]:
    """For each model and place, the profile's addresses and the machine's, both in order."""
    alike: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for address, device in devices.items():
        alike[_kind_wanted(device), device.id, device.place].append(address)
    with_ports = {port.address for port in survey.ports.values()}
    groups = []
    for (kind, id, position), expected in alike.items():
        found = [
            function.address
            for function in survey.functions.values()
            if _kind(function) == kind
            and (id == function.id if id else kind == "gpu" or function.address in with_ports)
            and position in (place(function), None)
        ]
        # A profile that gives no ids may leave like devices out, and a spare must not stand in for a dead one.
        if id or len(found) == len(expected):
            groups.append((sorted(expected, key=_number), sorted(found, key=_number)))
    return groups


def _pair_up(ranked: Iterable[tuple[str, str]], moves: dict[str, str]) -> None:
    for old, new in ranked:
        if old not in moves and new not in moves.values():
            moves[old] = new


def _renumbered(groups: list[tuple[list[str], list[str]]]) -> dict[str, str]:
    """Renumbering keeps the order. Where one is gone or added, each has moved as its neighbours have."""
    moves: dict[str, str] = {}
    for expected, found in groups:
        _pair_up(zip(expected, found) if len(expected) == len(found) else (), moves)
    pairs = [(old, new) for expected, found in groups for old in expected for new in found]
    shifts = {_number(old): _number(new) - _number(old) for old, new in moves.items()}
    if pairs and not shifts:
        votes = Counter(_number(new) - _number(old) for old, new in pairs)
        shifts = {0: max(votes, key=lambda shift: (votes[shift], -abs(shift)))}

    def surprise(pair: tuple[str, str]) -> int:
        old, new = map(_number, pair)
        return abs(new - old - shifts[min(shifts, key=lambda neighbour: abs(neighbour - old))])

    _pair_up(sorted((pair for pair in pairs if pair[0] not in moves), key=surprise), moves)
    return moves


def _reshuffled(
    survey: Facts, devices: dict[str, Device], groups: list[tuple[list[str], list[str]]]
) -> dict[str, str]:
    """A hypervisor may hand out addresses in any order, so only the link layer tells like adapters apart."""
    layers = {port.address: port.link_layer for port in survey.ports.values()}
    pairs = [(old, new) for expected, found in groups for old in expected for new in found]
    moves: dict[str, str] = {}
    _pair_up(sorted(pairs, key=lambda p: (devices[p[0]].link_layer != layers.get(p[1]), p[0] != p[1])), moves)
    return moves


def _is_flat(survey: Facts) -> bool:
    return all(len(function.chain) == 1 for function in survey.functions.values())


def _new_addresses(survey: Facts, devices: dict[str, Device]) -> dict[str, str]:
    groups = _lookalikes(survey, devices)
    if _is_flat(survey):
        moves = _reshuffled(survey, devices, groups)
    else:
        moves = _renumbered(groups)
        unmoved = {address: address for expected, found in groups for address in expected if address in found}
        numbers = [_number(moves[old]) for old in sorted(moves, key=_number)]
        # On a machine that is mostly as it was, a device that would have to overtake others is a stranger.
        if 2 * len(unmoved) > len(devices) and numbers != sorted(numbers):
            moves = unmoved
    for address, device in devices.items():
        there = survey.functions.get(address)
        if there and address not in moves.values() and _kind(there) in (_kind_wanted(device), None):
            moves.setdefault(address, address)
    return moves


def _gone(survey: Facts, profile: Profile, device: Device) -> Finding | Unknown:
    unread = any(is_address(name) and name not in survey.functions for name in survey.late)
    if survey.failure or unread or any(function.id is None for function in survey.functions.values()):
        return device.unknown("device.missing", "not at its address, and the search for it failed")
    observed = NO_VF if device.virtual else ABSENT
    return device.finding("device.missing", survey.name(device, profile), observed, "present")


def follow_devices(survey: Facts, profile: Profile) -> tuple[Profile, list[Finding | Unknown]]:
    """The profile at today's addresses and without the devices that are nowhere, and what changed."""
    listed = (*profile.gpus, *profile.ports, *profile.data_direct)
    moves = _new_addresses(survey, {device.address: device for device in listed if device.address})
    changes: list[Finding | Unknown] = []

    def follow(devices: tuple[Device, ...]) -> tuple[Device, ...]:
        followed = []
        for device in devices:
            if device.role == "gpu":  # its number stays, whichever others are gone
                device = device._replace(name=survey.name(device, profile))
            if device.address and device.address not in moves:
                changes.extend([] if device.role == "unused" else [_gone(survey, profile, device)])
                continue
            moved = device._replace(
                address=moves.get(device.address or ""), data_direct=moves.get(device.data_direct or "")
            )
            there = survey.functions.get(moved.address or "")
            if moved.address != device.address:
                changes.append(moved.finding("profile.stale", None, str(moved.address), str(device.address)))
            elif there and device.id and there.id not in (device.id, None):
                changes.append(moved.finding("profile.stale", None, str(there.id), device.id))
            followed.append(moved)
        return tuple(followed)

    today = profile._replace(
        gpus=follow(profile.gpus), ports=follow(profile.ports), data_direct=follow(profile.data_direct)
    )
    # After a reshuffle nobody knows which rail is whose, and a rail that is gone has its own finding.
    reshuffled = _is_flat(survey) and any(old != new for old, new in moves.items())
    short = len(today.rails) < len(profile.rails)
    gpus = (g._replace(locality="SYS") if reshuffled or (short and not g.rail) else g for g in today.gpus)
    return today._replace(gpus=tuple(gpus)), changes
