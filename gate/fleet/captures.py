"""Captures of nodes by name: as they are now, and as they were when last healthy."""

from __future__ import annotations

import base64
import math
import random
import time
from collections.abc import Iterable
from contextlib import suppress

from gate.capture.archive import unpack
from gate.capture.manifest import vouch_for
from gate.capture.replay import named
from gate.capture.tree import Tree
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fleet.ssh import ask, ask_one
from gate.fleet.wire import Message
from gate.model.errors import GateError
from gate.store.fleet import Database
from gate.store.fleet.nodes import captured_nodes, healthy_archive, keep, seems_healthy

_QUESTION = {"ask": "capture"}
_KEPT_LIMIT = 1 << 20
# Where one device hangs, each of a capture's readings waits for it.
_LEAST_SECONDS = 120
_SHARE_A_FETCH = 4


def _received(node: str, answer: Message) -> tuple[bytes, Tree, str]:
    with named(f"what {node} sent"):
        try:
            archive = base64.b64decode(answer["capture"], validate=True)
        except (KeyError, TypeError, ValueError):
            raise GateError("it is garbled") from None
        tree = unpack(archive)
        if not (manifest := vouch_for(tree)):
            raise GateError("it does not say whose it is")
    return archive, tree, manifest.verdict


def fetch_capture(config: Config, setup: Setup, node: str) -> Tree:
    """The node as it is now. This host needs no ssh to read itself."""
    if node == setup.node:
        from gate.capture.record import take_capture

        return take_capture(setup)
    seconds = max(config.fleet["deadline"], _LEAST_SECONDS)
    return _received(node, ask_one(config, setup, node, _QUESTION, seconds))[1]


def last_healthy(database: Database, node: str, before: float = math.inf) -> Tree | None:
    archive = healthy_archive(database, node, before)
    with named(f"what the database holds of {node}"):
        return None if archive is None else unpack(archive)


def renew(
    database: Database, config: Config, setup: Setup, nodes: Iterable[str], seconds: float | None = None
) -> None:
    """Captures the healthy nodes that are due. A large fleet takes a few calls, so that none is slow."""
    nodes, now = list(nodes), time.time()
    recent = captured_nodes(database, now - config.fleet["capture_days"] * 86400, now)
    due = [node for node in nodes if node not in recent and seems_healthy(database, node)]
    due = random.sample(due, min(len(due), max(config.fleet["fanout"], len(nodes) // _SHARE_A_FETCH)))
    for node, answer in ask(config, setup, dict.fromkeys(due, _QUESTION), seconds):
        if isinstance(answer, dict):
            with suppress(GateError):  # it stays due
                archive, _, verdict = _received(node, answer)
                if verdict != "fail" and len(archive) <= _KEPT_LIMIT:
                    keep(database, node, now, verdict, archive)
