"""RDMA devices and their ports, from sysfs. On mlx5, each state, rate or counter is a firmware command."""

from __future__ import annotations

import os

from gate.model.counters import FOLLOWED
from gate.model.facts import Port
from gate.node import pci
from gate.node.gids import routable_gid
from gate.node.net import NET
from gate.node.source import Source

INFINIBAND = "sys/class/infiniband"
_VERBS, _DEVICE_FILES = "sys/class/infiniband_verbs", "dev/infiniband"
_STATES = {"0": "NOP", "1": "DOWN", "2": "INIT", "3": "ARMED", "4": "ACTIVE", "5": "ACTIVE_DEFER"}
_PHYSICAL = {
    "1": "Sleep",
    "2": "Polling",
    "3": "Disabled",
    "4": "Training",
    "5": "LinkUp",
    "6": "LinkErrorRecovery",
    "7": "PhyTest",
}
_LINK_LAYERS = ("InfiniBand", "Ethernet", "Unknown")
_SWITCH_MANAGEMENT = b"SW_MNG"
# Fabric tools add these to a multi-plane adapter and take them away. Their ports carry no data.
_PLANE_MANAGEMENT = "smi"
_FASTEST = 100_000  # Gb/s


def _whereabouts(source: Source, name: str) -> tuple[str | None, str | None] | None:
    """The device's PCI address and, for a software device, its netdev. None for a sub-function."""
    target = source.link(f"{INFINIBAND}/{name}") or ""
    _, chain = pci.position(target)
    if chain:
        return None if ".sf." in target else (chain[-1], None)
    parent = source.text(f"{INFINIBAND}/{name}/parent")
    below = source.link(f"{NET}/{parent}" if parent else f"{INFINIBAND}/{name}/device")
    if parent and not below and source.absent(f"{NET}/{parent}"):
        parent = None
    _, chain = pci.position(below or "")
    return (chain[-1] if chain else None), parent


def list_ports(source: Source) -> tuple[list[Port], bool]:
    """Every RDMA port with its identity alone, and whether the list is certainly complete."""
    return ports_of(source, source.names(INFINIBAND))


def ports_of(source: Source, names: list[str] | None) -> tuple[list[Port], bool]:
    ports, complete = [], names is not None
    for name in names or []:
        if name.startswith(_PLANE_MANAGEMENT):
            continue
        where = _whereabouts(source, name)
        numbers = source.names(f"{INFINIBAND}/{name}/ports")
        complete &= numbers is not None
        if where:
            ports += [Port(name, int(number), *where) for number in numbers or [] if number.isdecimal()]
    return ports, complete


def read_verbs(source: Source, names: list[str]) -> dict[str, str]:
    """Where the verbs device of each of all RDMA devices shows. One of which that is not known is left out."""
    listed = source.names(_VERBS)
    verbs = [name for name in listed or [] if name.startswith("uverbs")]
    files = source.names(_DEVICE_FILES) if verbs else []
    if listed is None or files is None:
        return {}
    places = {name: "dev" if name in files else "sysfs" for name in verbs}
    # No device has two, so equal counts spare a read for each.
    if len(verbs) == len(names) and len(set(places.values())) == 1:
        return dict.fromkeys(names, places[verbs[0]])
    owners = {source.text(f"{_VERBS}/{name}/ibdev"): place for name, place in places.items()}
    return {name: owners.get(name, "") for name in names if name in owners or None not in owners}


def folder_of(port: Port) -> str:
    return f"{INFINIBAND}/{port.name}/ports/{port.number}"


def _named(text: str | None, names: dict[str, str]) -> str | None:
    number, colon, word = (text or "").partition(": ")
    # A logical state is no physical one, whatever its number.
    return names.get(number) if colon and (names is _STATES or word not in _STATES.values()) else None


def parse_rate(text: str) -> tuple[float | None, int | None]:
    """Gb/s and lanes from a text such as "400 Gb/sec (4X NDR)"."""
    rate, _, rest = text.partition(" Gb/sec (")
    try:
        gigabits, lanes = float(rate), int(rest.partition("X")[0])
    except ValueError:
        return None, None
    return (gigabits, lanes) if 0 < gigabits < _FASTEST and lanes > 0 else (None, None)


def read_link_layer(source: Source, port: Port) -> str | None:
    """The kernel knows this without asking the device."""
    layer = source.text(f"{folder_of(port)}/link_layer")
    return layer if layer in _LINK_LAYERS else None


def read_port(source: Source, port: Port, survey: bool) -> Port:
    """With survey it looks for an IPv4 GID past any IPv6 one, as NCCL does."""
    folder = folder_of(port)
    port = port._replace(
        state=_named(source.text(f"{folder}/state"), _STATES),
        physical=_named(source.text(f"{folder}/phys_state"), _PHYSICAL),
        link_layer=read_link_layer(source, port),
    )
    if not port.active:  # the rate of a port that is down is a placeholder
        return port
    rate, lanes = parse_rate(source.text(f"{folder}/rate") or "")
    port = port._replace(rate=rate, lanes=lanes)
    if port.link_layer != "Ethernet":
        return port
    gid, index = routable_gid(source, folder, prefer_ipv4=survey)
    # The first entry is the port's own netdev or its bond, whose MTU sets the packet size. A VLAN's does not.
    port = port._replace(gid=gid, gid_index=index, netdev=gid_netdev(source, port, 0))
    return port._replace(gid_netdev=gid_netdev(source, port, index)) if index else port


def gid_netdev(source: Source, port: Port, index: int) -> str | None:
    return source.text(f"{folder_of(port)}/gid_attrs/ndevs/{index}")


def read_firmware(source: Source, port: Port) -> str | None:
    return source.text(f"{INFINIBAND}/{port.name}/fw_ver")


def read_card(source: Source, port: Port) -> str | None:
    return source.text(f"{INFINIBAND}/{port.name}/sys_image_guid")


def manages_switch(source: Source, port: Port) -> bool:
    """Whether this is the adapter through which an HGX B200 or B300 manages its NVSwitches."""
    return bool(port.address) and _SWITCH_MANAGEMENT in (
        source.data(f"{pci.DEVICES}/{port.address}/vpd") or b""
    )


def read_port_counters(source: Source, port: Port) -> dict[str, int | None]:
    counters = {}
    for folder in (f"{folder_of(port)}/hw_counters", f"{folder_of(port)}/counters"):
        for name in source.names(folder) or []:
            if name in FOLLOWED:
                value = source.number(f"{folder}/{name}")
                counters[name] = value if value is not None and 0 <= value < 2**64 else None
    return counters


def instance(source: Source, port: Port) -> str:
    """Differs once the driver has been loaded again, which gives the port a new sysfs inode."""
    try:
        return str(os.stat(source.locate(folder_of(port))).st_ino) if source.live else port.name
    except OSError:
        return ""
