"""gate-report NODE --bundle FILE: all that a vendor asks for, in one archive."""

from __future__ import annotations

import argparse
import os

from gate.config.setup import Setup
from gate.config.values import likely, parse_nodes
from gate.model.errors import GateError
from gate.model.text import printable, size


def comma_list(text: str) -> list[str]:
    return text.split(",")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a vendor").add_argument
    add("--bundle", metavar="FILE", help="write one node's escalation package, a .tar.gz file")
    peer = "the good node to compare with (default: a healthy one of its profile)"
    add("--peer", metavar="NODE", help=peer)
    tools = "also run these slow tools: ibdiagnet, doca-sosreport, nvidia-bug-report"
    add("--with", dest="with_tools", metavar="TOOLS", type=comma_list, action="extend", help=tools)


def _tools(setup: Setup, names: list[str]) -> dict[str, list[str]]:
    known = setup.load().fleet["bundle_tools"] if names else {}
    for name in names:
        if name.removesuffix(".sh") not in known:
            raise GateError(f"--with: {name!r} is not one of {', '.join(known)}{likely(name, known)}")
    return {name.removesuffix(".sh"): known[name.removesuffix(".sh")] for name in names}


def run(arguments: argparse.Namespace, setup: Setup, node: str) -> int:
    """Writes the bundle. It fails only for a wrong command line, or a file that cannot be written."""
    from gate.capture.archive import pack, save
    from gate.report.bundle.contents import contents
    from gate.report.bundle.gather import gather

    peers = parse_nodes(arguments.peer) if arguments.peer else []
    if len(peers) > 1 or node in peers:
        raise GateError("--peer names one other node")
    folder = os.path.dirname(arguments.bundle) or "."
    if os.path.isdir(arguments.bundle) or not os.access(folder, os.W_OK):  # before minutes are spent on it
        raise GateError(f"{arguments.bundle}: no file can be written there")
    tools = _tools(setup, arguments.with_tools or [])
    ask_nodes = not getattr(arguments, "no_refresh", False)
    evidence = gather(setup, node, next(iter(peers), None), tools, ask_nodes)
    archive = pack(contents(evidence), f"{node}-bundle", evidence.time)
    save(arguments.bundle, archive)
    print(f"{arguments.bundle}: {size(len(archive))}; summary.txt says what it holds")
    for gap in evidence.gaps:
        print(printable(f"Not included: {gap}"))
    return 0
