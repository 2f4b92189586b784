"""Why a node cannot take the sweep's job, in words for its admin. None means that it can."""

from __future__ import annotations

from collections.abc import Iterable

from gate.model.cluster import NodeState, Reservation
from gate.model.job import FENCE_PREFIX
from gate.model.nodeset import unfold
from gate.model.reason import without_additions
from gate.policy.ownership import hands_off

_NOT_NOW = frozenset(("not_responding", "maintenance", "reserved", "powering_up", "blocked"))
_BUSY_FLAGS = frozenset(("completing", "planned"))


def not_available(state: NodeState) -> str | None:
    """For a node that may be busy, but could run the sweep's job later."""
    barred = hands_off(state) or state.drained or _NOT_NOW & set(state.flags)
    return f"it is {state.state}" if barred else None


def not_idle(state: NodeState) -> str | None:
    busy = state.base != "idle" or _BUSY_FLAGS & set(state.flags)
    return f"it is {state.state}" if busy else not_available(state)


def not_empty(state: NodeState) -> str | None:
    """For a drained node. No job is planned on one, whatever flag the scheduler has left behind."""
    if not hands_off(state) and (state.base != "idle" or "completing" in state.flags):
        return "its jobs have not ended"
    return f"it is {state.state}" if hands_off(state) or _NOT_NOW & set(state.flags) else None


def not_as_planned(planned: NodeState, state: NodeState) -> str | None:
    same = state.drained and without_additions(state.reason) == without_additions(planned.reason)
    return not_empty(state) if same else "its drain has changed since the sweep began"


def reservation_of(reservations: Iterable[Reservation], until: float) -> dict[str, str]:
    """The reservation that each node is in by then. A job of another maintenance would pass the fence."""
    return {node: name for name, nodes, start, _ in reservations if start <= until for node in unfold(nodes)}


def in_reservation(name: str | None) -> str | None:
    return name and (
        "a sweep has fenced it" if name.startswith(FENCE_PREFIX) else f"it is in reservation {name}"
    )
