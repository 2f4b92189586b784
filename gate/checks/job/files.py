"""NCCL's config files: those that were not read, and the lines that NCCL does not take as they are meant."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gate.checks.job.adapters import check_hca, gid_fix
from gate.checks.job.settings import check_debug, check_transport
from gate.checks.job.usage import Usage, found
from gate.model.finding import Finding, Unknown
from gate.model.nccl import GID_SEARCH, Setting


def _missed(usage: Usage, line: Setting) -> Finding:
    """The fix puts the line in force, unless that would itself be a finding."""
    task = usage.task._replace(settings={**usage.task.settings, line.name: line})
    applied = Usage(usage.facts, usage.profile, task)
    faults = [each for check in (check_transport, check_hca, check_debug) for each in check(applied)]
    check, fix = "job.transport", f"export {line.name}={shlex.quote(line.value)}"
    if fault := next((each for each in faults if each.observed.startswith(str(line))), None):
        check, fix = fault.check, fault.repair[0]
    elif line.name == "NCCL_IB_HCA":
        check = "job.hca"
    elif line.name in ("NCCL_IB_GID_INDEX", *GID_SEARCH):
        check = "job.gid"
        if line.name not in GID_SEARCH and any(port.gid for port in usage.used):
            fix = gid_fix(usage)
    elif "DEBUG" in line.name:
        check = "job.debug"
    observed = f'NCCL ignores {line}, whose line has "export", a blank or a byte order mark'
    return found(check, observed, "NAME=VALUE alone", fix=fix)


def check_files(usage: Usage) -> Iterator[Finding | Unknown]:
    for why in usage.task.unread:
        yield Unknown("job.transport", None, why)
    yield from (_missed(usage, line) for line in usage.task.missed if line.name not in usage.task.settings)
    interfaces = usage.setting("NCCL_SOCKET_IFNAME")
    if interfaces.value != interfaces.meant:
        observed = f"{interfaces} has blanks, quotes or a comment, which NCCL takes as part of a name"
        fix = f"export {interfaces.name}={shlex.quote(interfaces.meant)}"
        yield found("job.transport", observed, "the names alone", fix=fix)
