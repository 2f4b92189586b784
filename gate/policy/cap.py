"""How many of a profile's nodes the gate may hold: a share of those that can run."""

from __future__ import annotations

from typing import NamedTuple

from gate.model.cluster import NodeState, Reservation
from gate.policy.markers import CLAIM_SECONDS, Claim, claims, fences, reboots
from gate.policy.ownership import failed_hook, our_reason

_LEAST = 2
_OUT_OF_SERVICE = frozenset(
    ("down", "error", "future", "drain", "fail", "invalid_reg", "not_responding", "maintenance")
)


class Cap(NamedTuple):
    per_check: int
    in_all: int

    def has_room(self, held: dict[str, str], check: str) -> bool:
        """held gives each node's check."""
        return len(held) < self.in_all and sum(other == check for other in held.values()) < self.per_check


def cap_for(max_drained: int | str, profile_size: int) -> Cap:
    if isinstance(max_drained, str):
        max_drained = max(_LEAST, int(profile_size * float(max_drained.rstrip("%")) / 100))
    return Cap(max_drained, max(_LEAST, profile_size // 2))


def drained_by_slurm(node: NodeState | None) -> bool:
    """Such a drain does not name us even when it was our hook that failed, so a claim stands in for it."""
    return bool(node and failed_hook(node))


def is_live(claim: Claim, node: NodeState | None, now: float) -> bool:
    return abs(now - claim.made) < CLAIM_SECONDS or drained_by_slurm(node)


def held_nodes(nodes: dict[str, NodeState], reservations: list[Reservation]) -> dict[str, str]:
    """The check for which the gate holds each of these nodes.

    The sweep undrains a fenced one for a moment, and Slurm can lift the drain of one that the sweep has rebooted.
    """
    marked = (*fences(reservations), *reboots(reservations))
    held = {each.node: each.check for each in marked if each.node in nodes and "." in each.check}
    held.update({name: reason.check for name, node in nodes.items() if (reason := our_reason(node))})
    return held


def pool_size(nodes: dict[str, NodeState], reservations: list[Reservation]) -> int:
    """How many of these nodes can run jobs, or could if the gate did not hold them."""
    held = {*held_nodes(nodes, reservations)}
    held.update(claim.node for claim in claims(reservations) if drained_by_slurm(nodes.get(claim.node)))
    return sum(
        name in held or _OUT_OF_SERVICE.isdisjoint((node.base, *node.flags)) for name, node in nodes.items()
    )


def ahead_of(
    node: str, check: str, nodes: dict[str, NodeState], reservations: list[Reservation], now: float
) -> dict[str, str]:
    """The nodes that are held, or have claimed room before this one.

    Read the reservations before the nodes: a claim is deleted after its drain, so one of the two then shows.
    """
    earlier = {}
    for claim in claims(reservations):
        if (claim.node, claim.check) == (node, check):
            break
        if claim.node in nodes and is_live(claim, nodes[claim.node], now):
            earlier[claim.node] = claim.check
    ahead = {**earlier, **held_nodes(nodes, reservations)}
    return {name: held for name, held in ahead.items() if name != node}
