"""Gets nodes from Slurm for a test, each under a lock and in a job of its own, and gives them back."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gate.config.sweep import SweepSettings
from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.policy import markers
from gate.policy.ownership import hands_off
from gate.scheduler import jobs
from gate.scheduler.jobs import Srun
from gate.scheduler.slurm import Slurm
from gate.store.fleet.sweeps import History
from gate.sweep import plan
from gate.sweep.admission import Admission, Ticket
from gate.sweep.fates import Fates
from gate.sweep.fence import Fence, delete_reservation
from gate.sweep.leftovers import new_name
from gate.sweep.locks import Locks
from gate.sweep.look import Look
from gate.sweep.probes.host import Outcome
from gate.sweep.probes.nccl_tests import Launcher, Task
from gate.sweep.probes.station import Station, survey
from gate.sweep.remote import HOLDER, TAKES_ERRORS, Agent, AgentLost, Explain
from gate.sweep.terms import Obstacle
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


class Refused(Unavailable):
    """A setting of the site keeps the sweep's job out. The text names it, and how to lift it."""


def _unavailable(cause: Obstacle | str | None) -> Unavailable | None:
    if isinstance(cause, Obstacle):
        return Refused(str(cause))
    return Unavailable(cause) if cause else None


def _granted(answer: Ticket | Obstacle) -> Ticket:
    if isinstance(answer, Obstacle):
        raise Refused(str(answer))
    return answer


class Seat:
    """A node in the sweep's hands."""

    agent: Agent
    look: Look
    station: Station

    def __init__(self, node: str, fence: Fence | None = None, may_reserve: bool = True) -> None:
        self.node, self.fence, self.may_reserve = node, fence, may_reserve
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
        self.notes: list[str] = []  # what was left out
        self.stopping = threading.Event()
        self._reservations = Fresh(slurm.reservations)
        self._jobs = Fresh(partial(jobs.sweep_jobs, slurm.commands))
        self._admission = Admission(slurm, rules, self.nodes)
        self._fates = Fates(slurm.commands, self.name)
        self._addresses = {node: machine.address for node, machine in self._admission.machines.items()}
        self._numbers = {node: number for number, node in enumerate(sorted(self._addresses))}
        self._agents: set[Agent] = set()
        self._serials = itertools.count(1)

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

    def _start(
        self, stack: ExitStack, options: Sequence[str], argv: Sequence[str], explain: Explain
    ) -> Agent:
        if self.stopping.is_set():
            raise Unavailable("the sweep was stopped")
        agent = Agent(Srun(self.slurm.commands, options, argv), explain)
        self._agents.add(agent)
        stack.callback(self._end, agent, argv is HOLDER)
        if self.stopping.is_set():
            agent.hang_up()
        return agent

    def _start_job(self, stack: ExitStack, ticket: Ticket, wait: float, at_most: float = 0) -> Agent:
        seconds, longest = self.rules.job_time, ticket.terms.longest
        at_most = at_most or seconds
        options = jobs.job_options(
            self.name, ticket.where, min(seconds, longest), min(at_most, longest), wait
        )
        options += self._admission.wishes.options
        holder = self._start(
            stack,
            options,
            HOLDER,
            lambda job: _unavailable(self._fates.why_ended(job, ticket.terms, at_most)),
        )
        if refused := _unavailable(self._fates.watch(holder, ticket)):
            raise refused
        try:
            holder.arrive(wait + _PROLOG_SECONDS, self._addresses)
        except AgentLost as lost:
            self._admission.forget()
            cause = (
                "the sweep was stopped"
                if self.stopping.is_set()
                else self._fates.why_absent(holder, ticket, lost)
            )
            raise _unavailable(cause) or lost from None
        self._fates.note_start(holder.job)
        return holder

    def _start_agent(self, stack: ExitStack, holder: Agent, node: str) -> Agent:
        argv = [self.rules.python or sys.executable, "-m", _AGENT, TAKES_ERRORS]
        agent = self._start(stack, jobs.step_options(holder.job, [node]), argv, holder.explain)
        try:
            agent.arrive(_PROLOG_SECONDS, self._addresses)
        except AgentLost as lost:
            raise holder.explain(holder.job) or lost from None
        return agent

    def _reserve(self, stack: ExitStack, nodes: Sequence[str]) -> str:
        """For the time of one job."""
        name = f"{self.name}.{next(self._serials)}"
        stack.callback(delete_reservation, self.slurm, name)
        jobs.reserve(
            self.slurm.commands, name, nodes, self.rules.job_time + _EPILOG_SECONDS + self.rules.start_wait
        )
        return name

    def _require_empty(self, nodes: Sequence[str]) -> None:
        states = self.nodes()
        if taken := [node for node in nodes if node not in states or states[node].base != "idle"]:
            raise Unavailable(f"{jobs.fold(taken)} is no longer idle")

    def _ticket(self, seat: Seat) -> Ticket:
        return _granted(self._admission.for_nodes([seat.node], seat.may_reserve))

    def _occupy(self, seat: Seat, ticket: Ticket) -> None:
        rules, fence = self.rules, seat.fence
        if fence:
            longest = MOST_PARTNERS * (rules.job_time + rules.partner_wait)
            with fence.opened():
                holder = self._start_job(seat.job, ticket.inside(fence.name), rules.start_wait, longest)
        else:
            if ticket.needs_reservation:
                # Once the node is reserved and still empty, there is nobody to preempt.
                ticket = ticket.inside(self._reserve(seat.job, [seat.node]))
                self._require_empty([seat.node])
            holder = self._start_job(seat.job, ticket, rules.start_wait)
        seat.agent = self._start_agent(seat.job, holder, seat.node)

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

    def take_idle(self, node: str, may_reserve: bool = True) -> Seat:
        with self._taking(Seat(node, may_reserve=may_reserve)) as seat:
            self._lock(seat)
            if why := self.obstacles([node], plan.not_idle).get(node):
                raise Unavailable(why)
            self._occupy(seat, self._ticket(seat))
            return self._equip(seat)

    def take_next_free(self, nodes: Collection[str]) -> Seat:
        """Queues a job for whichever of these busy nodes the scheduler can spare first."""
        ticket = _granted(self._admission.for_any(nodes))
        with self._taking(Seat("a partner")) as seat:
            holder = self._start_job(seat.job, ticket, self.rules.partner_wait)
            seat.node = holder.name
            self._lock(seat, seconds=5)  # the sweep whose job has just left it is about to let go
            seat.agent = self._start_agent(seat.job, holder, seat.node)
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
            ticket = self._ticket(seat)
            seat.cleanup.callback(fence.remove)
            fence.erect()
            self._occupy(seat, ticket)
            return self._equip(seat)

    def _launch(self, job: str, tasks: Sequence[Task], seconds: float) -> Outcome:
        options = jobs.step_options(job, [task.host.name for task in tasks], self.rules.mpi)
        argv = jobs.one_each({task.host.name: task.argv for task in tasks})
        status, output = Srun(self.slurm.commands, [*options, "--kill-on-bad-exit=1"], argv).output(seconds)
        return Outcome(_EXPIRED if status is None else status, output)

    @contextmanager
    def in_one_job(self, seats: Sequence[Seat], staying: Collection[Seat]) -> Iterator[Launcher]:
        """MPI cannot span two jobs, so the seats move into one.

        Afterwards those that are staying have a job of their own again, and the others none. A reservation
        bridges the gap only where it must, since each one aborts the scheduler's backfill cycle.
        """
        nodes, fences = [seat.node for seat in seats], [seat.fence for seat in seats if seat.fence]
        ticket = _granted(self._admission.for_nodes(nodes, all(seat.may_reserve for seat in seats)))
        try:
            with ExitStack() as stack:
                if fences or staying or ticket.needs_reservation:
                    ticket = ticket.inside(self._reserve(stack, nodes))
                for seat in seats:
                    seat.job.close()
                self._require_empty(nodes)
                with ExitStack() as windows:
                    for fence in fences:
                        windows.enter_context(fence.opened())
                    holder = self._start_job(stack, ticket, self.rules.start_wait)
                for seat in seats:
                    self._seat_agent(seat, self._start_agent(stack, holder, seat.node))
                yield partial(self._launch, holder.job)
        finally:
            for seat in staying:
                if seat.agent.lost and not self.stopping.is_set():
                    self._occupy(seat, self._ticket(seat))
                    self._seat_agent(seat, seat.agent)

    @staticmethod
    def _seat_agent(seat: Seat, agent: Agent) -> None:
        seat.agent, seat.station = agent, seat.station._replace(host=agent)
