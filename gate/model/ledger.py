"""What a node's hooks remember from one run to the next."""

from __future__ import annotations

from typing import Any, NamedTuple

from gate.model.finding import Finding

LEDGER_VERSION = 1


class Fault(NamedTuple):
    """A finding that calls for a drain, until a sweep proves it gone or a person resumes the node."""

    finding: Finding
    id: str
    since: float
    event: bool  # it happened once and cannot be seen again, so only the ledger keeps it
    acted: bool = False  # the gate has held the node with this fault open
    only_if_held: bool = False  # it adds to a drain of ours, but does not start one


class Ledger:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.boot: str | None = stored.get("boot")
        self.sequence: int | None = stored.get("sequence")  # of the last kernel record that was judged
        self.faults = [
            Fault(**{**fault, "finding": Finding.from_json(fault["finding"])}) for fault in stored.get("faults", [])
        ]
        self.drained_at = float(stored.get("drained_at", 0))
        # Lost links as [port key, counter, the value that it reached, time, already led to a fault].
        self.losses: list[list[Any]] = [list(loss) for loss in stored.get("losses", [])]
        self.down_since: dict[str, float] = dict(stored.get("down_since", {}))
        self.capped_at: dict[str, float] = dict(stored.get("capped_at", {}))
        self.last_recorded: dict[str, str] = dict(stored.get("last_recorded", {}))  # by hook

    def as_json(self) -> dict[str, Any]:
        faults = [{**fault._asdict(), "finding": fault.finding._asdict()} for fault in self.faults]
        return {"version": LEDGER_VERSION, **vars(self), "faults": faults}
