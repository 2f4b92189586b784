"""The gate command. Each subcommand is a module here, with add_arguments(parser) and run(arguments, setup)."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Container, Sequence
from importlib import import_module

from gate.cli.capture import at_root
from gate.cli.options import guarded
from gate.config.flags import add_places, new_parser, setup_from

COMMANDS = {
    "init": "print a config with this node's profile",
    "check": "check this node's GPUs, ports and PCIe links, and change nothing",
    "job": "inside a job: judge its NCCL settings, limits, devices and CPUs",
    "topo": "show GPUs, rails and how far apart they are",
    "fabric": "name crossed rails, absent leaves, and missing or slow links between switches",
    "explain": "say what a check means, and how to repair its fault",
    "history": "show this node's findings and job windows",
    "pause": "put nodes into observe mode for a while",
    "acs": "switch off ACS redirection where the profile wants it off",
    "capture": "write an archive of what the checks read, which --root replays",
    "diff": "list what differs between two nodes or captures, or in one node since it was healthy",
    "doctor": "say what would make the gate useless or harmful here, and how to fix it",
    "files": "write out the entries for Slurm, the systemd units and the alert rules",
    "answer": "answer the sweep's host, which runs this over ssh",
}


def build_parser(words: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the subcommands among words are imported, and get their arguments."""
    parser = new_parser("gate", "A health gate for Slurm clusters of GPU nodes on InfiniBand or RoCE.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words:
            import_module(f"gate.cli.{name}").add_arguments(command)
            add_places(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    arguments = build_parser(words).parse_args(words)
    command = import_module(f"gate.cli.{arguments.command}")

    def run() -> int:
        with at_root(arguments, setup_from(arguments)) as setup:
            return int(command.run(arguments, setup))

    return guarded("gate", run)
