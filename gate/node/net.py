"""The netdev of a port. These files take a lock that the whole host shares, and can stall."""

from __future__ import annotations

from gate.model.facts import Port
from gate.node.pci import DEVICES
from gate.node.source import Source

NET = "sys/class/net"
_SMALLEST_MTU = 68
_UNKNOWN_SPEED = 2**32 - 1  # -1, printed without its sign
# What mlx5 prints for an Ethernet mode that it has no InfiniBand name for.
_PLACEHOLDER_RATE = (40.0, 4)


def _gigabits(source: Source, netdev: str) -> float | None:
    speed = source.number(f"{NET}/{netdev}/speed")
    return speed / 1000 if speed and 0 < speed < _UNKNOWN_SPEED else None


def _up(source: Source, netdev: str) -> bool | None:
    if source.text(f"{NET}/{netdev}/operstate") in ("down", "lowerlayerdown"):
        return False
    return {"0": False, "1": True}.get(source.text(f"{NET}/{netdev}/carrier") or "")


def own_netdev(source: Source, port: Port) -> str | None:
    names = source.names(f"{DEVICES}/{port.address}/net") or [] if port.address else []
    if len(names) > 1:
        names = [name for name in names if source.number(f"{NET}/{name}/dev_port") == port.number - 1]
    return names[0] if names else None


def _bond_members(source: Source, port: Port, netdev: str) -> list[str]:
    """The GID may name the bond itself, or one of its legs."""
    members = source.text(f"{NET}/{netdev}/bonding/slaves")
    if not members and "bond" in port.name:
        members = source.text(f"{NET}/{own_netdev(source, port) or netdev}/master/bonding/slaves")
    return (members or "").split()


def add_netdev(source: Source, port: Port) -> Port:
    netdev = port.netdev or port.parent or own_netdev(source, port)
    if not netdev or not port.active:
        return port._replace(netdev=netdev)
    mtu = source.number(f"{NET}/{netdev}/mtu")
    legs = tuple(
        (leg, _up(source, leg), _gigabits(source, leg)) for leg in _bond_members(source, port, netdev)
    )
    if (port.rate, port.lanes) == _PLACEHOLDER_RATE:
        port = port._replace(rate=_gigabits(source, netdev) or port.rate, lanes=None)
    return port._replace(netdev=netdev, mtu=mtu if mtu and mtu >= _SMALLEST_MTU else None, legs=legs or None)


def plain_ports(source: Source, address: str) -> list[Port]:
    """The ports of an adapter that has no RDMA device, each as its netdev shows it."""
    ports: dict[int, Port] = {}
    names = source.names(f"{DEVICES}/{address}/net") or []
    for name in names:
        number = 1 + (source.number(f"{NET}/{name}/dev_port") or 0 if len(names) > 1 else 0)
        up = _up(source, name)
        state, physical = {True: ("ACTIVE", "LinkUp"), False: ("DOWN", "Disabled"), None: (None, None)}[up]
        rate = _gigabits(source, name) if up else None
        port = Port(name, number, address, None, state, physical, "Ethernet", rate, netdev=name, rdma=False)
        ports.setdefault(number, port)
    return list(ports.values())


def lacks_netdev(source: Source, address: str) -> bool:
    """True only when the adapter certainly has none."""
    return source.names(f"{DEVICES}/{address}/net") == []


def bond_of(source: Source, netdev: str) -> str | None:
    return (source.link(f"{NET}/{netdev}/master") or "").rpartition("/")[2] or None


def wires(source: Source, port: Port) -> list[str]:
    """The netdevs that have a cable: a bond's legs, or the one under a VLAN."""
    if port.legs:
        return [name for name, _, _ in port.legs]
    netdev = port.parent or own_netdev(source, port) or port.netdev
    return [netdev] if netdev else []


def read_net_counters(source: Source, netdev: str) -> dict[str, int | None]:
    return {
        "carrier_changes": source.number(f"{NET}/{netdev}/carrier_changes"),
        "rx_crc_errors": source.number(f"{NET}/{netdev}/statistics/rx_crc_errors"),
    }
