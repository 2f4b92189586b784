"""gate-sweep --dry-run: the plan, from Slurm and from the evidence that has been fetched so far."""

from __future__ import annotations

import os
import tempfile
import time

from gate.blame.records import Leaves
from gate.blame.rounds import next_round
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.model.sweep import PlanJson, ProfilePlanJson, SweepKind
from gate.remedy.outlook import FleetRemedies
from gate.scheduler.library import connect
from gate.store.fleet import cables, open_database
from gate.store.fleet.outcomes import Conclusion
from gate.sweep import plan
from gate.sweep.plan import PATROL, Plan, ProfilePlan, SweepRequest
from gate.sweep.run import require_known
from gate.testbed.admission import Admission
from gate.testbed.leftovers import find_leftovers
from gate.testbed.terms import Obstacle


def _describe(
    config: Config, name: str, part: ProfilePlan, kind: SweepKind, night: int, leaves: Leaves | None = None
) -> ProfilePlanJson:
    """The pairs are those of the first round; later ones depend on its results."""
    rules, rails = config.sweep_settings, [rail.rail for rail in config.profiles[name].rdma_rails]
    width = plan.width(rules.share, len(part.first) + len(part.idle), rules)
    patrol = part.idle if kind == PATROL and rules.budget else []
    drained = sorted(target.state.name for target in part.drained) if rails else []
    pairs: list[list[str | None]] = [[*pair] for pair in zip(drained[::2], drained[1::2])]
    pairs += [[drained[-1], part.idle[-1] if part.idle else None]] if len(drained) % 2 else []
    wave = [*part.first, *part.idle[: len(part.first) == 1]] or patrol[:width]
    pairs += [[a, b] for a, b, _ in next_round(wave, rails, [], None, night, leaves)]
    return {
        "profile": name,
        "drained": [
            {"node": state.name, "reason": state.reason, "owner": "gate" if reason else "other"}
            for state, reason in part.drained
        ],
        "first": part.first,
        "patrol": patrol,
        "at_once": width,
        "budget": rules.budget,
        "pairs": pairs,
    }


def _take_out_refused(planned: Plan, admission: Admission) -> list[Conclusion]:
    """The drained and named nodes that Slurm's settings would keep the sweep from."""
    refused = {}
    for part in planned.profiles.values():
        for node in (*(target.state.name for target in part.drained), *part.first):
            if isinstance(answer := admission.for_nodes([node], may_reserve=True), Obstacle):
                refused[node] = Conclusion(node, "untested", str(answer))
        part.drained[:] = [target for target in part.drained if target.state.name not in refused]
        part.first[:] = [node for node in part.first if node not in refused]
    return list(refused.values())


def dry_run(setup: Setup, request: SweepRequest) -> PlanJson:
    config = setup.load()
    slurm, path, now = connect(config.defaults), config.database(setup.state_dir), time.time()
    reservations, states = slurm.reservations(), slurm.nodes()
    require_known(request.nodes, states)
    with tempfile.TemporaryDirectory() as empty:
        place = (path, False) if os.path.exists(path) else (os.path.join(empty, "fleet.db"), True)
        with open_database(*place) as database:
            planned = plan.make_plan(database, config, states, reservations, request.kind, request.nodes, now)
            leaves = cables.leaves(database)
            remedies = FleetRemedies(config, states, reservations, now).remedies(database, request.nodes)
    admission = Admission(slurm, config.sweep_settings, lambda: states, rehearse=False)
    refused = _take_out_refused(planned, admission)
    left = find_leftovers(slurm, path)
    return {
        "kind": request.kind,
        "dry_run": True,
        "profiles": [
            _describe(config, name, part, request.kind, planned.night, leaves)
            for name, part in planned.profiles.items()
        ],
        "nodes": [each.as_json() for each in planned.skipped + planned.waiting + refused],
        "remedies": remedies,
        "leftovers": [f"reservation {each.name}" for each in left.reservations]
        + [f"job {job.id}" for job in left.jobs],
    }
