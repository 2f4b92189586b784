"""Which host each adapter is in, and which of its rails it is."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from gate.fabric.map import Adapter, FabricMap, HostLink

Cables = dict[str, HostLink]  # of one host, by rail

_NO_NAME = re.compile(r"$|MT\d{4,5} |localhost\b|\(none\)|.*Mellanox Technologies|.*\b(ConnectX|BlueField)")
_HCA = re.compile(r"HCA-([1-9]\d{0,2})")


class Hosts(NamedTuple):
    cables: dict[str, Cables]  # by host
    unnamed: list[HostLink]
    guessed: bool  # from descriptions, since the source named no node
    bonded: frozenset[str] = frozenset()  # rails with several cables, of which `cables` has one


def find_hosts(fabric: FabricMap) -> Hosts:
    if any(link.adapter.node for link in fabric.host_links):
        return _as_given(fabric)
    links: dict[str, list[HostLink]] = defaultdict(list)
    hosts = Hosts({}, [], guessed=True)
    for link in fabric.host_links:
        links[host_name(link.adapter) or ""].append(link)
    for name, own in links.items():
        cables = {rail_name(link.adapter): link for link in own}
        # A name that two adapters share, such as an image's default, tells no host from another.
        if name and len(cables) == len(own):
            hosts.cables[name] = cables
        else:
            hosts.unnamed.extend(own)
    return hosts


def _as_given(fabric: FabricMap) -> Hosts:
    cables: dict[str, Cables] = {}
    unnamed, bonded = [], set()
    for link in sorted(fabric.host_links, key=lambda link: link.end.switch):
        node, rail = link.adapter.node, link.adapter.rail
        if node is None:
            unnamed.append(link)
        elif rail is not None and cables.setdefault(node, {}).setdefault(rail, link) is not link:
            bonded.add(rail)
    return Hosts(cables, unnamed, False, frozenset(bonded))


def host_name(adapter: Adapter) -> str | None:
    """The source's word for the node, else the description's first word, unless that is a factory's."""
    description = adapter.description.strip()
    return adapter.node or (None if _NO_NAME.match(description) else description.split()[0])


def device_name(adapter: Adapter) -> str:
    """What its host calls the adapter's port."""
    device = " ".join(adapter.description.split()[1:])
    return device if adapter.port == 1 else f"{device}/{adapter.port}"


def rail_name(adapter: Adapter) -> str:
    """One name for the rail in both spellings: MLNX_OFED counts HCA-1 where the kernel counts mlx5_0."""
    return _HCA.sub(lambda hca: f"mlx5_{int(hca[1]) - 1}", device_name(adapter))


def name_pattern(name: str) -> str:
    """Equal for names that differ only in their numbers."""
    return re.sub(r"\d+", "0", name)
