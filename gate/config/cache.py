"""One node's settings, kept so that a hook need not parse the cluster's config."""

from __future__ import annotations

import os
import time

from gate import __version__, files
from gate.config.setup import Setup
from gate.model.settings import Settings

# A second change within one tick of the file system's clock would leave the file's times as they are.
_CLOCK_TICK = 0.02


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
        status = os.stat(setup.config)
    except OSError:
        return setup.settings()
    key = [__version__, setup.config, setup.node]
    key += map(str, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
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
