"""Which nodes and faults a view is about."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gate.config.values import likely
from gate.model.catalogue import CHECKS, SITE_PREFIX
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.report.documents import Fault
from gate.report.sources import Sources

_AREAS = {check.partition(".")[0] for check in (*CHECKS, SITE_PREFIX)}


class Selection(NamedTuple):
    """None stands for all."""

    nodes: dict[str, None] | None = None  # in order
    checks: tuple[str, ...] | None = None  # ids, or areas such as pcie
    older_than: float | None = None
    newer_than: float | None = None

    def has_node(self, node: str) -> bool:
        return self.nodes is None or node in self.nodes

    def has_check(self, check: str | None) -> bool:
        return self.checks is None or bool(check and {check, check.partition(".")[0]} & set(self.checks))

    def has(self, entry: Fault) -> bool:
        age = entry["age"]
        old = self.older_than is None or (age is not None and age >= self.older_than)
        new = self.newer_than is None or (age is not None and age < self.newer_than)
        return old and new and self.has_node(entry["node"]) and self.has_check(entry["check"])

    @property
    def narrows(self) -> bool:
        return any(field is not None for field in self)


def known_checks(checks: list[str]) -> tuple[str, ...]:
    """Raises GateError for an unknown check or area, since a typo must not look like good news."""
    for check in checks:
        if check not in CHECKS and check not in _AREAS and not check.startswith(SITE_PREFIX):
            raise GateError(f"there is no check or area {check!r}{likely(check, [*CHECKS, *_AREAS])}")
    return tuple(checks)


def known_nodes(sources: Sources, nodes: Iterable[str]) -> list[str]:
    """Raises GateError for a node that neither Slurm, the config nor the database knows."""
    names, known = list(nodes), sources.fleet.nodes
    unlisted = (node for node in names if node not in known and not sources.config.profile_for(node))
    if strangers := [node for node in unlisted if not sources.status(node)]:
        why = f"there is no node {fold(strangers)}" if known else f"could not see {sources.unseen[-1]}"
        raise GateError(why)
    return names


def in_partitions(sources: Sources, partitions: list[str], nodes: list[str] | None) -> list[str]:
    states = sources.fleet.nodes
    known = {partition for state in states.values() for partition in state.partitions}
    for partition in partitions:
        if partition not in known:
            raise GateError(f"Slurm has no partition {partition!r} with nodes{likely(partition, known)}")
    members = {node for node, state in states.items() if not set(partitions).isdisjoint(state.partitions)}
    return [node for node in (states if nodes is None else nodes) if node in members]
