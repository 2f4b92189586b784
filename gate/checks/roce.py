"""A RoCE port can be reached from other segments, at the GID index that jobs use, and with full-sized packets."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.link import judged_ports
from gate.model.facts import IPV4_MAPPED, Facts, Port
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile

# What the kernel sets aside for IP, UDP and RDMA headers.
_HEADER_BYTES = 96


def packet_size(mtu: int) -> int:
    """The largest RDMA packet that an Ethernet MTU holds, or 0."""
    return max((size for size in (256, 512, 1024, 2048, 4096) if size + _HEADER_BYTES <= mtu), default=0)


def _index(device: Device, port: Port) -> Iterator[Finding]:
    ipv6 = not (port.gid or "").startswith(IPV4_MAPPED)
    if (
        port.gid
        and device.gid_index is not None
        and (port.gid_index, ipv6) != (device.gid_index, device.ipv6)
    ):
        observed, expected = (
            f"IPv{6 if ipv6 else 4}:{port.gid_index}",
            f"IPv{6 if device.ipv6 else 4}:{device.gid_index}",
        )
        yield device.finding("roce.index", port.name, observed, expected)


def _arp(rails: list[tuple[Device, Port]], facts: Facts) -> Iterator[Finding | Unknown]:
    """By default Linux answers for each of its addresses on every netdev, and asks in the name of any."""
    for subnet, netdevs in facts.subnets.items():
        sharing = [(device, port) for device, port in rails if port.gid_netdev in netdevs]
        if len({port.gid_netdev for _, port in sharing}) < 2:
            continue
        for device, port in sharing:
            arp = facts.arp.get(port.gid_netdev or "", {})
            ignore, announce = arp.get("arp_ignore"), arp.get("arp_announce")
            if arp.get("arp_filter") or (ignore in (1, 2) and announce):
                continue
            if ignore is None or announce is None:
                yield Unknown(
                    "roce.arp", device.address, f"the ARP settings of {port.gid_netdev} could not be read"
                )
            else:
                observed = f"{subnet}:arp_ignore={ignore},arp_announce={announce}"
                yield device.finding("roce.arp", port.name, observed, "arp_ignore=1,arp_announce=2")


def check_roce(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    rails = []
    for device, port in judged_ports(facts, profile):
        if not port.active or port.link_layer != "Ethernet" or device.link_layer == "InfiniBand":
            continue
        if device.role == "rail":
            rails.append((device, port))
        yield from _index(device, port)
        if device.gid and port.gid is None:
            yield Unknown("roce.gid", device.address, f"the GID table of {port.name} could not be read")
        elif device.gid and not port.gid:
            yield device.finding("roce.gid", port.name, "none", "routable-v2-GID")
        if device.mtu and port.mtu is None:
            yield Unknown("roce.mtu", device.address, f"the MTU of {port.name} could not be read")
        elif device.mtu and port.mtu and port.mtu < device.mtu:
            finding = device.finding("roce.mtu", port.name, str(port.mtu), str(device.mtu))
            harmless = packet_size(port.mtu) == packet_size(device.mtu)
            yield finding._replace(severity="warn") if harmless else finding
    yield from _arp(rails, facts)
