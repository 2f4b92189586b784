"""Asks the nodes for their GUIDs and LLDP neighbours, and stores them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from gate.config.cluster import Config
from gate.config.foreign import conform
from gate.config.setup import Setup
from gate.fabric.reports import NodePort
from gate.fleet import shapes
from gate.fleet.commands import results_of
from gate.fleet.own_ports import LLDP, LLDP_SECONDS, MANAGEMENT, neighbours, with_guids
from gate.fleet.ssh import ask, handed_on
from gate.model.errors import GateError
from gate.node.rdma import INFINIBAND
from gate.store.fleet import Database
from gate.store.fleet.node_ports import note_ports
from gate.store.fleet.nodes import PciePath, cursor

# Its arguments are the node's root, and the files.
_FILES = f'cd "$1" && shift && grep -sH . "$@" {MANAGEMENT}/umad*/ibdev'
_PORT_FILES = ("link_layer", "state", "gids/0", "gid_attrs/ndevs/0")


def keep_ports(database: Database, node: str, status: dict[str, Any], now: float) -> None:
    """Moves the ports from a node's status into their table."""
    if "ports" in status:
        note_ports(database, node, list(map(NodePort.from_json, status.pop("ports"))), now)
    else:  # the release before this one sends none, so the next reading of the fabric is to ask
        note_ports(database, node, None, 0)


def _file_question(setup: Setup, node: str, paths: Sequence[PciePath], seconds: float) -> dict[str, Any]:
    root, files = handed_on(setup).get("GATE_ROOT", "/").replace("%n", node), []
    for path in paths:
        folder = f"{INFINIBAND}/{path['name']}"
        files += [f"{folder}/node_guid", *(f"{folder}/ports/{path['port']}/{name}" for name in _PORT_FILES)]
    commands = [["sh", "-c", _FILES, "ports", root, *files], ["sh", "-c", LLDP, "ports", root]]
    return {"ask": "commands", "commands": commands, "seconds": seconds}


def _from_files(paths: Sequence[PciePath], listing: str, lldp: str) -> list[NodePort]:
    files = dict(line.partition(":")[::2] for line in listing.splitlines())
    managed, heard = {text for name, text in files.items() if name.startswith(MANAGEMENT)}, neighbours(lldp)
    ports = []
    for path in paths:
        name, number = path["name"], path["port"] or 1
        layer, state, _, netdev = (
            files.get(f"{INFINIBAND}/{name}/ports/{number}/{each}") for each in _PORT_FILES
        )
        rail, up = path["rail"] if path["role"] == "rail" else None, state != "1: DOWN" if state else None
        port = NodePort(rail, path["device"], name, number, layer, up)
        if layer == "InfiniBand":
            port = with_guids(port, files.get)._replace(managed=name in managed)
        ports.append(port._replace(neighbour=heard.get(netdev or "") if rail else None))
    return ports


def ask_ports(database: Database, config: Config, setup: Setup, nodes: Iterable[str], ends: float) -> None:
    """Asks the nodes in this order, until the monotonic clock shows ends, and commits.

    A node of the release before this one is asked for the files instead.
    """
    now, seconds, older = time.time(), config.fleet["deadline"], {}
    questions = {
        node: {"ask": "evidence", "cursor": cursor(database, node), "journal": False} for node in nodes
    }
    if not (questions and config.fleet["fetch"]) or time.monotonic() >= ends:
        return
    # Half the time is left for the second question, so that one node that hangs cannot use up the others'.
    answers = ask(config, setup, questions, seconds, (ends - time.monotonic()) / 2)
    with database:
        for node, answer in answers:
            status = None
            with suppress(GateError):
                status = conform(shapes.EVIDENCE, answer)["status"]
            if not status:
                note_ports(database, node, None, now)
            elif "ports" in status:
                keep_ports(database, node, status, now)
            else:
                older[node] = [path for path in status["paths"] if path["role"] != "gpu"]
    questions = {node: _file_question(setup, node, paths, LLDP_SECONDS) for node, paths in older.items()}
    answers = ask(config, setup, questions, seconds, ends - time.monotonic())
    with database:
        for node, answer in answers:
            ports = None
            with suppress(GateError):
                listing, lldp = results_of(node, answer, 2)
                ports = None if listing.problem else _from_files(older[node], listing.output, lldp.output)
            note_ports(database, node, ports, now)
