"""What concerns more than one node: caps that are reached, pauses, the sweep's reservations, a slow fabric."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

from gate.model.errors import GateError
from gate.model.job import FENCE_PREFIX
from gate.model.nodeset import fold, unfold
from gate.model.text import iso_time
from gate.policy import markers
from gate.policy.cap import ahead_of, cap_for, pool_size
from gate.policy.ownership import our_reason
from gate.report.documents import Cap, Fault, Fence, Pause, SlowFabric, StepNotice
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.store.fleet import sweeps


def caps(sources: Sources, selection: Selection, spared: list[Fault]) -> Iterator[Cap]:
    """The caps that are reached, whatever the filters hide. check is null for that on all checks."""
    states, config = sources.fleet.nodes, sources.config
    if sources.has_config and not config.profiles and any(map(our_reason, states.values())):
        sources.unseen.append(f"the cap: no profile in {sources.setup.config}")
    for profile in config.profiles.values():
        members = {node: states[node] for node in unfold(profile.nodes) if node in states}
        drained = ahead_of("", "", members, sources.reservations, sources.now)
        if len(drained) == len(members) or not any(map(selection.has_node, members)):
            continue
        size = pool_size(members, sources.reservations)
        cap = cap_for(config.settings_for(next(iter(members))).max_drained, size)
        counts = Counter(drained.values())
        counts.update({str(each["check"]): 0 for each in spared if each["node"] in members})
        where = partial(Cap, profile=profile.name, size=size)
        for check, count in sorted(counts.items()):
            if count >= cap.per_check and selection.has_check(check):
                yield where(check=check, checks=[check], held=count, limit=cap.per_check)
        if len(drained) >= cap.in_all:
            checks = [check for check, _ in counts.most_common()]
            yield where(check=None, checks=checks, held=len(drained), limit=cap.in_all)


def _touches(selection: Selection, nodes: str) -> bool:
    return selection.nodes is None or any(map(selection.has_node, unfold(nodes)))


def pauses(sources: Sources, selection: Selection) -> list[Pause]:
    return [
        {"nodes": pause.nodes, "until": iso_time(pause.until), "left": round(pause.until - sources.now)}
        for pause in markers.pauses(sources.reservations)
        if pause.until > sources.now and _touches(selection, pause.nodes)
    ]


def fences(sources: Sources, selection: Selection) -> list[Fence]:
    """The sweep's reservations, and the jobs of a killed one. leftover is null where the caller cannot tell."""
    ours = [each for each in sources.reservations if each.name.startswith(FENCE_PREFIX)]
    found = [Fence(kind="reservation", name=each.name, nodes=each.nodes, leftover=None) for each in ours]
    unfinished = sources.ask(sweeps.any_unfinished, sources.now - 86400)
    if sources.database and (ours or unfinished):  # only the sweep's own host has its locks
        from gate.testbed.leftovers import find_leftovers

        try:
            left = find_leftovers(sources.slurm, sources.database_path)
        except (GateError, OSError) as error:
            sources.unseen.append(f"whether a sweep is running: {error}")
        else:
            names = {each.name for each in left.reservations}
            found = [{**fence, "leftover": fence["name"] in names} for fence in found]
            found += [Fence(kind="job", name=job.id, nodes=job.nodes, leftover=True) for job in left.jobs]
    return [fence for fence in found if _touches(selection, fence["nodes"])]


def steps(sources: Sources, selection: Selection) -> list[StepNotice]:
    """The marks that no node in service reaches, and the tools that broke down, since the last patrol began."""
    return [
        {**each, "nodes": fold(each["nodes"])}
        for each in sources.ask(sweeps.notices, sources.recent) or ()
        if any(map(selection.has_node, each["nodes"]))
    ]


def fabric(sources: Sources, selection: Selection) -> list[SlowFabric]:
    """What the last patrol found slow, and drained nobody for. nodes is null for a whole rail."""
    patrol = sources.ask(sweeps.last_patrol)
    if not patrol or patrol.started < sources.recent or not selection.has_check("link.bandwidth"):
        return []
    paths = {(*each["nodes"], each["rail"]): each["path"] for each in patrol.paths}
    return [
        SlowFabric(
            nodes=fold(each["nodes"]) if "nodes" in each else None,
            profile=each["profile"],
            rail=each["rail"],
            why=each["why"],
            path=paths.get((*each.get("nodes", ()), each["rail"])),
        )
        for each in patrol.slow
        if "nodes" not in each or any(map(selection.has_node, each["nodes"]))
    ]
