"""What a node's hooks remember from one run to the next."""

from __future__ import annotations

from gate.model.finding import Finding
from gate.typed import Any, NamedTuple

LEDGER_VERSION = 1
# How a fault was found, and so who can look at it again. A site's check goes by its own id.
PATH, HEALTH, EVENT = "path", "health", "event"


class Fault(NamedTuple):
    """A finding that calls for a drain. It is open until it is gone unheeded, or the node is resumed."""

    finding: Finding
    origin: str
    since: float
    hook: str
    job: str | None
    acted: bool = False  # the gate has held the node with this fault open
    only_if_held: bool = False  # it adds to a drain of ours, but does not start one


class Ledger:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.boot: str | None = stored.get("boot")
        self.sequence = int(stored.get("sequence", -1))  # of the last kernel record that was judged
        self.faults = [
            Fault(**{**fault, "finding": Finding.from_json(fault["finding"])})
            for fault in stored.get("faults", [])
        ]
        self.drained_at = float(stored.get("drained_at", 0))
        # Lost links as [port, counter and the value that it reached, time, already led to a fault].
        self.losses: list[list[Any]] = [
            [str(port), str(mark), float(at), bool(used)] for port, mark, at, used in stored.get("losses", [])
        ]
        # By finding: the uptime and the time at which a link was first seen down.
        self.down_since = {
            key: [float(up), float(at)] for key, (up, at) in stored.get("down_since", {}).items()
        }
        # By check: when Slurm last showed the cap reached or a pause, and which of the two.
        self.turned_down: dict[str, list[Any]] = {
            key: [float(at), str(why)] for key, (at, why) in stored.get("turned_down", {}).items()
        }
        self.last_recorded: dict[str, str] = dict(stored.get("last_recorded", {}))  # by hook

    def as_json(self) -> dict[str, Any]:
        faults = [{**fault._asdict(), "finding": fault.finding._asdict()} for fault in self.faults]
        return {"version": LEDGER_VERSION, **vars(self), "faults": faults}
