"""What a healthy rail or GPU reaches, and which counters should stay quiet meanwhile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_high

from gate.blame.marks import PEER_SHARE
from gate.model.counters import LINK_LOSS, PHYSICAL, RETRIES
from gate.model.profile import Device
from gate.model.window import Movement

Link = tuple[str, float, int]  # its lower end, GT/s and lanes

RAIL_SHARE = 0.9
# Of the mark for a rail alone. All rails at once also share the host's memory and the fabric's uplinks.
TOGETHER_SHARE = 0.8
# Of a GPU's PCIe capacity. Healthy copies reach 80 to 88 %, and half the lanes cannot reach 50 %.
COPY_SHARE = 2 / 3


def capacity(speed: float, lanes: int) -> float:
    """Gb/s of a PCIe link, after its line code."""
    return speed * lanes * (8 / 10 if speed < 8 else 128 / 130 if speed < 64 else 242 / 256)


def _capacities(links: Iterable[Link]) -> dict[str, float]:
    return {hop: capacity(speed, lanes) for hop, speed, lanes in links if speed and lanes}


def rail_mark(rail: Device, rate_now: float | None, links: Iterable[Link]) -> float | None:
    """The lowest good figure in Gb/s."""
    rate = rail.rate or rate_now
    if rail.bandwidth or not rate:
        return rail.bandwidth or None
    return round(RAIL_SHARE * min([rate, *_capacities(links).values()]), 3)


def among_peers(mark: float, siblings: Sequence[float], fleet: float | None) -> float:
    """A mark that the sibling rails or the fleet beat by far is too low."""
    return max(mark, PEER_SHARE * max(median_high(siblings or [0.0]), fleet or 0))


def together_marks(marks: Mapping[str, float], links: Mapping[str, Sequence[Link]]) -> dict[str, float]:
    """Rails below one PCIe link divide it between them."""
    capacities = {rail: _capacities(links[rail]) for rail in marks}
    users = Counter(hop for hops in capacities.values() for hop in hops)
    return {
        rail: TOGETHER_SHARE
        * min([mark, *(RAIL_SHARE * gbps / users[hop] for hop, gbps in capacities[rail].items())])
        for rail, mark in marks.items()
    }


def gpu_memory_mark(mark: float, gpu_links: Iterable[Link]) -> float:
    return min([mark, *(RAIL_SHARE * gbps for gbps in _capacities(gpu_links).values())])


def copy_mark(gpu_links: Iterable[Link]) -> float | None:
    """GB/s between the host and a GPU; None where PCIe is not what joins them."""
    capacities = _capacities(gpu_links)
    return COPY_SHARE * min(capacities.values()) / 8 if capacities else None


def own_errors(moved: Movement) -> list[str]:
    """Seconds of a test are too short for a rate, so any error on the node's own link counts."""
    errors = [
        f"{name}+{moved.deltas[name]}"
        for name in (*PHYSICAL, *LINK_LOSS, "aer_fatal")
        if name in moved.deltas
    ]
    return [*errors, *(["the driver was loaded again"] if moved.reloaded else [])]


def path_errors(moved: Movement, most_retries: int) -> list[str]:
    retries = moved.total(RETRIES)
    return [f"retries+{retries}"] if retries >= most_retries else []


def blind_spots(counters: Mapping[str, int | None], moved: Movement) -> str | None:
    """Why a quiet reading of this port's error counters would prove nothing."""
    judged = {*PHYSICAL, *LINK_LOSS}
    if full := sorted(judged.intersection(moved.blind)):
        return f"{', '.join(full)} cannot rise any further; clear the counters (perfquery -R) or reboot"
    if unread := sorted(judged.intersection(moved.unreadable)):
        return f"{', '.join(unread)} could not be read"
    return "the port has no error counters" if judged.isdisjoint(counters) else None
