"""Which switches are leaves, and how many uplinks each is meant to have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import median, multimode

from gate.fabric.groups import Group
from gate.fabric.map import End, FabricMap, Port

Uplinks = Mapping[Port, End]  # the far end, by the leaf's port

_FAR_FEWER = 0.75  # of the siblings' uplinks
_WHOLE_GROUP = 4  # so many leaves of one group do not all lose the same number of uplinks


def find_uplinks(fabric: FabricMap, host_count: Counter[str]) -> dict[str, Uplinks]:
    """For each leaf, its links to switches that are no leaves."""
    links: dict[str, dict[Port, End]] = defaultdict(dict)
    for link in fabric.switch_links:
        links[link.a.switch][link.a.port] = link.b
        links[link.b.switch][link.b.port] = link.a

    def is_spine(id: str) -> bool:
        """A manager or a storage host may hang on a spine, whose neighbours then have more hosts than it."""
        fuller = sum(host_count[far.switch] > host_count[id] for far in links[id].values())
        return 2 * fuller > len(links[id]) > host_count[id]

    leaves = {id: links[id] for id in host_count if not is_spine(id)}
    return {
        id: {port: far for port, far in own.items() if far.switch not in leaves} for id, own in leaves.items()
    }


def usual_uplinks(
    fabric: FabricMap, uplinks: Mapping[str, Uplinks], groups: Sequence[Group], host_count: Counter[str]
) -> dict[str, tuple[int | None, list[str]]]:
    """For each leaf, the number of uplinks that it should have, and its siblings.

    Siblings have as many ports, are joined by spines or by nodes, and all have compute nodes or all have none.
    """
    mates = {
        leaf: set(group.leaves.values()) & uplinks.keys()
        for group in groups
        for leaf in group.leaves.values()
    }
    part = _parts(
        [*([id, *(far.switch for far in own.values())] for id, own in uplinks.items()), *mates.values()]
    )
    families: dict[Hashable, list[str]] = defaultdict(list)
    for id in uplinks:
        families[part[id], fabric.switches[id].ports, id in mates].append(id)
    usual = {}
    for siblings in families.values():
        expected = _expected({id: len(uplinks[id]) for id in siblings}, mates, host_count)
        usual.update({id: (expected.get(id), siblings) for id in siblings})
    return usual


def _expected(
    count: Mapping[str, int], mates: Mapping[str, set[str]], host_count: Counter[str]
) -> dict[str, int]:
    usual = min(multimode(count.values()))  # a tie accuses nobody
    full = [id for id in count if count[id] == usual]
    if not usual or len(full) < 2:
        return {}
    hosts_per_uplink = median(host_count[id] for id in full) / usual
    in_group = {id: [count[mate] for mate in mates.get(id, {id}) if mate in count] for id in count}
    at_their_best = Counter(count[id] for id in count if count[id] == max(in_group[id]))
    expected = {}
    for id in count:
        # A part of the fabric may be built with fewer: for less traffic, or since it has fewer hosts.
        best = max(in_group[id])
        far_fewer = 0 < best <= min(_FAR_FEWER * usual, usual - 2)
        built_so = at_their_best[best] > 1 or host_count[id] <= best * hosts_per_uplink or id not in mates
        on_purpose = (far_fewer and built_so) or in_group[id].count(best) >= _WHOLE_GROUP
        expected[id] = best if on_purpose else usual
    return expected


def _parts(joined: Iterable[Iterable[str]]) -> dict[str, str]:
    """For each switch, one switch that stands for all that are joined to it, directly or not."""
    parent: dict[str, str] = {}

    def root(id: str) -> str:
        while parent.setdefault(id, id) != id:
            parent[id] = parent[parent[id]]
            id = parent[id]
        return id

    for switches in map(list, joined):
        for id in switches:
            parent[root(id)] = root(switches[0])
    return {id: root(id) for id in list(parent)}
