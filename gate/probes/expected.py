"""What a healthy rail or GPU reaches, and which counters should stay quiet meanwhile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_high

from gate.blame.marks import PEER_SHARE
from gate.checks.roce import packet_size
from gate.model.counters import LINK_LOSS, PHYSICAL, RETRIES
from gate.model.profile import Device
from gate.model.window import Movement

Link = tuple[str, float, int]  # its lower end, GT/s and lanes

# Of what a path carries in packets of 4,096 bytes, whose headers take under 3 % of the wire.
RAIL_SHARE = 0.9
# Of the mark for a rail alone. All rails at once also share the host's memory and the fabric's uplinks.
TOGETHER_SHARE = 0.8
# Of a GPU's PCIe capacity. Healthy copies reach 80 to 88 %, and half the lanes cannot reach 50 %.
COPY_SHARE = 2 / 3
# A PCIe packet has 24 bytes of headers and framing, and a platform may hold its payload to 128.
_PCIE_PAYLOAD_SHARE = 128 / (128 + 24)
_SMALLEST_PACKET, _LARGEST_PACKET, _DEFAULT_MTU = 256, 4096, 1500
# Bytes around each RoCE v2 packet on the wire, with IPv6 and a VLAN.
_ROCE_HEADERS = 106
# A link under this share of a port's rate is invented, since nobody builds that.
_LEAST_LINK_SHARE = 0.1
# In Gb/s. A GPU with less reaches its host by another way, or the figure is invented.
_LEAST_GPU_LINK = 32


def capacity(speed: float, lanes: int) -> float:
    """Gb/s of a PCIe link, after its line code."""
    return speed * lanes * (8 / 10 if speed < 8 else 128 / 130 if speed < 64 else 242 / 256)


def _link_marks(links: Iterable[Link], mark: float) -> dict[str, float]:
    """The mark that each credible link allows, by its card: the functions of one card share their link."""
    capacities = ((hop.partition(".")[0], capacity(speed, lanes)) for hop, speed, lanes in links)
    return {
        card: RAIL_SHARE * _PCIE_PAYLOAD_SHARE * gbps
        for card, gbps in capacities
        if gbps > _LEAST_LINK_SHARE * mark / RAIL_SHARE
    }


def _wire_share(rail: Device, rate: float) -> float:
    """What the line code and small packets leave of the port's rate."""
    if rail.link_layer == "Ethernet":
        packet = packet_size(rail.mtu or _DEFAULT_MTU) or _SMALLEST_PACKET
        return packet / (packet + _ROCE_HEADERS) * (_LARGEST_PACKET + _ROCE_HEADERS) / _LARGEST_PACKET
    # InfiniBand's rates include the line code up to FDR, and leave it out from EDR on.
    lane = rate / (rail.lanes or 4)
    return 1 if rail.link_layer != "InfiniBand" or lane > 14 else 8 / 10 if lane <= 10 else 64 / 66


def wire_mark(rail: Device, rate_now: float | None) -> float | None:
    """The lowest good figure in Gb/s, were there no PCIe. The profile's own figure stands as it is."""
    rate = rail.rate or rate_now
    if rail.bandwidth or not rate:
        return rail.bandwidth or None
    return round(RAIL_SHARE * rate * _wire_share(rail, rate), 3)


def gpu_memory_mark(mark: float, gpu_links: Iterable[Link]) -> float:
    """A mark in Gb/s, lowered to what these links allow."""
    return round(min([mark, *_link_marks(gpu_links, mark).values()]), 3)


def rail_mark(rail: Device, rate_now: float | None, links: Iterable[Link]) -> float | None:
    """The lowest good figure in Gb/s."""
    mark = wire_mark(rail, rate_now)
    return gpu_memory_mark(mark, links) if mark and not rail.bandwidth else mark


def among_peers(mark: float, siblings: Sequence[float], fleet: float | None) -> float:
    """A mark that the sibling rails or the fleet beat by far is too low."""
    return max(mark, PEER_SHARE * max(median_high(siblings or [0.0]), fleet or 0))


def shared_marks(marks: Mapping[str, float], links: Mapping[str, Sequence[Link]]) -> dict[str, float]:
    """Rails below one PCIe link divide it between them."""
    allowed = {rail: _link_marks(links[rail], mark) for rail, mark in marks.items()}
    users = Counter(card for cards in allowed.values() for card in cards)
    return {
        rail: min([mark, *(gbps / users[card] for card, gbps in allowed[rail].items())])
        for rail, mark in marks.items()
    }


def together_marks(marks: Mapping[str, float], links: Mapping[str, Sequence[Link]]) -> dict[str, float]:
    return {rail: TOGETHER_SHARE * mark for rail, mark in shared_marks(marks, links).items()}


def copy_mark(gpu_links: Iterable[Link]) -> float | None:
    """GB/s between the host and a GPU; None where PCIe is not what joins them."""
    narrowest = min(filter(None, (capacity(speed, lanes) for _, speed, lanes in gpu_links)), default=0)
    return COPY_SHARE * narrowest / 8 if narrowest >= _LEAST_GPU_LINK else None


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


def full_counters(moved: Movement) -> str | None:
    """Names the port's error counters that are at their ceiling."""
    full = ", ".join(sorted({*PHYSICAL, *LINK_LOSS}.intersection(moved.blind)))
    cure = "clear the counters (perfquery -R) or reboot (scontrol reboot)"
    return f"{full} cannot rise any further; {cure}" if full else None


def blind_spots(counters: Mapping[str, int | None], moved: Movement) -> str | None:
    """Why a quiet reading of this port's error counters would prove nothing."""
    judged = {*PHYSICAL, *LINK_LOSS}
    if full := full_counters(moved):
        return full
    if unread := sorted(judged.intersection(moved.unreadable)):
        return f"{', '.join(unread)} could not be read"
    return "the port has no error counters" if judged.isdisjoint(counters) else None
