"""Puts nodes into observe mode through Slurm, so that no file has to reach them."""

from __future__ import annotations

import time

from ClusterShell.NodeSet import NodeSet

from gate.model.nodeset import hostlist
from gate.policy.markers import pause_name, pauses
from gate.scheduler.slurm import Slurm


def set_pause(slurm: Slurm, nodes: NodeSet, until: float | None) -> None:
    """Replaces any pause of these nodes; None ends it. The new one is made first, so that there is no gap."""
    earlier = pauses(slurm.reservations())
    if until:
        slurm.mark(pause_name(until), hostlist(nodes))
    for pause in earlier:
        others = NodeSet(pause.nodes) - nodes
        live = pause.until > time.time()
        if live and len(others) == len(NodeSet(pause.nodes)):
            continue
        if live and others:
            slurm.mark(pause_name(pause.until), hostlist(others))
        slurm.delete_reservation(pause.name)
