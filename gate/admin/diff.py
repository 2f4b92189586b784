"""Finds the two machines that gate diff compares."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any

from gate.capture.compare import Difference, compare
from gate.capture.inventory import take_inventory
from gate.capture.record import take_capture
from gate.capture.replay import is_capture, read_capture
from gate.capture.tree import Tree
from gate.config.setup import Setup
from gate.config.values import parse_nodes
from gate.fleet.captures import fetch_capture, last_healthy
from gate.model.errors import GateError
from gate.model.text import iso_time, name_order
from gate.store.fleet import cables, open_database


def _node(name: str) -> str:
    if "/" in name or name.endswith((".gz", ".tgz")):
        raise GateError(f"{name}: no such capture, nor a folder with a sys in it")
    nodes = parse_nodes(name)
    if len(nodes) != 1:
        raise GateError(f"{name} is {len(nodes)} nodes; name one")
    return str(nodes[0])


def _machine(name: str, setup: Setup) -> Tree:
    if is_capture(name):
        return read_capture(name)
    if os.path.isdir(os.path.join(name, "sys")):
        return take_capture(setup._replace(root=os.path.abspath(name)))
    return fetch_capture(setup.load(), setup, _node(name))


def _then(node: str, setup: Setup, ago: float) -> Tree:
    with open_database(setup.load().database(setup.state_dir)) as database:
        tree = last_healthy(database, node, time.time() - ago)
    if tree is None:
        when = f" from before {iso_time(time.time() - ago)}" if ago else ""
        raise GateError(f"the database has no healthy capture of {node}{when}; compare it with a good node")
    return tree


def _far_end(cable: cables.Cable) -> str:
    return f"{cable.switch_name or cable.switch_guid} port {cable.switch_port}"


def _moved_cables(node: str, setup: Setup, then: float) -> Iterator[Difference]:
    with open_database(setup.load().database(setup.state_dir)) as database:
        now, former = cables.noted(database, node), cables.former_ends(database, node)
    # The latest comes first, so each rail is left with the end that it had then.
    before = {end.rail: end.cable for end in former if (end.replaced or 0) > then}
    for rail in sorted(before, key=name_order):
        if before[rail].end != now[rail].end:
            ends = _far_end(before[rail]), _far_end(now[rail])
            yield Difference("cables", f"rail {rail}", None, None, None, "far end", *ends)


def diff_document(setup: Setup, good: str, suspect: str | None, ago: float) -> dict[str, Any]:
    """Compares two machines. Without a suspect, good is a node, which is compared with its own past."""
    if suspect is None and is_capture(good):
        raise GateError(f"{good} is a capture; name a second one, or a node, to compare it with")
    if suspect is None:
        trees = _then(_node(good), setup, ago), fetch_capture(setup.load(), setup, _node(good))
    else:
        trees = _machine(good, setup), _machine(suspect, setup)
    inventories = [take_inventory(tree, setup) for tree in trees]
    document: dict[str, Any] = {
        side: {"name": name, "time": inventory.manifest and iso_time(inventory.manifest.time)}
        for side, name, inventory in zip(("good", "suspect"), (good, suspect or good), inventories)
    }
    for kind, found in compare(*inventories)._asdict().items():
        document[kind] = [each._asdict() for each in found]
    if suspect is None and (then := inventories[0].manifest):
        document["differences"] += [each._asdict() for each in _moved_cables(_node(good), setup, then.time)]
    return document
