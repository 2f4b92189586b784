"""Node names to and from the folded form, such as gpu[001-128]. A passing hook does not import this."""

from __future__ import annotations

from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.RangeSet import RangeSet


def fold(nodes: Iterable[str]) -> str:
    names = list(dict.fromkeys(nodes))
    # Most sets in a long table are one node, which needs no parsing.
    return names[0] if len(names) == 1 else str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


def fold_numbers(numbers: Iterable[int]) -> str:
    """As in 0-7,16."""
    return str(RangeSet(set(numbers) or None))


def hostlist(nodes: Iterable[str]) -> str:
    """As fold, for Slurm's ears: before 23.11 it takes brackets only at the end of a name."""
    numbers: dict[str, list[str]] = {}
    plain = []
    for node in set(nodes):
        if (prefix := node.rstrip("0123456789")) in (node, ""):
            plain.append(node)
        else:
            numbers.setdefault(prefix, []).append(node[len(prefix) :])
    folded = [
        f"{prefix}[{RangeSet.fromlist(ends)}]" if ends[1:] else prefix + ends[0]
        for prefix, ends in numbers.items()
    ]
    return ",".join(sorted(plain + folded))


def unfold(nodes: str) -> list[str]:
    return list(NodeSet(nodes or None, resolver=RESOLVER_NOGROUP))
