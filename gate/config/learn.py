"""Learns a profile from a survey of one node. Where like devices differ, the better one is the norm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from gate.config.link_figures import by_capability, learn_links
from gate.config.pairing import data_direct_functions, with_data_direct, with_rails
from gate.config.remarks import describe
from gate.config.roles import assign_roles, gpus_of, with_unbound
from gate.model.facts import IPV4_MAPPED, Facts, Function, Port
from gate.model.health import Drivers, GpuHealth, Processes
from gate.model.profile import Device, Profile
from gate.model.topology import place

T = TypeVar("T")
LEARNED_SERVICES = ("nv-fabricmanager", "nvidia-imex", "nvlsm")
# A card that no process has open can rest at full speed, and slow down once a job holds it idle.
# Only modules, which have this many NVLinks or more, are trusted to stay as they were seen.
_MODULE_NVLINKS = 6


def _commonest(values: Iterable[T | None]) -> T | None:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=None)


def _at(survey: Facts, role: str, address: str | None) -> Device:
    function = survey.functions.get(address or "")
    return Device(role, address, function.id, place(function)) if function else Device(role)


def _bound(survey: Facts, role: str, functions: list[Function]) -> tuple[list[Device], list[str]]:
    """GPUs or Data Direct functions, each with its links and the driver that its model has."""
    links, notes = learn_links(survey, functions, gpus=role == "gpu")

    def driver(function: Function) -> str | None:
        alike = (each.driver for each in functions if each.id == function.id and not each.passed_through)
        return None if function.passed_through else _commonest(alike)

    return [
        _at(survey, role, each.address)._replace(links=links.get(each.address, ()), bound_to=driver(each))
        for each in functions
    ], notes


def _needs_gid(port: Port, alike: list[Port]) -> bool:
    """Sites do leave ports without an address. One that cannot be asked needs it if all the others have it."""
    if port.gid is not None or not port.rdma:
        return bool(port.gid)
    return not any(other.gid == "" for other in alike)


def _port(survey: Facts, port: Port, role: str, alike: list[Port]) -> Device:
    device = _at(survey, role, port.address)._replace(
        address=port.address, port=port.number, netdev=port.parent, rdma=port.rdma
    )
    if not device.adapter:
        device = device._replace(name=port.name)
    if role == "unused":
        return device
    rate = max(other.rate or 0 for other in alike) or None
    function, gid = survey.functions.get(port.address or ""), _needs_gid(port, alike)
    # Nobody has configured a port that has no address, so its MTU is no measure for the others, nor theirs for it.
    configured = [other for other in alike if other.gid != ""] if gid else [o for o in alike if not o.gid]
    return device._replace(
        link_layer=_commonest(other.link_layer for other in alike),
        rate=rate,
        lanes=_commonest(other.lanes for other in alike if other.rate == rate),
        mtu=max(other.mtu or 0 for other in configured) or None,
        gid=gid,
        gid_index=port.gid_index if role == "rail" else None,
        ipv6=role == "rail" and not (port.gid or IPV4_MAPPED).startswith(IPV4_MAPPED),
        virtual=bool(function and function.virtual),
        legs=max(len(other.legs or ()) for other in alike),
        firmware=_commonest(other.firmware for other in alike) if role == "rail" else None,
    )


def _ports(survey: Facts) -> tuple[list[Device], list[str]]:
    roles, notes = assign_roles(survey)
    ports = [port for port in with_unbound(survey) if port.key in roles]
    rails = [port for port in ports if roles[port.key] == "rail"]
    adapters = [
        survey.functions[port.address]
        for port in rails
        if port.address in survey.functions and not port.parent
    ]
    links, remarks = learn_links(survey, adapters, gpus=False)
    devices = [
        _port(survey, port, "rail", rails)._replace(rail=str(label), links=links.get(port.address or "", ()))
        for label, port in enumerate(rails)
    ]
    bare = [
        port
        for port, rail in zip(rails, devices)
        if rail.link_layer == "Ethernet" and rail.rdma and not rail.gid
    ]
    if bare and len(bare) == len(rails):
        notes.append("No rail has a routable RoCE v2 GID, so the profile does not ask for one.")
    elif bare:
        notes.append(
            f"No IP address, so the profile asks for no routable RoCE v2 GID: {', '.join(map(describe, bare))}. "
            "If one should have an address, restore it and run gate init again."
        )
    devices, unpaired = with_data_direct(survey, devices)
    if rails and not any(port.active for port in rails):
        notes.append("No rail is active, so their rate is not learned. Run gate init again once they are.")
    devices += [_port(survey, port, roles[port.key], [port]) for port in ports if port not in rails]
    return devices, notes + remarks + unpaired


def learn(survey: Facts, layout: dict[str, Function] | None = None) -> tuple[Profile, list[str]]:
    """The profile, and what the admin should confirm. layout is a cloud's own account of a flat guest."""
    ports, notes = _ports(survey)
    rails = [port for port in ports if port.role == "rail"]
    gpus, of_gpus = _bound(survey, "gpu", gpus_of(survey))
    data_direct, of_data_direct = _bound(survey, "dma", data_direct_functions(survey))
    places = {survey.verbs.get(survey.ports[rail.key].name) for rail in rails if rail.key in survey.ports}
    acs = "ignore" if survey.guest else "on" if data_direct else "off"
    profile = Profile(
        "",
        gpus=tuple(with_rails(survey, gpus, rails, layout or {})),
        ports=tuple(ports),
        acs=acs,
        data_direct=tuple(data_direct),
        verbs=next((place for place in ("dev", "sysfs") if place in places), None),
    )
    return profile, notes + of_gpus + of_data_direct


def self_evident(survey: Facts) -> Profile:
    """For a node in no profile: like ports agree, and a link runs at what both its ends can do."""
    profile, _ = learn(survey)
    slots: dict[str | None, set[str]] = {}
    for port in survey.ports.values():
        slots.setdefault(port.card, set()).add((port.address or "")[:-2])

    addressed = 2 * sum(rail.gid for rail in profile.rails) >= len(profile.rails)

    def plain(device: Device) -> Device:
        card = survey.ports[device.key].card if device.key in survey.ports else None
        # A Socket Direct card is x16 silicon on two x8 links.
        halved = card and len(slots[card]) == 2 and device.links[:1] and device.links[0][1] == 8
        if device.links and not halved:
            links = by_capability(survey, survey.functions[str(device.address)], device.links)
            device = device._replace(links=links)
        gid = device.gid or (device.role == "rail" and addressed)
        return device._replace(firmware=None, gid=gid, gid_index=None)

    return profile._replace(gpus=tuple(map(plain, profile.gpus)), ports=tuple(map(plain, profile.ports)))


def _holds_speed(survey: Facts, gpu: Device, health: GpuHealth) -> bool:
    """The survey counts as well as NVML's word, because opening a GPU can itself wake its link."""
    at_full_speed = bool(gpu.links) and survey.functions[str(gpu.address)].speed == gpu.links[0][0]
    idle = health.busy is False and not health.pids
    return (
        at_full_speed
        and idle
        and (health.nvlinks or 0) >= _MODULE_NVLINKS
        and health.generation is not None
        and health.generation == health.max_generation
    )


def with_health(
    profile: Profile, survey: Facts, gpus: dict[str, GpuHealth], processes: Processes | None, drivers: Drivers
) -> Profile:
    """Adds what only the driver and the process table tell."""
    health = {gpu: gpus.get(str(gpu.address), GpuHealth()) for gpu in profile.gpus}
    counts = [each.nvlinks or 0 for each in health.values()]
    # Cards are bridged in pairs, and some may have no bridge by design.
    usual = max(counts, default=0) if all(counts) or 2 * counts.count(max(counts)) > len(counts) else 0
    return profile._replace(
        gpus=tuple(gpu._replace(nvlinks=usual or each.nvlinks or None) for gpu, each in health.items()),
        gpus_hold_speed=bool(health) and all(_holds_speed(survey, *pair) for pair in health.items()),
        gpudirect=bool(profile.gpus and profile.rails and drivers.gpudirect),
        driver=drivers.version if profile.gpus else None,
        services=tuple(
            name for name in LEARNED_SERVICES if processes and profile.gpus and processes.runs(name)
        ),
    )
