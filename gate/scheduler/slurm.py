"""What the gate reads from Slurm about nodes and reservations, and what it writes."""

from __future__ import annotations

import os
import re

from gate.model.cluster import MARKER_WEEKS, NodeState, Reservation
from gate.model.settings import Settings
from gate.scheduler.commands import Commands, SlurmError
from gate.typed import NamedTuple

NODE_FIELDS = ("nodelist", "statecomplete", "partitionname", "user", "timestamp")
_NO_VALUE = ("", "none", "Unknown", "(null)")


def parse_nodes(listing: str, terminator: str) -> dict[str, NodeState]:
    """sinfo repeats a node for each of its partitions."""
    nodes: dict[str, NodeState] = {}
    *rows, rest = listing.split(terminator + "\n")
    for row in rows:
        fields = row.split("|", len(NODE_FIELDS))
        if len(fields) <= len(NODE_FIELDS):
            raise SlurmError(f"sinfo printed a line that is no node: {row[:80]!r}")
        name, state, partition, user, since, reason = fields
        base, *flags = state.lower().split("+")
        nodes[name] = NodeState(
            name,
            base.rstrip("*"),
            tuple(flags),
            None if reason in _NO_VALUE else reason,
            None if user in _NO_VALUE or reason in _NO_VALUE else user,  # 24.11 names root for no reason
            float(since) if since.isdecimal() else None,
            (*(nodes[name].partitions if name in nodes else ()), partition),
        )
    if rest.strip():
        raise SlurmError(f"sinfo's output is cut short: {rest[:80]!r}")
    return nodes


def parse_reservations(listing: str) -> list[Reservation]:
    reservations = []
    for line in listing.splitlines():
        # The first of a key counts: a comment further on may hold anything.
        fields = dict(reversed([word.partition("=")[::2] for word in line.split()]))
        if line.startswith("ReservationName="):
            nodes, start = fields.get("Nodes", ""), fields.get("StartTime", "")
            flags = tuple(filter(None, fields.get("Flags", "").lower().split(",")))
            nodes = "" if nodes in _NO_VALUE else nodes
            reservations.append(
                Reservation(fields["ReservationName"], nodes, float(start) if start.isdecimal() else 0, flags)
            )
    return reservations


class StartingJob(NamedTuple):
    name: str  # as squeue prints it: 7, 7_2 for an array's task, 7+1 for a heterogeneous job's component
    in_prolog: bool  # the controller starts none of it until its prologs have ended
    completing: bool
    batch: bool
    requeue: bool


class SlurmConfig:
    """The controller's running configuration, which a configless node has in no file."""

    def __init__(self, listing: str) -> None:
        self._values: dict[str, list[str]] = {}
        # From 24.05 on, a key that may repeat is listed as in Prolog[0].
        for key, value in re.findall(r"^(\w+)(?:\[\d+\])? *= *(.*?) *$", listing, re.MULTILINE):
            if value not in ("", "(null)"):
                self._values.setdefault(key, []).append(value)

    @property
    def release(self) -> str:
        """As in 24.11, which sorts as text."""
        return self.text("SLURM_VERSION")[:5]

    @property
    def waits_for_prologs(self) -> bool:
        """Whether every node of a job runs its prolog at once, and the controller waits for them."""
        flags = self.words("PrologFlags")
        return "Alloc" in flags and "NoHold" not in flags

    def every(self, key: str) -> list[str]:
        return self._values.get(key, [])

    def text(self, key: str) -> str:
        return "".join(self.every(key)[:1])

    def words(self, key: str) -> list[str]:
        return [word for word in self.text(key).split(",") if word]

    def number(self, key: str) -> int | None:
        found = re.match(r"\d+", self.text(key))
        return int(found[0]) if found else None


class Slurm:
    """Every method raises SlurmError."""

    def __init__(self, commands: Commands) -> None:
        self.commands = commands

    def nodes(self) -> dict[str, NodeState]:
        """The whole fleet in one call, which costs the controller no more than one node."""
        # A reason may hold any character, newlines too, so only an unguessable word can end it.
        terminator = "~" + os.urandom(4).hex()
        layout = "".join(f"{field}:|," for field in NODE_FIELDS) + f"reason:{terminator}"
        return parse_nodes(self.commands.call("sinfo", "-h", "-a", "-N", "-O", layout), terminator)

    def reservations(self) -> list[Reservation]:
        """In the order in which they were made."""
        return parse_reservations(self.commands.call("scontrol", "-o", "show", "reservation"))

    def is_for_root_alone(self, reservation: str) -> bool:
        """Accounts, where it names them too, only narrow its users."""
        words = self.commands.call("scontrol", "-o", "show", "reservation", reservation).split()
        return next((word for word in words if word.startswith("Users=")), None) == "Users=root"

    def drain(self, node: str, reason: str) -> None:
        """Replaces any reason: read the node first."""
        self.commands.call("scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")

    def undrain(self, node: str) -> None:
        """Unlike "resume", this cannot revive a DOWN node."""
        self.commands.call("scontrol", "update", f"nodename={node}", "state=undrain")

    def reboot(self, node: str) -> None:
        """Once its jobs have ended. ASAP and nextstate would lift its drain, and a reason would replace ours."""
        self.commands.call("scontrol", "reboot", node)

    def cancel_reboot(self, node: str) -> None:
        self.commands.call("scontrol", "cancel_reboot", node)

    def mark(self, name: str, nodes: str) -> None:
        """Creating a named reservation is atomic. This one starts too late to be in any job's way."""
        when = (f"starttime=now+{MARKER_WEEKS}weeks", "duration=1", "flags=overlap,ignore_jobs,maint")
        who = (f"reservationname={name}", f"nodes={nodes}", "users=root")
        self.commands.call("scontrol", "create", "reservation", *who, *when)

    def delete_reservation(self, name: str) -> None:
        self.commands.call("scontrol", "delete", f"reservationname={name}")

    def config(self) -> SlurmConfig:
        return SlurmConfig(self.commands.call("scontrol", "show", "config"))

    def _number(self, key: str) -> int:
        if (number := self.config().number(key)) is None:
            raise SlurmError(f"scontrol show config gives no {key}")
        return number

    def controller_started(self) -> float:
        """When the running slurmctld started, by its own clock."""
        return self._number("BOOT_TIME")

    def ended_jobs_are_kept(self) -> float:
        """For how many seconds the controller knows a job after its end; 0 is for ever."""
        return self._number("MinJobAge")

    def single_job(self, job: str) -> str:
        """The id by which this job, and no other, can be requeued.

        The last task of an array has the array's own id, which scontrol takes to mean every task.
        A heterogeneous job goes by its first component.
        """
        listing = self.commands.call("squeue", "-h", "-a", "-r", "-t", "all", "-j", job, "-o", "%A %i")
        for id, _, name in (line.partition(" ") for line in listing.splitlines()):
            if id == job and (name.startswith(f"{job}_") or "+" in name):
                return name.partition("+")[0]
        return job

    def starting_job(self, job: str) -> StartingJob:
        layout = "jobid:|,jobarrayid:|,state:|,batchflag:|,requeue:|,reason:"
        listing = self.commands.call("squeue", "-h", "-a", "-t", "all", "-j", job, "-O", layout)
        found = re.search(rf"^{job}\|([\d_+]+)\|(\w+)\|(\d+)\|(\d+)\|(.*?) *$", listing, re.MULTILINE)
        if not found:
            raise SlurmError(f"squeue does not list job {job}")
        name, state, batch, requeue, reason = found.groups()
        in_prolog = (state, reason) == ("RUNNING", "Prolog")
        return StartingJob(name, in_prolog, state == "COMPLETING", batch != "0", requeue != "0")

    def is_expedited(self, job: str) -> bool:
        """Whether it was submitted with --requeue=expedite."""
        return "ExpeditedRequeue=Yes" in self.commands.call("scontrol", "show", "job", job).split()

    def commented_nodes(self, prefix: str) -> list[str]:
        """The node lists of the jobs, ended ones too, whose AdminComment starts with this."""
        listing = self.commands.call("squeue", "-h", "-a", "-t", "all", "-O", "nodelist:|,admin_comment:")
        rows = (line.partition("|") for line in listing.splitlines())
        return [nodes for nodes, _, comment in rows if nodes and comment.startswith(prefix)]

    def comment(self, job: str, text: str) -> None:
        self.commands.call("scontrol", "update", f"jobid={job}", f"admincomment={text}")

    def notify(self, job: str, text: str) -> None:
        """Has the job's srun or salloc print the text."""
        self.commands.call("scontrol", "notify", job, text)

    def requeue(self, job: str) -> None:
        self.commands.call("scontrol", "requeue", job)


def connect(settings: Settings) -> Slurm:
    return Slurm(Commands(settings.slurm_bin, settings.slurm_timeout))
