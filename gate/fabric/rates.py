"""fabric.link: a link is narrower or slower than its like. No rate is wrong in itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gate.fabric.design import Design
from gate.fabric.finding import FabricFinding
from gate.fabric.hosts import device_name, host_name, name_pattern, rail_name
from gate.fabric.kinds import ON_PURPOSE
from gate.fabric.map import End, HostLink, SwitchLink, lane_speed
from gate.fabric.vote import winner

CHECK = "fabric.link"


class _Rate(NamedTuple):
    width: int
    speed: str

    @property
    def gbps(self) -> float:
        return self.width * lane_speed(self.speed)

    def __str__(self) -> str:
        return f"{self.width}x{self.speed}"


class _Likes:
    """The rates of the links that have something in common, by what that is."""

    def __init__(self) -> None:
        self._rates: dict[Hashable, Counter[_Rate]] = defaultdict(Counter)

    def add(self, rate: _Rate, *likes: Hashable) -> None:
        for like in likes:
            self._rates[like][rate] += 1

    def usual(self, like: Hashable, lead: int = 2) -> _Rate | None:
        return winner(self._rates[like], lead, least=lead)

    def best(self, like: Hashable) -> float:
        return max((rate.gbps for rate in self._rates[like]), default=0)

    def all_alike(self, like: Hashable) -> bool:
        return len(self._rates[like]) == 1 and sum(self._rates[like].values()) > 1

    def is_common(self, like: Hashable, rate: _Rate) -> bool:
        counts = self._rates[like]
        return counts[rate] > 1 and 2 * counts[rate] > sum(counts.values())


def _rate(link: HostLink | SwitchLink) -> _Rate | None:
    return _Rate(link.width, link.speed) if link.width and link.speed and lane_speed(link.speed) else None


def check_rates(design: Design) -> Iterator[FabricFinding]:
    yield from _to_hosts(design)
    if len({_rate(link) for link in design.fabric.switch_links}) > 1:
        yield from _between_switches(design)


def _to_hosts(design: Design) -> Iterator[FabricFinding]:
    """Like links have the same model of adapter on the same rail, or in a host of a like name."""
    owners = {
        link.end: (node, rail) for node, cables in design.nodes.items() for rail, link in cables.items()
    }
    likes, rated = _Likes(), []
    for link in design.fabric.host_links:
        if rate := _rate(link):
            kind, host = _kind(design, link, owners), host_name(link.adapter)
            likes.add(rate, kind, (kind, link.end.switch), host)
            rated.append((link, rate, kind, host))
    for link, rate, kind, host in rated:
        on_leaf = kind, link.end.switch
        # Only a node's other rails vouch for what its adapter can do.
        vouched = link.end in owners and likes.best(host) > rate.gbps
        lead = 2 if vouched else ON_PURPOSE
        usual = likes.usual(on_leaf, lead) or likes.usual(kind, lead)
        # A leaf with most of its links at one rate, or a host with all, may be of another generation.
        # But the leaves of a rail-optimised group, and its nodes, are bought together.
        together = link.end in owners and design.group_of[owners[link.end][0]].rail_optimised
        if likes.is_common(on_leaf, rate):
            usual = likes.usual(kind) if together and vouched else None
        elif likes.all_alike(host) and host and not together:
            continue
        if usual and rate.gbps < usual.gbps:
            place, rail = design.labels.place(*link.end), owners.get(link.end, (None, None))[1]
            port = device_name(link.adapter) if design.hosts.guessed or rail is None else f"rail {rail}"
            far = f"{host} {port}".strip() if host else f"the unnamed adapter {link.adapter.id}"
            action = f"Reseat, clean or replace the cable from {place} to {far}"
            yield FabricFinding(CHECK, str(rate), str(usual), action, (place,), (host,) if host else (), rail)


def _kind(design: Design, link: HostLink, owners: dict[End, tuple[str, str]]) -> Hashable:
    if link.end in owners:
        node, rail = owners[link.end]
        rails = design.group_of[node].rails
        if len(rails) > 1:
            return link.adapter.model, rails, rail
    return link.adapter.model, name_pattern(host_name(link.adapter) or ""), rail_name(link.adapter)


def _between_switches(design: Design) -> Iterator[FabricFinding]:
    """Like links are the other links between switches at either end, and the uplinks of the leaf's group."""
    likes, to_hosts = _Likes(), _Likes()
    group_of = {
        leaf: group.nodes[0]
        for group in design.groups
        if group.rail_optimised
        for leaf in group.leaves.values()
    }
    rated = [(link, rate) for link in design.fabric.switch_links if (rate := _rate(link))]
    for link, rate in rated:
        ends = link.a.switch, link.b.switch
        likes.add(
            rate, *ends, frozenset(ends), *(("group", group_of[end]) for end in ends if end in group_of)
        )
    for host_link in design.fabric.host_links:
        if to_host := _rate(host_link):
            to_hosts.add(to_host, host_link.end.switch)
    for link, rate in rated:
        ends = link.a.switch, link.b.switch
        # An older switch has nothing faster.
        if any(max(likes.best(end), to_hosts.best(end)) <= rate.gbps for end in ends):
            continue
        usual = next((likes.usual(("group", group_of[end])) for end in ends if end in group_of), None)
        # Elsewhere a long trunk may have all its links at one rate.
        if not (usual or likes.all_alike(frozenset(ends)) or any(likes.is_common(end, rate) for end in ends)):
            usual = min(filter(None, map(likes.usual, ends)), key=lambda each: each.gbps, default=None)
        if usual and rate.gbps < usual.gbps:
            lower_first = sorted((link.a, link.b), key=lambda end: end.switch not in design.leaves)
            a, b = (design.labels.place(*end) for end in lower_first)
            action = f"Reseat, clean or replace the cable from {a} to {b}"
            yield FabricFinding(CHECK, str(rate), str(usual), action, (a, b))
