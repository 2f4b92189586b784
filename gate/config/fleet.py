"""The config's [fleet] table: the database, and how evidence is fetched into it."""

from __future__ import annotations

from typing import Any

from voluptuous import Optional

from gate.config.values import absolute_path, matching, number, seconds, table

_ACCOUNT = matching(r"\w[\w.@\\ -]{0,63}", "the name of a user or group")
FLEET_KEYS: dict[Any, Any] = {
    "database": absolute_path,
    "read_group": _ACCOUNT,
    Optional("keep_days", default=90): number(7, 36500),
    Optional("keep_records", default=2000): number(1, whole=True),
    Optional("fetch", default=True): bool,
    Optional("ssh_options", default=list): [matching(r"[^\0]*", "an argument of ssh")],
    "ssh_user": _ACCOUNT,
    Optional("deadline", default=60): seconds(1, 3600),
    Optional("fanout", default=64): number(1, 256, whole=True),
    "gate_bin": absolute_path,
    Optional("capture_days", default=7): number(),
}
FLEET = table(FLEET_KEYS)
