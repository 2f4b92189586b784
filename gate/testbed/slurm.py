"""Gets nodes from Slurm for a test, each under a lock and in a job of its own, and gives them back."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.model.sweep import SweepSettings
from gate.policy import markers
from gate.probes.host import EXPIRED, Launcher, Outcome, Task
from gate.scheduler import jobs
from gate.scheduler.jobs import Srun
from gate.scheduler.slurm import Slurm
from gate.store.fleet.sweeps import History
from gate.testbed.admission import Admission, Submission
from gate.testbed.availability import not_as_planned, not_idle
from gate.testbed.fence import Fence, delete_reservation
from gate.testbed.job_watcher import JobWatcher
from gate.testbed.leftovers import new_name
from gate.testbed.locks import Locks
from gate.testbed.protocol import MOST_PARTNERS, Lease, Refused, SharedJob, Testbed, Unavailable, Window
from gate.testbed.remote import KEEPER, TAKES_ERRORS, Agent, AgentError, AgentLost, Explain
from gate.testbed.terms import Obstacle
from gate.testbed.threads import SharedReading, wait_until

# The site's prologs run between a job's start and its agent's first word.
_PROLOG_SECONDS = 300
_EPILOG_SECONDS = 120
# Each node listens on ports of its own, since several slurmd can share a host.
_PORTS_A_NODE, _PORT_BLOCKS = 32, 256
_AGENT = "gate.sweep.agent"


def _granted(answer: Submission | Obstacle) -> Submission:
    if isinstance(answer, Obstacle):
        raise Refused(answer)
    return answer


class SlurmTestbed(Testbed):
    def __init__(
        self, slurm: Slurm, rules: SweepSettings, history: History, locks: Locks, tell: Callable[[str], None]
    ) -> None:
        self.slurm, self.rules, self.history, self.locks, self.tell = slurm, rules, history, locks, tell
        self.name = new_name(history.path)
        locks.take(self.name)
        self.nodes = SharedReading(slurm.nodes)
        self.problems, self.notes = [], []
        self.stopping = threading.Event()
        self.reservations = SharedReading(slurm.reservations)
        self._jobs = SharedReading(partial(jobs.sweep_jobs, slurm.commands))
        self._admission = Admission(slurm, rules, self.nodes)
        self._watcher = JobWatcher(slurm.commands, self.name)
        self._addresses = {node: machine.address for node, machine in self._admission.machines.items()}
        self._numbers = {node: number for number, node in enumerate(sorted(self._addresses))}
        self._agents: set[Agent] = set()
        self._serials = itertools.count(1)

    def base_port(self, node: str) -> int:
        return self.rules.base_port + self._numbers.get(node, 0) % _PORT_BLOCKS * _PORTS_A_NODE

    def stop(self) -> None:
        self.stopping.set()
        for agent in list(self._agents):
            agent.hang_up()

    def _end(self, agent: Agent, whole_job: bool) -> None:
        agent.end()
        self._agents.discard(agent)
        if whole_job and agent.job:
            wait_until(lambda: all(job.id != agent.job for job in self._jobs()), _EPILOG_SECONDS)

    def _start(
        self, stack: ExitStack, options: Sequence[str], argv: Sequence[str], explain: Explain
    ) -> Agent:
        if self.stopping.is_set():
            raise Unavailable("the sweep was stopped")
        agent = Agent(Srun(self.slurm.commands, options, argv), explain)
        self._agents.add(agent)
        stack.callback(self._end, agent, argv is KEEPER)
        if self.stopping.is_set():
            agent.hang_up()
        return agent

    def _start_job(
        self, stack: ExitStack, submission: Submission, wait: float, at_most: float = 0, *more: str
    ) -> Agent:
        seconds, longest = self.rules.job_time, submission.terms.longest
        at_most = at_most or seconds
        options = jobs.job_options(
            self.name, submission.where, min(seconds, longest), min(at_most, longest), wait
        )
        options += [*more, *self._admission.choices.options]
        explain = partial(self._watcher.why_ended, terms=submission.terms, wanted=at_most)
        keeper = self._start(stack, options, KEEPER, explain)
        self._watcher.watch(keeper, submission)
        try:
            keeper.arrive(wait + _PROLOG_SECONDS, self._addresses)
        except AgentLost as lost:
            self._admission.forget()
            if self.stopping.is_set():
                raise Unavailable("the sweep was stopped") from None
            raise self._watcher.why_absent(keeper, submission, lost) or lost from None
        self._watcher.note_start(keeper.job)
        self.history.note_job(keeper.job)
        return keeper

    def _start_agent(self, stack: ExitStack, keeper: Agent, node: str) -> Agent:
        argv = [self.rules.python or sys.executable, "-m", _AGENT, TAKES_ERRORS]
        agent = self._start(stack, jobs.step_options(keeper.job, [node]), argv, keeper.explain)
        try:
            agent.arrive(_PROLOG_SECONDS, self._addresses)
        except AgentLost as lost:
            error: GateError = lost
            # An agent that ends while its job lives on has met a fault of the installation, such as a bad config.
            if agent.lost and not keeper.lost and not self.stopping.is_set():
                cure = f"mend that on the node, or set python under [sweep] if {argv[0]} is the wrong one"
                error = AgentError(node, Obstacle(agent.remarks, cure))
            raise keeper.explain(keeper.job) or error from None
        return agent

    def reserve(self, stack: ExitStack, nodes: Sequence[str], seconds: float = 0) -> str:
        name = f"{self.name}.{next(self._serials)}"
        if seconds:  # it may be hours
            stack.enter_context(jobs.deleted_if_killed(self.slurm.commands, name))
        stack.callback(delete_reservation, self.slurm, name)
        seconds = (seconds or self.rules.job_time) + _EPILOG_SECONDS + self.rules.start_wait
        jobs.reserve(self.slurm.commands, name, nodes, seconds)
        return name

    def _require_empty(self, nodes: Sequence[str]) -> None:
        states = self.nodes()
        if taken := [node for node in nodes if node not in states or states[node].base != "idle"]:
            raise Unavailable(f"{fold(taken)} is no longer idle")

    def _submission(self, lease: Lease) -> Submission:
        return _granted(self._admission.for_nodes([lease.node], lease.may_reserve))

    def _occupy(self, lease: Lease, submission: Submission) -> None:
        rules, fence = self.rules, lease.fence
        if fence:
            longest = MOST_PARTNERS * (rules.job_time + rules.partner_wait)
            with fence.opened():
                keeper = self._start_job(lease.job, submission.inside(fence.name), rules.start_wait, longest)
        else:
            if submission.needs_reservation:
                # Once the node is reserved and still empty, there is nobody to preempt.
                submission = submission.inside(self.reserve(lease.job, [lease.node]))
                self._require_empty([lease.node])
            keeper = self._start_job(lease.job, submission, rules.start_wait)
        lease.agent = self._start_agent(lease.job, keeper, lease.node)

    def _lock(self, lease: Lease, seconds: float = 0) -> None:
        if not wait_until(lambda: self.locks.take(lease.node), seconds):
            raise Unavailable("another sweep is testing it")
        lease.cleanup.callback(self.locks.release, lease.node)

    @contextmanager
    def _taking(self, lease: Lease) -> Iterator[Lease]:
        try:
            yield lease
        except BaseException:
            self.give_back(lease)
            raise

    def take_idle(self, node: str, may_reserve: bool = True) -> Lease:
        with self._taking(Lease(node, may_reserve=may_reserve)) as lease:
            self._lock(lease)
            if why := self.obstacles([node], not_idle).get(node):
                raise Unavailable(why)
            self._occupy(lease, self._submission(lease))
            return lease.equip(self.rules.tools)

    def take_next_free(self, nodes: Collection[str]) -> Lease:
        submission = _granted(self._admission.for_any(nodes))
        with self._taking(Lease("a partner")) as lease:
            keeper = self._start_job(lease.job, submission, self.rules.partner_wait)
            lease.node = keeper.name
            self._lock(lease, seconds=5)  # the sweep whose job has just left it is about to let go
            lease.agent = self._start_agent(lease.job, keeper, lease.node)
            return lease.equip(self.rules.tools)

    def take_drained(self, state: NodeState, check: str) -> Lease:
        node, name = state.name, markers.fence_name(check, state.name)
        fence = Fence(self.slurm, self.nodes, self.history, node, name, state.reason or "")
        with self._taking(Lease(node, fence)) as lease:
            self._lock(lease)
            if why := self.obstacles([node], partial(not_as_planned, state)).get(node):
                raise Unavailable(why)
            submission = self._submission(lease)
            lease.cleanup.callback(fence.remove)
            fence.erect()
            self._occupy(lease, submission)
            return lease.equip(self.rules.tools)

    def _launch(self, job: str, tasks: Sequence[Task], seconds: float) -> Outcome:
        options = jobs.step_options(job, [task.host.name for task in tasks], self.rules.mpi)
        argv = jobs.one_each({task.host.name: task.argv for task in tasks})
        status, output = Srun(self.slurm.commands, [*options, "--kill-on-bad-exit=1"], argv).output(seconds)
        return Outcome(EXPIRED if status is None else status, output)

    def start_shared(
        self, stack: ExitStack, nodes: Sequence[str], seconds: float, window: Window
    ) -> SharedJob:
        submission = _granted(self._admission.for_nodes(nodes, may_reserve=True))
        submission = submission.inside(self.reserve(stack, nodes, seconds + _PROLOG_SECONDS))
        self._require_empty(nodes)
        ends = time.monotonic() + min(seconds, submission.terms.longest)
        with window():
            # A node that dies under load must not end the others' test.
            keeper = self._start_job(
                stack, submission, self.rules.start_wait, seconds, *jobs.OUTLIVING_A_NODE
            )
        return SharedJob(
            lambda lease: self._start_agent(lease.job, keeper, lease.node),
            partial(self._launch, keeper.job),
            ends,
            submission.where,
            min(self._admission.machines[node].cpus for node in nodes),
        )

    @contextmanager
    def in_one_job(self, leases: Sequence[Lease], staying: Collection[Lease]) -> Iterator[Launcher]:
        """A reservation bridges the gap only where it must, since each aborts a backfill cycle."""
        if leases[0].launch:
            yield leases[0].launch
            return
        nodes, fences = [lease.node for lease in leases], [lease.fence for lease in leases if lease.fence]
        submission = _granted(self._admission.for_nodes(nodes, all(lease.may_reserve for lease in leases)))
        try:
            with ExitStack() as stack:
                if fences or staying or submission.needs_reservation:
                    submission = submission.inside(self.reserve(stack, nodes))
                for lease in leases:
                    lease.job.close()
                self._require_empty(nodes)
                with ExitStack() as windows:
                    for fence in fences:
                        windows.enter_context(fence.opened())
                    keeper = self._start_job(stack, submission, self.rules.start_wait)
                for lease in leases:
                    lease.attach(self._start_agent(stack, keeper, lease.node))
                yield partial(self._launch, keeper.job)
        finally:
            for lease in staying:
                if lease.agent.lost and not self.stopping.is_set():
                    self._occupy(lease, self._submission(lease))
                    lease.attach(lease.agent)
