"""gate-sweep scale: runs the search of gate.blame.scale on nodes that share one job. It drains nobody."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from gate.blame.records import Leaves
from gate.blame.scale.records import Layout, Loss, Measured, Size
from gate.blame.scale.search import Search
from gate.blame.scale.wording import explain
from gate.config.cluster import Config
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.scale import LeafSource, LossJson, RunJson, ScaleJson, SizeJson
from gate.model.sweep import NodeJson
from gate.model.text import name_order
from gate.probes import nccl_groups, nccl_tests
from gate.scheduler.commands import SlurmError
from gate.scheduler.topology import leaf_switches
from gate.store.fleet import cables
from gate.store.fleet.outcomes import Conclusion
from gate.sweep.context import ProfileContext
from gate.testbed.allocation import Allocation, allocate
from gate.testbed.group_runner import GroupRunner
from gate.testbed.protocol import Lease, Testbed
from gate.testbed.threads import each
from gate.testbed.workflow import by_profile

DEADLINE = nccl_groups.SETTINGS.seconds
# Beside the doubling's: enough to explain a few losses, were every round to last until its deadline.
_SPARE_ROUNDS = 24


def seconds_needed(nodes: int, deadline: float = DEADLINE) -> float:
    """How long a job to ask for. Most rounds take a small part of their deadline."""
    return (2 * math.log2(max(nodes, 2)) + _SPARE_ROUNDS) * max(deadline, 30)


def _largest_profile(config: Config, nodes: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Its nodes, and why the others are left out."""
    profiles, others = by_profile(config, nodes)
    chosen = max(profiles, key=lambda name: len(profiles[name]), default="")
    for name in profiles.keys() - {chosen}:
        why = f"its profile {name} cannot be compared with {chosen}, and needs a search of its own"
        others |= dict.fromkeys(profiles[name], why)
    return profiles.get(chosen, []), others


def _gpu_rails(lease: Lease) -> list[str]:
    return [rail for rail in lease.reading.rails if lease.reading.gpu(rail)]


def _rails(config: Config, leases: Sequence[Lease]) -> tuple[list[str], list[str]]:
    """The profile's rails with a GPU: those that are up on at least half the nodes, and the others."""
    up, wanted = Counter[str](), set[str]()
    for lease in leases:
        # The reading's own profile has lost the devices that are absent.
        profile = config.profile_for(lease.node) or lease.reading.profile
        down = {each.rail for each in lease.reading.passive.findings if each.check == "link.state"}
        wanted.update(str(rail.rail) for rail in profile.rdma_rails if profile.gpu_of(rail))
        up.update(set(_gpu_rails(lease)) - down)
    usable = {rail for rail in wanted if 2 * up[rail] >= len(leases)}
    return sorted(usable, key=name_order), sorted(wanted - usable, key=name_order)


def _lack(lease: Lease, rails: Sequence[str]) -> str | None:
    if nccl_tests.TOOL not in lease.toolkit.tools:
        return f"{nccl_tests.TOOL} is not installed; [sweep] tools can name its path"
    if absent := [rail for rail in rails if rail not in _gpu_rails(lease)]:
        return f"it lacks rail {', '.join(absent)}, which the other nodes have"
    return None if rails else "it has no working RDMA rail with a GPU"


def _leaves(testbed: Testbed, nodes: Sequence[str]) -> tuple[LeafSource | None, Leaves]:
    """The fabric's map, unless Slurm's topology knows more of these nodes."""
    with testbed.history.database() as database:
        ids = cables.leaves(database, nodes)
        names = {id: cables.switch_name(database, id) for rail in ids.values() for id in set(rail.values())}
    # Switches that nobody has named all carry their maker's description.
    uses = Counter(names.values())
    names = {id: name if uses[name] == 1 else f"{name} ({id})" for id, name in names.items()}
    mapped = {rail: {node: names[id] for node, id in ends.items()} for rail, ends in ids.items()}
    try:
        switches, wanted = leaf_switches(testbed.slurm), set(nodes)
    except SlurmError:
        switches = {}
    told = {node: switch for switch, members in switches.items() for node in members if node in wanted}
    if len(told) > max(map(len, mapped.values()), default=0):
        return "slurm", {None: told}
    return "map" if mapped else None, mapped


def _run_json(measured: Measured) -> RunJson:
    run = measured.run
    return {
        "nodes": list(run.nodes),
        "rail": run.rail,
        "variables": list(run.variables),
        "busbw": measured.busbw,
        "failure": measured.failure or None,
    }


def _size_json(size: Size) -> SizeJson:
    figures = [group.busbw for group in size.groups]
    return {
        "nodes": size.nodes,
        "busbw": round(median(figures), 2),
        "slowest": min(figures),
        "groups": len(figures),
        "slow_groups": len(size.slow),
    }


def _loss_json(loss: Loss, layout: Layout, runner: GroupRunner) -> LossJson:
    why, action = explain(loss, layout)
    return {
        "follows": loss.follows,
        "size": loss.size,
        "nodes": list(loss.nodes),
        "rails": list(loss.rails),
        "switches": list(loss.switches),
        "together": loss.together,
        "why": why,
        "action": action,
        "run": _run_json(loss.shown_by),
        "expected": round(loss.expected, 2) or None,
        "srun": runner.srun_line(loss.shown_by.run),
        "probes": list(map(_run_json, loss.probes)),
    }


def _marks(leases: Sequence[Lease], rails: Sequence[str]) -> dict[str | None, float]:
    """The lowest of any node, as for a pair."""
    choices: Mapping[str | None, Sequence[str]] = {None: rails, **{rail: [rail] for rail in rails}}
    return {
        key: min((nccl_tests.bus_mark(lease.reading, some) for lease in leases), default=0)
        for key, some in choices.items()
    }


def search_scale(
    allocation: Allocation, config: Config, nodes: Sequence[str], deadline: float = DEADLINE
) -> ScaleJson:
    """Searches among these of the allocation's nodes. It records nothing: see note_suspects."""
    testbed = allocation.testbed
    alike, untested = _largest_profile(config, nodes)
    untested |= {
        n: str(allocation.missing.get(n, "it was given back")) for n in alike if n not in allocation.leases
    }
    leases = [allocation.leases[node] for node in alike if node not in untested]
    rails, untested_rails = _rails(config, leases)
    untested |= {lease.node: why for lease in leases if (why := _lack(lease, rails))}
    leases = [lease for lease in leases if lease.node not in untested]
    tested = [lease.node for lease in leases]
    source, leaves = _leaves(testbed, tested)
    layout = Layout(tested, rails, leaves, _marks(leases, rails))
    runner = GroupRunner(allocation, tested, rails, deadline)
    search, stopped = Search(layout, runner.measure), None
    try:
        if len(tested) < 2:
            raise GateError("it takes two nodes that can run all-reduce")
        search.run()
    except GateError as error:
        stopped = "it was interrupted" if testbed.stopping.is_set() else str(error)
    notes = [f"NCCL's log does not prove the path of every figure. {runner.doubt}"] if runner.doubt else []
    if search.sizes and not layout.marks[None]:
        notes.append("The rails have no mark for all-reduce, so a loss that all groups share can go unseen.")
    shown = {node for loss in search.losses for node in loss.shown_by.run.nodes}
    if drained := [node for node in tested if node in shown and allocation.found[node].drained]:
        notes.append(f"An srun line with {fold(drained)} runs only once that is resumed.")
    left_out: list[NodeJson] = [
        Conclusion(n, "untested", untested[n]).as_json() for n in nodes if n in untested
    ]
    return {
        "sizes": list(map(_size_json, search.sizes)),
        "first_slow": next((size.nodes for size in search.sizes if size.slow), None),
        "blamed": sorted((loss.nodes[0] for loss in search.losses if loss.follows == "node"), key=name_order),
        "losses": [_loss_json(loss, layout, runner) for loss in search.losses],
        "tested": tested,
        "rails": rails,
        "untested": left_out,
        "untested_rails": untested_rails,
        "leaves": source,
        "rounds": search.rounds.count,
        "notes": notes,
        "stopped": stopped,
    }


def note_suspects(testbed: Testbed, document: ScaleJson) -> None:
    """Makes the blamed nodes suspects, which the next patrol tests first."""
    losses = (loss for loss in document["losses"] if loss["follows"] == "node")
    testbed.history.conclude(
        Conclusion(loss["nodes"][0], "suspect", f"in all-reduce, {loss['why']}") for loss in losses
    )


def run_scale(
    testbed: Testbed,
    config: Config,
    nodes: Sequence[str],
    reservation: str | None,
    deadline: float = DEADLINE,
) -> ScaleJson:
    """Takes the nodes as it finds them, searches, and gives them back."""
    alike = _largest_profile(config, nodes)[0]
    with allocate(testbed, alike, reservation, seconds_needed(len(alike), deadline)) as allocation:
        if allocation.leases and (profile := config.profile_for(alike[0])):
            context = ProfileContext(testbed, config, profile.name, lambda conclusion: None)
            each(context.note_cables, list(allocation.leases.values()), at_once=32)
        document = search_scale(allocation, config, nodes, deadline)
        note_suspects(testbed, document)
    for drained, when in ((False, "in the next patrol"), (True, "in a patrol once it is resumed")):
        if blamed := [node for node in document["blamed"] if allocation.found[node].drained == drained]:
            document["notes"].append(f"Now suspect, and first {when}: {fold(blamed)}")
    document["notes"] += testbed.notes
    testbed.history.end({"version": 1, "scale": document})
    return document
