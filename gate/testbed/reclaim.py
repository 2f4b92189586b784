"""Puts the gate's reason back on a fenced node that Slurm has drained, or relabelled, in its own words."""

from __future__ import annotations

from gate.model.cluster import NodeState
from gate.model.reason import Reason, decode
from gate.policy import markers
from gate.policy.ownership import failed_hook, hook_failure, in_slurms_words, repeated_reason
from gate.probes.reading import NodeReading
from gate.store.fleet import drains, outcomes
from gate.testbed.fence import Fence, forgotten_reason


def reclaim(fence: Fence, state: NodeState, reading: NodeReading) -> Reason | None:
    """The gate's reason, if the node's own account shows that the drain is the gate's."""
    node, records = state.name, reading.document["drains"]
    with fence.history.database() as database:
        for record in records:
            drains.note_recorded_drain(database, {**record, "node": node})
        repeat = repeated_reason(state, reading.account)
        if not repeat and not in_slurms_words(state):
            return None
        meant = repeat or drains.gates_reason(database, state, reading.account)
        resumed = max(outcomes.resumes(database, node), default=0)
    claims = [claim for claim in markers.claims(fence.slurm.reservations()) if claim.node == node]
    meant = meant or hook_failure(state, records, resumed, bool(claims))
    if not meant and claims and not records and failed_hook(state) == "epilog":
        meant = forgotten_reason(claims[0].check)  # a diskless node, after its repair
    if meant:
        fence.rename(meant)
    with fence.history.database() as database:
        if meant:
            drains.note_seen(database, node, meant)
        else:
            drains.note_not_ours(database, state, reading.account)
    return decode(meant)
