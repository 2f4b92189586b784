"""gate-sweep --dry-run: the plan, from Slurm and from the evidence that has been fetched so far."""

from __future__ import annotations

import os
import tempfile
import time
from typing import Any

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.config.sweep import SweepSettings
from gate.scheduler.library import connect
from gate.store.fleet import open_database
from gate.store.fleet.outcomes import Conclusion
from gate.sweep import plan
from gate.sweep.admission import Admission
from gate.sweep.leftovers import find_leftovers
from gate.sweep.plan import PATROL, Order, Plan, Share
from gate.sweep.rounds import next_round
from gate.sweep.run import require_known
from gate.sweep.terms import Obstacle


def describe(config: Config, name: str, share: Share, kind: str, night: int) -> dict[str, Any]:
    """The pairs are those of the first round; later ones depend on its results."""
    rules, rails = SweepSettings(**config.sweep), [rail.rail for rail in config.profiles[name].rails]
    width = plan.width(rules.share, len(share.first) + len(share.idle), rules)
    patrol = share.idle if kind == PATROL and rules.budget else []
    drained = sorted(subject.state.name for subject in share.drained) if rails else []
    pairs: list[list[str | None]] = [[*pair] for pair in zip(drained[::2], drained[1::2])]
    pairs += [[drained[-1], share.idle[-1] if share.idle else None]] if len(drained) % 2 else []
    wave = [*share.first, *share.idle[: len(share.first) == 1]] or patrol[:width]
    pairs += [[a, b] for a, b, _ in next_round(wave, rails, [], None, night)]
    return {
        "profile": name,
        "drained": [
            {"node": state.name, "reason": state.reason, "owner": "gate" if reason else "other"}
            for state, reason in share.drained
        ],
        "first": share.first,
        "patrol": patrol,
        "at_once": width,
        "budget": rules.budget,
        "pairs": pairs,
    }


def _take_out_refused(planned: Plan, admission: Admission) -> list[Conclusion]:
    """The drained and named nodes that Slurm's settings would keep the sweep from."""
    refused = {}
    for share in planned.profiles.values():
        for node in (*(subject.state.name for subject in share.drained), *share.first):
            if isinstance(answer := admission.for_nodes([node], may_reserve=True), Obstacle):
                refused[node] = Conclusion(node, "untested", str(answer))
        share.drained[:] = [subject for subject in share.drained if subject.state.name not in refused]
        share.first[:] = [node for node in share.first if node not in refused]
    return list(refused.values())


def preview(setup: Setup, order: Order) -> dict[str, Any]:
    config = setup.load()
    slurm, path, now = connect(config.defaults), config.database(setup.state_dir), time.time()
    reservations, states = slurm.reservations(), slurm.nodes()
    require_known(order.nodes, states)
    with tempfile.TemporaryDirectory() as empty:
        place = (path, False) if os.path.exists(path) else (os.path.join(empty, "fleet.db"), True)
        with open_database(*place) as database:
            planned = plan.make_plan(database, config, states, reservations, order.kind, order.nodes, now)
    admission = Admission(slurm, SweepSettings(**config.sweep), lambda: states, rehearse=False)
    refused = _take_out_refused(planned, admission)
    left = find_leftovers(slurm, path)
    return {
        "kind": order.kind,
        "dry_run": True,
        "profiles": [
            describe(config, name, share, order.kind, planned.night)
            for name, share in planned.profiles.items()
        ],
        "nodes": [
            {"node": node, "result": result, "why": why}
            for node, result, why, _ in planned.skipped + planned.waiting + refused
        ],
        "leftovers": [f"reservation {each.name}" for each in left.reservations]
        + [f"job {job.id}" for job in left.jobs],
    }
