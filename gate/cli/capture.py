"""gate capture, and a capture as the --root of another command"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gate.cli.options import warn
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.model.text import size

_REPLAYING = ("check", "topo", "init", "capture")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    archive = "the archive, or - for standard output (default: NODE-TIME.tar.gz)"
    add("file", nargs="?", metavar="FILE", help=archive)
    add("--redact", action="store_true", help="leave out host names, serial numbers, GUIDs and addresses")


@contextmanager
def at_root(arguments: argparse.Namespace, setup: Setup) -> Iterator[Setup]:
    """Replays --root if it is a capture. Only the flags --config and --node outweigh what it says."""
    # gate job reads a folder as it is: these imports would slow it.
    archive = arguments.command == "job" and os.path.isfile(setup.root)
    if archive or (setup.root != "/" and arguments.command in _REPLAYING):
        from gate.capture.replay import is_capture, read_capture, replay

        if is_capture(setup.root):
            tree, node = read_capture(setup.root), getattr(arguments, "node", None)
            with replay(tree, setup, hasattr(arguments, "config"), node) as replayed:
                yield replayed
            return
    yield setup


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.capture.archive import pack, save
    from gate.capture.manifest import read_manifest
    from gate.capture.record import take_capture
    from gate.capture.redact import redact
    from gate.capture.replay import replay
    from gate.fleet.status import check_with

    if arguments.file == "-" and sys.stdout.isatty():
        raise GateError("an archive is not for a terminal; name a file, or redirect the output")
    tree = redact(take_capture(setup)) if arguments.redact else take_capture(setup)
    manifest = read_manifest(tree)
    assert manifest
    archive = pack(tree, time=manifest.time)
    path = arguments.file or f"{manifest.node}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz"
    if path == "-":
        sys.stdout.buffer.write(archive)
    else:
        save(path, archive)
    with replay(tree, setup) as replayed:
        verdict = check_with(replayed, replayed.settings())["verdict"]
    if path != "-":
        print(f"{path}: {size(len(archive))}, verdict {verdict}")
    if verdict != manifest.verdict:
        warn(f"gate capture: the node changed while it was read; its verdict was {manifest.verdict} at first")
    if os.geteuid():
        lacking = "the ACS words, the serial numbers and perhaps the kernel log"
        warn(f"gate capture: without root, it lacks {lacking}")
    return 0
