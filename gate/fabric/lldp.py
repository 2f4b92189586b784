"""The leaves of an Ethernet fabric, from each node's LLDP neighbours."""

from __future__ import annotations

import re
from typing import Any

from gate.fabric.map import Adapter, End, FabricMap, HostLink, Switch
from gate.fabric.reports import Neighbour, Reports, ports_on
from gate.model.text import printable

SUBNET = "lldp"
NAME_LIMIT = 100  # characters; a longer name is cut


def _entries(parent: Any, key: str) -> list[dict[str, Any]]:
    entries = parent.get(key) if isinstance(parent, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _one(parent: Any, key: str) -> dict[str, Any]:
    return next(iter(_entries(parent, key)), {})


def _text(entry: dict[str, Any], key: str = "value") -> str:
    text = entry.get(key)
    return printable(text.strip())[:NAME_LIMIT] if isinstance(text, str) else ""


def parse_neighbours(document: object) -> dict[str, Neighbour]:
    """The switch on each netdev, from the JSON of lldpcli -f json0 show neighbors.

    A firmware agent or a hypervisor can be heard beside the switch. Where that leaves a doubt, there is none.
    """
    heard: dict[str, list[tuple[Neighbour, bool]]] = {}
    for interface in _entries(_one(document, "lldp"), "interface"):
        chassis, port = _one(interface, "chassis"), _one(interface, "port")
        id, label = _text(_one(chassis, "id")), _text(_one(port, "id"))
        if _one(port, "id").get("type") == "mac":  # no technician can find a port by that
            label = _text(_one(port, "descr")) or label
        forwards = any(
            each.get("type") in ("Bridge", "Router") and each.get("enabled") is True
            for each in _entries(chassis, "capability")
        )
        if id and label:
            neighbour = Neighbour(_text(interface, "name"), id, _text(_one(chassis, "name")), label)
            heard.setdefault(neighbour.netdev, []).append((neighbour, forwards))
    likely = (
        {each for each, forwards in both if forwards} or {each for each, _ in both} for both in heard.values()
    )
    return {each.netdev: each for found in likely if len(found) == 1 for each in found}


def lldp_map(reports: Reports) -> FabricMap:
    """Where two nodes name one port of a switch, the later report stands."""
    switches, links = {}, {}
    for node, port in ports_on(reports, "Ethernet"):
        if port.up and (far := port.neighbour):
            end = End(far.chassis, int(far.port) if re.fullmatch("[0-9]{1,18}", far.port) else far.port)
            adapter = Adapter(f"{node}/{port.device or port.name}", port.port, f"{node} {far.netdev}")
            switches[far.chassis] = Switch(far.chassis, far.name, subnet=SUBNET)
            links[end] = HostLink(adapter._replace(node=node, rail=port.rail), end)
    return FabricMap("lldp", switches, list(links.values()))
