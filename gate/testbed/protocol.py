"""What the workflows ask of a testbed. SlurmTestbed is the real one."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple, Protocol

from gate.model.cluster import NodeState, Reservation
from gate.model.errors import GateError
from gate.model.sweep import SweepSettings
from gate.policy.ownership import hands_off
from gate.policy.proof import FaultToProve
from gate.probes.host import Launcher
from gate.probes.reading import NodeReading, open_fault
from gate.probes.registry import find_tools
from gate.probes.toolkit import Toolkit
from gate.scheduler.jobs import Placement
from gate.scheduler.slurm import Slurm
from gate.store.fleet.sweeps import History
from gate.testbed.availability import in_reservation, not_idle, reservation_of
from gate.testbed.fence import Fence
from gate.testbed.locks import Locks
from gate.testbed.remote import Agent
from gate.testbed.threads import SharedReading, wait_until

# A fenced node's job lasts through the tests with this many partners.
MOST_PARTNERS = 5
_PING_SECONDS = 5


class Unavailable(GateError):
    """The node cannot be had now, which says nothing about its health."""


class Refused(Unavailable):
    """A setting or a cable of the site keeps the sweep from the node. The text names it, and how to lift it."""


class Lease:
    """A node that the sweep has taken for a test, until it is given back."""

    agent: Agent
    reading: NodeReading
    toolkit: Toolkit
    launch: Launcher | None = None  # for a node of an allocation, which needs no other job for MPI

    def __init__(self, node: str, fence: Fence | None = None, may_reserve: bool = True) -> None:
        self.node, self.fence, self.may_reserve = node, fence, may_reserve
        self.cleanup = ExitStack()
        self.job = ExitStack()  # ends its agent

    def examine(self) -> NodeReading:
        self.reading = NodeReading(self.agent.call("look"))
        return self.reading

    def equip(self, tool_paths: Mapping[str, str]) -> Lease:
        """Reads the node and finds its tools, once it has an agent."""
        gpus = [str(gpu.address) for gpu in self.examine().profile.gpus]
        self.toolkit = find_tools(self.agent, tool_paths, gpus)
        return self

    def attach(self, agent: Agent) -> None:
        """Goes on with the agent of another job."""
        self.agent, self.toolkit = agent, self.toolkit._replace(host=agent)

    def link_speeds(self) -> Mapping[str, float | None]:
        return dict(self.agent.call("speeds"))

    def close_faults(self) -> list[FaultToProve]:
        """Closes the faults of the last reading in the node's ledger, unless new ones have come. Returns those."""
        proven = [fault.occurrence for fault in self.reading.faults]
        return list(map(open_fault, self.agent.call("close", proven)))


class SharedJob(NamedTuple):
    """One job on several nodes."""

    start_agent: Callable[[Lease], Agent]  # which the lease's job stack ends
    launch: Launcher  # on any of them
    ends: float  # by time.monotonic()
    where: Placement = Placement(())
    cpus: int = 1  # that Slurm counts on each node, at least


# Drained nodes can take a job while this is entered.
Window = Callable[[], AbstractContextManager[None]]


class Testbed(Protocol):
    """Any thread may use it. The methods that take a node raise Unavailable if it cannot be had."""

    slurm: Slurm
    rules: SweepSettings
    history: History
    locks: Locks
    tell: Callable[[str], None]  # shows progress
    nodes: SharedReading[dict[str, NodeState]]
    reservations: SharedReading[list[Reservation]]
    problems: list[str]  # what could not be given back
    notes: list[str]  # what was left out
    stopping: threading.Event

    def take_idle(self, node: str, may_reserve: bool = True) -> Lease: ...

    def take_drained(self, state: NodeState, check: str) -> Lease:
        """Takes it behind a fence that is named after the check."""

    def take_next_free(self, nodes: Collection[str]) -> Lease:
        """Queues a job for whichever of these busy nodes the scheduler can spare first."""

    def in_one_job(
        self, leases: Sequence[Lease], staying: Collection[Lease]
    ) -> AbstractContextManager[Launcher]:
        """Moves the nodes into one job, as MPI needs. Afterwards only those that are staying have a job."""

    def reserve(self, stack: ExitStack, nodes: Sequence[str], seconds: float = 0) -> str:
        """Keeps other jobs off the nodes until the stack ends, for one job's time at most. Returns the name."""

    def start_shared(
        self, stack: ExitStack, nodes: Sequence[str], seconds: float, window: Window
    ) -> SharedJob:
        """Reserves the nodes and starts one job on them, until the stack ends. Workflows use allocate()."""

    def base_port(self, node: str) -> int:
        """The first of the TCP ports on which tools listen there."""

    def stop(self) -> None:
        """Ends every job, so that all threads soon give their nodes back."""

    def give_back(self, lease: Lease) -> None:
        """Ends its job, and removes its fence and lock. What fails is left to the next sweep."""
        try:
            with lease.cleanup:
                lease.job.close()
        except GateError as error:
            self.problems.append(f"{lease.node}: {error}")

    def obstacles(
        self, nodes: Collection[str], obstacle: Callable[[NodeState], str | None]
    ) -> dict[str, str]:
        """Why each of these nodes that cannot be had now cannot."""
        reserved = reservation_of(self.reservations(), time.time() + self.rules.job_time)
        states = self.nodes()

        def why_not(node: str) -> str | None:
            return obstacle(states[node]) or in_reservation(reserved.get(node))

        return {node: why for node in nodes if (why := why_not(node) if node in states else "unknown")}

    def idle(self, nodes: Sequence[str]) -> list[str]:
        obstacles = self.obstacles(nodes, not_idle)
        return [node for node in nodes if node not in obstacles]

    def wait_for_pings(self, nodes: Collection[str]) -> None:
        """Waits until Slurm has pinged them: after an undrain it shows a node as not responding."""

        def answered() -> bool:
            states = (state for node, state in self.nodes().items() if node in nodes)
            return not any("not_responding" in state.flags and not hands_off(state) for state in states)

        wait_until(answered, _PING_SECONDS)
