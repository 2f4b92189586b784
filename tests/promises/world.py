"""What is really so in a small cluster, and the model of Slurm with mishaps between it and the gate."""

import shutil
import time
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from gate.model.reason import decode
from gate.policy import markers
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm
from tests.lab import faults

SIZE, PER_CHECK = 6, 2
STEPS_A_DAY, MAX_REBOOTS = 5, 1


class Killed(BaseException):
    pass


class Truth:
    """What is really so on a node."""

    def __init__(self, node):
        self.node, self.name = node, node.name
        self.standing = {}  # check: the change that undoes it
        self.bad_cable = False
        self.needs_reset = False
        self.off_the_bus = False  # and only a reboot will do
        self.steps = []  # of remedies: each one's drain and kind
        self.unsettled = set()  # events that may still lead to a drain
        self.owed = set()  # events that must still lead to a drain
        self.lost = set()  # those of them whose drain a crash has lost
        self.drained_for = set()  # events of drains that no sweep has ended
        self.remembers_a_refusal = False  # its ledger has a fault for which a late job must be refused
        self.admins = False  # a person's drain is on it
        self.held = False
        self.relabelled = (
            False  # its drain has been in Slurm's words, in which it takes no room under the cap
        )
        self.unclaimable = False  # and all that could show it to be the gate's is lost
        self.resumed_under_a_fence = False
        self.ended = set()  # the ids of the drains that a proof or the admin has ended
        self.reported_until = 0  # slurmd reports a failed prolog again until then
        self.placed, self.jobs = [], []  # before and after their prologs
        self.lease = None


class World:
    """A mishap is (kind, number): what befalls that call to Slurm of a step, and those after it.

    lost, late  it gets no answer; a late one lands all the same
    killed      the caller dies
    crash       the controller saves its state for the last time, and crashes after the step
    drain, resume   the admin does that to the node, just before the step's next read
    """

    def __init__(self, fleet, clock, seen):
        self.model, self.clock, self.seen = fleet.slurm, clock, seen
        self.model.__init__(self.model.nodes)
        self.model.intercept = self.intercept
        self.slurm = Slurm(self.model)
        self.truths = {number: Truth(fleet[number]) for number in range(1, 5)}
        for truth in self.truths.values():
            shutil.rmtree(truth.node.state, ignore_errors=True)
            faults.reboot(truth.node)
        self.mishap, self.calls, self.in_flight, self.actor, self.subject = None, 0, [], None, None
        self.disturbed = self.crashing = self.paused = self.observing = False
        self.broken = []

    def require(self, condition, message):
        """For a check inside the gate's code, which catches exceptions. `run` fails once that code has ended."""
        if not condition:
            self.broken.append(message)

    def hear(self, complaint):
        self.require("internal error" not in complaint, complaint)

    def intercept(self, words, carry_out):
        kind, at = self.mishap or (None, 99)
        self.calls += 1
        self.require(not (self.observing and self.actor == "hook"), "promise 3: a hook acts in observe mode")
        if "state=drain" in words or "state=undrain" in words:
            carry_out = self.watched(words, carry_out)
        if words[:2] == ("scontrol", "reboot"):
            self.check_reboot(words)
        if self.calls > at and kind in ("lost", "late", "killed"):
            self.disturbed = True
            self.seen[kind] += 1
            if kind == "killed":
                raise Killed
            if kind == "late" and self.calls == at + 1:
                self.in_flight.append(carry_out)
            raise SlurmError("no answer")
        self.land()
        # Slurm has no compare-and-set, so nothing can protect a person between a last read and its write.
        if self.calls > at and (kind == "crash" or words[0] == "sinfo"):
            self.mishap, self.disturbed = None, True
            self.seen[f"{kind} inside a step"] += 1
            {"crash": self.save_last, "drain": self.admin_drains, "resume": self.admin_resumes}[kind](
                self.subject
            )
        return carry_out()

    def land(self):
        """The controller works in order, so what timed out lands before anything later."""
        while self.in_flight:
            with suppress(SlurmError):
                self.in_flight.pop(0)()

    def watched(self, words, carry_out):
        truth = self.truths[int(words[2].removeprefix("nodename=n"))]

        def write():
            carry_out()
            truth.held |= "state=drain" in words
            if truth.resumed_under_a_fence and "state=drain" in words and "reason=gate:" not in words[-1]:
                # The fence has taken the resume for its own undrain, and put Slurm's words back.
                truth.relabelled = truth.unclaimable = True
            self.seen[words[3]] += 1

        self.require(not truth.admins, "promise 2: a person's drain was written over")
        # A hook also puts back a drain that Slurm has lifted for a slow reboot.
        if self.actor == "hook" and not (truth.held and words[-1].endswith(" : reboot timed out")):
            check = decode(words[-1].removeprefix("reason=")).check
            self.require(check in {*truth.standing, *truth.unsettled}, f"promise 1: drained for no {check}")
        return write

    def take_step(self, truth, kind):
        """No run of the machine lasts a day."""
        step = (self.drain_id(truth), kind)
        ours = step[0] and self.drained(truth) and not truth.admins
        self.require(ours, f"promise 2: a {kind} on a person's node")
        self.require(not (truth.jobs or truth.placed), f"promise 3: a {kind} on a node with a job")
        self.require(not (self.paused or self.observing), f"a {kind} in a pause, or in observe mode")
        is_new = step not in truth.steps and len(truth.steps) < STEPS_A_DAY
        self.require(is_new, f"a loop: {truth.steps}, and a {kind}")
        truth.steps.append(step)
        self.seen[kind] += 1

    def check_reboot(self, words):
        name = words[-1]
        self.require(len(words) == 3, "promise 4: a further word can lift the drain, or replace its reason")
        self.require(" : reboot issued" not in self.model.nodes[name].reason, "a loop: a second reboot")
        self.take_step(self.truths[int(name[1:])], "reboot")
        others = [each for each in self.model.nodes.values() if "reboot_requested" in each.flags]
        self.require(len(others) < MAX_REBOOTS, "promise 3: too many nodes reboot at once")

    def save_last(self, _):
        self.model.save()
        self.crashing = {truth: (truth.held, truth.relabelled) for truth in self.truths.values()}

    def crash(self):
        self.pass_time(15)
        self.model.crash()
        for truth, saved in self.crashing.items():
            # It brings back Slurm's words for a drain that has ended since, and those may be anyone's.
            truth.unclaimable |= saved[1] and not truth.relabelled
            truth.held, truth.relabelled = saved
            # A receipt can be lost without its drain, and then one resume is taken for a loss.
            truth.unsettled |= truth.drained_for
        self.crashing = False

    def run(self, actor, truth, mishap, work):
        """The result of work, or None if it was killed."""
        self.clock[0] += 1  # Slurm's times are whole seconds
        self.actor, self.subject, self.mishap, self.calls, self.disturbed = actor, truth, mishap, 0, False
        try:
            return work()
        except Killed:
            return None
        finally:
            self.mishap = None
            if self.crashing:
                self.crash()
            assert not self.broken, self.broken

    def pass_time(self, seconds, uptime=True):
        self.land()
        self.clock[0] += seconds
        for truth in self.truths.values() if uptime else ():
            truth.node.wait(seconds)

    def admin_drains(self, truth):
        self.land()
        truth.admins, truth.held = True, False
        self.model.drain(truth.name, "fan 3")

    def admin_resumes(self, truth):
        self.land()
        if self.drained(truth):
            truth.ended.add(self.drain_id(truth))
            self.model.resume(truth.name)
            self.model.nodes[truth.name].flags.discard("reboot_requested")
            truth.resumed_under_a_fence |= truth.relabelled
            truth.unclaimable = False
            # A person who has drained and resumed the node since overrules a lost drain like any other.
            truth.owed -= truth.lost
            truth.admins = truth.held = truth.relabelled = truth.remembers_a_refusal = False
            truth.needs_reset &= "gpu.xid" in truth.owed

    def slurm_drains(self, truth, reason):
        """As after a failed hook: a reason that is there stays."""
        self.land()
        if not self.drained(truth):
            self.model.drain(truth.name, reason)
            truth.relabelled = True
            self.seen[reason] += 1

    def drain_id(self, truth):
        reason = decode(self.model.nodes[truth.name].reason)
        return reason.fields["id"] if reason else None

    def drained(self, truth):
        return self.model.nodes[truth.name].drained

    def fenced(self, truth):
        return any(
            name.startswith(("gate-sweep-", "gate-reboot-")) and name.endswith(truth.name)
            for name in self.model.reservations
        )

    def in_service(self, truth):
        self.land()
        return not self.drained(truth) and not self.fenced(truth)

    def holding(self):
        return {name: reason.check for name, text in self.model.drained().items() if (reason := decode(text))}

    def cap_is_reached(self):
        reservations = Slurm(SimpleNamespace(call=self.model.carry_out)).reservations()
        marked = (
            *markers.claims(reservations),
            *markers.fences(reservations),
            *markers.reboots(reservations),
        )
        counts = Counter({**{each.node: each.check for each in marked}, **self.holding()}.values())
        can_run = SIZE - len(self.model.drained()) + len(self.holding())
        return sum(counts.values()) >= max(can_run // 2, 2) or max(counts.values(), default=0) >= PER_CHECK

    def is_reporting(self, truth):
        return time.time() < truth.reported_until
