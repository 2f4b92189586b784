"""Rebuilds a damaged ledger from the node's journal."""

from __future__ import annotations

from collections.abc import Iterable

from gate.model.catalogue import describe, needs_reset
from gate.model.finding import DRAINING, Finding
from gate.model.ledger import EVENT, PATH, Fault, Ledger
from gate.model.record import Record
from gate.policy.memory import note_boot

_HELD, _PUT_OFF = ("drained", "held"), ("pending", "capped", "taken", "paused", "failed-hook")


def _replay(ledger: Ledger, record: Record) -> None:
    findings, action = list(map(Finding.from_json, record["findings"])), record["action"]
    note_boot(ledger, record["boot"])
    if any(needs_reset(finding.check) for finding in findings):
        ledger.sequence = max(ledger.sequence, int(record.get("log_sequence") or -1))
    if action == "drained":
        ledger.faults = [fault for fault in ledger.faults if not fault.acted]
        ledger.drained_at, ledger.reason = float(record["time"]), record["reason"]
    # Each record repeats the faults that are still pending.
    pending = {fault.finding: fault for fault in ledger.faults if not fault.acted}
    faults = {fault.finding.key: fault for fault in ledger.faults if fault.acted}
    for finding in (finding for finding in findings if finding.severity in DRAINING):
        origin = EVENT if describe(finding.check).is_event else PATH
        if action in _HELD or (action in _PUT_OFF and origin == EVENT):
            fault = Fault(finding, origin, float(record["time"]), record["hook"], record["job"])
            faults[finding.key] = pending.get(finding, fault)._replace(acted=action in _HELD)
    ledger.faults = list(faults.values())


def ledger_from(records: Iterable[Record]) -> Ledger:
    """Records are oldest first. An Xid that none of them has is left for the next hook to judge, however old."""
    ledger = Ledger({"boot": "unknown"})
    for record in records:
        try:
            _replay(ledger, record)
        except (KeyError, TypeError, ValueError):
            continue
    return ledger
