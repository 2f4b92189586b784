"""The causes in how much the rails carried: none at all, or far less on one rail or node than on its like."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import median, median_high

from gate.checks.window import idle_among
from gate.model.settings import Settings
from gate.model.text import name_order
from gate.report.causes import roles
from gate.report.causes.network import COUNTERS, where
from gate.report.causes.ranking import SILENT, named
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.job_documents import PortCell
from gate.report.page import compact, span
from gate.report.sources import Sources

IDLE, LIGHT_RAIL, LIGHT_NODE = "idle", "light-rail", "light-node"
UNEVEN = (IDLE, LIGHT_RAIL, LIGHT_NODE)
_WHAT, _LIGHTER = "the rails' byte counts", "the lighter traffic"
# A job may end, or still be loading, before it has sent anything.
_SHORT_SECONDS, _STARTING_SECONDS = 60, 600
# A port counts the subnet manager's packets too.
_NOISE_BYTES, _NOISE_PER_SECOND = 10**6, 1000
# Where NCCL's channels do not divide evenly among the rails, some carry half as much as the others.
_RAIL_SHARE = 0.4
_NODE_SHARE, _OPPOSITE_SHARE = 0.65, 0.85
# At less than 1 Gb/s a node, the network holds no job back.
_LOADED_BYTES_PER_SECOND = 10**9 / 8
_UNUSED_SHARE = 0.01
_LIKE_SECONDS = 0.9

Rails = dict[str, list[PortCell]]  # by node


def _total(cells: Sequence[PortCell]) -> int:
    return sum(cell["traffic"] or 0 for cell in cells)


def _bytes(amount: float) -> str:
    return f"{compact(amount)}B"


def _silent(run: JobRun, rails: Rails, without_gpus: set[str]) -> Iterator[Evidence]:
    seconds = max(run.windows[node]["seconds"] or 0 for node in rails)
    if seconds < _SHORT_SECONDS:
        yield NotSeen(_WHAT, f"nothing moved, but {span(seconds)} is too short to tell why")
        return
    # NCCL needs the network only between two nodes that use GPUs.
    if without_gpus and len(run.nodes) - len(without_gpus) < 2:
        yield NotSeen(_WHAT, f"nothing moved, but no GPU was at work on {named(without_gpus)}")
        return
    doubt = "" if any(roles.gpus_worked(run, node) for node in rails) else "If the job used GPUs, "
    text = f"No traffic on the rails: {named(rails)} moved no data over RDMA on any rail in {span(seconds)}."
    action = (
        f"{doubt}NCCL has probably fallen back to TCP, unless the job's nodes have no need to talk, or do so "
        "over NVLink. Run gate job inside the job, or give its log to --nccl-log."
    )
    others = [cell for cell in run.cells if not cell["rail"] and cell["node"] in rails and cell["sent"]]
    if sum(cell["sent"] or 0 for cell in others) > _NOISE_BYTES * seconds * len(rails):
        text += f" {where(others)} carried {_bytes(_total(others))}, and is no rail."
    weight = Weight.LIKELY if seconds >= _STARTING_SECONDS else Weight.POSSIBLE
    yield LikelyCause(SILENT, weight, list(rails), text, COUNTERS, action)


def _mostly_idle(rails: Rails, settings: Settings) -> Iterator[LikelyCause]:
    """Where most of a node's rails are idle, none is unlike its siblings."""
    idle: list[PortCell] = []
    busy: list[PortCell] = []
    for cells in rails.values():
        most = max(cell["traffic"] or 0 for cell in cells)
        unused = [cell for cell in cells if (cell["traffic"] or 0) < most * _UNUSED_SHARE]
        if most >= settings.idle_min_bytes and len(unused) * 2 > len(cells):
            idle += unused
            busy += [cell for cell in cells if cell not in unused]
    if idle:
        text = f"Most rails were idle: only {where(busy)} carried traffic, {_bytes(_total(busy))} in all."
        action = (
            "Check NCCL_IB_HCA, that the job used all its GPUs, and that NCCL did not fall back to TCP there. "
            "Run gate job inside the job, or give its log to --nccl-log."
        )
        nodes = {cell["node"] for cell in idle}
        yield LikelyCause(IDLE, Weight.LIKELY, nodes, text, COUNTERS, action, at=idle)


def _light_rails(rails: Rails, settings: Settings) -> Iterator[LikelyCause]:
    """Those that are idle, or have errors, are the network's causes."""
    light: list[tuple[PortCell, int]] = []
    for cells in rails.values():
        found = idle_among(
            [cell["traffic"] or 0 for cell in cells], settings._replace(idle_share=_RAIL_SHARE)
        )
        light += [(cells[at], usual) for at, usual in found.items() if "traffic" not in cells[at]["marks"]]
    broken = {cell["rail"] for cells in rails.values() for cell in cells if "errors" in cell["marks"]}
    if light := [each for each in light if each[0]["rail"] not in broken]:
        cells, (least, usual) = [cell for cell, _ in light], min(light, key=lambda each: _total(each[:1]))
        amount = ("as little as " if len(light) > 1 else "") + _bytes(least["traffic"] or 0)
        text = f"A light rail: {where(cells)} carried {amount}, and the other rails {_bytes(usual)} each."
        action = (
            "Check NCCL_IB_HCA and the ranks' GPUs; if they are right, test the rail with gate-sweep --nodes."
        )
        nodes = {cell["node"] for cell in cells}
        yield LikelyCause(LIGHT_RAIL, Weight.LIKELY, nodes, text, COUNTERS, action, at=cells)


def _is_symmetric(light: Sequence[str], shares: Mapping[str, float], nodes: Sequence[str]) -> bool:
    """A pipeline's first stage is like its last, so each light node has a like one as far from the other end."""
    ordered = sorted(nodes, key=name_order)
    opposite = dict(zip(ordered, reversed(ordered)))
    return all(opposite[node] != node and shares.get(opposite[node], 1) < _OPPOSITE_SHARE for node in light)


def _light_node(light: Rails, usual: int, seconds: float) -> LikelyCause:
    amount = ("as little as " if len(light) > 1 else "") + _bytes(min(map(_total, light.values())))
    text = f"A light node: {named(light)} carried {amount}, and the other nodes {_bytes(usual)} each."
    action = (
        "Check that it ran as many ranks as the others. If it had another part of the job, such as a "
        "pipeline's first or last stage, this is normal."
    )
    is_member = max(map(_total, light.values())) >= usual * roles.MEMBER_SHARE
    weight = Weight.LIKELY if is_member and usual >= _LOADED_BYTES_PER_SECOND * seconds else Weight.POSSIBLE
    cells = [cell for own in light.values() for cell in own]
    return LikelyCause(LIGHT_NODE, weight, list(light), text, COUNTERS, action, at=cells)


def _light_nodes(run: JobRun, rails: Rails, known: roles.Roles, settings: Settings) -> Iterator[Evidence]:
    """The nodes are of one profile. Of two, each receives what the other sends."""
    seconds = {node: run.windows[node]["seconds"] or 0 for node in rails}
    usual_seconds = median(seconds.values())
    totals = {node: _total(rails[node]) for node in rails if seconds[node] >= usual_seconds * _LIKE_SECONDS}
    idle, head = set() if known.without_gpus.issuperset(totals) else known.without_gpus, known.head
    workers = [node for node in totals if node not in idle]
    usual = median_high(totals[node] for node in workers)
    if len(totals) < 3 or usual < settings.idle_min_bytes:
        return
    # A node whose busiest rail is as busy as the others' has a light rail, and is not light itself.
    busiest = {node: max(cell["traffic"] or 0 for cell in rails[node]) for node in totals}
    mark = median_high(busiest[node] for node in workers) * _NODE_SHARE
    shares = {node: total / usual for node, total in totals.items()}
    light = [node for node, share in shares.items() if share < _NODE_SHARE and busiest[node] < mark]
    if head and head in shares:
        yield NotSeen(_LIGHTER, "no GPU was seen at work there, as on a head node", [head])
    if resting := [node for node in shares if node in idle and node != head and shares[node] < _NODE_SHARE]:
        text = f"A light node: {named(resting)} had idle GPUs, and carried less than the other nodes."
        action = "Check that its ranks started. If it had another task, such as serving data, this is normal."
        yield LikelyCause(LIGHT_NODE, Weight.POSSIBLE, resting, text, f"{COUNTERS} and NVML", action)
    members = [node for node in run.nodes if node not in idle and node != head]
    light = [node for node in light if node not in idle and node != head]
    if light and _is_symmetric(light, shares, members):
        yield NotSeen(
            _LIGHTER, "it is alike from both ends of the job, as in the stages of a pipeline", light
        )
    elif light:
        yield _light_node({node: rails[node] for node in light}, usual, usual_seconds)


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    if run.one_node:
        return
    rails: Rails = {}
    for cell in (cell for cell in run.cells if cell["rail"]):
        rails.setdefault(cell["node"], []).append(cell)
    if part := [node for node in rails if run.has_part_of(node)]:
        yield NotSeen(_WHAT, "the job had only a part of the node, so its rails are not compared", part)
    whole = {node: cells for node, cells in rails.items() if not run.has_part_of(node)}
    if uncounted := [node for node, cells in whole.items() if any(c["traffic"] is None for c in cells)]:
        yield NotSeen(_WHAT, "a rail has no such counter, or it was reset or at its ceiling", uncounted)
    counted = {node: cells for node, cells in whole.items() if node not in uncounted}
    if not counted:
        return

    def is_noise(cell: PortCell) -> bool:
        seconds = run.windows[cell["node"]]["seconds"] or 0
        return (cell["traffic"] or 0) <= _NOISE_BYTES + _NOISE_PER_SECOND * seconds

    known = roles.of_job(sources, run)
    if all(is_noise(cell) for cells in rails.values() for cell in cells):
        yield from _silent(run, counted, known.without_gpus)
        return
    yield LookedAt(_WHAT, counted)
    settings = sources.config.defaults
    # Beside a node on which the job has fewer GPUs, the others' rails are rightly unlike each other.
    if all(run.windows[node].get("shared") for node in part):
        others = known.without_nccl
        with_gpus = {node: cells for node, cells in counted.items() if node not in others}
        yield from _mostly_idle(with_gpus, settings)
        yield from _light_rails(with_gpus, settings)
    for nodes in run.by_profile():
        if alike := {node: counted[node] for node in nodes if node in counted}:
            yield from _light_nodes(run, alike, known, settings)
