"""Which faults are open on a node, given what its hooks have seen before. These functions update the ledger."""

from __future__ import annotations

from collections.abc import Collection

from gate.checks.devices import NO_RDMA_PORT
from gate.model.catalogue import OFF_THE_BUS, SWITCH, describe, needs_reset
from gate.model.facts import Facts, LogEvent
from gate.model.finding import DRAINING, Finding
from gate.model.ledger import EVENT, Fault, Ledger


def note_boot(ledger: Ledger, boot: str | None) -> None:
    """A reboot resets the GPUs, so an Xid that still waits for its drain is settled."""
    if boot and boot != ledger.boot:
        ledger.boot, ledger.sequence, ledger.down_since = boot, -1, {}
        ledger.booted_at, ledger.losses_read, ledger.read_once = 0, {}, []
        ledger.loss_dates = {loss: [0, slack] for loss, (_, slack) in ledger.loss_dates.items()}
        ledger.faults = [
            fault
            for fault in ledger.faults
            if fault.acted or (fault.origin == EVENT and not needs_reset(fault.finding.check))
        ]
        ledger.before_boot = [fault.occurrence for fault in ledger.faults]


def clock_lead(ledger: Ledger, uptime: float | None, now: float) -> float:
    """How many seconds the clock has jumped ahead since this boot's first hook."""
    if uptime is None:
        return 0
    ledger.booted_at = ledger.booted_at or now - uptime
    return max(now - uptime - ledger.booted_at, 0)


def new_events(ledger: Ledger, facts: Facts) -> list[LogEvent]:
    """Those that no hook has judged. Each is handed out once."""
    if not facts.log or not facts.boot:
        return []
    events = [event for event in facts.log.events if event.sequence > ledger.sequence]
    ledger.sequence = max(ledger.sequence, facts.log.last)
    return events


def note_down_links(ledger: Ledger, findings: list[Finding], uptime: float | None, now: float) -> None:
    down = [f.key for f in findings if describe(f.check).grace == SWITCH and f.severity in DRAINING]
    ledger.down_since = {key: ledger.down_since.get(key, [uptime or 0, now]) for key in down}


def _is_pending(ledger: Ledger, finding: Finding) -> bool:
    return any(fault.finding.key == finding.key and not fault.acted for fault in ledger.faults)


def link_in_grace(ledger: Ledger, finding: Finding, uptime: float | None, now: float, grace: float) -> bool:
    """Whether a down link may still come back with its switch, and no job has started on it."""
    if _is_pending(ledger, finding) or finding.key not in ledger.down_since:
        return False
    uptime_then, time_then = ledger.down_since[finding.key]
    # Uptime is proof against a clock that jumps.
    return ((uptime - uptime_then if uptime and uptime_then else 0) or now - time_then) < grace


def in_grace(ledger: Ledger, finding: Finding, uptime: float | None, now: float, grace: float) -> bool:
    """Whether the health check should wait, because a switch or the node itself may be starting."""
    starting = describe(finding.check).grace or finding.observed == NO_RDMA_PORT
    if starting and uptime is not None and uptime < grace and not _is_pending(ledger, finding):
        return True
    return link_in_grace(ledger, finding, uptime, now, grace)


def port_of(finding: Finding) -> str:
    return f"{finding.device or finding.name}/{finding.port}"


def update_faults(ledger: Ledger, seen: list[Fault], looked_at: Collection[str]) -> list[Fault]:
    """Merges what a hook has just seen, and returns the faults that it has to act on."""
    known = {fault.identity: fault for fault in ledger.faults}
    faults = {key: fault for key, fault in known.items() if fault.acted or fault.origin not in looked_at}
    # Only a reboot cures this Xid, so no milder one of the same GPU and boot may hide it.
    off_the_bus = {
        fault.identity: fault.finding
        for fault in (*ledger.faults, *seen)
        if fault.finding.observed == OFF_THE_BUS and fault.occurrence not in ledger.before_boot
    }
    for fault in seen:
        earlier = known.get(fault.identity)
        if earlier and fault.origin != EVENT:
            fault = fault._replace(since=earlier.since, acted=earlier.acted)
        elif earlier and not earlier.acted and not earlier.only_if_held:
            fault = earlier
        elif earlier and earlier.acted and fault.only_if_held:  # its drain may yet turn out to be lost
            fault = fault._replace(acted=True, only_if_held=False)
        faults[fault.identity] = fault._replace(finding=off_the_bus.get(fault.identity, fault.finding))
    ledger.faults = list(faults.values())
    standing = {fault.identity for fault in seen if fault.origin != EVENT}
    return [f for f in ledger.faults if f.identity in standing or (f.origin == EVENT and not f.acted)]


def note_held(ledger: Ledger, due: list[Fault], newly: bool, now: float) -> None:
    """The gate holds the node. A new drain shows that the last one was lifted, which closed its faults."""
    keys = {fault.identity for fault in due}
    # A drain that timed out and landed later is first seen as one that was there already.
    if newly or not any(fault.acted for fault in ledger.faults):
        ledger.drained_at = now
    kept = [fault for fault in ledger.faults if fault.identity in keys or not (newly and fault.acted)]
    ledger.faults = [fault._replace(acted=True) if fault.identity in keys else fault for fault in kept]
    ledger.turned_down = {}
    ports = {port_of(fault.finding) for fault in due}
    ledger.losses = [loss._replace(counted=True) if loss.port in ports else loss for loss in ledger.losses]


def note_new_job(ledger: Ledger, job: str | None, now: float) -> None:
    """Another job that comes after slurmd's last report of a refusal shows that no drain has come of it."""
    failure = ledger.failure
    if failure and failure.hook == "prolog" and failure.job != job and now > failure.until:
        ledger.failure = None


def reopen(ledger: Ledger, faults: Collection[Fault]) -> None:
    """These faults need a drain again."""
    keys = {fault.identity for fault in faults}
    ledger.faults = [f._replace(acted=False) if f.identity in keys else f for f in ledger.faults]


def note_in_service(ledger: Ledger) -> None:
    """Slurm shows the node in service, which closes the faults that it was held for."""
    ledger.faults = [fault for fault in ledger.faults if not fault.only_if_held and not fault.acted]
    ledger.lifted, ledger.reason, ledger.receipt = ledger.reason or ledger.lifted, None, None
    if ledger.failure and ledger.failure.hook == "epilog":
        ledger.failure = None


def forget_pending(ledger: Ledger, checks: Collection[str] | None = None, since: float = 0) -> None:
    ledger.faults = [
        fault
        for fault in ledger.faults
        if fault.acted or fault.since < since or (checks is not None and fault.finding.check not in checks)
    ]
