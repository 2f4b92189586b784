"""Links that were lost together on one switch: one event of the switch, and none of its nodes'."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

_OWN_LOSSES = 2  # so many beside an outage are no flapping link


class LostLink(NamedTuple):
    """A rail's link went down at some time from earliest to latest."""

    node: str
    rail: str
    earliest: float
    latest: float
    last_down: float  # when it was last seen down
    back: float | None = None  # when it was next seen up
    times: int = 1  # a job's window may have counted several


class Outage(NamedTuple):
    since: float  # when the first link was seen lost
    until: float  # and the last
    ended: float | None  # when one was first seen up after that
    links: Sequence[LostLink]


def _busiest(links: Sequence[LostLink], window: float) -> list[LostLink]:
    """The links of the moment at which the most nodes may have lost theirs."""
    edges = [(link.earliest - window, False, link.node) for link in links]
    edges += [(link.latest, True, link.node) for link in links]
    counts: Counter[str] = Counter()
    best = (0, 0.0)
    for time, leaving, node in sorted(edges):
        counts[node] += -1 if leaving else 1
        if not counts[node]:
            del counts[node]
        best = max(best, (len(counts), -time))
    return [link for link in links if link.earliest - window <= -best[1] <= link.latest]


def _outage(links: Sequence[LostLink], dated: Sequence[LostLink], window: float) -> Outage:
    span = [link.latest for link in dated]
    span = span or [max(link.earliest for link in links), min(link.latest for link in links)]
    ended = min((link.back for link in links if link.back and link.back >= max(span)), default=None)
    # A link that stays down while its neighbours' are back has a fault of its own.
    links = [link for link in links if not ended or link.last_down <= ended + window]
    return Outage(min(span), max(span), ended, links)


def find_outages(links: Sequence[LostLink], size: int, least: int, window: float) -> Iterator[Outage]:
    """Among the lost links of one switch, which has size nodes.

    An outage takes least nodes within window seconds, or all of a switch that has fewer.
    """
    least = max(min(least, size), 2)
    while True:
        together = _busiest(links, window)
        if len({link.node for link in together}) < least:
            return
        taken = set(together)
        links = [link for link in links if link not in taken]
        dated = [link for link in together if link.latest - link.earliest <= window]
        # Long jobs overlap by chance, so losses that only their windows date must be of half of the switch.
        enough = len({link.node for link in together}) >= max(least, size / 2)
        if enough or len({link.node for link in dated}) >= least:
            # The outage does not explain a link that was lost far more often than the others.
            most = median_low(link.times for link in together) + _OWN_LOSSES
            yield _outage([link for link in together if link.times <= most], dated, window)
