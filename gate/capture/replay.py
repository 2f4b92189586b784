"""Lets a capture stand for the machine, with the node's own name and settings."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from gate.capture.archive import PACKED_LIMIT, below_top, unpack
from gate.capture.manifest import MANIFEST, read_manifest, vouch_for
from gate.capture.tree import HUNG, Tree, build, folder_entries, lay_out
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.model.errors import GateError

# A file that hangs in a capture hangs for good, and all the others are plain files.
_HUNG_SECONDS = 3


class _Replay(Setup):
    captured: Config

    def load(self) -> Config:
        return self.captured


def is_capture(path: str) -> bool:
    """An archive, its folder, or the folder that it was unpacked into."""
    manifests = (os.path.join(path, MANIFEST), os.path.join(path, "capture", MANIFEST))
    return os.path.isfile(path) or (path != "/" and any(map(os.path.lexists, manifests)))


@contextmanager
def named(name: str) -> Iterator[None]:
    try:
        yield
    except GateError as error:
        raise GateError(f"{name} is not a usable capture: {error}") from None


def read_capture(path: str) -> Tree:
    with named(path):
        if os.path.isdir(path):
            inner = path if os.path.lexists(os.path.join(path, MANIFEST)) else os.path.join(path, "capture")
            if inner != path and os.path.islink(inner):
                raise GateError("its folder is a link")
            tree = below_top(build(folder_entries(inner)))
        else:
            with open(path, "rb") as file:
                tree = unpack(file.read(PACKED_LIMIT + 1))
        vouch_for(tree)
    return tree


@contextmanager
def replay(tree: Tree, setup: Setup, own_config: bool = False, node: str | None = None) -> Iterator[Setup]:
    """The tree in a private folder. With own_config, or for a bare tree, the config of setup judges it."""
    manifest = read_manifest(tree)
    with tempfile.TemporaryDirectory(prefix="gate-capture-") as folder:
        lay_out(tree, folder)
        node = node or (manifest.node if manifest else setup.node)
        replayed = _Replay(setup.config, folder, setup.state_dir, node)
        config = replayed.captured = manifest.config(node) if manifest and not own_config else setup.load()
        if any(entry.kind == HUNG for entry in tree.values()):
            config.defaults = config.defaults._replace(deadline=min(config.defaults.deadline, _HUNG_SECONDS))
        yield replayed
