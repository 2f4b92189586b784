"""fabric.plan: the cables differ from the site's plan."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding, Place
from gate.fabric.hosts import device_name, host_name, rail_name
from gate.fabric.labels import blade, chassis, port_label
from gate.fabric.map import Adapter, End, Port
from gate.fabric.plan_file import PlannedCable, PlannedEnd
from gate.model.errors import GateError
from gate.model.finding import Unknown
from gate.model.text import counted

CHECK = "fabric.plan"
_BLADE = re.compile(r"blade (\d{1,3})_port (\d)/(\d{1,3})")
_MOST_PORTS = 255


class _Socket(NamedTuple):
    """A port of a switch or of a host, spelt alike for the plan and for the map."""

    device: str
    port: str


class _Found(NamedTuple):
    """One end of a cable of the map."""

    socket: _Socket | None  # None if its name is not its own
    text: str
    place: Place | None = None
    node: str | None = None


class _Cabling:
    """The map, by the names that a plan uses."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.far: dict[_Socket, _Found] = {}
        self.cables: list[tuple[_Found, _Found]] = []
        self.chips: dict[tuple[str, tuple[str, int] | None], list[str]] = defaultdict(list)
        for switch in design.fabric.switches.values():
            self.chips[chassis(switch).lower(), blade(switch)].append(switch.id)
        self.switches = {name for name, _ in self.chips}
        self.hosts = {name.lower(): name for name in design.hosts.cables}
        unnamed = {link.end for link in design.hosts.unnamed}
        for link in design.fabric.host_links:
            self._add(self._port(link.end), _adapter(link.adapter, link.end not in unnamed))
        for trunk in design.fabric.switch_links:
            self._add(self._port(trunk.a), self._port(trunk.b))

    def _add(self, a: _Found, b: _Found) -> None:
        self.cables.append((a, b))
        self.far.update({near.socket: far for near, far in ((a, b), (b, a)) if near.socket})

    def _port(self, end: End) -> _Found:
        switch, place = self.design.fabric.switches[end.switch], self.design.labels.place(*end)
        name = chassis(switch).lower()
        unique = len(self.chips[name, blade(switch)]) == 1
        return _Found(
            _Socket(name, f"{blade(switch)} {end.port}".lower()) if unique else None, str(place), place
        )

    def planned(self, end: PlannedEnd) -> _Found:
        """The end as the map would have it."""
        device, port = end.device.lower(), end.port.lower()
        if device not in self.switches and (device in self.hosts or port.startswith(f"{device} ")):
            name = end.port[len(device) + 1 :] if port.startswith(f"{device} ") else end.port
            return _adapter(Adapter("", description=f"{self.hosts.get(device, end.device)} {name}"), True)
        on_blade = _BLADE.fullmatch(port)
        part = (f"L{int(on_blade[1]):02}", int(on_blade[2])) if on_blade else None
        label = on_blade[3] if on_blade else port.removeprefix("port").strip()
        chips = self.chips.get((device, part), [])
        if len(chips) == 1:
            return self._port(End(chips[0], self._number(chips[0], label)))
        return _Found(None if chips else _Socket(device, port), f"{end.device} {end.port}")

    def _number(self, chip: str, label: str) -> Port:
        if self.design.fabric.source == "lldp":
            return next((end.port for end in self.design.cabled if str(end.port).lower() == label), label)
        if label.isdecimal() and len(label) <= 3:
            return int(label)
        switch = self.design.fabric.switches[chip]
        for number in range(1, _MOST_PORTS):
            if port_label(switch, number) in (label, f"1/{label}"):
                return number
        raise GateError(f'the plan names a port "{label}" of {chassis(switch)}, which has no such port')

    def has(self, device: str) -> bool:
        return device in self.switches or device in self.hosts


def _adapter(adapter: Adapter, named: bool) -> _Found:
    host = host_name(adapter)
    if not named or not host:
        return _Found(None, f"the unnamed adapter {adapter.id}")
    return _Found(
        _Socket(host.lower(), rail_name(adapter).lower()), f"{host} {device_name(adapter)}", node=host
    )


def check_plan(design: Design, plan: Sequence[PlannedCable]) -> Iterator[FabricFinding | Unknown]:
    cabling = _Cabling(design)
    if not any(cabling.has(end.device.lower()) for cable in plan for end in cable):
        raise GateError(
            f"the plan names no switch or host of this fabric; it begins with {plan[0][0].device}"
        )
    planned = _once([(cabling.planned(a), cabling.planned(b)) for a, b in plan])
    absent: dict[str, list[tuple[_Found, _Found]]] = defaultdict(list)
    unsure = 0
    for a, b in planned:
        if not a.socket or not b.socket:
            unsure += 1
            continue
        at_a, at_b = cabling.far.get(a.socket), cabling.far.get(b.socket)
        if at_a and at_a.socket == b.socket:
            continue
        if (at_a and not at_a.socket and not at_b) or (at_b and not at_b.socket and not at_a):
            unsure += 1
        elif at_a or at_b:
            yield _miswired(a, b, at_a, at_b)
        elif not design.fabric.gaps:
            gone = next((end.device for end in (a.socket, b.socket) if not cabling.has(end.device)), "")
            absent[gone].append((a, b))
    yield from (_no_link(*cable) for cable in absent.pop("", []))
    spelt = {end.device.lower(): end.device for cable in plan for end in cable}
    yield from (_no_device(spelt[device], cables) for device, cables in absent.items())
    if unsure:
        yield Unknown(CHECK, None, f"{counted(unsure, 'planned cable')}: an end has no name of its own")
    yield from _unplanned(cabling, planned)


def _once(cables: Sequence[tuple[_Found, _Found]]) -> list[tuple[_Found, _Found]]:
    """A plan may list a cable from both ends. Here a switch that the map has comes first."""
    first = {frozenset((a.text, b.text)): (a, b) if a.place else (b, a) for a, b in reversed(cables)}
    return list(reversed(first.values()))


def _finding(observed: str, expected: str, action: str, *ends: _Found) -> FabricFinding:
    places = tuple(dict.fromkeys(end.place for end in ends if end.place))
    nodes = tuple(end.node for end in ends if end.node)[:1]
    return FabricFinding(CHECK, observed, expected, f"{action}, or correct the plan", places, nodes)


def _miswired(a: _Found, b: _Found, at_a: _Found | None, at_b: _Found | None) -> FabricFinding:
    # Where a's cable reaches the right switch on a wrong port, that end is the one to move.
    wrong_port = at_a and at_a.place and b.place and at_a.place.switch_id == b.place.switch_id
    if at_b and not wrong_port:
        taken = f" (which now has {at_a.text})" if at_a else ""
        action = f"Move the cable from {at_b.text} to {a.text}{taken}"
        return _finding(f"{b.text} cabled to {at_b.text}", a.text, action, b if b.node else at_b, at_b, a, b)
    assert at_a
    return _finding(
        f"cabled to {at_a.text}", b.text, f"Move the cable from {at_a.text} to {b.text}", a, b, at_a
    )


def _no_link(a: _Found, b: _Found) -> FabricFinding:
    return _finding(
        "no link", f"a link to {b.text}", f"Connect or reseat the cable from {a.text} to {b.text}", a, b
    )


def _no_device(name: str, cables: Sequence[tuple[_Found, _Found]]) -> FabricFinding:
    ends = [end for cable in cables for end in cable]
    own = [end for end in ends if end.socket and end.socket.device == name.lower()]
    finding = _finding(
        f"{name} is absent",
        counted(len(cables), "link"),
        f"Check the power, the cables and the name of {name}",
        *(ends if own[0].node else own),
    )
    return finding._replace(nodes=tuple(dict.fromkeys(end.node for end in ends if end.node)))


def _unplanned(
    cabling: _Cabling, planned: Sequence[tuple[_Found, _Found]]
) -> Iterator[FabricFinding | Unknown]:
    """A plan may cover only the hosts, or only a part of the fabric. It is held to the devices that it has."""
    sockets = {end.socket for cable in planned for end in cable if end.socket}
    covered = {
        (end.socket.device, bool(a.node or b.node)) for a, b in planned for end in (a, b) if end.socket
    }
    outside: Counter[str] = Counter()
    for a, b in cabling.cables:
        inside_director = a.socket and b.socket and a.socket.device == b.socket.device
        if a.socket in sockets or b.socket in sockets or inside_director:
            continue
        if all(end.socket and (end.socket.device, not b.place) in covered for end in (a, b)):
            yield _finding(
                f"cabled to {b.text}", "no cable", f"Remove the cable from {a.text} to {b.text}", a, b
            )
        else:
            outside["between switches" if b.place else "to hosts"] += 1
    for kind, count in outside.items():
        yield Unknown(CHECK, None, f"{counted(count, 'cable')} {kind}: the plan does not cover them")
