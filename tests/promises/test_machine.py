"""Faults, repairs, a queue, an admin, Slurm's own doings, crashes and kills in any order, against the promises.

The hooks, the plan, the fence, its recovery, the verdict, the proofs and the remedies are the real ones. Slurm is the
model that tests/slurm/test_contract.py holds against the daemons.
GATE_STEPS sets the least number of steps, and GATE_SEED where the seeds start.
"""

import os
import shutil
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gate.hooks import runner
from gate.policy import markers
from gate.testbed import fence
from tests.lab import faults
from tests.lab.hooked import GPU, OTHER_GPU, OTHER_RAIL, RAIL, HookedFleet, job
from tests.promises.sweeping import Sweeper
from tests.promises.world import MAX_REBOOTS, PER_CHECK, SIZE, STEPS_A_DAY, World

NODES = st.integers(1, 4)
STANDING = {
    "pcie.width": lambda node: faults.narrow(node, RAIL),
    "link.rate": lambda node: faults.port_rate(node, OTHER_RAIL),
}
KINDS = st.sampled_from(["lost", "late", "killed", "crash", "drain", "resume"])
MISHAPS = st.none() | st.tuples(KINDS, st.integers(0, 9))
ADDITIONS = st.sampled_from(["Not responding", "reboot issued", "reboot timed out"])
REPLACEMENTS = st.sampled_from(["reboot issued", "gres/gpu count reported lower than configured (1 < 2)"])
XIDS = st.sampled_from([79, 119])
BOOTS = st.sampled_from(["in time", "without a disk", "late", "never begun"])
REMEDIES = f"""remedies_per_day = {STEPS_A_DAY}
max_reboots = {MAX_REBOOTS}
[sweep.remedies]
"gpu.xid" = ["reset", "reboot"]
"pcie.width" = [["/bin/true"], "reboot"]"""


def configure(fleet, mode):
    fleet.configure(f"[sweep]\nhold_drains = 9999\n{REMEDIES}", mode=mode, max_drained=PER_CHECK, cap_retry=0)


class Cluster(RuleBasedStateMachine):
    def __init__(self, fleet, clock, seen):
        super().__init__()
        self.fleet, self.world = fleet, World(fleet, clock, seen)
        fleet.hear = self.world.hear
        self.sweeper = Sweeper(self.world, fleet)
        self.truths, self.model, self.seen = self.world.truths, self.world.model, seen
        self.steps = 0  # since all was repaired
        # As slurmd starts. On the gate's first run, an Xid from before it only warns.
        for number in self.truths:
            self.the_health_check_runs(number, None)

    def teardown(self):
        self.sweeper.locks.close()
        for number in self.truths:
            self.the_admin_repairs(number)

    def hook(self, truth, mishap, work):
        """Whether the hook failed. An undisturbed one must leave no known fault in service, but for the cap."""
        world, before = self.world, {record["id"] for record in truth.node.records[-9:]}
        failed = world.run("hook", truth, mishap, work)
        actions = {record["action"] for record in truth.node.records[-9:] if record["id"] not in before}
        if {"drained", "held"} & actions:
            truth.drained_for |= truth.unsettled
            if world.drained(truth) or mishap[0] == "resume":
                truth.remembers_a_refusal = world.drained(truth)
                truth.needs_reset &= world.drained(truth)
                truth.owed.clear()
            truth.lost = set(truth.owed)
            if not world.disturbed:
                truth.unsettled.clear()
        if not world.disturbed and world.in_service(truth) and (truth.standing or truth.owed):
            assert world.cap_is_reached(), f"promise 5: {[*truth.standing, *truth.owed]} was forgotten"
            self.seen["capped"] += 1
        return failed

    @rule(number=NODES, check=st.sampled_from(sorted(STANDING)))
    def something_breaks(self, number, check):
        truth = self.truths[number]
        if check not in truth.standing:
            truth.standing[check] = STANDING[check](truth.node)

    @rule(number=NODES)
    def a_cable_goes_bad(self, number):
        truth = self.truths[number]
        faults.bump(truth.node, RAIL, "symbol_error", 10**4)
        truth.bad_cable = True
        for running in truth.jobs:
            running.errors = True

    @rule(number=NODES, code=XIDS)
    def a_gpu_logs_a_hardware_xid(self, number, code=79):
        truth = self.truths[number]
        faults.xid(truth.node, GPU, code)
        truth.off_the_bus = code == 79 or (truth.off_the_bus and truth.needs_reset)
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
        self.sweeper.let_go(truth)
        faults.reboot(truth.node)
        truth.placed, truth.jobs, truth.needs_reset, truth.reported_until = [], [], False, 0
        truth.owed.discard("gpu.xid")
        truth.unsettled.discard("gpu.xid")
        if diskless:
            shutil.rmtree(truth.node.state, ignore_errors=True)
            truth.owed.clear()
            truth.remembers_a_refusal = False
            truth.unclaimable |= self.model.nodes[truth.name].reason.startswith(("Prolog", "Epilog"))
        self.the_health_check_runs(number, None)  # as slurmd starts

    @rule(number=NODES, boot=BOOTS, mishap=MISHAPS)
    def slurm_carries_out_a_reboot(self, number, boot, mishap):
        truth = self.truths[number]
        self.world.land()
        if truth.jobs or truth.placed or not self.model.issue_reboot(truth.name):
            return
        self.seen[f"boot {boot}"] += 1
        if boot in ("late", "never begun") and not truth.admins:
            self.world.pass_time(601)
            self.model.time_out_reboot(truth.name)
        if boot != "never begun":
            self.a_node_reboots(number, diskless=boot == "without a disk")
        self.model.register(truth.name)
        self.a_sweep_starts(number, mishap)

    @rule(number=NODES)
    def the_admin_drains(self, number):
        self.world.admin_drains(self.truths[number])

    @rule(number=NODES)
    def the_admin_resumes(self, number):
        self.world.admin_resumes(self.truths[number])

    @rule(seconds=st.sampled_from([70, 700]), stepped=st.booleans())
    def time_passes_or_the_clock_steps(self, seconds, stepped):
        if not any(running.errors for truth in self.truths.values() for running in truth.jobs):
            self.world.pass_time(seconds, uptime=not stepped)

    @rule(number=NODES, words=ADDITIONS)
    def slurm_adds_to_a_reason(self, number, words):
        self.world.land()
        if self.world.drained(self.truths[number]):
            self.model.append(self.truths[number].name, words)
            self.seen["added to"] += 1

    @rule(number=NODES, words=REPLACEMENTS)
    def slurm_replaces_a_reason(self, number, words):
        truth = self.truths[number]
        self.world.land()
        if self.world.drained(truth) and not truth.relabelled:
            self.sweeper.glance()
            # A crash has brought a drain back that the node knows to be over, so the next may be anyone's.
            truth.unclaimable |= self.world.drain_id(truth) in truth.ended - {None}
            self.model.drain(truth.name, words)
            truth.relabelled = True
            self.seen["replaced"] += 1

    @rule(number=NODES)
    def slurmd_reports_a_failed_prolog_again(self, number):
        if self.world.is_reporting(self.truths[number]):
            self.world.slurm_drains(self.truths[number], "Prolog error")

    @rule(number=NODES)
    def a_switch_reboots(self, number):
        with faults.port_down(self.truths[number].node, RAIL):
            self.a_job_ends(number, None)
            self.the_health_check_runs(number, None)
        self.the_health_check_runs(number, None)
        self.seen["switch reboots"] += 1

    @rule(number=NODES, requeueable=st.booleans())
    def the_scheduler_places_a_job(self, number, requeueable):
        truth, run = self.truths[number], job(multi_node=True)
        if self.world.in_service(truth):
            truth.placed.append(run)
            self.model.interactive.update([] if requeueable else [run.id])

    @rule(number=NODES, mishap=MISHAPS)
    def a_job_reaches_its_prolog(self, number, mishap):
        truth, world = self.truths[number], self.world
        if not truth.placed:
            return
        run, late = truth.placed.pop(0), truth.remembers_a_refusal
        if self.hook(truth, mishap, lambda: truth.node.prolog(run)):
            assert world.disturbed or not world.in_service(truth), (
                "promise 3: Slurm would drain beyond the cap"
            )
            assert world.disturbed or run.id in (*self.model.requeued, *self.model.interactive)
            world.slurm_drains(truth, "Prolog error")
            if run.id in self.model.interactive:
                truth.reported_until = time.time() + 300
            self.seen["late refusals"] += late
        else:
            held = truth.remembers_a_refusal and not truth.admins
            assert world.disturbed or not held, "promise 4: a job started on a node that the gate holds"
            truth.jobs.append(SimpleNamespace(run=run, errors=False, undisturbed=not world.disturbed))

    @rule(number=NODES, mishap=MISHAPS)
    def a_job_ends(self, number, mishap):
        truth = self.truths[number]
        if truth.jobs:
            ended = truth.jobs.pop(0)
            if ended.errors:
                truth.unsettled.add("link.errors")
                truth.owed.update(
                    ["link.errors"] if ended.undisturbed and self.world.in_service(truth) else []
                )
            if self.hook(truth, mishap, lambda: truth.node.epilog(ended.run)):
                self.world.slurm_drains(truth, "Epilog error")

    @rule(number=NODES, mishap=MISHAPS)
    def the_health_check_runs(self, number, mishap):
        self.hook(self.truths[number], mishap, self.truths[number].node.healthcheck)

    @rule(number=NODES, mishap=MISHAPS)
    def a_sweep_starts(self, number, mishap):
        self.world.run("sweep", self.truths[number], mishap, self.sweeper.start)

    @rule(number=NODES, mishap=MISHAPS)
    def the_sweep_concludes(self, number, mishap):
        truth = self.truths[number]
        if truth.lease:
            self.world.run("sweep", truth, mishap, lambda: self.sweeper.conclude(truth))
            self.sweeper.let_go(truth)

    @rule(number=NODES)
    def the_sweep_concludes_in_a_pause(self, number):
        self.world.land()
        self.world.slurm.mark(name := markers.pause_name(time.time() + 60), f"n{number}")
        self.world.paused = True
        self.the_sweep_concludes(number, None)
        self.world.paused = False
        self.world.slurm.delete_reservation(name)

    @contextmanager
    def observing(self):
        configure(self.fleet, "observe")
        self.world.observing, self.sweeper.config = True, self.fleet[1].setup.load()
        try:
            yield
        finally:
            configure(self.fleet, "enforce")
            self.world.observing, self.sweeper.config = False, self.fleet[1].setup.load()

    @rule(number=NODES)
    def the_sweep_runs_in_observe_mode(self, number):
        with self.observing():
            self.a_sweep_starts(number, None)
            self.the_sweep_concludes(number, None)

    @rule(number=NODES)
    def a_job_runs_in_observe_mode(self, number):
        """No event is waiting, since one that is only observed is not kept."""
        truth, run = self.truths[number], job()
        if self.world.in_service(truth) and not truth.unsettled and not truth.jobs:
            with self.observing():
                for hook in (
                    lambda: truth.node.prolog(run),
                    lambda: truth.node.epilog(run),
                    truth.node.healthcheck,
                ):
                    assert not self.world.run("hook", truth, None, hook), (
                        "promise 3: a hook fails in observe mode"
                    )
            self.seen["observed"] += 1

    @precondition(lambda self: self.steps % 4 == 3)
    @rule(number=NODES, mishap=MISHAPS)
    def the_database_is_lost(self, number, mishap):
        """Not while it alone has the reason for a fence, or knows Slurm's words to hide a person's drain."""
        self.world.land()
        if any(self.world.fenced(each) or (each.admins and each.relabelled) for each in self.truths.values()):
            return
        self.sweeper.kill(lose_database=True)
        for truth in self.truths.values():
            truth.steps.clear()
            truth.unclaimable |= truth.relabelled
        self.seen["lost databases"] += 1
        self.a_sweep_starts(number, mishap)

    # By chance alone, the steps of the next four rules would seldom come in their order.

    @rule(number=NODES, code=XIDS, boot=BOOTS, first=MISHAPS, second=MISHAPS)
    def an_xid_is_remedied(self, number, code, boot, first, second):
        self.a_gpu_logs_a_hardware_xid(number, code)
        self.the_health_check_runs(number, None)
        self.a_sweep_starts(number, None)
        self.the_sweep_concludes(number, first)
        self.slurm_carries_out_a_reboot(number, boot, second)
        self.the_sweep_concludes(number, None)

    @rule(number=NODES, requeueable=st.booleans(), reboot=st.booleans(), first=MISHAPS, second=MISHAPS)
    def a_fault_lives_its_whole_life(self, number, requeueable, reboot, first, second):
        self.something_breaks(number, "pcie.width")
        self.the_scheduler_places_a_job(number, requeueable)
        self.a_job_reaches_its_prolog(number, None)
        self.the_admin_repairs(number)
        if reboot:
            self.a_node_reboots(number, diskless=False)
        self.a_sweep_starts(number, first)
        self.the_sweep_concludes(number, second)
        self.slurmd_reports_a_failed_prolog_again(number)

    @rule(number=NODES, mishap=MISHAPS)
    def a_cable_goes_bad_during_a_job(self, number, mishap):
        self.the_scheduler_places_a_job(number, True)
        self.a_job_reaches_its_prolog(number, None)
        self.a_cable_goes_bad(number)
        self.a_job_ends(number, mishap)

    @rule(number=NODES, mishap=MISHAPS, seconds=st.sampled_from([0, 70]))
    def an_xid_comes_while_a_job_waits_for_its_prolog(self, number, mishap, seconds):
        self.the_scheduler_places_a_job(number, True)
        self.a_gpu_logs_a_hardware_xid(number)
        self.the_health_check_runs(number, mishap)
        self.time_passes_or_the_clock_steps(seconds, False)
        self.a_job_reaches_its_prolog(number, None)

    @precondition(lambda self: self.steps > 20)
    @rule()
    def all_is_repaired_and_only_the_timer_acts(self):
        for number, truth in self.truths.items():
            self.the_admin_repairs(number)
            self.a_node_reboots(number, diskless=False)
            if truth.admins:
                self.the_admin_resumes(number)
        for number in self.truths:
            self.slurm_carries_out_a_reboot(number, "in time", None)
        for _ in range(2):
            self.a_sweep_starts(1, None)
            for number in self.truths:
                self.the_sweep_concludes(number, None)
        for truth in self.truths.values():
            if truth.unclaimable:  # the report asks a person
                self.world.admin_resumes(truth)
                truth.unclaimable = False
            reason, why = self.model.nodes[truth.name].reason, self.sweeper.said.get(truth.name)
            assert self.world.in_service(truth), f"promise 7: stranded as {reason}\n{truth.name}: {why}"
        self.seen["all came back"] += 1
        self.steps = 0

    @invariant()
    def the_promises_hold(self):
        world = self.world
        self.seen["steps"] += 1
        self.steps += 1
        relabelled = {truth.name for truth in self.truths.values() if truth.relabelled}
        counts = Counter(check for name, check in world.holding().items() if name not in relabelled)
        assert sum(counts.values()) <= SIZE // 2 and max(counts.values(), default=0) <= PER_CHECK, (
            f"promise 3: {world.holding()}"
        )
        for truth in self.truths.values():
            drained = world.drained(truth)
            assert drained or not truth.admins, "promise 2: a person's drain was lifted"
            assert drained or world.fenced(truth) or not truth.held, "promise 4: a held node is open to jobs"
            for running in truth.jobs if drained or world.in_flight or world.disturbed else ():
                running.undisturbed = False


def prepare(folder, monkeypatch, seen):
    """Returns what makes a new machine."""
    fleet, clock, now = HookedFleet(folder, monkeypatch, SIZE), [0], time.time
    configure(fleet, "enforce")
    monkeypatch.setattr(runner, "complain", lambda problem: fleet.hear(problem))
    for number in range(1, 5):
        fleet[number].record_facts("nvml", {GPU: {}, OTHER_GPU: {}})
    monkeypatch.setattr(time, "time", lambda: now() + clock[0])
    # Nothing blocks here, so the wait would only cost time.
    monkeypatch.setattr(fence, "_JOB_END_SECONDS", 0)
    return lambda: Cluster(fleet, clock, seen)


ROUNDS = settings(
    max_examples=5,
    stateful_step_count=200,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_the_promises(tmp_path, monkeypatch):
    seen, batch = Counter(), int(os.environ.get("GATE_SEED", 0))
    machine = prepare(tmp_path, monkeypatch, seen)
    while seen["steps"] < int(os.environ.get("GATE_STEPS", 1200)):
        batch += 1
        print("seed", batch)
        run_state_machine_as_test(seed(batch)(lambda: machine()), settings=ROUNDS)
    print(dict(seen))
    met = (
        "state=drain",
        "lost",
        "late",
        "killed",
        "capped",
        "resumed",
        "replaced",
        "late refusals",
        "Prolog error",
        "reset",
        "reboot",
    )
    assert all(
        seen[each] for each in (*met, "crash inside a step", "drain inside a step", "all came back")
    ), seen


def with_a_repaired_node(folder, monkeypatch):
    """A new machine, and its first node, which the gate has drained and the admin has repaired."""
    cluster = prepare(folder, monkeypatch, Counter())()
    cluster.something_breaks(1, "pcie.width")
    cluster.the_health_check_runs(1, None)
    cluster.the_admin_repairs(1)
    return cluster, cluster.truths[1]


def test_a_resume_stands_after_a_crash_has_lost_the_fence(tmp_path, monkeypatch):
    cluster, truth = with_a_repaired_node(tmp_path, monkeypatch)
    cluster.a_sweep_starts(1, ("crash", 0))
    assert truth.lease and not cluster.world.fenced(truth)
    cluster.the_admin_resumes(1)
    cluster.a_sweep_starts(1, None)
    assert cluster.world.in_service(truth)


def test_a_window_across_a_lost_drain_does_not_replace_its_fault(tmp_path, monkeypatch):
    cluster = prepare(tmp_path, monkeypatch, Counter())()
    node = cluster.truths[1].node
    first, second = job(), job()
    assert not (node.prolog(first) or node.prolog(second))
    faults.bump(node, RAIL, "symbol_error", 10000)
    cluster.model.save()
    cluster.truths[1].unsettled.add("link.errors")
    node.epilog(first)
    assert node.reason.check == "link.errors"
    cluster.world.pass_time(15)
    cluster.model.crash()
    node.epilog(second)
    assert node.reason.check == "link.errors"


def test_a_fence_that_a_crash_brings_back_does_not_revive_a_persons_drain(tmp_path, monkeypatch):
    cluster, truth = with_a_repaired_node(tmp_path, monkeypatch)
    cluster.a_sweep_starts(1, None)
    cluster.the_admin_drains(1)
    cluster.a_sweep_starts(1, ("crash", 0))
    assert cluster.world.fenced(truth)
    cluster.the_admin_resumes(1)
    cluster.a_sweep_starts(1, None)
    cluster.the_sweep_concludes(1, None)
    assert cluster.world.in_service(truth)


def test_a_resume_stands_after_a_hook_has_seen_that_a_crash_lost_only_the_receipt(tmp_path, monkeypatch):
    cluster = prepare(tmp_path, monkeypatch, Counter())()
    cluster.an_xid_comes_while_a_job_waits_for_its_prolog(1, ("crash", 6), 0)
    assert cluster.world.drained(cluster.truths[1]) and not cluster.model.reservations
    cluster.the_admin_resumes(1)
    cluster.the_health_check_runs(1, None)
    assert cluster.world.in_service(cluster.truths[1])
