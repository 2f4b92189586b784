"""What the nodes say about their own ports, which joins a map to Slurm's names and the profiles' rails."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from gate.fabric.labels import plane
from gate.fabric.map import FabricMap, HostLink


class Neighbour(NamedTuple):
    """The switch that LLDP shows on one cable."""

    netdev: str
    chassis: str
    name: str
    port: str


class NodePort(NamedTuple):
    """A port of the node's profile. None is what could not be read."""

    rail: str | None  # None for a port that is no rail
    device: str | None  # the PCI address
    name: str | None
    port: int
    link_layer: str | None = None
    up: bool | None = None
    guid: str | None = None
    port_guid: str | None = None
    managed: bool = False  # it has the device through which infiniband-diags ask
    neighbour: Neighbour | None = None  # of a bond, its first leg's

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> NodePort:
        known = {key: fields[key] for key in NodePort._fields}
        return NodePort(**{**known, "neighbour": fields["neighbour"] and Neighbour(*fields["neighbour"])})

    @property
    def keys(self) -> list[tuple[str, int]]:
        """What a map may know it by. UFM gives only the port's GUID."""
        return [(guid, self.port) for guid in (self.guid, self.port_guid) if guid]


class Report(NamedTuple):
    time: float
    ports: list[NodePort]


Reports = Mapping[str, Report]  # by node


def ports_on(reports: Reports, link_layer: str) -> Iterator[tuple[str, NodePort]]:
    """Each node with each of its ports. The latest report comes last, so that it wins where a part has moved."""
    for node, report in sorted(reports.items(), key=lambda each: each[1].time):
        yield from ((node, port) for port in report.ports if port.link_layer == link_layer)


def linked_rails(fabric: FabricMap) -> set[tuple[str, str]]:
    adapters = (link.adapter for link in fabric.host_links)
    return {(adapter.node, adapter.rail) for adapter in adapters if adapter.node and adapter.rail}


def join(fabric: FabricMap, reports: Reports) -> FabricMap:
    """Names each InfiniBand adapter's node and rail, by the GUIDs that the nodes report."""
    owners = {key: (node, port.rail) for node, port in ports_on(reports, "InfiniBand") for key in port.keys}
    planes = {id for id, switch in fabric.switches.items() if plane(switch)}

    def named(link: HostLink) -> HostLink:
        # The node has one port where the switches see one for each plane.
        number = 1 if link.end.switch in planes else link.adapter.port
        node, rail = owners.get((link.adapter.id, number), (None, None))
        return link._replace(adapter=link.adapter._replace(node=node, rail=rail))

    return fabric._replace(host_links=list(map(named, fabric.host_links)))


def unread_rails(fabric: FabricMap, reports: Reports, fresh: Collection[str]) -> frozenset[tuple[str, str]]:
    """A rail that the map lacks is missing only if its node says that it is down. Else it was not read.

    A node with no link at all, and no fresh report, is taken to be switched off.
    """
    linked = linked_rails(fabric)
    running = {*fresh, *(node for node, _ in linked)}
    rails = {
        (node, port.rail)
        for node, report in reports.items()
        for port in report.ports
        if port.rail and port.up is not False and node in running
    }
    return frozenset(rails - linked)
