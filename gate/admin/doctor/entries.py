"""Follows what slurm.conf names, through a site's own scripts, to the gate's hooks. It runs none of them."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Mapping
from typing import NamedTuple

HOOK_KEYS = {"prolog": "Prolog", "epilog": "Epilog", "healthcheck": "HealthCheckProgram"}
_SCRIPT_LIMIT = 1 << 16
_DEPTH = 3
_PATH = re.compile(r'(\$\(dirname "\$0"\)|(?<![\w.$})/]))((?:/[\w.*+@-]+)+)')
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(GATE_\w+)=(?:"([^"]*)"|'([^']*)'|([^\s;]*))""", re.MULTILINE)


class Wiring(NamedTuple):
    hook: str
    patterns: list[str]
    scripts: list[str]  # all that Slurm runs for this hook
    route: list[str]  # from one of them to the script that starts the gate; empty if there is none
    variables: dict[str, str]  # GATE_*, as the hook gets them
    guarded: bool = False  # by one of the gate's entries

    @property
    def key(self) -> str:
        return HOOK_KEYS[self.hook]

    @property
    def command(self) -> str | None:
        return shutil.which(f"gate-{self.hook}", path=self.variables.get("GATE_BIN", ""))

    @property
    def limit_variable(self) -> str:
        return "GATE_HEALTHCHECK_TIMEOUT" if self.hook == "healthcheck" else "GATE_HOOK_TIMEOUT"


def read_code(path: str, head: bytes = b"#!") -> str:
    """A script with its comments left blank; empty for anything else."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            content = file.read(_SCRIPT_LIMIT)
    except OSError:
        return ""
    return re.sub(r"(?m)^[ \t]*#.*", "", content.decode(errors="replace")) if content.startswith(head) else ""


def _assignments(code: str) -> dict[str, str]:
    return {name: "".join(values) for name, *values in _ASSIGNMENT.findall(code)}


def read_defaults(path: str) -> dict[str, str]:
    return _assignments(read_code(path, head=b""))


def saved_on_windows(path: str) -> bool:
    """Whether it has a carriage return or a byte order mark, which the shell takes as part of a word."""
    return bool(re.search("[\r\ufeff]", read_code(path, head=b"")))


def programs_in(code: str, script: str) -> list[str]:
    """The programs that this part of a script names, and those in a folder such as prolog.d that it names."""
    paths = [(os.path.dirname(script) if beside else "") + path for beside, path in _PATH.findall(code)]
    patterns = [
        f"{path}/*" if re.search(r"(\.d|log)$", path) and os.path.isdir(path) else path for path in paths
    ]
    return [path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.access(path, os.X_OK)]


def _route(hook: str, scripts: list[str], depth: int) -> list[str]:
    command = f"gate-{hook}"
    for script in scripts:
        is_command = os.path.basename(os.path.realpath(script)) == command
        if is_command or re.search(rf"\b{command}\b", read_code(script)):
            return [script]
    for script in scripts if depth else ():
        if rest := _route(hook, programs_in(read_code(script), script), depth - 1):
            return [script, *rest]
    return []


def trace(hook: str, patterns: list[str], folder: str, defaults: Mapping[str, str]) -> Wiring:
    """Follows slurm.conf's patterns to a hook. A relative one starts from the folder of slurm.conf."""
    patterns = [os.path.join(folder, pattern) for pattern in patterns]
    scripts = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    route = _route(hook, scripts, _DEPTH)
    code = "\n".join(map(read_code, route))
    fallbacks = dict(re.findall(r"\$\{(GATE_\w+):-([^}]*)\}", code))
    assigned = {**_assignments(code), **defaults}
    given = {name: value for name, value in assigned.items() if value and "$" not in value}
    return Wiring(hook, patterns, scripts, route, {**fallbacks, **given}, "GATE_REFUSE_STATUS" in code)
