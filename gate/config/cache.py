"""One node's settings, kept so that a hook need not parse the cluster's config."""

from __future__ import annotations

import os
import time

from gate import __version__, files
from gate.config.setup import Setup
from gate.model.settings import Settings

# A second change within one tick of the file system's clock would leave the file's times as they are.
_CLOCK_TICK = 0.02
# The parts of the package that turn a config into settings.
_PARTS = ("config", "model")


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes with the file. A package can fix the time of modification, but not the inode's."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _code_stamp() -> int:
    """Changes with an upgrade or an edit, even under one version number. It reads no file."""
    package = os.path.dirname(files.__file__)
    entries = (entry for part in _PARTS for entry in os.scandir(os.path.join(package, part)))
    # Unlike that of a text, the hash of numbers is the same in every process.
    return hash(frozenset(_stamp(entry.stat()) for entry in entries if entry.is_file()))


def _path(setup: Setup) -> str:
    return os.path.join(setup.state_dir, "settings.json")


def _read(setup: Setup) -> tuple[object, Settings | None]:
    stored = files.read_json(_path(setup)) or {}
    try:
        return stored["key"], Settings.from_json(stored["settings"])
    except (KeyError, TypeError, ValueError):
        return None, None


def last_good_settings(setup: Setup) -> Settings | None:
    return _read(setup)[1]


def cached_settings(setup: Setup) -> Settings:
    try:
        status, code = os.stat(setup.config), _code_stamp()
    except OSError:
        return setup.settings()
    key = [__version__, code, setup.config, setup.node, *_stamp(status)]
    stored_key, settings = _read(setup)
    if settings and stored_key == key:
        return settings
    if abs(time.time() - status.st_ctime) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)
    settings = setup.settings()
    try:
        files.write_json(_path(setup), {"key": key, "settings": settings.as_json()})
    except OSError:
        pass  # the next hook parses the config again
    return settings
