"""A RoCE port can be reached from other segments, and with full-sized packets."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.link import judged_ports
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.profile import Profile

# What the kernel sets aside for IP, UDP and RDMA headers.
_HEADER_BYTES = 96


def _packet_size(mtu: int) -> int:
    return max((size for size in (256, 512, 1024, 2048, 4096) if size + _HEADER_BYTES <= mtu), default=0)


def check_roce(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    for device, port in judged_ports(facts, profile):
        if not port.active or port.link_layer != "Ethernet" or device.link_layer == "InfiniBand":
            continue
        if device.gid and port.gid is None:
            yield Unknown("roce.gid", device.address, f"the GID table of {port.name} could not be read")
        elif device.gid and not port.gid:
            yield device.finding("roce.gid", port.name, "none", "routable-v2-GID")
        if device.mtu and port.mtu is None:
            yield Unknown("roce.mtu", device.address, f"the MTU of {port.name} could not be read")
        elif device.mtu and port.mtu and port.mtu < device.mtu:
            finding = device.finding("roce.mtu", port.name, str(port.mtu), str(device.mtu))
            harmless = _packet_size(port.mtu) == _packet_size(device.mtu)
            yield finding._replace(severity="warn") if harmless else finding
