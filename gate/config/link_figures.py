"""What each PCIe link should run at, learned from like devices so that an odd one is not taken as normal."""

from __future__ import annotations

from typing import NamedTuple

from gate.checks.pcie import capability, capability_counts, uses_c2c
from gate.model.facts import Facts, Function
from gate.model.profile import ANY_LINK
from gate.model.topology import real_links

Figure = tuple[float, int]
# An idle GPU may rest at any speed, but GPUs that all agree on this much may be held there by firmware.
_LOWEST_FIRMWARE_LIMIT = 8.0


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


def _expected(link: _Link, alike: list[_Link], idles: bool) -> Figure:
    speed, width = (max(other.now[part] for other in alike) for part in (0, 1))
    if not link.capability:
        return (0 if idles else speed), int(width)
    if link.now == link.capability and 2 * sum(other.now == link.now for other in alike) >= len(alike):
        return link.now  # slots of two kinds
    if len({other.address for other in alike}) == 1:
        return link.capability
    if idles and (speed < _LOWEST_FIRMWARE_LIMIT or any(other.now[0] != speed for other in alike)):
        speed = max(speed, link.capability[0])
    return speed, int(width)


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
        over_c2c = gpus and uses_c2c(survey, endpoint)
        expected = []
        for index, link in enumerate(own or peers[0]):
            alike = [links[index] for links in peers]
            figure = _expected(link, alike, gpus and index == 0)
            if over_c2c:
                figure = ANY_LINK
            elif figure[1] < max(other.now[1] for other in alike) or (
                link.capability and figure != link.capability and figure == link.now
            ):
                notes.append(
                    f"The link above {link.address} is learned at {format_link(figure)}, which is less than "
                    "its ends or its siblings can do. Check that the machine is built so."
                )
            expected.append(figure)
        figures[endpoint.address] = tuple(expected)
    return figures, list(dict.fromkeys(notes))


def format_link(figure: Figure) -> str:
    speed, width = figure
    return "any" if not width else f"{speed:g}GT/s x{width}" if speed else f"x{width}"
