"""The switches and cables of a fabric, as every source gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Union

Source = Literal["ibnetdiscover", "lldp", "ufm"]
Port = Union[int, str]  # a number on InfiniBand, and a name such as swp9s3 from LLDP
_LANE_SPEEDS = {
    "SDR": 2,
    "DDR": 4,
    "QDR": 8,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}


def guid(text: str) -> str:
    """The one spelling of a GUID, from that of sysfs, of infiniband-diags or of UFM. Raises ValueError."""
    return f"0x{int(text.replace(':', ''), 16):016x}"


def lane_speed(speed: str | None) -> float:
    """Gb/s of one lane; 0 if the speed is not known."""
    return _LANE_SPEEDS.get(speed or "", 0)


class Switch(NamedTuple):
    """One switch chip. A director, or a switch with planes, is several."""

    id: str  # the node GUID, or LLDP's chassis id
    description: str  # no identity: many switches may have the same
    lid: int | None = None
    ports: int | None = None  # how many it has, cabled or not
    system: str | None = None  # the system image GUID, which the chips of one chassis share
    subnet: str = ""  # a LID means something only within its subnet


class Adapter(NamedTuple):
    """One port of a host's adapter.

    Once a source names the node of any adapter in a map, nothing in that map is guessed from descriptions.
    """

    id: str  # the node GUID; from LLDP, anything that is unique and lasts
    port: int = 1
    description: str = ""
    port_guid: str | None = None
    lid: int | None = None
    node: str | None = None  # Slurm's name
    rail: str | None = None  # the profile's label; None, with a node, for a port that is no rail
    model: str | None = None  # the chip's device id, which limits its speed


class End(NamedTuple):
    """A port of a switch."""

    switch: str  # its id
    port: Port


class HostLink(NamedTuple):
    adapter: Adapter
    end: End
    width: int | None = None  # lanes
    speed: str | None = None  # of one lane, such as HDR


class SwitchLink(NamedTuple):
    """Listed once, with its ends in either order."""

    a: End
    b: End
    width: int | None = None
    speed: str | None = None


class FabricMap(NamedTuple):
    """The links that are up. It may hold several subnets. A switch's own aggregation node is left out."""

    source: Source
    switches: Mapping[str, Switch]  # by id; has every switch that a link names
    host_links: Sequence[HostLink]
    switch_links: Sequence[SwitchLink] = ()  # LLDP sees none, and then uplinks are not judged
    # Why links may be up and yet not listed, as when a switch did not answer. Nothing is then called absent.
    gaps: Sequence[str] = ()
    unread: frozenset[tuple[str, str]] = frozenset()  # (node, rail) whose far end could not be read
