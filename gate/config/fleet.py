"""The config's [fleet] table: the database, and how evidence is fetched into it."""

from __future__ import annotations

from typing import Any, TypedDict

from voluptuous import All, Length, Optional

from gate.config.values import absolute_path, matching, name, number, seconds, table

_ACCOUNT = matching(r"\w[\w.@\\ -]{0,63}", "the name of a user or group")
_WORDS = [matching(r"[^\0]*", "an argument")]
_COMMAND = All(_WORDS, Length(min=1, msg='expected a program and its arguments, as in ["lspci", "-vvv"]'))
_BUNDLE_COMMANDS = (
    "lspci -tv",
    "lspci -vvv",
    "nvidia-smi -q",
    "nvidia-smi topo -m",
    "rdma statistic show",
    "mlxlink -d {hca} -m -c -e",
    "perfquery -C {hca} -P {port}",
    "mlnx_tune --report --info_file_path={dir}/mlnx_tune.log",  # only --profile would change a setting
)
# Slow, or hard on the fabric, so only on request. The package doca-sosreport installs sos.
_BUNDLE_TOOLS = {
    "ibdiagnet": ["ibdiagnet", "-o", "{dir}"],
    "doca-sosreport": ["sos", "report", "--batch", "--tmp-dir", "{dir}"],
    "nvidia-bug-report": ["nvidia-bug-report.sh"],
}
FLEET_KEYS: dict[Any, Any] = {
    "database": absolute_path,
    "read_group": _ACCOUNT,
    Optional("keep_days", default=90): number(7, 36500),
    Optional("history_days", default=400): number(7, 36500),
    Optional("keep_records", default=2000): number(1, whole=True),
    Optional("fetch", default=True): bool,
    Optional("ssh_options", default=list): _WORDS,
    "ssh_user": _ACCOUNT,
    Optional("deadline", default=60): seconds(1, 3600),
    Optional("fanout", default=64): number(1, 256, whole=True),
    "gate_bin": absolute_path,
    Optional("capture_days", default=7): number(),
    Optional("bundle_commands", default=lambda: [each.split() for each in _BUNDLE_COMMANDS]): [_COMMAND],
    Optional("bundle_tools", default=dict): All({name: _COMMAND}, lambda given: {**_BUNDLE_TOOLS, **given}),
}
FLEET = table(FLEET_KEYS)


class FleetTable(TypedDict, total=False):
    database: str
    read_group: str
    keep_days: float
    history_days: float
    keep_records: int
    fetch: bool
    ssh_options: list[str]
    ssh_user: str
    deadline: float
    fanout: int
    gate_bin: str
    capture_days: float
    bundle_commands: list[list[str]]
    bundle_tools: dict[str, list[str]]
