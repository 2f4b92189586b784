"""The path beyond the hosts: what the switches between some nodes showed in a span of time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from gate.fabric.counters import LOST, Rise, summed
from gate.fabric.finding import FabricFinding, Place
from gate.fabric.labels import Labels
from gate.fabric.map import Adapter, End, FabricMap, HostLink
from gate.fabric.routes import Routes, possible_ports
from gate.fabric.silence import peers
from gate.model.path import Certainty, OnPath, PathJson, PathKind

ADAPTIVE = (
    "Under adaptive routing only the first and last links are certain. "
    "Any uplink may have carried the traffic, and those named are the ones whose counters moved."
)
UNTRACED = "The routes were not traced, so only the first and last links are certain."
_ORDER = ("certain", "routed", "possible")
_WORDS = {"certain": "on the path", "routed": "on the tables' route", "possible": "on a possible path"}


class PortErrors(NamedTuple):
    place: Place
    far: str  # what its cable leads to
    certainty: Certainty
    rises: dict[str, int]
    faulty: bool  # they have reached their threshold

    def __str__(self) -> str:
        rises = ", ".join(f"{counter} +{count}" for counter, count in self.rises.items())
        return f"{self.place} to {self.far}, {_WORDS[self.certainty]}: {rises}"


class Waiting(NamedTuple):
    """Ports that waited to send, each for the switch of the next."""

    ports: tuple[Place, ...]
    certainty: Certainty  # of the first
    ends_at: str  # the adapter or the switch for which the last one waited
    node: str | None  # the adapter's
    ticks_per_second: int  # of the last

    def __str__(self) -> str:
        way = ", then ".join(map(str, self.ports))
        return f"The waiting ends at {self.ends_at}: {way} (the first is {_WORDS[self.certainty]})"


class Path(NamedTuple):
    leaves: list[Place]
    errors: list[PortErrors]  # the faulty first, then the certain, then the largest
    findings: list[FabricFinding]  # leaves short of uplinks, slow links and crossed rails, on this path
    waiting: list[Waiting]  # the longest wait first
    caveats: list[str]  # what is not certain, or was not read

    def as_json(self, most: int | None = None) -> PathJson:
        """most limits each of the three kinds."""
        found = []
        for port in self.errors[:most]:
            check = "fabric.errors" if port.faulty else None
            found.append(_on_path("errors", check, port.place, port.certainty, str(port)))
        for finding in self.findings[:most]:
            found.append(_on_path("finding", finding.check, finding.place, None, finding.line()))
        for chain in self.waiting[:most]:
            found.append(_on_path("waiting", None, chain.ports[-1], chain.certainty, str(chain)))
        return {"leaves": [leaf.name for leaf in self.leaves], "found": found, "caveats": self.caveats}


def _on_path(
    kind: PathKind, check: str | None, place: Place | None, certainty: Certainty | None, text: str
) -> OnPath:
    switch, port = (place.switch, place.port) if place else (None, None)
    return OnPath(kind=kind, check=check, switch=switch, port=port, certainty=certainty, text=text)


def _ends(finding: FabricFinding) -> set[End]:
    return {End(place.switch_id, place.port) for place in finding.places if place.port is not None}


def _slows(finding: FabricFinding, ports: Collection[End], crossing: Collection[str]) -> bool:
    if finding.check == "fabric.uplinks":
        return bool(finding.place and finding.place.switch_id in crossing)
    return finding.check in ("fabric.link", "fabric.crossed") and any(end in ports for end in _ends(finding))


def by_rail(links: Sequence[HostLink]) -> list[list[HostLink]]:
    rails: dict[str | None, list[HostLink]] = {}
    for link in links:
        rails.setdefault(link.adapter.rail, []).append(link)
    return list(rails.values())


def pairs_across_leaves(links: Sequence[HostLink]) -> Iterator[tuple[Adapter, Adapter]]:
    """The pairs on one rail whose traffic leaves its leaf, both ways, since the way back is often another."""
    for rail in (rail for rail in by_rail(links) if len({link.end.switch for link in rail}) > 1):
        yield from ((a.adapter, b.adapter) for a, b in permutations(rail, 2) if a.end.switch != b.end.switch)


class _Tracer:
    def __init__(self, fabric: FabricMap) -> None:
        self.labels, self.far = Labels(fabric), peers(fabric)
        self.hosts = {link.end: link.adapter for link in fabric.host_links}

    def beyond(self, end: End) -> str:
        if adapter := self.hosts.get(end):
            return (
                f"{adapter.node} rail {adapter.rail}" if adapter.rail else adapter.description or adapter.id
            )
        return str(self.labels.place(*self.far[end]))

    def errors(
        self, ports: Mapping[End, Certainty], moved: Sequence[Rise], faulty: Collection[End]
    ) -> list[PortErrors]:
        found = [
            PortErrors(
                self.labels.place(*end),
                self.beyond(end),
                ports[end],
                dict(sorted(sums.items())),
                end in faulty,
            )
            for end, sums in summed(rise for rise in moved if rise.at in ports).items()
        ]
        return sorted(
            found,
            key=lambda each: (
                not each.faulty,
                _ORDER.index(each.certainty),
                LOST not in each.rises,
                -sum(each.rises.values()),
            ),
        )

    def waiting(self, senders: Mapping[End, Certainty], moved: Sequence[Rise]) -> list[Waiting]:
        """A port waits for the next switch to make room, so the cause is that switch's port which waits the most."""
        rates: Counter[End] = Counter()
        for rise in (rise for rise in moved if rise.at in self.far or rise.at in self.hosts):
            rates[rise.at] = max(rates[rise.at], round(rise.amount / (rise.end - rise.start)))
        on_switch: dict[str, list[End]] = {}
        for end, _ in rates.most_common():
            on_switch.setdefault(end.switch, []).append(end)
        chains: dict[End, list[End]] = {}
        for start in sorted(rates.keys() & senders, key=lambda end: (_ORDER.index(senders[end]), end)):
            chain = self._downstream(start, on_switch)
            cause = End(self.far[chain[-1]].switch, 0) if chain[-1] in self.far else chain[-1]
            chains[cause] = max(chains.get(cause, []), chain, key=len)
        found = []
        for cause, chain in chains.items():
            adapter, places = self.hosts.get(cause), tuple(self.labels.place(*end) for end in chain)
            name = self.beyond(cause) if adapter else self.labels.name(cause.switch)
            found.append(
                Waiting(places, senders[chain[0]], name, adapter.node if adapter else None, rates[chain[-1]])
            )
        return sorted(found, key=lambda each: -each.ticks_per_second)

    def _downstream(self, start: End, on_switch: Mapping[str, Sequence[End]]) -> list[End]:
        chain = [start]
        while far := self.far.get(chain[-1]):
            passed = {end.switch for end in chain}
            onward = (
                end
                for end in on_switch.get(far.switch, ())
                if end not in self.far or self.far[end].switch not in passed
            )
            if not (following := next(onward, None)):
                break
            chain.append(following)
        return chain


def find_path(
    fabric: FabricMap,
    links: Sequence[HostLink],
    routes: Routes,
    adaptive: bool,
    errors: Sequence[Rise],
    waits: Sequence[Rise],
    findings: Sequence[FabricFinding],
) -> Path:
    """The path among the adapters of these links, rail by rail. routes may lack any pair."""
    tracer = _Tracer(fabric)
    groups = [{link.end.switch for link in rail} for rail in by_rail(links)]
    crossing = {leaf for leaves in groups if len(leaves) > 1 for leaf in leaves}
    known = not adaptive and all((a.id, b.id) in routes for a, b in pairs_across_leaves(links))
    routed: dict[End, Certainty] = {
        end: "routed" if adaptive else "certain"
        for route in routes.values()
        for end in route
        if end in tracer.far
    }
    senders: dict[End, Certainty] = {
        **dict.fromkeys(() if known else possible_ports(fabric, groups), "possible"),
        **routed,
        **{link.end: "certain" for link in links},
    }
    # A link's errors are counted where they are received.
    ports = {**senders, **{tracer.far[end]: certainty for end, certainty in routed.items()}}
    faulty = {end for each in findings if each.check == "fabric.errors" for end in _ends(each)}
    return Path(
        [tracer.labels.place(leaf) for leaf in dict.fromkeys(link.end.switch for link in links)],
        tracer.errors(ports, errors, faulty),
        [each for each in dict.fromkeys(findings) if _slows(each, ports, crossing)],
        tracer.waiting(senders, waits),
        [ADAPTIVE if adaptive else UNTRACED] if crossing and not known else [],
    )
