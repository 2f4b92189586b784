"""Faults, repairs, jobs, an admin, reboots, time-outs and kills in any order, against promises 1 to 5.

The hooks, the fence, its recovery, the sweep's verdict and the proof table are the real ones. Slurm is the model
that tests/slurm/test_contract.py holds against the daemons, and the traffic tests follow what is really broken.
GATE_STEPS sets the least number of steps, and GATE_SEED where the seeds start.
"""

import os
import shutil
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from gate import actions
from gate.config.sweep import SweepSettings
from gate.model.errors import GateError
from gate.model.reason import decode
from gate.node import reader
from gate.policy import markers, proof
from gate.policy.ownership import our_reason
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm
from gate.sweep import fence, verify
from gate.sweep.bench import Seat
from gate.sweep.history import History
from gate.sweep.locks import Locks
from gate.sweep.onsite import Site
from gate.sweep.threads import Fresh
from tests.lab import faults
from tests.lab.hooked import GPU, OTHER_GPU, OTHER_RAIL, RAIL, HookedFleet, job

SIZE, PER_CHECK, IN_ALL = 6, 2, 3
NODES = st.integers(1, 4)
STANDING = {
    "pcie.width": lambda node: faults.narrow(node, RAIL),
    "link.rate": lambda node: faults.port_rate(node, OTHER_RAIL),
}
# What befalls which of the next step's calls to Slurm.
MISHAPS = st.none() | st.tuples(st.sampled_from(["lost", "late", "killed"]), st.integers(0, 7))


class Killed(BaseException):
    pass


class Truth:
    """What is really so on a node."""

    def __init__(self, node):
        self.node, self.name = node, node.name
        self.standing = {}  # check: the change that undoes it
        self.bad_cable = False
        self.needs_reset = False
        self.unsettled = set()  # events for which no hook has yet been told that the node is held
        self.owed = set()  # events that must still lead to a drain
        self.admins_reason = None
        self.held = False
        self.jobs = []
        self.seat = None


class Cluster(RuleBasedStateMachine):
    def __init__(self, fleet, seen, outcomes):
        super().__init__()
        self.fleet, self.model, self.seen, self.outcomes = fleet, fleet.slurm, seen, outcomes
        self.model.__init__(self.model.nodes)
        self.model.intercept = self.intercept
        self.slurm = Slurm(self.model)
        self.truths = {number: Truth(fleet[number]) for number in range(1, 5)}
        for truth in self.truths.values():
            shutil.rmtree(truth.node.state, ignore_errors=True)
            faults.reboot(truth.node)
        self.database = fleet.folder / "fleet.db"
        self.database.unlink(missing_ok=True)
        self.history = History(str(self.database), "drained")
        self.locks = Locks(str(self.database))
        self.mishap, self.calls, self.in_flight, self.actor = None, 0, [], None

    def teardown(self):
        self.locks.close()
        for truth in self.truths.values():
            for change in truth.standing.values():
                change.undo()

    def intercept(self, words, carry_out):
        kind, at = self.mishap or (None, 99)
        self.calls += 1
        if self.calls > at and kind == "killed":
            raise Killed
        if "state=drain" in words or "state=undrain" in words:
            carry_out = self.watched(words, carry_out)
        if self.calls <= at:
            self.land()
            return carry_out()
        self.seen[kind] += 1
        if kind == "late" and self.calls == at + 1:
            self.in_flight.append(carry_out)
        raise SlurmError("no answer")

    def land(self):
        """The controller works in order, so what timed out lands before anything later."""
        while self.in_flight:
            with suppress(SlurmError):
                self.in_flight.pop(0)()

    def watched(self, words, carry_out):
        truth = self.truths[int(words[2].removeprefix("nodename=n"))]
        assert truth.admins_reason is None, "promise 2: a person's drain was written over"
        if self.actor == "hook":
            check = decode(words[-1].removeprefix("reason=")).check
            assert check in truth.standing or check in truth.unsettled, (
                "promise 1: a healthy node was drained"
            )

        def write():
            carry_out()
            truth.held |= "state=drain" in words
            self.seen[words[3]] += 1

        return write

    def run(self, actor, mishap, work):
        """The result of work, or None if it was killed."""
        self.actor, self.mishap, self.calls = actor, mishap, 0
        try:
            return work()
        except Killed:
            self.seen["killed"] += 1
            return None
        finally:
            self.mishap = None

    def fenced(self, truth):
        return any(
            name.startswith("gate-sweep-") and name.endswith(truth.name) for name in self.model.reservations
        )

    def in_service(self, truth):
        self.land()
        return not self.model.nodes[truth.name].drained and not self.fenced(truth)

    def hook(self, truth, mishap, work):
        """Whether the hook failed. An undisturbed one must leave no known fault in service, but for the cap."""
        self.outcomes.clear()
        failed = self.run("hook", mishap, work)
        if {"drained", "held"}.intersection(self.outcomes):
            truth.unsettled.clear()
            truth.owed.clear()
        undisturbed = failed is not None and self.calls <= (mishap or (0, 99))[1]
        if undisturbed and self.in_service(truth) and (truth.standing or truth.owed):
            assert self.cap_is_reached(), f"promise 5: a fault was forgotten: {truth.node.records[-3:]}"
            self.seen["capped"] += 1
        return failed

    def taken_room(self):
        reservations = Slurm(SimpleNamespace(call=self.model.carry_out)).reservations()
        marked = (*markers.claims(reservations), *markers.fences(reservations))
        return {**{each.node: each.check for each in marked}, **self.holding()}

    def holding(self):
        return {name: reason.check for name, text in self.model.drained().items() if (reason := decode(text))}

    def cap_is_reached(self):
        counts = Counter(self.taken_room().values())
        return sum(counts.values()) >= IN_ALL or PER_CHECK in counts.values()

    @rule(number=NODES, check=st.sampled_from(sorted(STANDING)))
    def something_breaks(self, number, check):
        truth = self.truths[number]
        if check not in truth.standing:
            truth.standing[check] = STANDING[check](truth.node)

    @rule(number=NODES)
    def a_cable_goes_bad(self, number):
        truth = self.truths[number]
        faults.bump(truth.node, RAIL, "symbol_error", 200)
        truth.bad_cable = True
        for running in truth.jobs:
            running.errors = True

    @rule(number=NODES)
    def a_gpu_logs_a_hardware_xid(self, number):
        truth = self.truths[number]
        faults.xid(truth.node, GPU, 79)
        truth.needs_reset = True
        truth.unsettled.add("gpu.xid")
        truth.owed.add("gpu.xid")

    @rule(number=NODES)
    def a_job_misbehaves(self, number):
        faults.xid(self.truths[number].node, GPU, 13)
        for counter in ("port_xmit_wait", "rnr_nak_retry_err"):
            faults.bump(self.truths[number].node, RAIL, counter, 10**5)

    @rule(number=NODES)
    def the_admin_repairs(self, number):
        truth = self.truths[number]
        while truth.standing:
            truth.standing.popitem()[1].undo()
        truth.bad_cable = False

    @rule(number=NODES, diskless=st.booleans())
    def a_node_reboots(self, number, diskless):
        truth = self.truths[number]
        if truth.seat:
            self.sweep_is_gone(truth)
        faults.reboot(truth.node)
        truth.jobs, truth.needs_reset = [], False
        truth.owed.discard("gpu.xid")
        truth.unsettled.discard("gpu.xid")
        if diskless:
            shutil.rmtree(truth.node.state, ignore_errors=True)
            truth.owed.clear()

    @rule(number=NODES)
    def the_admin_drains(self, number):
        self.land()
        truth = self.truths[number]
        truth.admins_reason, truth.held = "fan 3", False
        self.model.drain(truth.name, truth.admins_reason)

    @rule(number=NODES)
    def the_admin_resumes(self, number):
        self.land()
        truth = self.truths[number]
        if self.model.nodes[truth.name].drained:
            self.model.resume(truth.name)
            truth.admins_reason, truth.held = None, False
            truth.needs_reset &= "gpu.xid" in truth.owed

    @rule(number=NODES, mishap=MISHAPS)
    def a_job_starts(self, number, mishap):
        truth, run = self.truths[number], job()
        if self.in_service(truth):
            if self.hook(truth, mishap, lambda: truth.node.prolog(run)):
                assert self.model.nodes[truth.name].drained, "a failing prolog would drain beyond the cap"
                assert mishap or run.id in self.model.requeued
            else:
                assert mishap or self.in_service(truth), (
                    "promise 4: a job started on a node that the gate holds"
                )
                truth.jobs.append(SimpleNamespace(run=run, errors=False, undisturbed=not mishap))

    @rule(number=NODES, mishap=MISHAPS)
    def a_job_ends(self, number, mishap):
        truth = self.truths[number]
        if truth.jobs:
            ended = truth.jobs.pop(0)
            if ended.errors:
                truth.unsettled.add("link.errors")
                truth.owed.update(["link.errors"] if ended.undisturbed and self.in_service(truth) else [])
            self.hook(truth, mishap, lambda: truth.node.epilog(ended.run))

    @rule(number=NODES, mishap=MISHAPS)
    def the_health_check_runs(self, number, mishap):
        self.hook(self.truths[number], mishap, self.truths[number].node.healthcheck)

    def sweep_is_gone(self, truth):
        truth.seat = None
        self.locks.release(truth.name)

    @rule(mishap=MISHAPS)
    def a_sweep_starts(self, mishap):
        def start():
            self.locks.close()
            self.locks = Locks(str(self.database))
            for truth in self.truths.values():
                truth.seat = None  # any earlier sweep is killed
            nodes = Fresh(self.slurm.nodes)
            fence.recover(self.slurm, nodes, self.history, self.locks)
            for truth in self.truths.values():
                state = nodes()[truth.name]
                if our_reason(state) and not truth.jobs and not self.fenced(truth):
                    self.take(truth, state, nodes)

        with suppress(GateError):
            self.run("sweep", mishap, start)

    def take(self, truth, state, nodes):
        name = markers.fence_name(our_reason(state).check, truth.name)
        seat = Seat(truth.name, fence.Fence(self.slurm, nodes, self.history, truth.name, name, state.reason))
        site = Site(truth.node.setup)
        seat.agent = SimpleNamespace(job="1", call=lambda op, *arguments: getattr(site, op)(*arguments))
        seat.fence.erect()
        with seat.fence.opened():
            seat.state = state
        seat.examine()
        self.locks.take(truth.name)
        truth.seat = seat

    @rule(number=NODES, mishap=MISHAPS)
    def the_sweep_concludes(self, number, mishap):
        truth = self.truths[number]
        if not truth.seat:
            return
        seat = truth.seat
        candidate = verify.Candidate((seat.state, our_reason(seat.state)), seat, {proof.BANDWIDTH})
        for rail in ("0", "1"):
            why = "slow" if rail == "0" and truth.bad_cable else ""
            candidate.trials.append(proof.Trial(proof.BANDWIDTH, truth.name, "n5", "ok", why, rail))
        bench = SimpleNamespace(slurm=self.slurm, history=self.history, rules=SweepSettings(hold_drains=99))
        leave_open = seat.fence.leave_open

        def proven():
            assert not (truth.standing or truth.bad_cable or truth.needs_reset), (
                "promise 5: resumed without proof"
            )
            truth.held, truth.owed, truth.unsettled = False, set(), set()
            self.seen["resumed"] += 1
            leave_open()

        def conclude():
            with suppress(GateError):
                verify.Verification(SimpleNamespace(bench=bench), [], None)._verdict(candidate)
            with suppress(GateError):
                seat.fence.remove()

        seat.fence.leave_open = proven
        self.run("sweep", mishap, conclude)
        self.sweep_is_gone(truth)

    @rule(number=NODES, reboot=st.booleans(), first=MISHAPS, second=MISHAPS)
    def a_fault_lives_its_whole_life(self, number, reboot, first, second):
        """By chance alone, these steps would seldom come in this order."""
        self.something_breaks(number, "pcie.width")
        self.the_health_check_runs(number, None)
        self.the_admin_repairs(number)
        if reboot:
            self.a_node_reboots(number, diskless=False)
        self.a_sweep_starts(first)
        self.the_sweep_concludes(number, second)

    @rule(number=NODES, mishap=MISHAPS)
    def a_cable_goes_bad_during_a_job(self, number, mishap):
        self.a_job_starts(number, None)
        self.a_cable_goes_bad(number)
        self.a_job_ends(number, mishap)

    @invariant()
    def the_promises_hold(self):
        self.seen["steps"] += 1
        counts = Counter(self.holding().values())
        assert sum(counts.values()) <= IN_ALL and max(counts.values(), default=0) <= PER_CHECK, "promise 3"
        for truth in self.truths.values():
            drained = self.model.drained().get(truth.name)
            assert truth.admins_reason in (None, drained), "promise 2"
            assert drained or self.fenced(truth) or not truth.held, "promise 4: a held node is open to jobs"
            for running in truth.jobs if drained or self.in_flight else ():
                running.undisturbed = False


def test_the_promises(tmp_path, monkeypatch):
    fleet, seen = HookedFleet(tmp_path, monkeypatch, SIZE), Counter()
    fleet.configure(max_drained=PER_CHECK, cap_retry=0)
    for number in range(1, 5):
        fleet[number].record_facts("nvml", {GPU: {}, OTHER_GPU: {}})
    outcomes, drain = [], actions.drain

    def noted_drain(*arguments):
        outcome = drain(*arguments)
        outcomes.append(outcome.action)
        return outcome

    monkeypatch.setattr(actions, "drain", noted_drain)
    # Nothing blocks here, so the forks and waits would only cost time.
    monkeypatch.setattr(fence, "_JOB_END_SECONDS", 0)
    for module in ("node.reader", "node.nvml", "health"):
        monkeypatch.setattr(f"gate.{module}.in_child", lambda work, *_, **__: work())
    monkeypatch.setattr(reader, "side_by_side", lambda tasks, _: [name for name in tasks if tasks[name]()])

    rounds = settings(
        max_examples=10,
        stateful_step_count=200,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    batch = int(os.environ.get("GATE_SEED", 0))
    while seen["steps"] < int(os.environ.get("GATE_STEPS", 2000)):
        batch += 1
        print("seed", batch)
        run_state_machine_as_test(seed(batch)(lambda: Cluster(fleet, seen, outcomes)), settings=rounds)
    print(dict(seen))
    assert all(seen[each] for each in ("state=drain", "lost", "late", "killed", "capped", "resumed")), seen
