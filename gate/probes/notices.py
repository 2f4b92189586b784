"""What a sweep says once for a step and a profile: marks that nobody reaches, and tools that broke down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from gate.blame.peers import OutOfReach, Peers
from gate.model.catalogue import BANDWIDTH, LATENCY
from gate.model.sweep import NoticeJson
from gate.model.text import name_order
from gate.policy.trials import Trial
from gate.probes.registry import STEPS

_TOOLS = {step.name: step.tool for step in STEPS}
_SETTINGS = {BANDWIDTH: "bandwidth on the profile's ports", LATENCY: "latency_us and latency_p99_us"}


def _breakdowns(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    found = defaultdict(list)
    for trial in trials:
        if not trial.measured:
            found[trial.step].append(trial)
    return found


def _broken_on(trial: Trial) -> list[str]:
    return [node for node in trial.nodes if node in trial.failed_on] or list(trial.nodes)


def steps_without_result(node: str, trials: Iterable[Trial]) -> list[str]:
    """Remarks for the node's result, so that it does not pass for more than was tested."""
    own = [trial for trial in trials if node in _broken_on(trial)]
    remarks = [f"{step} gave no result: {broken[0].why}" for step, broken in _breakdowns(own).items()]
    remarks += {
        each.check: f"{each.check} is unknown: {each.why}" for t in own for each in t.unknown
    }.values()
    warnings = (each for trial in own for each in trial.findings if each.severity == "warn")
    return [*remarks, *{each.check: f"it warns of {each.line()}" for each in warnings}.values()]


def _tool_notices(profile: str, trials: Iterable[Trial]) -> Iterator[NoticeJson]:
    for step, broken in _breakdowns(trials).items():
        nodes = sorted({node for trial in broken for node in _broken_on(trial)}, key=name_order)
        tool = _TOOLS.get(step, step)  # a site's check goes by its id
        why = f"{tool} gave no result: {broken[0].why}"
        action = f"Repair or reinstall {tool}; gate-report --bundle has the exact commands."
        yield NoticeJson(kind="tool", profile=profile, step=step, nodes=nodes, why=why, action=action)


def _mark_notice(profile: str, missed: Sequence[OutOfReach]) -> NoticeJson:
    step, figure, _ = missed[0]
    nodes = sorted({node for each in missed for node in each.nodes}, key=name_order)
    places = ", ".join(dict.fromkeys(each.figure.place for each in missed))
    why = (
        f"no node in service reaches the mark on {places}: {figure._replace(note='').shortfall()}; "
        "nodes are judged by each other instead"
    )
    action = "Look for what they all share: a PCIe link, a firmware setting or the fabric."
    if step in _SETTINGS:
        action += f" If they are built so, set {_SETTINGS[step]}."
    return NoticeJson(kind="mark", profile=profile, step=step, nodes=nodes, why=why, action=action)


def notices(
    profile: str, peers: Peers, trials: Sequence[Trial], slow_rails: Collection[str | None]
) -> list[NoticeJson]:
    """slow_rails are reported already, as faults of the fabric."""
    missed = defaultdict(list)
    for each in peers.out_of_reach(t for t in trials if t.step != BANDWIDTH or t.rail not in slow_rails):
        missed[each.step].append(each)
    return [*(_mark_notice(profile, each) for each in missed.values()), *_tool_notices(profile, trials)]
