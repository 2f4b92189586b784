"""gate acs clear: lets the traffic between a GPU and its peers turn around in their PCIe switch."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

import psutil

from gate.checks.acs import peer_bridges
from gate.config.setup import Setup
from gate.inspection import inspect
from gate.model.errors import GateError
from gate.model.facts import ACS_REDIRECT, NO_ACS
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.node.config_space import acs_control, acs_control_offset
from gate.node.host import read_processes
from gate.node.pci import DEVICES
from gate.node.source import Source

_STEP_DAEMON = "slurmstepd"
_PIDS_SHOWN = 5


def job_processes() -> list[int]:
    """Users' processes below a slurmstepd. Root's do not count: the sweep's own job is root's."""
    found: set[int] = set()
    table = {process.pid: process.info for process in psutil.process_iter(["name", "uids", "status"])}
    owners = {pid: info["uids"].real for pid, info in table.items() if info["uids"]}
    for pid, owner in owners.items():
        if owner == 0 and table[pid]["name"] == _STEP_DAEMON:
            with suppress(psutil.NoSuchProcess):
                found.update(child.pid for child in psutil.Process(pid).children(recursive=True))
    return sorted(pid for pid in found if owners.get(pid) and table[pid]["status"] != psutil.STATUS_ZOMBIE)


def _sign_of_jobs(source: Source) -> str | None:
    if not source.live:
        # A recording does not say whose job it is.
        recording = read_processes(source)
        return f"{_STEP_DAEMON} is in the recording" if recording and recording.runs(_STEP_DAEMON) else None
    pids = job_processes()
    return f"pid {', '.join(map(str, pids[:_PIDS_SHOWN]))}" if pids else None


def _write_word(path: str, wanted: int) -> str | None:
    """What went wrong, if anything did."""
    try:
        with open(path, "r+b", buffering=0) as file:
            if (offset := acs_control_offset(file.fileno())) is not None and offset != NO_ACS:
                os.pwrite(file.fileno(), wanted.to_bytes(2, "little"), offset)
    except OSError as error:
        # The kernel's lockdown, which Secure Boot can turn on, refuses root too.
        hint = " (it takes root, and a kernel that is not locked down)" * isinstance(error, PermissionError)
        return f"the ACS word cannot be written: {error.strerror}{hint}"
    now = acs_control(path)
    if now is None or now == NO_ACS:
        return "the ACS word cannot be read back"
    return None if now == wanted else f"the ACS word reads 0x{now:04x} after 0x{wanted:04x} was written"


def _bridges(root: str, settings: Settings, profile: Profile) -> tuple[dict[str, str], list[str]]:
    """Each bridge between peers, as it is shown, and what keeps that list from being complete."""
    seen = inspect(root, settings)
    if seen.facts.failure:
        raise GateError(f"nothing could be read: {seen.facts.failure}")
    bridges = {
        address: f"{address} above {seen.facts.name(device, seen.profile) or device.address}"
        for address, device in sorted(peer_bridges(seen.facts, seen.profile).items())
    }
    wanted = sum(bool(device.address) for device in (*profile.gpus, *profile.rails))
    found = sum(bool(seen.facts.endpoint(device)) for device in (*seen.profile.gpus, *seen.profile.rails))
    if profile.gpus and found < wanted:
        return bridges, [f"only {found} of the profile's {wanted} GPUs and rails answer; see gate check"]
    return bridges, []


def clear(setup: Setup, dry_run: bool, force: bool) -> int:
    """Clears the redirect bits. Returns 1 if some may be left, and raises GateError where it refuses."""
    setup.require_root()
    settings = setup.settings()
    profile = settings.profile
    if profile is None:
        raise GateError(f"{setup.node} is in no profile of {setup.config}, and some machines need ACS on")
    if profile.acs != "off":
        print(f'Nothing to clear: profile {profile.name} says acs = "{profile.acs}".')
        return 0

    source = Source(setup.root)
    bridges, problems = _bridges(setup.root, settings, profile)
    redirecting = []
    for address, label in bridges.items():
        path = source.locate(f"{DEVICES}/{address}/config")
        word = acs_control(path)
        if word is None:
            problems.append(f"{label}: the ACS word cannot be read (it takes root)")
        elif word != NO_ACS and word & ACS_REDIRECT:
            redirecting.append((label, path, word))

    if redirecting and not force and (sign := _sign_of_jobs(source)):
        refusal = f"users' jobs are running on {setup.node} ({sign}); wait for them, or use --force"
        if not dry_run:
            raise GateError(refusal)
        problems.append(refusal)

    for label, path, word in redirecting:
        if not dry_run and (problem := _write_word(path, word & ~ACS_REDIRECT)):
            problems.append(f"{label}: {problem}")
        else:
            verb = "would clear" if dry_run else "cleared"
            print(f"{verb} {label}: 0x{word:04x} -> 0x{word & ~ACS_REDIRECT:04x}")
    if not redirecting and not problems:
        print(f"Nothing to clear: none of the {len(bridges)} bridges between peers redirects.")
    for problem in problems:
        print(f"gate: {problem}", file=sys.stderr)
    return 1 if problems else 0
