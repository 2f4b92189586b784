"""Released names that have moved or that the gate no longer uses. They stay importable at their old paths."""

from __future__ import annotations

from gate.model.ledger import PATH, Fault, Ledger
from gate.policy.flaps import count_flaps

_RACE_SECONDS = 60


def _just_drained_for(ledger: Ledger, now: float) -> list[Fault]:
    recent = abs(now - ledger.drained_at) < _RACE_SECONDS
    return [fault for fault in ledger.faults if recent and fault.acted and fault.origin != PATH]


def _note_job_start(ledger: Ledger, now: float) -> None:
    """Changes nothing: only Slurm can say that a node has been resumed."""


OLD_NAMES: dict[str, object] = {
    "gate.policy.memory.RACE_SECONDS": _RACE_SECONDS,
    "gate.policy.memory.count_flaps": count_flaps,
    "gate.policy.memory.just_drained_for": _just_drained_for,
    "gate.policy.memory.note_job_start": _note_job_start,
}


def find(module: str, name: str) -> object:
    try:
        return OLD_NAMES[f"{module}.{name}"]
    except KeyError:
        raise AttributeError(f"module {module!r} has no attribute {name!r}") from None
