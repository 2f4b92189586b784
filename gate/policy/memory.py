"""Which faults are open on a node, given what its hooks have seen before. These functions update the ledger."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from gate.model.counters import LINK_LOSS
from gate.model.facts import Facts, LogEvent
from gate.model.finding import DRAINING, Finding
from gate.model.ledger import EVENT, PATH, Fault, Ledger
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.model.window import Window

# A job that Slurm placed just before a drain reaches its prolog within this time.
RACE_SECONDS = 60
_LINK_CHECKS = ("link.state", "roce.gid")
# Drivers, addresses and services come up in their own time after a boot.
_BOOT_CHECKS = (
    *_LINK_CHECKS,
    "link.rate",
    "roce.mtu",
    "pcie.acs",
    "host.service",
    "gpu.fabric",
    "gpu.nvlink",
    "gpu.count",
)
_MOST_LOSSES = 100


def note_boot(ledger: Ledger, boot: str | None) -> None:
    """A reboot resets the GPUs, so an Xid that still waits for its drain is settled."""
    if boot and boot != ledger.boot:
        ledger.boot, ledger.sequence, ledger.down_since = boot, -1, {}
        ledger.faults = [
            fault
            for fault in ledger.faults
            if fault.acted or (fault.origin == EVENT and fault.finding.check != "gpu.xid")
        ]


def new_events(ledger: Ledger, facts: Facts) -> list[LogEvent]:
    """Those that no hook has judged. Each is handed out once."""
    if not facts.log or not facts.boot:
        return []
    events = [event for event in facts.log.events if event.sequence > ledger.sequence]
    ledger.sequence = max(ledger.sequence, facts.log.last)
    return events


def note_down_links(ledger: Ledger, findings: list[Finding], uptime: float | None, now: float) -> None:
    down = [
        finding.key for finding in findings if finding.check in _LINK_CHECKS and finding.severity in DRAINING
    ]
    ledger.down_since = {key: ledger.down_since.get(key, [uptime or 0, now]) for key in down}


def in_grace(ledger: Ledger, finding: Finding, uptime: float | None, now: float, grace: float) -> bool:
    """Whether the health check should wait, because a switch or the node itself may be starting."""
    if any(fault.finding.key == finding.key and not fault.acted for fault in ledger.faults):
        return False  # a job has met it
    starting = finding.check in _BOOT_CHECKS or finding.observed == "no-RDMA-port"
    if starting and uptime is not None and uptime < grace:
        return True
    if finding.key not in ledger.down_since:
        return False
    uptime_then, time_then = ledger.down_since[finding.key]
    # Uptime is proof against a clock that jumps.
    return ((uptime - uptime_then if uptime and uptime_then else 0) or now - time_then) < grace


def _port(finding: Finding) -> str:
    return f"{finding.device or finding.name}/{finding.port}"


def count_flaps(
    ledger: Ledger, window: Window, facts: Facts, profile: Profile, settings: Settings, across_drain: bool
) -> Iterator[Finding]:
    """A loss is known by the value that it took its counter to, so windows that overlap count it once."""
    now = time.time()
    ledger.losses = [loss for loss in ledger.losses if abs(now - loss[2]) < settings.flap_hours * 3600]
    for device in profile.ports:
        moved = window.moved.get(device.key)
        if not moved or not moved.links_lost:
            continue
        counter = next(
            name for name, step in LINK_LOSS.items() if moved.total((name,)) // step == moved.links_lost
        )
        first = (
            0 if counter in moved.reset else (window.before[device.key][counter] or 0) // LINK_LOSS[counter]
        )
        finding = device.finding("link.flap", facts.name(device, profile), "", f"under-{settings.flap_count}")
        port = _port(finding)
        # Once the node has been drained, a lost link may be the admin changing the cable.
        if not across_drain:
            known = {mark for where, mark, at, _ in ledger.losses if where == port and at >= window.start}
            marks = (f"{counter} {first + step + 1}" for step in range(min(moved.links_lost, _MOST_LOSSES)))
            ledger.losses += [[port, mark, now, False] for mark in marks if mark not in known]
        losses = [loss for loss in ledger.losses if loss[0] == port and not loss[3]]
        if len(losses) < settings.flap_count:
            yield finding._replace(
                observed=f"lost:{len(losses) or moved.links_lost}", severity="warn", suspect=True
            )
            continue
        for loss in losses:
            loss[3] = True
        yield finding._replace(observed=f"lost:{len(losses)}")


def update_faults(ledger: Ledger, seen: list[Fault], looked_at: Collection[str]) -> list[Fault]:
    """Merges what a hook has just seen, and returns the faults that it has to act on."""

    def identity(fault: Fault) -> tuple[str, str]:
        return fault.origin, fault.finding.key

    known = {identity(fault): fault for fault in ledger.faults}
    faults = {key: fault for key, fault in known.items() if fault.acted or fault.origin not in looked_at}
    for fault in seen:
        earlier = known.get(identity(fault))
        if earlier and fault.origin != EVENT:
            fault = fault._replace(since=earlier.since, acted=earlier.acted)
        elif earlier and not earlier.acted and not earlier.only_if_held:
            fault = earlier
        faults[identity(fault)] = fault
    ledger.faults = list(faults.values())
    standing = {identity(fault) for fault in seen if fault.origin != EVENT}
    return [
        fault
        for key, fault in faults.items()
        if key in standing or (fault.origin == EVENT and not fault.acted)
    ]


def just_drained_for(ledger: Ledger, now: float) -> list[Fault]:
    """Faults that a prolog cannot see, for which the node was drained a moment ago."""
    if abs(now - ledger.drained_at) >= RACE_SECONDS:
        return []
    return [fault for fault in ledger.faults if fault.acted and fault.origin != PATH]


def note_job_start(ledger: Ledger, now: float) -> None:
    """A job that starts well after a drain shows that the node has been resumed, which closes its faults."""
    if abs(now - ledger.drained_at) >= RACE_SECONDS:
        ledger.faults = [fault for fault in ledger.faults if not fault.acted]


def note_held(ledger: Ledger, due: list[Fault], newly: bool, now: float) -> None:
    """The gate holds the node. A new drain shows that the last one was lifted, which closed its faults."""
    keys = {(fault.origin, fault.finding.key) for fault in due}
    # A drain that timed out and landed later is first seen as one that was there already.
    if newly or not any(fault.acted for fault in ledger.faults):
        ledger.drained_at = now
    ledger.faults = [
        fault._replace(acted=True) if (fault.origin, fault.finding.key) in keys else fault
        for fault in ledger.faults
        if not (newly and fault.acted) or (fault.origin, fault.finding.key) in keys
    ]
    ledger.turned_down = {}
    ports = {_port(fault.finding) for fault in due}
    ledger.losses = [[*loss[:3], loss[3] or loss[0] in ports] for loss in ledger.losses]


def note_in_service(ledger: Ledger) -> None:
    """The gate does not hold the node."""
    ledger.faults = [fault for fault in ledger.faults if not fault.only_if_held and not fault.acted]


def forget_pending(ledger: Ledger, checks: Collection[str] | None = None, since: float = 0) -> None:
    ledger.faults = [
        fault
        for fault in ledger.faults
        if fault.acted or fault.since < since or (checks is not None and fault.finding.check not in checks)
    ]
