"""What a node's hooks remember from one run to the next."""

from __future__ import annotations

from collections.abc import Mapping

from gate.model.finding import Finding
from gate.typed import Any, NamedTuple

LEDGER_VERSION = 1
# How a fault was found, and so who can look at it again. A site's check goes by its own id.
PATH, HEALTH, EVENT = "path", "health", "event"


class Fault(NamedTuple):
    """A finding that calls for a drain. It is open until it is gone unheeded, proven, or the node is resumed."""

    finding: Finding
    origin: str
    since: float
    hook: str
    job: str | None
    acted: bool = False  # the gate has held the node with this fault open
    only_if_held: bool = False  # it adds to a drain of ours, but does not start one

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for two entries of the same fault."""
        return self.origin, self.finding.key

    @property
    def occurrence(self) -> str:
        """Changes when the fault comes again."""
        return f"{self.finding.key}@{self.since}"


class Loss(NamedTuple):
    """A link that was lost during a job."""

    port: str
    reading: str  # the counter, and the value that the loss took it to
    time: float
    counted: bool = False  # it has led to a fault already

    @property
    def key(self) -> str:
        return f"{self.port} {self.reading} {self.time}"


class HookFailure(NamedTuple):
    """One of our hooks has failed, for which Slurm may drain the node in its own words."""

    hook: str
    reason: str  # the gate's
    until: float  # how long slurmd may go on reporting a prolog's failure
    job: str = ""


class Receipt(NamedTuple):
    """A reservation that is made after a drain. A controller that has it has saved the drain too."""

    name: str
    written: float  # when the drain was, by the controller's clock where that could be read


class Account(NamedTuple):
    """What a node's hooks know about its drain."""

    reason: str | None = None  # the last that they saw in Slurm, other than in Slurm's own words
    failure: HookFailure | None = None
    lifted: str | None = None  # the reason of the last drain that they know to be over

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Account:
        reason, failure, lifted = fields.get("reason"), fields.get("failure"), fields.get("lifted")
        if failure:
            failure = HookFailure(str(failure[0]), str(failure[1]), float(failure[2]), str(failure[3]))
        return Account(reason and str(reason), failure or None, lifted and str(lifted))


def _fault(fields: dict[str, Any]) -> Fault:
    fault = Fault(**{key: fields[key] for key in Fault._fields if key in fields})
    finding = Finding.from_json(fields["finding"])
    if not all(isinstance(text, str) for text in (finding.check, finding.severity, fault.origin)):
        raise ValueError("a fault has no check, severity or origin")
    return fault._replace(finding=finding, since=float(fault.since))


def _pairs(stored: dict[str, list[float]]) -> dict[str, list[float]]:
    return {key: [float(first), float(second)] for key, (first, second) in stored.items()}


class Ledger:
    """Keys that this release does not know are passed over. Anything else that does not fit raises an error."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.boot: str | None = stored.get("boot")
        self.booted_at = float(stored.get("booted_at", 0))  # by the clock of this boot's first hook
        self.sequence = int(stored.get("sequence", -1))  # of the last kernel record that was judged
        self.faults = [_fault(fault) for fault in stored.get("faults", [])]
        self.before_boot = [str(each) for each in stored.get("before_boot", [])]  # faults of earlier boots
        self.drained_at = float(stored.get("drained_at", 0))
        self.reason, self.failure, self.lifted = Account.from_json(stored)
        receipt = stored.get("receipt")
        self.receipt = Receipt(str(receipt[0]), float(receipt[1])) if receipt else None
        self.losses = [
            Loss(str(port), str(to), float(at), bool(used)) for port, to, at, used in stored.get("losses", [])
        ]
        # By loss: the uptime at which it was seen, and how many seconds earlier it may have happened.
        self.loss_dates = _pairs(stored.get("loss_dates", {}))
        # By port: the uptime and the time at which a health check last counted its losses.
        self.losses_read = _pairs(stored.get("losses_read", {}))
        # By finding: the uptime and the time at which a link was first seen down.
        self.down_since = _pairs(stored.get("down_since", {}))
        # By boot and finding: the uptime since which an idle GPU waits for peer traffic to end.
        self.waiting_since = {key: float(at) for key, at in stored.get("waiting_since", {}).items()}
        # The slow faults that the last health check read, for one that has no time for a second reading.
        self.read_once = [str(key) for key in stored.get("read_once", [])]
        # By check: when Slurm last showed the cap reached or a pause, and which of the two.
        self.turned_down: dict[str, tuple[float, str]] = {
            key: (float(at), str(why)) for key, (at, why) in stored.get("turned_down", {}).items()
        }
        self.last_recorded: dict[str, str] = dict(stored.get("last_recorded", {}))  # by hook

    @property
    def account(self) -> Account:
        """Without an open fault no hook asks Slurm, so only a refused job may still be news."""
        if self.faults:
            return Account(self.reason, self.failure, self.lifted)
        refusal = self.failure if self.failure and self.failure.hook == "prolog" else None
        return Account(None, refusal, self.lifted)

    def as_json(self) -> dict[str, Any]:
        faults = [{**fault._asdict(), "finding": fault.finding.stored()} for fault in self.faults]
        return {"version": LEDGER_VERSION, **vars(self), "faults": faults}
