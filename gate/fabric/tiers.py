"""Which switches are leaves, and how many uplinks each is meant to have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import median, multimode

from gate.fabric.groups import Group
from gate.fabric.map import End, FabricMap, Port

Uplinks = Mapping[Port, End]  # the far end, by the leaf's port

_FAR_FEWER = 0.75  # of the siblings' uplinks
_WHOLE_GROUP = 4  # so many leaves of one group do not all lose the same uplinks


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
        expected = _expected({id: frozenset(uplinks[id]) for id in siblings}, mates, host_count)
        usual.update({id: (expected.get(id), siblings) for id in siblings})
    return usual


def _expected(
    ports: Mapping[str, frozenset[Port]], mates: Mapping[str, set[str]], host_count: Counter[str]
) -> dict[str, int]:
    count = {id: len(own) for id, own in ports.items()}
    pattern = _pattern(ports, mates)
    usual = max(min(multimode(count.values())), len(pattern))  # without a pattern, a tie accuses nobody
    full = [id for id in count if count[id] == usual]
    if not usual or (len(full) < 2 and not pattern):
        return {}
    hosts_per_uplink = median(host_count[id] for id in full) / usual
    in_group = {id: [mate for mate in mates.get(id, {id}) if mate in count] for id in count}
    best_in_group = {id: max(count[mate] for mate in in_group[id]) for id in count}
    at_their_best = Counter(count[id] for id in count if count[id] == best_in_group[id])
    expected = {}
    for id, best in best_in_group.items():
        # A part of the fabric may be built with fewer: for less traffic, or since it has fewer hosts.
        far_fewer = 0 < best <= min(_FAR_FEWER * usual, usual - 2)
        built_so = at_their_best[best] > 1 or host_count[id] <= best * hosts_per_uplink or id not in mates
        equal = [ports[mate] for mate in in_group[id] if count[mate] == best]
        scattered = len(set(equal)) > 1 and all(own < pattern for own in equal)
        on_purpose = (far_fewer and built_so) or (len(equal) >= _WHOLE_GROUP and not scattered)
        expected[id] = best if on_purpose else usual
    return expected


def _pattern(ports: Mapping[str, frozenset[Port]], mates: Mapping[str, set[str]]) -> frozenset[Port]:
    """The ports that are meant for uplinks, if most leaves keep to them. Else none.

    Lost links differ from leaf to leaf, so the whole set is the commonest even where most leaves lack some.
    """
    uses = Counter(ports.values())
    commonest = max(uses, key=lambda own: (uses[own], len(own)))
    within = sum(number for own, number in uses.items() if own <= commonest)
    one_group = len(ports) > 1 and ports.keys() <= mates.get(next(iter(ports)), set())
    return commonest if 2 * within > len(ports) and (uses[commonest] > 1 or one_group) else frozenset()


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
