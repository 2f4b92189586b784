"""Whose drain it is."""

from __future__ import annotations

from gate.model.cluster import NodeState
from gate.model.reason import Reason, decode

# Slurm's own reasons after a hook has failed. Only the node's journal can tell whose hook that was.
HOOK_FAILURES = ("Prolog error", "Epilog error")
_WORKING_STATES = ("idle", "allocated", "mixed", "completing")
_HARMLESS_FLAGS = frozenset(
    (
        *("drain", "completing", "maintenance", "reserved", "planned", "not_responding", "blocked"),
        *("cloud", "dynamic", "dynamic_norm", "dynamic_future", "powering_up", "perfctrs"),
    )
)


def our_reason(node: NodeState) -> Reason | None:
    """A resumed node can still show its old reason, so the DRAIN flag decides."""
    return decode(node.reason) if node.drained else None


def hands_off(node: NodeState) -> bool:
    """Down, failing, rebooting, powering down, or in a state that this release does not know."""
    return node.base not in _WORKING_STATES or not _HARMLESS_FLAGS.issuperset(node.flags)
