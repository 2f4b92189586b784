"""Whoever can change what a hook runs or reads is root on every node."""

from __future__ import annotations

import os
import shlex
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import gate
from gate.admin.doctor.host import PROBLEM, WARN, Advice, Host
from gate.model.remedy import steps_of


def _trusted_paths(host: Host) -> Iterator[str]:
    settings = host.settings
    yield from (host.setup.config, host.setup.state_dir, host.defaults_path)
    commands = [
        settings.on_drain,
        host.config.on_event,
        *(check["command"] for check in settings.site_checks),
    ]
    rules = host.config.sweep_settings
    commands += [step.command for remedy in rules.remedies.values() for step in steps_of(remedy)]
    commands += [rules.reset_command] if os.path.isabs(rules.reset_command[0]) else []
    yield from (command[0] for command in commands if command)
    yield from host.config.sweep_settings.tools.values()
    for wired in host.wirings:
        yield from (*wired.scripts, *wired.route, *filter(None, [wired.command]))
    yield from (sys.executable, os.path.dirname(gate.__file__))


def _judge(path: Path, status: os.stat_result, is_above: bool, slurm_user: str) -> Iterator[Advice]:
    word = shlex.quote(str(path))
    if status.st_uid:
        # SlurmUser can start a job as root anyway.
        severity = WARN if slurm_user.endswith(f"({status.st_uid})") else PROBLEM
        what = f"{path} belongs to user {status.st_uid}, who can thus run code as root"
        yield Advice(severity, "files.writable", what, f"chown root {word}")
    others = status.st_mode & stat.S_IWOTH or (status.st_gid and status.st_mode & stat.S_IWGRP)
    # In a sticky folder, nobody can replace what is root's.
    if others and not (is_above and status.st_mode & stat.S_ISVTX):
        yield Advice(PROBLEM, "files.writable", f"others than root can write {path}", f"chmod go-w {word}")


def check_writers(host: Host) -> Iterator[Advice]:
    slurm_user = host.slurm_config.text("SlurmUser") if host.slurm_config else ""
    ends = {Path(form(path)) for path in _trusted_paths(host) for form in (os.path.abspath, os.path.realpath)}
    # A pattern runs whatever is added to its folder.
    ends |= {Path(pattern).parent for wired in host.wirings for pattern in wired.patterns if "*" in pattern}
    for path in sorted({each for end in ends for each in (end, *end.parents)}):
        try:
            status = path.stat()
        except OSError:
            continue
        yield from _judge(path, status, path not in ends, slurm_user)
