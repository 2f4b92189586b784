"""A stand-in for sinfo and scontrol, in memory. tests/slurm/test_contract.py holds it against the real ones."""

import copy
import time
from dataclasses import dataclass, field

from ClusterShell.NodeSet import NodeSet

from gate.scheduler.commands import Commands, SlurmError

WEEK = 7 * 86400


@dataclass
class ModelNode:
    base: str = "idle"
    flags: set = field(default_factory=set)
    reason: str = "none"
    since: str = "Unknown"

    @property
    def drained(self):
        return "drain" in self.flags


class ModelCommands(Commands):
    """`intercept(words, carry_out)` stands between a caller and the controller, to delay, fail or kill."""

    def __init__(self, nodes):
        super().__init__(None, 15)
        self.nodes = {name: ModelNode() for name in nodes}
        self.reservations = {}
        self.calls, self.requeued, self.comments, self.notices = [], [], {}, {}
        self.expedited, self.interactive = set(), set()
        self.queue, self.cancelled = {}, []  # by job: its name, state, batch flag, requeue flag and reason
        self.started = int(time.time()) - 86400
        self.config = {
            "SLURM_VERSION": "22.05.8",
            "RebootProgram": "/sbin/reboot",
            "ResumeTimeout": "600 sec",
        }
        self.save()
        self.intercept = lambda words, carry_out: carry_out()

    def call(self, name, *arguments, stdin=""):
        words = (name, *arguments)
        self.calls.append(" ".join(words))
        return self.intercept(words, lambda: self.carry_out(*words))

    def carry_out(self, name, *arguments):
        if name == "squeue":
            jobs = self.queue if "batchflag" in arguments[-1] else {}  # it answers no other question
            return "".join(f"{job}|{fields}\n" for job, fields in jobs.items())
        if name == "scancel":
            self.cancelled.append(name := arguments[-1])
            for job, fields in self.queue.items():
                if name == fields.partition("|")[0].partition("+")[0]:
                    self.queue[job] = fields.replace("RUNNING", "COMPLETING")
            return ""
        if name == "sinfo":
            end = arguments[-1].rpartition("reason:")[2]
            return "".join(
                f"{name}|{'+'.join([node.base, *sorted(node.flags)])}|main|root|{node.since}|{node.reason}{end}\n"
                for name, node in self.nodes.items()
            )
        verb, *rest = (word for word in arguments if word != "-o")
        return getattr(self, f"_{verb}")(*rest) or ""

    def _show(self, what, job=None):
        if what == "config":
            config = {"BOOT_TIME": self.started, "MinJobAge": "300 sec", **self.config}
            return "".join(f"{key:<23} = {value}\n" for key, value in config.items())
        if what == "job":
            return f"JobId={job}\n" + "   ExpeditedRequeue=Yes\n" * (job in self.expedited)
        lines = (f"ReservationName={name} {fields}\n" for name, fields in self.reservations.items())
        return "".join(lines) or "No reservations in the system\n"

    def _create(self, _, *words):
        given = dict(word.split("=", 1) for word in words)
        name = given["reservationname"]
        if name in self.reservations or not set(NodeSet(given["nodes"])) <= set(self.nodes):
            raise SlurmError("scontrol: Error creating the reservation")
        weeks = given["starttime"].removeprefix("now").removesuffix("weeks") or 0
        start = int(time.time()) + int(weeks) * WEEK
        self.reservations[name] = f"StartTime={start} Nodes={given['nodes']} Flags={given['flags'].upper()}"

    def _delete(self, word):
        if self.reservations.pop(word.partition("=")[2], None) is None:
            raise SlurmError("scontrol: Requested reservation is invalid")

    def _reboot(self, name):
        if "reboot_issued" not in self.nodes[name].flags:
            self.nodes[name].flags.add("reboot_requested")

    def _cancel_reboot(self, name):
        self.nodes[name].flags.discard("reboot_requested")

    def issue_reboot(self, name):
        """Whether a request was waiting. The node is then away until `register`."""
        node = self.nodes[name]
        if "reboot_requested" not in node.flags:
            return False
        node.base, node.flags = "down", node.flags - {"reboot_requested"} | {"reboot_issued"}
        self.append(name, "reboot issued")
        return True

    def time_out_reboot(self, name):
        lifted = {"drain"} if self.config["SLURM_VERSION"] < "23.11" else set()
        self.nodes[name].flags -= {"reboot_issued", *lifted}
        self.append(name, "reboot timed out")

    def register(self, name):
        """Its slurmd starts, under ReturnToService=2."""
        node = self.nodes[name]
        node.base, node.reason = "idle", node.reason if node.drained else "none"
        node.flags.discard("reboot_issued")

    def _requeue(self, job):
        if job in self.interactive:
            raise SlurmError(f"scontrol: Only batch jobs are accepted or processed for job {job}")
        self.requeued.append(job)

    def _notify(self, job, text):
        self.notices[job] = text

    def _update(self, *words):
        given = dict(word.split("=", 1) for word in words)
        if "jobid" in given:
            self.comments[given["jobid"]] = given["admincomment"]
        elif given["nodename"] not in self.nodes:
            raise SlurmError("scontrol: Invalid node name specified")
        elif given["state"] == "drain":
            self.drain(given["nodename"], given["reason"])
        else:
            self.resume(given["nodename"])

    def drain(self, name, reason):
        node = self.nodes[name]
        node.flags.add("drain")
        node.reason, node.since = reason, str(int(time.time()))

    def resume(self, name):
        """Leaves the reason, as some releases do."""
        self.nodes[name].flags.discard("drain")

    def save(self):
        self._saved = copy.deepcopy((self.nodes, self.reservations))

    def crash(self):
        """The controller starts again, from what it saved last."""
        self.nodes, self.reservations = copy.deepcopy(self._saved)
        self.started = int(time.time())

    def append(self, name, words):
        """As Slurm adds to a reason."""
        node = self.nodes[name]
        if not node.reason.endswith(f" : {words}"):
            node.reason, node.since = f"{node.reason} : {words}", str(int(time.time()))

    def drained(self):
        return {name: node.reason for name, node in self.nodes.items() if node.drained}

    def writes(self):
        return [
            call for call in self.calls if not call.startswith(("sinfo", "scontrol -o show", "scontrol show"))
        ]
