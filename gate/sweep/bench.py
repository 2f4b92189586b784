"""Gets nodes from Slurm for a test, each under a lock and in a job of its own, and gives them back."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gate.config.sweep import SweepSettings
from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.policy import markers
from gate.policy.ownership import hands_off
from gate.scheduler import jobs
from gate.scheduler.jobs import Placement, Srun
from gate.scheduler.slurm import Slurm
from gate.sweep import plan
from gate.sweep.fence import Fence, delete_reservation
from gate.sweep.history import History
from gate.sweep.leftovers import new_name
from gate.sweep.locks import Locks
from gate.sweep.look import Look
from gate.sweep.probes.host import Outcome
from gate.sweep.probes.nccl_tests import Launcher, Task
from gate.sweep.probes.station import Station, survey
from gate.sweep.remote import HOLDER, Agent
from gate.sweep.threads import Fresh, wait_until

# A fenced node's job lasts through the tests with this many partners.
MOST_PARTNERS = 5
# The site's prologs run between a job's start and its agent's first word.
_PROLOG_SECONDS = 300
_EPILOG_SECONDS = 120
_PING_SECONDS = 5
# Each node listens on ports of its own, since several slurmd can share a host.
_PORTS_A_NODE, _PORT_BLOCKS = 32, 256
_EXPIRED = 124
_AGENT = "gate.sweep.agent"


class Unavailable(GateError):
    """The node cannot be had now, which says nothing about its health."""


class Seat:
    """A node in the sweep's hands."""

    agent: Agent
    look: Look
    station: Station

    def __init__(self, node: str, fence: Fence | None = None) -> None:
        self.node, self.fence = node, fence
        self.cleanup = ExitStack()
        self.job = ExitStack()  # ends its agent

    def examine(self) -> Look:
        self.look = Look(self.agent.call("look"))
        return self.look


class Bench:
    def __init__(
        self, slurm: Slurm, rules: SweepSettings, history: History, locks: Locks, tell: Callable[[str], None]
    ) -> None:
        self.slurm, self.rules, self.history, self.locks, self.tell = slurm, rules, history, locks, tell
        self.name = new_name(history.path)
        locks.take(self.name)
        self.nodes = Fresh(slurm.nodes)
        self.problems: list[str] = []  # what could not be given back
        self.stopping = threading.Event()
        self._reservations = Fresh(slurm.reservations)
        self._jobs = Fresh(partial(jobs.sweep_jobs, slurm.commands))
        self._machines = jobs.machines(slurm.commands)
        self._addresses = {node: machine.address for node, machine in self._machines.items()}
        self._numbers = {node: number for number, node in enumerate(sorted(self._addresses))}
        self._agents: set[Agent] = set()
        self._pairs = itertools.count(1)

    def base_port(self, node: str) -> int:
        return self.rules.base_port + self._numbers.get(node, 0) % _PORT_BLOCKS * _PORTS_A_NODE

    def obstacles(
        self, nodes: Collection[str], obstacle: Callable[[NodeState], str | None]
    ) -> dict[str, str]:
        """Why each of these nodes that cannot be had now cannot."""
        reserved = plan.reserved(self._reservations(), time.time() + self.rules.job_time)
        states = self.nodes()
        found = {
            node: obstacle(states[node]) or reserved.get(node) if node in states else "unknown"
            for node in nodes
        }
        return {node: why for node, why in found.items() if why}

    def idle(self, nodes: Sequence[str]) -> list[str]:
        obstacles = self.obstacles(nodes, plan.not_idle)
        return [node for node in nodes if node not in obstacles]

    def wait_for_pings(self, nodes: Collection[str]) -> None:
        """After an undrain, Slurm shows a node as not responding until it has pinged it."""

        def answered() -> bool:
            states = (state for node, state in self.nodes().items() if node in nodes)
            return not any("not_responding" in state.flags and not hands_off(state) for state in states)

        wait_until(answered, _PING_SECONDS)

    def stop(self) -> None:
        """Ends every job, so that all threads soon give their nodes back."""
        self.stopping.set()
        for agent in list(self._agents):
            agent.hang_up()

    def _end(self, agent: Agent, whole_job: bool) -> None:
        agent.end()
        self._agents.discard(agent)
        if whole_job and agent.job:
            wait_until(lambda: all(job.id != agent.job for job in self._jobs()), _EPILOG_SECONDS)

    def _start(self, stack: ExitStack, options: Sequence[str], argv: Sequence[str], wait: float = 0) -> Agent:
        if self.stopping.is_set():
            raise Unavailable("the sweep was stopped")
        agent = Agent(Srun(self.slurm.commands, options, argv))
        self._agents.add(agent)
        stack.callback(self._end, agent, argv is HOLDER)
        if self.stopping.is_set():
            agent.hang_up()
        agent.arrive(wait + _PROLOG_SECONDS, self._addresses)
        return agent

    def _start_job(self, stack: ExitStack, where: Placement, wait: float, at_most: float = 0) -> Agent:
        options = jobs.job_options(
            self.name, where, self.rules.job_time, at_most or self.rules.job_time, wait
        )
        return self._start(stack, [*options, *self.rules.job_options], HOLDER, wait)

    def _start_agent(self, stack: ExitStack, job: str, node: str) -> Agent:
        argv = [self.rules.python or sys.executable, "-m", _AGENT]
        return self._start(stack, jobs.step_options(job, [node]), argv)

    def _gpus(self, nodes: Iterable[str]) -> int:
        return min((self._machines[node].gpus for node in nodes if node in self._machines), default=0)

    def _occupy(self, seat: Seat) -> None:
        rules, fence, nodes = self.rules, seat.fence, [seat.node]
        where = Placement(self.nodes()[seat.node].partitions, nodes, gpus=self._gpus(nodes))
        if fence:
            longest = MOST_PARTNERS * (rules.job_time + rules.partner_wait)
            with fence.opened():
                holder = self._start_job(
                    seat.job, where._replace(reservation=fence.name), rules.start_wait, longest
                )
        else:
            holder = self._start_job(seat.job, where, rules.start_wait)
        seat.agent = self._start_agent(seat.job, holder.job, seat.node)

    def _equip(self, seat: Seat) -> Seat:
        gpus = [str(gpu.address) for gpu in seat.examine().profile.gpus]
        seat.station = survey(seat.agent, self.rules.tools, gpus)
        return seat

    def _lock(self, seat: Seat, seconds: float = 0) -> None:
        if not wait_until(lambda: self.locks.take(seat.node), seconds):
            raise Unavailable("another sweep is testing it")
        seat.cleanup.callback(self.locks.release, seat.node)

    @contextmanager
    def _taking(self, seat: Seat) -> Iterator[Seat]:
        try:
            yield seat
        except BaseException:
            self.give_back(seat)
            raise

    def give_back(self, seat: Seat) -> None:
        """What cannot be undone now is the next sweep's to clear away."""
        try:
            with seat.cleanup:
                seat.job.close()
        except GateError as error:
            self.problems.append(f"{seat.node}: {error}")

    def take_idle(self, node: str) -> Seat:
        with self._taking(Seat(node)) as seat:
            self._lock(seat)
            if why := self.obstacles([node], plan.not_idle).get(node):
                raise Unavailable(why)
            self._occupy(seat)
            return self._equip(seat)

    def take_next_free(self, nodes: Collection[str]) -> Seat:
        """Queues a job for whichever of these busy nodes the scheduler can spare first."""
        states, wait = self.nodes(), self.rules.partner_wait
        partitions = sorted({partition for node in nodes for partition in states[node].partitions})
        where = Placement(partitions, excluded=list(states.keys() - set(nodes)), gpus=self._gpus(nodes))
        with self._taking(Seat("a partner")) as seat:
            holder = self._start_job(seat.job, where, wait)
            seat.node = holder.name
            self._lock(seat, seconds=5)  # the sweep whose job has just left it is about to let go
            seat.agent = self._start_agent(seat.job, holder.job, seat.node)
            return self._equip(seat)

    def take_drained(self, state: NodeState, check: str) -> Seat:
        node = state.name
        fence = Fence(
            self.slurm, self.nodes, self.history, node, markers.fence_name(check, node), state.reason or ""
        )
        with self._taking(Seat(node, fence)) as seat:
            self._lock(seat)
            if why := self.obstacles([node], partial(plan.not_as_planned, state)).get(node):
                raise Unavailable(why)
            seat.cleanup.callback(fence.remove)
            fence.erect()
            self._occupy(seat)
            return self._equip(seat)

    def _launch(self, job: str, tasks: Sequence[Task], seconds: float) -> Outcome:
        options = jobs.step_options(job, [task.host.name for task in tasks], self.rules.mpi)
        argv = jobs.one_each({task.host.name: task.argv for task in tasks})
        status, output = Srun(self.slurm.commands, [*options, "--kill-on-bad-exit=1"], argv).output(seconds)
        return Outcome(_EXPIRED if status is None else status, output)

    @contextmanager
    def in_one_job(self, seats: Sequence[Seat], staying: Collection[Seat]) -> Iterator[Launcher]:
        """MPI cannot span two jobs, so the seats move into one, under a reservation that bridges the gap.

        Afterwards those that are staying have a job of their own again, and the others none.
        """
        nodes, name = [seat.node for seat in seats], f"{self.name}.{next(self._pairs)}"
        states, wait = self.nodes(), self.rules.start_wait
        shared = [each for each in states[nodes[0]].partitions if each in states[nodes[1]].partitions]
        if not shared:
            raise Unavailable(f"{' and '.join(nodes)} share no partition")
        try:
            with ExitStack() as stack:
                stack.callback(delete_reservation, self.slurm, name)
                jobs.reserve(self.slurm.commands, name, nodes, self.rules.job_time + _EPILOG_SECONDS + wait)
                for seat in seats:
                    seat.job.close()
                where = Placement(shared, nodes, reservation=name, gpus=self._gpus(nodes))
                with ExitStack() as windows:
                    for fence in filter(None, (seat.fence for seat in seats)):
                        windows.enter_context(fence.opened())
                    job = self._start_job(stack, where, wait).job
                for seat in seats:
                    self._seat_agent(seat, self._start_agent(stack, job, seat.node))
                yield partial(self._launch, job)
        finally:
            for seat in staying:
                if seat.agent.lost and not self.stopping.is_set():
                    self._occupy(seat)
                    self._seat_agent(seat, seat.agent)

    @staticmethod
    def _seat_agent(seat: Seat, agent: Agent) -> None:
        seat.agent, seat.station = agent, seat.station._replace(host=agent)
