"""A job beside a good run: their rates, nodes, leaves and versions, and what the trouble follows."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median

from gate.fabric.labels import Labels
from gate.model.nodeset import fold
from gate.model.text import iso_time, name_order
from gate.report.causes import against, fabric, pcie, sweeps, traffic, versions
from gate.report.causes.ranking import SILENT, named
from gate.report.causes.records import Evidence, JobRun, LikelyCause, Weight
from gate.report.job_documents import Comparison, RailRates, TroubleFollows
from gate.report.sources import Sources
from gate.store.fleet import cables

_HARDWARE = ("link", "node", "gpu", "kernel", "switch", pcie.KIND, sweeps.KIND)
_BETWEEN_LEAVES = ("path", "congestion", fabric.KIND)
# A warning in the log can have any cause.
_OF_NCCL = ("socket", "gpudirect", "far", "unused", "differs", "crossed")
_SAME_RATE = -0.05
_SOFTWARE = (versions.KIND, SILENT, *(f"nccl-{kind}" for kind in _OF_NCCL))


def with_leaves(sources: Sources, run: JobRun) -> JobRun:
    """From the map of the job's time, else from where the sweeps last saw the cables."""
    found, nodes = sources.fabric_map(run.start or sources.now), set(run.nodes)
    leaves: dict[str, dict[str, str]] = {}
    if found:
        labels = Labels(found)
        for link in (link for link in found.host_links if link.adapter.node in nodes and link.adapter.rail):
            leaves.setdefault(str(link.adapter.rail), {})[link.end.switch] = labels.name(link.end.switch)
    for rail, ends in ({} if leaves else sources.ask(cables.leaves, nodes) or {}).items():
        leaves[str(rail)] = {id: sources.ask(cables.switch_name, id) or id for id in set(ends.values())}
    return run._replace(leaves=leaves)


def _identities(cause: LikelyCause, run: JobRun) -> set[object]:
    """A cause is that of another run if they share one of these."""
    if cause.kind == SILENT:  # it is the job's, on whichever nodes
        return {cause.kind}
    places = frozenset((place["node"], place["rail"], place["name"]) for place in cause.at)
    own = cause.kind, cause.folded, places, frozenset(cause.nodes), "" if cause.nodes else cause.text
    if cause.kind not in traffic.UNEVEN:
        return {own}
    # Uneven traffic at the same place in the job is the job's shape, on whichever nodes.
    order = {node: number for number, node in enumerate(run.nodes)}
    return {own, (cause.kind, frozenset((order[node], rail) for node, rail, _ in places))}


def set_apart(
    run: JobRun, evidence: Sequence[Evidence], good: JobRun, of_good: Sequence[Evidence]
) -> list[Evidence]:
    """What the good run had too is a weaker cause."""
    known = {id for each in of_good if isinstance(each, LikelyCause) for id in _identities(each, good)}

    def weaker(cause: LikelyCause) -> LikelyCause:
        weight = Weight(max(cause.weight - 1, Weight.POSSIBLE))
        return cause._replace(
            weight=weight, rests_on=f"{cause.rests_on}, but job {good.id} had it too", in_both=True
        )

    return [weaker(e) if isinstance(e, LikelyCause) and _identities(e, run) & known else e for e in evidence]


def _rates(run: JobRun) -> dict[str, dict[str, float]]:
    rates: dict[str, dict[str, float]] = {}
    for cell in run.cells:
        if cell["rail"] and cell["gbps"] is not None:
            rates.setdefault(cell["rail"], {})[cell["node"]] = cell["gbps"]
    return rates


def _rails(run: JobRun, good: JobRun) -> list[RailRates]:
    here, there = _rates(run), _rates(good)
    rows = []
    for rail in sorted({*here, *there}, key=name_order):
        now, then = (
            round(median(each[rail].values()), 3) if rail in each else None for each in (here, there)
        )
        slowest, least = min(here.get(rail, {}).items(), key=lambda each: each[1], default=(None, None))
        change = round(now / then - 1, 3) if now is not None and then else None
        rows.append(
            RailRates(
                rail=rail, gbps=now, against_gbps=then, change=change, slowest=slowest, slowest_gbps=least
            )
        )
    return rows


def _leaves_only_in(run: JobRun, other: JobRun) -> list[str]:
    others = {id for leaves in other.leaves.values() for id in leaves}
    names = (name for leaves in run.leaves.values() for id, name in leaves.items() if id not in others)
    return sorted(set(names), key=name_order) if others else []


def _of_hardware(nodes: set[str], good: JobRun) -> str:
    if not nodes:
        return f"The trouble follows hardware between the nodes, which job {good.id} did not meet."
    if nodes.isdisjoint(good.nodes):
        return f"The trouble follows hardware: {named(nodes)}, which job {good.id} did not have."
    return f"The trouble follows hardware: {named(nodes)}, where job {good.id} did not show it."


def _follows(run: JobRun, good: JobRun, evidence: Sequence[Evidence]) -> tuple[TroubleFollows, str]:
    """The likeliest cause that the good run lacks decides."""
    own = [each for each in evidence if isinstance(each, LikelyCause) and not each.in_both]
    moved = bool(_leaves_only_in(run, good))
    for cause in sorted(own, key=lambda cause: -cause.weight):
        everywhere = set(cause.nodes) >= set(run.nodes)
        if cause.kind in _HARDWARE or (cause.kind in traffic.UNEVEN and not everywhere):
            alike = (each for each in own if (each.kind, each.weight) == (cause.kind, cause.weight))
            return "hardware", _of_hardware({node for each in alike for node in each.nodes}, good)
        if cause.kind == against.PLACEMENT or (cause.kind in _BETWEEN_LEAVES and moved):
            return (
                "placement",
                f"The trouble follows placement: the job crossed other leaves than job {good.id}.",
            )
        if cause.kind in _BETWEEN_LEAVES and cause.kind != "congestion":
            return "hardware", _of_hardware(set(), good)
        if cause.kind in (*_SOFTWARE, *traffic.UNEVEN):
            return "software", "The trouble follows software or its settings, and not hardware or placement."
    if not (run.windows and good.windows):
        return "unknown", "Without a window of both jobs, nothing shows what the trouble follows."
    if new := set(run.nodes) - set(good.nodes):
        test = f"Run the job without {named(new)}, or test them with gate-sweep --nodes."
        return "unknown", f"Nothing shows whether the trouble follows hardware or placement. {test}"
    look = "Look at the job itself, its storage, and other jobs' traffic."
    return (
        "neither",
        f"The trouble follows neither hardware nor placement: job {good.id} had these nodes too. {look}",
    )


def comparison(run: JobRun, good: JobRun, evidence: Sequence[Evidence]) -> Comparison:
    here, there = set(run.nodes), set(good.nodes)
    follows, text = _follows(run, good, evidence)
    rails = _rails(run, good)
    if rails and all(rail["change"] is not None and rail["change"] > _SAME_RATE for rail in rails):
        text = f"No rail was slower than in job {good.id}. {text}"
    return {
        "job": good.id,
        "nodeset": fold(good.nodes),
        "start": iso_time(good.start) if good.start else None,
        "seconds": good.seconds,
        "rails": rails,
        "nodes": {"both": fold(here & there), "job": fold(here - there), "against": fold(there - here)},
        "leaves": {"job": _leaves_only_in(run, good), "against": _leaves_only_in(good, run)},
        "leaves_a_rail": {"job": against.spread(run), "against": against.spread(good)},
        "versions": against.changed_versions(run, good),
        "follows": follows,
        "text": text,
    }
