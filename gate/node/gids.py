"""Finds a RoCE port's routable GID. Its index depends on addresses, VLANs and history."""

from __future__ import annotations

from gate.node.source import Source

IPV4_MAPPED = "0000:0000:0000:0000:0000:ffff:"
_EMPTY = ":".join(["0000"] * 8)
# IPv6 and IPv4 link-local.
_UNROUTABLE = (_EMPTY, "fe8", "fe9", "fea", "feb", IPV4_MAPPED + "a9fe")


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
