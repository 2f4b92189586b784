"""What a node says about its ports: their GUIDs, and their neighbours by LLDP."""

from __future__ import annotations

import ipaddress
from contextlib import suppress
from typing import Callable

from gate.config.foreign import parse_json
from gate.config.setup import Setup
from gate.examine import Examination
from gate.fabric.lldp import parse_neighbours
from gate.fabric.map import guid
from gate.fabric.reports import Neighbour, NodePort
from gate.node.net import wires
from gate.node.programs import run
from gate.node.rdma import INFINIBAND
from gate.node.source import Source

MANAGEMENT = "sys/class/infiniband_mad"
LLDP_SECONDS = 2
# Its argument is the node's root.
LLDP = """
PATH=$PATH:/usr/sbin
cd "$1" && for socket in run/lldpd.socket run/lldpd/lldpd.socket; do
  [ -S $socket ] && exec lldpcli -u $socket -f json0 show neighbors
done
"""


def managed_adapters(source: Source) -> set[str | None]:
    """Those through which infiniband-diags can ask. Without the module ib_umad there are none."""
    names = source.names(MANAGEMENT) or []
    return {source.text(f"{MANAGEMENT}/{name}/ibdev") for name in names if name.startswith("umad")}


def with_guids(port: NodePort, text: Callable[[str], str | None]) -> NodePort:
    """text gives a file of the node. The kernel answers both from memory."""
    with suppress(ValueError):
        port = port._replace(guid=guid(text(f"{INFINIBAND}/{port.name}/node_guid") or ""))
        gid = ipaddress.IPv6Address(text(f"{INFINIBAND}/{port.name}/ports/{port.port}/gids/0") or "")
        port = port._replace(port_guid=guid(gid.packed[8:].hex()))
    return port


def neighbours(output: str) -> dict[str, Neighbour]:
    try:
        return parse_neighbours(parse_json(output))
    except ValueError:
        return {}


def own_ports(setup: Setup, inspection: Examination) -> list[NodePort]:
    """The ports of this node's profile."""
    source, facts, ports = Source(setup.root), inspection.facts, []
    managed, heard = managed_adapters(source), {}
    if any(port.link_layer == "Ethernet" and port.active for port in facts.ports.values()):
        heard = neighbours(run(["sh", "-c", LLDP, "ports", setup.root], LLDP_SECONDS).output)
    for device in (device for device in inspection.profile.ports if device.role != "unused"):
        rail = device.rail if device.role == "rail" else None
        port = NodePort(rail, device.address, None, device.port or 1, device.link_layer)
        if fact := facts.ports.get(device.key):
            up = None if fact.state is None else fact.state != "DOWN"
            port = port._replace(name=fact.name, link_layer=fact.link_layer or port.link_layer, up=up)
            if port.link_layer == "InfiniBand":
                port = with_guids(port, source.text)._replace(managed=fact.name in managed)
            elif (
                heard and rail
            ):  # always a bond's first leg, or the loss of one would look like a moved cable
                port = port._replace(neighbour=heard.get(min(wires(source, fact), default="")))
        ports.append(port)
    return ports
