"""The parts of an NCCL log's document, beside its ranks. nodes is a node set, and ranks is as in 0-7,16."""

from __future__ import annotations

from typing import TypedDict


class Warner(TypedDict):
    """A rank that gave a warning, and what the warning named. What the log does not say is None."""

    rank: int | None
    node: str | None
    pid: int | None
    gpu: int | None  # CUDA's number, in that process
    adapter: str | None
    rail: str | None
    peer: str | None  # its node, if the logs say whose address it is
    time: str | None  # of its first such warning, in the log's own time zone


class WarningRow(TypedDict):
    kind: str
    role: str
    title: str
    cause: str | None
    example: str
    count: int
    ranks: str
    nodes: str
    at: list[Warner]


class FirstFailure(TypedDict):
    how: str  # own, port, silent, common or unclear
    ranks: str
    nodes: str
    text: str


class Variant(TypedDict):
    value: str | None  # None: not set
    ranks: str
    nodes: str


class Difference(TypedDict):
    name: str
    values: list[Variant]  # that of the most ranks first


class Crossing(TypedDict):
    sender: str
    receiver: str
    sent_on: str
    received_on: str


class Rings(TypedDict):
    connections: int  # those of rings and trees between nodes, of which the logs show both ends
    by_name: bool  # some node's rails are unknown, so its adapters were compared by name and order
    crossed: list[Crossing]


class Merged(TypedDict):
    adapters: list[str]
    nodes: str
