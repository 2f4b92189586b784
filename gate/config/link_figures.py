"""What each PCIe link should run at, learned from like devices so that an odd one is not taken as normal."""

from __future__ import annotations

from typing import NamedTuple

from gate.checks.pcie import capability, capability_counts, idles_narrow, own_links, uses_c2c
from gate.config.roles import gpus_of
from gate.model.facts import Facts, Function
from gate.model.profile import ANY_LINK
from gate.model.topology import DATA_DIRECT, MELLANOX, is_adapter, real_links, shared_depth

Figure = tuple[float, int]
# An idle GPU may rest at any speed, but GPUs that all agree on this much may be held there by firmware.
_LOWEST_FIRMWARE_LIMIT = 8.0

_IDLE_WIDTH = (
    "Idle GPUs have lowered their PCIe width, so their links are learned at what both ends can do. "
    "Confirm that with gate check while a job loads them."
)


class _Link(NamedTuple):
    address: str
    now: Figure
    capability: Figure | None


def _links(survey: Facts, endpoint: Function) -> list[_Link] | None:
    links = []
    for above, address in real_links(endpoint.chain):
        upper, lower = survey.functions.get(above or ""), survey.functions.get(address)
        if not lower or lower.width is None or lower.dead:
            return None
        able = capability(upper, lower) if capability_counts(survey, upper, lower) else None
        links.append(_Link(address, (lower.speed or 0, lower.width) if lower.width else ANY_LINK, able))
    return links


def _at_work(link: _Link, alike: list[_Link], narrows: bool) -> _Link:
    """An idle GPU's link as it would be under load."""
    speed, width = link.now
    limited = len(alike) > 1 and speed >= _LOWEST_FIRMWARE_LIMIT and all(o.now[0] == speed for o in alike)
    if not link.capability:
        return link._replace(now=(0, width))
    return link._replace(
        now=(speed if limited else link.capability[0], link.capability[1] if narrows else width)
    )


def _links_with_data(survey: Facts, endpoint: Function) -> int:
    """How many links, from the device up, carry data. Some do so only up to the switch shared with a peer."""
    if endpoint.id == DATA_DIRECT:
        peers = gpus_of(survey)
    elif uses_c2c(survey, endpoint):
        # Of its PCIe path, a GPU on C2C uses only the part that leads into an adapter's own switch.
        above = [survey.functions.get(address) for address in endpoint.chain[:-1]]
        in_adapter = any(bridge and (bridge.id or "").startswith(MELLANOX) for bridge in above)
        peers = [
            f for f in survey.functions.values() if f.id == DATA_DIRECT or (in_adapter and is_adapter(f))
        ]
    else:
        return len(endpoint.chain)
    depth = max((shared_depth(endpoint, peer) for peer in peers), default=0)
    return (len(endpoint.chain) - depth) // 2 if depth >= 2 else 0


def _expected(link: _Link, alike: list[_Link]) -> Figure:
    if link.capability and len(alike) == 1:
        return link.capability
    # One slot of another kind may be a fault of its firmware. Two, or half of them, are the design.
    if link.now == link.capability and (len(alike) == 2 or sum(o.now == link.now for o in alike) > 1):
        return link.now
    same = [other for other in alike if other.capability == link.capability]
    best = same if link.capability and len(same) > 1 else alike
    return max(other.now[0] for other in best), max(other.now[1] for other in best)


def _doubt(link: _Link, alike: list[_Link], figure: Figure) -> str | None:
    if link.capability and not link.capability[0]:
        return "The kernel has no name for the speed of some PCIe links, so only their width is learned."
    best = [other.now for other in alike] + [link.capability or ANY_LINK]
    if any(figure[0] < speed or figure[1] < width for speed, width in best):
        return (
            f"The link above {link.address} is learned at {format_link(figure)}, which is less than "
            "its ends or its siblings can do. Check that the machine is built so."
        )
    return None


def learn_links(
    survey: Facts, endpoints: list[Function], gpus: bool
) -> tuple[dict[str, tuple[Figure, ...]], list[str]]:
    """The figures by each endpoint's address, and what the admin should confirm."""
    seen = {endpoint: _links(survey, endpoint) for endpoint in endpoints}
    figures, notes = {}, []
    for endpoint, own in seen.items():
        peers = [
            links
            for other, links in seen.items()
            if links and (other.id, len(other.chain)) == (endpoint.id, len(endpoint.chain))
        ]
        if not peers:
            continue
        expected = []
        for index, link in enumerate((own or peers[0])[: _links_with_data(survey, endpoint)]):
            # The functions of one card, like the devices of one switch, share a link.
            alike = list({links[index].address[:-2]: links[index] for links in peers}.values())
            if gpus and index < own_links(endpoint, survey):
                narrows = idles_narrow(endpoint)
                notes.append(
                    _IDLE_WIDTH if narrows and link.capability and link.now[1] < link.capability[1] else None
                )
                link, alike = _at_work(link, alike, narrows), [_at_work(o, alike, narrows) for o in alike]
            expected.append(_expected(link, alike))
            notes.append(_doubt(link, alike, expected[-1]))
        figures[endpoint.address] = (*expected, *[ANY_LINK] * (len(peers[0]) - len(expected)))
    return figures, list(dict.fromkeys(filter(None, notes)))


def by_capability(survey: Facts, endpoint: Function, learned: tuple[Figure, ...]) -> tuple[Figure, ...]:
    """What both ends can do; the learned figures only where the ends' word does not count."""
    links = _links(survey, endpoint) or []
    if all(link.capability for link in links) and ANY_LINK not in learned:
        return ()  # the check works these out itself, and says what it cannot tell
    return tuple(
        link.capability or figure if figure != ANY_LINK else figure for link, figure in zip(links, learned)
    )


def format_link(figure: Figure) -> str:
    speed, width = figure
    return "any" if not width else f"{speed:g}GT/s x{width}" if speed else f"x{width}"
