"""Reservations that carry the gate's shared state, since Slurm is all that its nodes have in common.

Those of a fence and of a reboot are real. The others start ten years ahead, where they are in no job's way.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gate.model.cluster import MARKER_WEEKS, Reservation
from gate.model.job import FENCE_PREFIX

CLAIM_PREFIX = "gate-claim-"
OUTAGE_PREFIX = "gate-outage-"
PAUSE_PREFIX = "gate-pause-"
REBOOT_PREFIX = "gate-reboot-"
RECEIPT_PREFIX = "gate-receipt-"
# Longer than a drain that timed out can take to land.
CLAIM_SECONDS = 600
_MARKER_SECONDS = MARKER_WEEKS * 7 * 86400


class Claim(NamedTuple):
    """A node's place in the queue for room under the cap, or the room that a fenced node keeps."""

    name: str
    node: str
    check: str
    made: float


class Pause(NamedTuple):
    name: str
    nodes: str
    until: float


class OutageMarker(NamedTuple):
    """Tells these nodes that they lost a rail's link through their switch, at some time from since to until."""

    nodes: str
    rail: str
    since: int
    until: int

    @property
    def name(self) -> str:
        return f"{OUTAGE_PREFIX}{self.since}-{self.until}-{self.rail}"


def claim_name(check: str, node: str) -> str:
    return f"{CLAIM_PREFIX}{check}-{node}"


def receipt_name(id: str, node: str) -> str:
    """id is that of the hook's record."""
    return f"{RECEIPT_PREFIX}{id}-{node}"


def fence_name(check: str, node: str) -> str:
    """check is the one that the node is drained for."""
    return f"{FENCE_PREFIX}{check}-{node}"


def reboot_name(check: str, node: str) -> str:
    """For the reservation that keeps jobs off a rebooting node, should Slurm lift its drain."""
    return f"{REBOOT_PREFIX}{check}-{node}"


def pause_name(until: float) -> str:
    return f"{PAUSE_PREFIX}{until:.0f}-{os.urandom(3).hex()}"


def _of_single_nodes(reservations: list[Reservation], prefix: str, ahead: float) -> list[Claim]:
    return [
        Claim(name, nodes, name[len(prefix) :].removesuffix(f"-{nodes}"), start - ahead)
        for name, nodes, start, _ in reservations
        if name.startswith(prefix) and name.endswith(f"-{nodes}")
    ]


def claims(reservations: list[Reservation]) -> list[Claim]:
    """In the order in which the controller took them."""
    return _of_single_nodes(reservations, CLAIM_PREFIX, _MARKER_SECONDS)


def receipts(reservations: list[Reservation]) -> list[Claim]:
    return _of_single_nodes(reservations, RECEIPT_PREFIX, _MARKER_SECONDS)


def fences(reservations: list[Reservation]) -> list[Claim]:
    return _of_single_nodes(reservations, FENCE_PREFIX, 0)


def reboots(reservations: list[Reservation]) -> list[Claim]:
    return _of_single_nodes(reservations, REBOOT_PREFIX, 0)


def made_at(name: str, reservations: list[Reservation]) -> float:
    return next(each.start for each in reservations if each.name == name) - _MARKER_SECONDS


def pauses(reservations: list[Reservation]) -> list[Pause]:
    """Also those that have run out."""
    found = ((each, re.match(PAUSE_PREFIX + r"(\d+)(-|\Z)", each.name)) for each in reservations)
    return [Pause(each.name, each.nodes, float(until[1])) for each, until in found if until]


def outages(reservations: list[Reservation]) -> list[OutageMarker]:
    return [
        OutageMarker(each.nodes, match[3], int(match[1]), int(match[2]))
        for each in reservations
        if (match := re.fullmatch(OUTAGE_PREFIX + r"(\d+)-(\d+)-(.+)", each.name))
    ]
