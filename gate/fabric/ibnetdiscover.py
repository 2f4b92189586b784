"""Turn the output of ibnetdiscover into a map, as the tool prints it or a person has pasted it."""

from __future__ import annotations

import re
import sys
from typing import NamedTuple

from gate.fabric.map import Adapter, End, FabricMap, HostLink, Switch, SwitchLink, guid
from gate.model.errors import GateError

MAX_LINE = 1000  # characters; a longer line is no part of a dump
MAX_LINES = 4_000_000
_LAST_UNICAST_LID = 0xBFFF
_INSIDE_A_SWITCH = re.compile(r"Aggregation Node|^MF\d+;.*/RT$")

_NODE = re.compile(r'(Switch|Ca|Hca|Rt)\s*(\d{1,3})\s*"([^"]+)"[^"]*(?:"(.*)")?(.*)')
_PORT = r"\[(\d{1,3})\](?:\[ext \d+\])?\s*(?:\(([0-9a-fA-F]{1,16})\)\s*)?"
_LINK = re.compile(rf'{_PORT}"([^"]+)"\s*{_PORT}(.*)')
_RATE = re.compile(r"\b(\d{1,2})[xX]([A-Z]DR(?:10)?)?(?!\w)")
_LID = re.compile(r"\blid (\d{1,5})\b")
_NAME = re.compile(r"[SHR]-([0-9a-fA-F]{1,16})")
_HEADING = re.compile(r"(sysimgguid|devid)=(0x[0-9a-fA-F]{1,16})\b")
# One line of ibnetdiscover -p, for a port that is up.
_ROW_END = r"(SW|CA|RT)\s+(\d{1,5})\s+(\d{1,3})\s+(0x[0-9a-fA-F]{16})"
_ROW = re.compile(rf"{_ROW_END}\s+(\d\d?)x\s+(\S+)\s+-\s+{_ROW_END}\s+\(\s*'(.*?)' - '.*")
# What the tool says on standard error when it leaves something out.
_NO_ANSWER = re.compile(r"bad status|Failed to resolve|mad_rpc.*failed")


class _Node(NamedTuple):
    id: str
    is_switch: bool
    description: str
    ports: int | None = None
    lid: int | None = None
    system: str | None = None
    model: str | None = None


class _Listed(NamedTuple):
    """A link as one of its ends lists it."""

    line: int
    far: tuple[str, int]
    width: int | None
    speed: str | None
    port_guid: str | None
    lid: int | None


def parse_dump(text: str, subnet: str = "") -> FabricMap:
    """The map, or a GateError if the text is no dump or not a whole one. It may have the tool's warnings in it."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise GateError(f"it has more than {MAX_LINES:,} lines")
    dump = _Dump()
    for number, line in enumerate(text.splitlines(), 1):
        if len(line := line.strip()) <= MAX_LINE:
            dump.read(number, line)
    dump.check_whole()
    return dump.as_map(subnet)


class _Dump:
    def __init__(self) -> None:
        self.nodes: dict[str, _Node] = {}  # by the name that links use
        self.links: dict[tuple[str, int], _Listed] = {}
        self.unanswered = 0
        self._name: str | None = None
        self._heading: dict[str, str] = {}  # the lines above the next node

    def read(self, number: int, line: str) -> None:
        if found := _LINK.match(line):
            self._link(number, found)
        elif found := _NODE.match(line):
            self._node(number, found)
        elif found := _HEADING.match(line):
            self._heading[found[1]] = found[2]
        elif found := _ROW.match(line):
            self._row(number, found)
        elif _NO_ANSWER.search(line):
            self.unanswered += 1

    def _node(self, number: int, found: re.Match[str]) -> None:
        kind, ports, name, description, rest = found.groups()
        if name in self.nodes:
            raise GateError(f"line {number} lists {name} a second time: give one dump of each subnet")
        named = _NAME.fullmatch(name)
        id, description = guid(named[1]) if named else name, (description or "").strip()
        system, model = self._heading.get("sysimgguid"), self._heading.get("devid")
        self.nodes[name] = _Node(
            id, kind == "Switch", description, int(ports), _lid(rest), system and guid(system), model
        )
        self._name, self._heading = name, {}

    def _link(self, number: int, found: re.Match[str]) -> None:
        port, port_guid, far, far_port, _, comment = found.groups()
        if self._name is None:
            raise GateError(f"its start is cut off: the link in line {number} belongs to no node")
        rate = _RATE.search(comment.rpartition('"')[2])
        self.links[self._name, int(port)] = _Listed(
            number,
            (sys.intern(far), int(far_port)),
            int(rate[1]) if rate else None,
            sys.intern(rate[2]) if rate and rate[2] else None,
            guid(port_guid) if port_guid else None,
            _lid(comment.partition('"')[0]),
        )

    def _row(self, number: int, found: re.Match[str]) -> None:
        """This form has no node GUID of an adapter, so the port's stands for it."""
        kind, lid, port, name, width, speed, _, _, far_port, far, description = found.groups()
        address = _lid(f"lid {lid}")
        self.nodes[name] = _Node(guid(name), kind == "SW", description.strip(), lid=address)
        self.links[name, int(port)] = _Listed(
            number, (far, int(far_port)), int(width), speed if speed.isalnum() else None, guid(name), address
        )

    def check_whole(self) -> None:
        """A whole dump lists each link from both of its ends."""
        if not self.nodes:
            raise GateError("this is no output of ibnetdiscover: it lists no switch and no adapter")
        for near, link in self.links.items():
            back = self.links.get(link.far)
            if back is None:
                raise GateError(
                    f"it is cut short or has lost lines: line {link.line} has a link to {link.far[0]} port "
                    f"{link.far[1]}, which is not listed. Save it again: ibnetdiscover > FILE"
                )
            if back.far != near:
                raise GateError(
                    f"lines {link.line} and {back.line} disagree on what {link.far[0]} port {link.far[1]} is "
                    "cabled to. Save it again: ibnetdiscover > FILE"
                )
        if not self.links or not any(node.is_switch for node in self.nodes.values()):
            raise GateError("it has no link to a switch: it is cut short, or the adapter's port was down")

    def as_map(self, subnet: str) -> FabricMap:
        host_links, switch_links = [], []
        for (name, port), link in self.links.items():
            near, far = self.nodes[name], self.nodes[link.far[0]]
            if not far.is_switch:
                continue
            end = End(far.id, link.far[1])
            if near.is_switch:
                if (name, port) < link.far:
                    switch_links.append(SwitchLink(End(near.id, port), end, link.width, link.speed))
            elif not _INSIDE_A_SWITCH.search(near.description):
                adapter = Adapter(near.id, port, near.description, link.port_guid, link.lid, model=near.model)
                # A switch is listed before its adapters, so its line is never the one that is cut.
                seen = self.links[link.far]
                host_links.append(HostLink(adapter, end, seen.width, seen.speed))
        switches = {
            node.id: Switch(node.id, node.description, node.lid, node.ports, node.system, subnet)
            for node in self.nodes.values()
            if node.is_switch
        }
        gaps = [f"{self.unanswered} of the discovery's queries got no answer"] if self.unanswered else []
        return FabricMap("ibnetdiscover", switches, host_links, switch_links, gaps)


def _lid(text: str) -> int | None:
    found = _LID.search(text)
    return int(found[1]) if found and 0 < int(found[1]) <= _LAST_UNICAST_LID else None
