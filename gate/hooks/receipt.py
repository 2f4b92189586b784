"""Tells a drain that a crashed controller has lost from one that a person has lifted.

slurmctld saves nodes before reservations, some seconds after a change. So a reservation that is made after the
drain is missing only if the drain may be missing too.
"""

from __future__ import annotations

import time
from contextlib import suppress

from gate.actions import Drain
from gate.model.ledger import Ledger, Receipt
from gate.policy import markers
from gate.scheduler.commands import SlurmError
from gate.store.ledger import LedgerFile

# A drain that Slurm still shows after this long has been saved, and needs its receipt no more.
SAVED_SECONDS = 60


def write(drain: Drain, ledger_file: LedgerFile, name: str) -> None:
    def note(ledger: Ledger) -> None:
        if ledger.receipt and ledger.receipt.name == name:
            ledger.receipt = Receipt(name, state.since or ledger.receipt.written)

    with suppress(SlurmError):  # without a receipt, any restart of the controller counts as a loss
        drain.slurm.mark(name, drain.node)
        state = drain.slurm.nodes().get(drain.node) or drain.nodes[drain.node]
        if state.drained:
            ledger_file.change(note)
        elif drain.slurm.controller_started() >= int(ledger_file.read().drained_at):
            drain.slurm.delete_reservation(name)  # it has reached the next controller


def _is_missing(drain: Drain, receipt: Receipt) -> bool:
    return all(each.name != receipt.name for each in drain.reservations)


def drain_was_lost(drain: Drain, receipt: Receipt | None) -> bool:
    """For a node that Slurm shows in service."""
    if not (receipt and _is_missing(drain, receipt)):
        return False
    return drain.slurm.controller_started() >= int(receipt.written)


def has_served(drain: Drain, receipt: Receipt | None) -> bool:
    """Whether Slurm shows a drain that it has saved: an old one, or one that has outlasted a crash."""
    state = drain.nodes.get(drain.node)
    if not (receipt and state and state.drained):
        return False
    if abs(time.time() - receipt.written) > SAVED_SECONDS:
        return True
    if state.since and _is_missing(drain, receipt):
        with suppress(SlurmError):
            return drain.slurm.controller_started() > state.since
    return False


def spent(drain: Drain, receipt: Receipt | None) -> list[str]:
    """The node's receipts in Slurm, but for the one that its ledger still relies on."""
    own = (each.name for each in markers.receipts(drain.reservations) if each.node == drain.node)
    return [name for name in own if not receipt or name != receipt.name]
