"""Learn a map's design, and run every check on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gate.fabric.crossed import check_crossed
from gate.fabric.design import Design, learn
from gate.fabric.finding import FabricFinding
from gate.fabric.map import FabricMap
from gate.fabric.missing import check_rails
from gate.fabric.plan import check_plan
from gate.fabric.plan_file import PlannedCable
from gate.fabric.rates import check_rates
from gate.fabric.topology import SlurmSwitches, check_topology
from gate.fabric.uplinks import check_uplinks
from gate.model.catalogue import rank
from gate.model.finding import Unknown
from gate.model.text import name_order


class Judgement(NamedTuple):
    design: Design
    findings: list[FabricFinding]
    unknown: list[Unknown]  # what could not be judged, and why


def judge(
    fabric: FabricMap,
    earlier: FabricMap | None = None,
    plan: Sequence[PlannedCable] | None = None,
    slurm: SlurmSwitches | None = None,
    former: FabricMap | None = None,
) -> Judgement:
    """Each link that the earlier map has is expected too, and a moved cable votes as it was in the former.

    Raises GateError for the plan of another fabric.
    """
    design = learn(fabric, former)
    results: list[FabricFinding | Unknown] = [*check_crossed(design), *check_rates(design)]
    if fabric.gaps:
        results += [
            Unknown("fabric.rail", None, f"absent links are not judged: {gap}") for gap in fabric.gaps
        ]
    else:
        before = learn(earlier) if earlier else None
        results += [*check_rails(design, before), *check_uplinks(design, before)]
    if plan:
        results += check_plan(design, plan)
    if slurm:
        results += check_topology(design, slurm)
    findings = [result for result in results if isinstance(result, FabricFinding)]
    findings.sort(key=lambda each: (rank(each.check), name_order(each.node), name_order(str(each.place))))
    return Judgement(design, findings, [result for result in results if isinstance(result, Unknown)])
