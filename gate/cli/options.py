"""What all the commands share: their flags, their JSON and their exit on an error."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from typing import Any, Callable

from gate import __version__
from gate.config.setup import DEFAULT_CONFIG, DEFAULT_STATE_DIR, Setup, locate
from gate.model.errors import GateError
from gate.model.text import printable

COULD_NOT_RUN = 2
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


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps({"schema": 1, **document}, indent=2))


def warn(text: str) -> None:
    for line in text.splitlines():
        print(printable(line), file=sys.stderr)


def guarded(name: str, command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except (GateError, OSError) as error:
        warn("\n".join(f"{name}: {line}" for line in str(error).splitlines()))
        return COULD_NOT_RUN
