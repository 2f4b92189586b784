"""The flags that every command and hook has: where the config, the machine and the state are."""

from __future__ import annotations

import argparse

from gate import __version__
from gate.config.setup import DEFAULT_CONFIG, DEFAULT_STATE_DIR, Setup, locate

_PLACES = {
    "--config": ("FILE", f"the config (GATE_CONFIG; default {DEFAULT_CONFIG})"),
    "--root": ("DIR", "what stands for / when reading the machine: a folder or a capture (GATE_ROOT)"),
    "--state-dir": ("DIR", f"the journal and other state (GATE_STATE_DIR; default {DEFAULT_STATE_DIR})"),
    "--node": (
        "NAME",
        "this node's name in Slurm, and %%n in a path (SLURMD_NODENAME; default: the host name)",
    ),
}


def add_places(parser: argparse.ArgumentParser) -> None:
    """They have no default, so that they may stand before or after a subcommand."""
    group = parser.add_argument_group("where things are")
    for flag, (value, meaning) in _PLACES.items():
        group.add_argument(flag, metavar=value, help=meaning, default=argparse.SUPPRESS)


def new_parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"slurm-gate {__version__}")
    add_places(parser)
    return parser


def setup_from(arguments: argparse.Namespace) -> Setup:
    return locate(*(getattr(arguments, name, None) for name in ("config", "root", "state_dir", "node")))


def hook_parser(hook: str) -> argparse.ArgumentParser:
    return new_parser(f"gate-{hook}", f"The {hook} of slurm-gate. slurmd runs it, with no arguments.")
