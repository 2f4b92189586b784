"""UFM's records of links and ports as a map, and its telemetry as counters. No message repeats what UFM sent."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection
from typing import NamedTuple

from gate.fabric.counters import NAMES, PortTotals, Totals
from gate.fabric.map import Adapter, End, FabricMap, HostLink, Switch, SwitchLink, guid
from gate.model.errors import GateError
from gate.model.text import printable

_GUID = r"(?:0x)?[0-9a-fA-F]{1,16}"
_LINK_NAME = re.compile(rf"({_GUID})_(\d{{1,3}}):({_GUID})_(\d{{1,3}})", re.ASCII)
_WIDTH = re.compile(r"(?:IB_)?(\d{1,2})[xX]", re.ASCII)
# A switch's end reads SWITCH:PORT, and a director's SWITCH:BLADE/CHIP/PORT.
_SWITCH_END = re.compile(r"([^:]+):(?:([LS]\d+/U\d+)/)?[^:]+")
_DESCRIPTION_LIMIT = 100
# Each set of counters has its own names. These are in small letters, without "Extended".
_COLUMNS = {
    **{name.lower(): counter for name, counter in NAMES.items()},
    "infiniband_symbolerrors": "symbol_error",
    "infiniband_linkrecovers": "link_error_recovery",
    "infiniband_linkdowned": "link_downed",
    "infiniband_rcverrors": "port_rcv_errors",
    "infiniband_xmtdiscards": "port_xmit_discards",
    "infiniband_linkintegrityerrors": "local_link_integrity_errors",
    "infiniband_excbufoverrunerrors": "excessive_buffer_overrun_errors",
    "infiniband_xmitwait": "port_xmit_wait",
}
_COUNT = re.compile(r"\d{1,20}", re.ASCII)


class _Side(NamedTuple):
    end: End
    description: str
    is_switch: bool


def _records(document: object) -> list[dict[str, object]]:
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        raise GateError("UFM's answer is no list of records")
    return document


def _side(link: dict[str, object], side: str, id: str, port: str) -> _Side:
    description = printable(str(link.get(f"{side}_port_node_description") or "").strip()[:_DESCRIPTION_LIMIT])
    named = _SWITCH_END.fullmatch(description)
    if named and not str(link.get(f"{side}_port_dname")).startswith("HCA"):
        return _Side(End(guid(id), int(port)), "/".join(filter(None, named.groups())), True)
    return _Side(End(guid(id), int(port)), description, False)


def _sides(link: dict[str, object]) -> list[_Side]:
    """A switch's first. The GUIDs are those of the link's name, since source_guid is that of the whole host."""
    name = _LINK_NAME.fullmatch(str(link.get("name")))
    if not name:
        raise GateError("one of UFM's links has no name of the form GUID_PORT:GUID_PORT")
    first, second = name.group(1, 2), name.group(3, 4)
    if (
        link.get("source_guid") == second[0] != first[0]
        or link.get("destination_guid") == first[0] != second[0]
    ):
        first, second = second, first
    sides = [_side(link, "source", *first), _side(link, "destination", *second)]
    return sorted(sides, key=lambda side: not side.is_switch)


def _speeds(ports: object) -> dict[End, str | None]:
    speeds = {}
    for port in _records(ports):
        id, number, speed = (str(port.get(key)) for key in ("guid", "number", "active_speed"))
        if re.fullmatch(_GUID, id) and re.fullmatch("[0-9]{1,3}", number):
            speeds[End(guid(id), int(number))] = speed if re.fullmatch("[A-Z]DR(10)?", speed) else None
    return speeds


def parse_links(links: object, ports: object) -> FabricMap:
    """The map, from the JSON of resources/links and resources/ports. Only the ports have speeds."""
    speeds, switches, hosts, between = _speeds(ports), {}, {}, {}
    sizes = {id: int(number) for id, number in sorted(speeds)}
    for link in _records(links):
        near, far = _sides(link)
        lanes = _WIDTH.fullmatch(str(link.get("width")))
        rate = int(lanes[1]) if lanes else None, speeds.get(near.end)
        for (id, _), description, _ in (side for side in (near, far) if side.is_switch):
            switches[id] = Switch(id, description, ports=sizes.get(id), subnet="ufm")
        if far.is_switch:
            between[min(near.end, far.end)] = SwitchLink(near.end, far.end, *rate)
        elif near.is_switch and "Aggregation Node" not in far.description:
            id, port = far.end
            hosts[near.end] = HostLink(Adapter(id, int(port), far.description, id), near.end, *rate)
    if not switches:
        raise GateError("UFM lists no link to a switch")
    return FabricMap("ufm", switches, list(hosts.values()), list(between.values()))


def parse_telemetry(text: str, switches: Collection[str], now: float) -> Totals:
    """These switches' counters. A port with a cell that is no count is left out, since that is no zero."""
    lines = text.splitlines(keepends=True)
    rows = csv.reader(
        line for line in lines if line.endswith("\n")
    )  # a last line that is cut has wrong counts
    totals: dict[str, PortTotals] = {}
    try:
        header = [re.sub("extended$|_u_.*", "", name.strip().lower()) for name in next(rows, [])]
        columns = {_COLUMNS[name]: at for at, name in enumerate(header) if name in _COLUMNS}
        number = next((header.index(name) for name in ("port_number", "port_num") if name in header), None)
        if "node_guid" not in header or number is None or not columns:
            raise GateError("UFM's telemetry lacks the columns of a node's GUID, its port and the counters")
        places = [header.index("node_guid"), number, *columns.values()]
        for row in (row for row in rows if len(row) >= len(header)):
            id, *cells = (row[at].strip() for at in places)
            if re.fullmatch(_GUID, id) and guid(id) in switches and all(map(_COUNT.fullmatch, cells)):
                port, *counts = map(int, cells)
                totals.setdefault(guid(id), {})[port] = {name: n for name, n in zip(columns, counts) if n}
    except csv.Error:
        raise GateError("UFM's telemetry is no CSV") from None
    if not totals:
        raise GateError("UFM's telemetry has no counters of a switch")
    return Totals(now, f"ufm {' '.join(sorted(columns))}", totals)
