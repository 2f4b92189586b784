"""Node names to and from the folded form, such as gpu[001-128]. A passing hook does not import this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet


def fold(nodes: Iterable[str]) -> str:
    names = list(dict.fromkeys(nodes))
    # Most sets in a long table are one node, which needs no parsing.
    return names[0] if len(names) == 1 else str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def hostlist(nodes: Iterable[str]) -> str:
    """As fold, for Slurm's ears: before 23.11 it takes brackets only at the end of a name."""
    numbers: dict[str, list[str]] = {}
    plain = []
    for node in sorted(set(nodes), key=lambda name: (len(name), name)):
        if (prefix := node.rstrip("0123456789")) in (node, ""):
            plain.append(node)
        else:
            numbers.setdefault(prefix, []).append(node[len(prefix) :])
    folded = [
        f"{prefix}[{_ranges(ends)}]" if ends[1:] else prefix + ends[0] for prefix, ends in numbers.items()
    ]
    return ",".join(sorted(plain + folded))


def _ranges(numbers: Sequence[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def unfold(nodes: str) -> list[str]:
    return list(NodeSet(nodes or None, resolver=RESOLVER_NOGROUP))
