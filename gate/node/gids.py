"""The addresses of RoCE ports: each one's routable GID, and the subnets that their netdevs share."""

from __future__ import annotations

from gate.model.facts import IPV4_MAPPED
from gate.node.source import Source

_EMPTY = ":".join(["0000"] * 8)
# IPv6 and IPv4 link-local.
_UNROUTABLE = (_EMPTY, "fe8", "fe9", "fea", "feb", IPV4_MAPPED + "a9fe")
ROUTES = "proc/net/route"
ROUTES_LIMIT = 1 << 16  # 511 routes; the rest of a longer table is left unread
_ARP_KEYS = ("arp_ignore", "arp_announce", "arp_filter")
_ONE_HOST, _LINK_LOCAL, _FIRST_MULTICAST = 0xFFFFFFFF, 0xA9FE, 0xE0000000


def _well_formed(gid: str) -> bool:
    return len(gid) == len(_EMPTY) and not gid.strip("0123456789abcdef:")


def routable_gid(source: Source, folder: str, prefer_ipv4: bool) -> tuple[str | None, int | None]:
    """A routable RoCE v2 GID and its index: "" when there is none, None when that is not certain.

    NCCL takes the first IPv4 one. Finding that out can mean reading the whole table, so a hook takes any.
    """
    indexes = sorted(int(name) for name in source.names(f"{folder}/gids") or [] if name.isdecimal())
    certain = bool(indexes)
    ipv6: tuple[str, int] | None = None
    for index in indexes:
        gid = source.text(f"{folder}/gids/{index}") or ""
        if not _well_formed(gid):
            certain = False
        elif not gid.startswith(_UNROUTABLE):
            kind = source.text(f"{folder}/gid_attrs/types/{index}")
            certain &= kind in ("RoCE v2", "IB/RoCE v1")
            if kind == "RoCE v2" and (gid.startswith(IPV4_MAPPED) or not prefer_ipv4):
                return gid, index
            if kind == "RoCE v2":
                ipv6 = ipv6 or (gid, index)
    if ipv6:
        return ipv6
    typed = source.names(f"{folder}/gid_attrs/types") or []
    return ("" if certain and set(typed) <= set(map(str, indexes)) else None), None


def shared_subnets(table: str) -> dict[str, list[str]]:
    """From the kernel's main routing table, each IPv4 subnet that is on the link of several netdevs, with those."""
    routes = []
    for fields in map(str.split, table.splitlines()):
        if (
            len(fields) > 7 and fields[2] == "00000000" and len(fields[1]) == len(fields[7]) == 8
        ):  # no gateway
            try:
                network, mask = (int.from_bytes(bytes.fromhex(fields[n]), "little") for n in (1, 7))
            except ValueError:
                continue
            if 0 < mask < _ONE_HOST and network >> 16 != _LINK_LOCAL and network < _FIRST_MULTICAST:
                routes.append((mask, network, fields[0]))
    netdevs: dict[tuple[int, int], set[str]] = {}
    masks = sorted({mask for mask, _, _ in routes})
    for mask, network, netdev in sorted(routes):  # a subnet inside a wider one counts as that
        wider = (key for each in masks if (key := (network & each, each)) in netdevs)
        netdevs.setdefault(next(wider, (network, mask)), set()).add(netdev)
    return {
        f"{'.'.join(map(str, network.to_bytes(4, 'big')))}/{bin(mask).count('1')}": sorted(names)
        for (network, mask), names in netdevs.items()
        if len(names) > 1
    }


def read_subnets(source: Source) -> dict[str, list[str]]:
    try:
        with open(source.locate(ROUTES), "rb") as file:  # each read gives one page
            return shared_subnets(file.read(ROUTES_LIMIT).decode(errors="replace"))
    except OSError:
        return {}


def read_arp(source: Source, netdevs: set[str]) -> dict[str, dict[str, int | None]]:
    """Each netdev's ARP settings. The kernel goes by the greater of its own and that for all."""
    values = {
        (name, key): source.number(f"proc/sys/net/ipv4/conf/{name}/{key}")
        for name in (["all", *sorted(netdevs)] if netdevs else [])
        for key in _ARP_KEYS
    }

    def in_force(*both: int | None) -> int | None:
        return max(filter(None, both), default=None if None in both else 0)

    return {
        name: {key: in_force(values["all", key], values[name, key]) for key in _ARP_KEYS} for name in netdevs
    }
