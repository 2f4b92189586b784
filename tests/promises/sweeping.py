"""The sweep's plan, fence, recovery and verdict, with an agent in this process and tests that follow the truth."""

import json
import time
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from gate.blame.peers import Peers
from gate.fleet.status import node_status
from gate.model.catalogue import BANDWIDTH
from gate.model.errors import GateError
from gate.policy import markers, proof
from gate.probes.host import Outcome
from gate.remedy.reboot import follow_up
from gate.store.fleet.drains import note_drains
from gate.store.fleet.sweeps import History
from gate.sweep import plan, verify
from gate.testbed import fence
from gate.testbed.local_node import LocalNode
from gate.testbed.locks import Locks
from gate.testbed.protocol import Lease
from gate.testbed.threads import SharedReading


class Sweeper:
    def __init__(self, world, fleet):
        self.world, self.slurm, self.config = world, world.slurm, fleet[1].setup.load()
        self.said = {}  # by node: the last verdict or error
        self.path = fleet.folder / "fleet.db"
        self.path.unlink(missing_ok=True)
        self.history, self.locks = History(str(self.path), "drained"), Locks(str(self.path))

    def glance(self):
        """As a report does."""
        states = self.slurm.nodes()
        with self.history.database() as database:
            note_drains(database, states, time.time())
        return states

    def _testbed(self):
        return SimpleNamespace(
            slurm=self.slurm,
            history=self.history,
            rules=self.config.sweep_settings,
            locks=self.locks,
            nodes=self.slurm.nodes,
            reservations=self.slurm.reservations,
            tell=lambda what: None,
            problems=[],
        )

    def _run_step(self, truth, argv, env, seconds):
        """The command cures nothing, and the reset all but Xid 79."""
        step = json.loads(env["GATE_FAULT"])["step"]
        self.world.take_step(truth, step)
        if step == "reset" and not truth.off_the_bus:
            truth.needs_reset = False
        return SimpleNamespace(wait=lambda: Outcome(0, ""))

    def kill(self, lose_database=False):
        self.locks.close()
        for path in self.path.parent.glob("fleet.db*") if lose_database else ():
            path.unlink()
        self.history, self.locks = History(str(self.path), "drained"), Locks(str(self.path))
        for truth in self.world.truths.values():
            truth.lease = None

    def start(self):
        """Kills any earlier sweep, and fences the nodes that the plan picks."""
        self.kill()
        with suppress(GateError):
            nodes = SharedReading(self.slurm.nodes)
            _, problems = fence.recover(self.slurm, nodes, self.history, self.locks)
            for truth in self.world.truths.values():
                truth.resumed_under_a_fence &= bool(problems)
            follow_up(self._testbed())
            reservations, states = self.slurm.reservations(), self.glance()
            with self.history.database() as database:
                self._fetch(database, states)
                planned = plan.make_plan(
                    database, self.config, states, reservations, "drained", (), time.time()
                )
            for target in (target for part in planned.profiles.values() for target in part.drained):
                truth = self.world.truths[int(target.state.name[1:])]
                if not truth.jobs and not truth.placed:
                    self._take(truth, target, nodes)

    def _fetch(self, database, states):
        """Only where a hook has failed, so that the other nodes show what a sweep does without ssh."""
        database.execute("DELETE FROM nodes")
        for truth in self.world.truths.values():
            if "log error" in str(states[truth.name].reason) and states[truth.name].drained:
                status = json.dumps(node_status(truth.node.setup, self.config.settings_for(truth.name)))
                database.execute("INSERT INTO nodes (node, status) VALUES (?, ?)", (truth.name, status))

    def _take(self, truth, target, nodes):
        name = markers.fence_name(target.reason.check if target.reason else fence.BY_A_PERSON, truth.name)
        lease = Lease(
            truth.name, fence.Fence(self.slurm, nodes, self.history, truth.name, name, target.state.reason)
        )
        node = LocalNode(truth.node.setup)
        lease.agent = SimpleNamespace(job="1", call=lambda op, *arguments: getattr(node, op)(*arguments))
        lease.agent.name, lease.agent.start = truth.name, partial(self._run_step, truth)
        lease.fence.erect()
        with lease.fence.opened():
            lease.target = target
        lease.examine()
        self.locks.take(truth.name)
        truth.lease = lease

    def conclude(self, truth):
        lease, leave_open = truth.lease, truth.lease.fence.leave_open
        candidate = verify.NodeUnderTest(lease.target, lease, {BANDWIDTH})
        for rail in ("0", "1"):
            why = "slow" if rail == "0" and truth.bad_cable else ""
            candidate.trials.append(proof.Trial(BANDWIDTH, truth.name, "n5", "ok", why, rail))

        def proven():
            self.world.require(not (truth.standing or truth.bad_cable), "promise 5: resumed without proof")
            self.world.require(not truth.needs_reset, "promise 5: resumed without a reset")
            truth.held = truth.relabelled = truth.remembers_a_refusal = False
            truth.owed, truth.unsettled, truth.drained_for = set(), set(), set()
            self.world.seen["resumed"] += 1
            leave_open()

        lease.fence.leave_open = proven
        drain = self.world.drain_id(truth)
        context = SimpleNamespace(
            testbed=self._testbed(),
            config=self.config,
            test_alone=lambda _: [],
            note=list,
            peers=Peers(),
            in_service=(),
            members=(),
        )
        verification = verify.Verifier(context, [], plan.SweepRequest("drained"))
        try:
            verification._prepare(candidate)
            if not (truth.standing or truth.bad_cable or truth.needs_reset):
                truth.ended.add(drain)
            self.said[truth.name] = verification._resumer.verdict(candidate)
            if self.said[truth.name].result == "resumed":  # a failure would only make the timer wait
                self.history.conclude([self.said[truth.name]])
        except GateError as error:
            self.said[truth.name] = error
        with suppress(GateError):
            lease.fence.remove()
        if getattr(self.said[truth.name], "result", None) == "failed" and candidate.reason:
            remedy = verification._remedy(truth.name, candidate.reason)
            self.said[truth.name] = verification._escalate(self.said[truth.name], remedy, candidate.case)

    def let_go(self, truth):
        if truth.lease:
            truth.lease = None
            self.locks.release(truth.name)
