"""The real sweep on a testbed without daemons: the model of Slurm, agents in this process, stand-in tools.

lab = FakeCluster(tmp_path, monkeypatch)
lab.drain_by_fault("n1")
lab.behave("n1", devices={"mlx5_0": {"gbps": 100}})
print(lab.sweep("drained"))
"""

import itertools
import json
import threading
import time
from contextlib import closing, contextmanager
from functools import partial

from gate.config.setup import Setup
from gate.model.nodeset import unfold
from gate.policy.markers import fence_name
from gate.probes import perftest
from gate.scheduler import jobs
from gate.scheduler.slurm import Slurm
from gate.store.fleet.sweeps import History
from gate.sweep import run
from gate.sweep.accept import Acceptance
from gate.sweep.plan import SweepRequest
from gate.testbed.fence import Fence, delete_reservation
from gate.testbed.local_node import LocalNode
from gate.testbed.locks import Locks
from gate.testbed.protocol import Lease, SharedJob, Testbed, Unavailable
from gate.testbed.threads import SharedReading
from gate.testbed.workflow import carry_out
from tests.lab import standins
from tests.lab.hooked import HookedFleet
from tests.lab.machines import gpu_node
from tests.lab.slurm import SYSTEM_PATH
from tests.lab.standins.in_process import InProcessHost
from tests.lab.swept import HEAD, PERFTEST, WithStandins


class FakeAgent(InProcessHost):
    job, lost = "1", False
    _turn = threading.Lock()  # a node's readers fork

    def __init__(self, node, tools):
        super().__init__(node.name, tools)
        self.env["PATH"] = f"{tools}:{SYSTEM_PATH}"
        self._node = LocalNode(node.setup)

    def call(self, op, *arguments):
        with self._turn:
            return json.loads(json.dumps(getattr(self._node, op)(*arguments)))


class FakeTestbed(Testbed):
    """Its fences are real. Nothing queues, so a busy node is never to be had."""

    def __init__(self, lab, rules, history, locks):
        self.lab, self.rules, self.history, self.locks = lab, rules, history, locks
        self.slurm, self.tell = Slurm(lab.model), lambda what: None
        self.nodes, self.reservations = (
            SharedReading(self.slurm.nodes),
            SharedReading(self.slurm.reservations),
        )
        self.problems, self.notes, self.stopping = [], [], threading.Event()
        self._serials = itertools.count(1)

    def _agent(self, lease):
        return FakeAgent(self.lab.tree(lease.node), self.lab.tools)

    def _equip(self, lease):
        lease.agent = self._agent(lease)
        return lease.equip(self.rules.tools)

    def take_idle(self, node, may_reserve=True):
        return self._equip(Lease(node))

    def take_drained(self, state, check):
        node = state.name
        fence = Fence(self.slurm, self.nodes, self.history, node, fence_name(check, node), state.reason)
        lease = Lease(node, fence)
        lease.cleanup.callback(fence.remove)
        fence.erect()
        with fence.opened():
            return self._equip(lease)

    def take_next_free(self, nodes):
        raise Unavailable("its job did not start")

    @contextmanager
    def in_one_job(self, leases, staying):
        yield standins.launch

    def reserve(self, stack, nodes, seconds=900):
        name = f"gate-sweep-fake.{next(self._serials)}"
        stack.callback(delete_reservation, self.slurm, name)
        jobs.reserve(self.slurm.commands, name, nodes, seconds)
        return name

    def start_shared(self, stack, nodes, seconds, window):
        self.reserve(stack, nodes, seconds)
        with window():
            return SharedJob(self._agent, standins.launch, time.monotonic() + seconds)

    def base_port(self, node):
        return self.rules.base_port

    def stop(self):
        self.stopping.set()


class FakeCluster(WithStandins):
    def __init__(self, folder, monkeypatch, size=4, gpus=2, machine=None):
        machine = machine or partial(gpu_node, gpus=gpus)
        self.fleet, self.work = HookedFleet(folder, monkeypatch, size, machine), folder
        self.model, self.nodes = self.fleet.slurm, list(self.fleet.slurm.nodes)
        self.drained, self.resume = self.model.drained, self.model.resume
        self.tools, self.database = folder / "tools", folder / HEAD / "fleet.db"
        self.setup = Setup(str(self.fleet.config), "/", str(folder / HEAD), HEAD)
        monkeypatch.setattr(run, "connect", lambda settings: Slurm(self.model))
        monkeypatch.setattr(perftest, "_HEAD_START", 0.05)
        self.configure()
        self.install(*PERFTEST)

    def configure(self, tables="", **settings):
        self.fleet.configure(f"{tables}\n[fleet]\nfetch = false", **settings)

    def tree(self, node):
        return self.fleet[int(node[1:])]

    def healthcheck(self, node):
        self.tree(node).healthcheck()

    def drain(self, nodes, reason):
        for node in unfold(nodes):
            self.model.drain(node, reason)

    def reserve(self, name, nodes):
        """As an admin would."""
        self.model.reservations[name] = f"StartTime={int(time.time())} Nodes={nodes} Flags=SPEC_NODES"
        for node in unfold(nodes):
            self.model.nodes[node].flags.add("reserved")

    @contextmanager
    def testbed(self, kind):
        path = str(self.database)
        with closing(Locks(path)) as locks:
            yield FakeTestbed(self, self.setup.load().sweep_settings, History(path, kind), locks)

    def sweep(self, kind, *nodes):
        """Each node's result, and the words for it. The whole of it is then in `document`."""
        config = self.setup.load()
        with self.testbed(kind) as testbed:
            document = run.Sweep(self.setup, config, SweepRequest(kind, nodes), testbed, run.Progress()).run()
        self.document = document
        return {row["node"]: (row["result"], row["why"]) for row in document["nodes"]}

    def accept(self, *nodes, reservation=None, load=0, show=lambda doing, left: None):
        """As sweep. `running` is its testbed meanwhile."""
        with self.testbed("accept") as self.running:
            run = Acceptance(self.setup, self.setup.load(), self.running, nodes, reservation, load)
            self.document = carry_out(self.running, lambda: run.run(show))
        return {row["node"]: (row["result"], row["why"]) for row in self.document["nodes"]}

    def writes(self):
        return [call for call in self.model.writes() if not call.startswith("squeue")]

    def leftovers(self):
        return list(self.model.reservations)
