"""Learns a profile from a survey of one node. Where like devices differ, the better one is the norm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from gate.config.link_figures import by_capability, learn_links
from gate.config.roles import assign_roles, gpus_of, with_unbound
from gate.model.facts import Facts, Function, Port
from gate.model.health import Drivers, GpuHealth, Processes
from gate.model.profile import Device, Profile
from gate.model.topology import NEAR, PATH_CLASSES, distance, place
from gate.node.pci import DATA_DIRECT

T = TypeVar("T")
LEARNED_SERVICES = ("nv-fabricmanager",)
# With this share of the GPUs beside a rail, the others are misplaced and not wired so by design.
_MOSTLY = 0.75
# A card that no process has open can rest at full speed, and slow down once a job holds it idle.
# Only modules, which have this many NVLinks or more, are trusted to stay as they were seen.
_MODULE_NVLINKS = 6


def _commonest(values: Iterable[T | None]) -> T | None:
    counts = Counter(filter(None, values))
    return max(counts, key=counts.__getitem__, default=None)


def _at(survey: Facts, role: str, address: str | None) -> Device:
    function = survey.functions.get(address or "")
    return Device(role, address, function.id, place(function)) if function else Device(role)


def _port(survey: Facts, port: Port, role: str, alike: list[Port]) -> Device:
    device = _at(survey, role, port.address)._replace(
        address=port.address, port=port.number, netdev=port.parent
    )
    if not device.adapter:
        device = device._replace(name=port.name)
    if role == "unused":
        return device
    rate = max(other.rate or 0 for other in alike) or None
    up = [other for other in alike if other.active]
    return device._replace(
        link_layer=_commonest(other.link_layer for other in alike),
        rate=rate,
        lanes=_commonest(other.lanes for other in alike if other.rate == rate),
        mtu=max(other.mtu or 0 for other in alike) or None,
        gid=any(other.gid for other in alike) or all(other.gid is None for other in up),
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
    if any(rail.link_layer == "Ethernet" and not rail.gid for rail in devices):
        notes.append("No rail has a routable RoCE v2 GID, so the profile does not ask for one.")
    if rails and not any(port.active for port in rails):
        notes.append("No rail is active, so their rate is not learned. Run gate init again once they are.")
    devices += [_port(survey, port, roles[port.key], [port]) for port in ports if port not in rails]
    return devices, notes + remarks


def _with_rails(
    survey: Facts, gpus: list[Device], rails: list[Device], layout: dict[str, Function]
) -> list[Device]:
    """Gives each GPU the nearest rail that the fewest others have."""
    rails = [rail for rail in rails if rail.address in survey.functions]
    if not rails:
        return gpus
    tree = layout if all(device.address in layout for device in (*gpus, *rails)) else survey.functions

    def apart(gpu: Device, rail: Device, where: dict[str, Function] = tree) -> int:
        return distance(where[str(gpu.address)], where[str(rail.address)])

    def aside(rail: Device) -> bool:
        """Of two equally near rails, one in an unusual place may belong to another GPU."""
        return len(rails) == len(gpus) and [other.place for other in rails].count(rail.place) == 1

    nearest = {gpu: min(apart(gpu, rail) for rail in rails) for gpu in gpus}
    switched = sum(steps <= NEAR for steps in nearest.values()) >= _MOSTLY * len(gpus)
    load: Counter[Device] = Counter()
    paired = {}
    for gpu in sorted(gpus, key=nearest.__getitem__):
        # With no rail left over, the GPU has none of its own, which no profile can put right.
        free = [rail for rail in rails if not load[rail] and len(rails) % len(gpus) == 0]
        misplaced = switched and nearest[gpu] > NEAR and bool(free)
        rail = min(free if misplaced else rails, key=lambda rail: (apart(gpu, rail), load[rail], aside(rail)))
        load[rail] += 1
        steps = NEAR if misplaced and tree is not layout else apart(gpu, rail, survey.functions)
        paired[gpu] = gpu._replace(rail=rail.rail, locality=PATH_CLASSES[max(steps, NEAR)])
    return [paired[gpu] for gpu in gpus]


def learn(survey: Facts, layout: dict[str, Function] | None = None) -> tuple[Profile, list[str]]:
    """The profile, and what the admin should confirm. layout is a cloud's own account of a flat guest."""
    ports, notes = _ports(survey)
    endpoints = gpus_of(survey)
    links, remarks = learn_links(survey, endpoints, gpus=True)
    gpus = [_at(survey, "gpu", gpu.address)._replace(links=links.get(gpu.address, ())) for gpu in endpoints]
    gpus = _with_rails(survey, gpus, [port for port in ports if port.role == "rail"], layout or {})
    data_direct = any(function.id == DATA_DIRECT for function in survey.functions.values())
    acs = "ignore" if survey.guest else "on" if data_direct else "off"
    return Profile("", "", tuple(gpus), tuple(ports), acs), notes + remarks


def self_evident(survey: Facts) -> Profile:
    """For a node in no profile: like ports agree, and a link runs at what both its ends can do."""
    profile, _ = learn(survey)
    slots: dict[str | None, set[str]] = {}
    for port in survey.ports.values():
        slots.setdefault(port.card, set()).add((port.address or "")[:-2])

    def plain(device: Device) -> Device:
        card = survey.ports[device.key].card if device.key in survey.ports else None
        # A Socket Direct card is x16 silicon on two x8 links.
        halved = card and len(slots[card]) == 2 and device.links[:1] and device.links[0][1] == 8
        if device.links and not halved:
            links = by_capability(survey, survey.functions[str(device.address)], device.links)
            device = device._replace(links=links)
        return device._replace(firmware=None)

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
