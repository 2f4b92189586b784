"""Takes a set of nodes as it finds them, for as long as a workflow needs them, and gives them back as they were.

Their job runs in a reservation of the gate's own, on top of the admin's, which is never changed. A drained node is
fenced only until the job has started and its drain is back, so a run that is killed later leaves nothing.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from gate.model.cluster import NodeState, Reservation
from gate.model.errors import GateError
from gate.model.nodeset import unfold
from gate.policy import markers
from gate.policy.ownership import in_slurms_words, our_reason
from gate.probes.host import Outcome, Task
from gate.scheduler import jobs
from gate.testbed.availability import in_reservation, not_empty, not_idle, reservation_of
from gate.testbed.fence import BY_A_PERSON, Fence
from gate.testbed.protocol import Lease, Refused, SharedJob, Testbed, Unavailable
from gate.testbed.reclaim import reclaim
from gate.testbed.threads import each, wait_until

# Those of a node that a reservation keeps free, whatever the scheduler plans for after it.
_RESERVED = ("reserved", "maintenance", "planned")
_FLAGS_SECONDS = 8


def named_reservation(reservations: Sequence[Reservation], name: str) -> Reservation:
    if name.startswith("gate-"):
        raise GateError(f"reservation {name} is the gate's own")
    for reservation in reservations:
        if reservation.name == name:
            return reservation
    raise GateError(f"Slurm has no reservation {name}")


class Allocation:
    """leases are the nodes that were had, in the order given, and missing says why each other one was not.

    They are in one job, unless Slurm refuses that. Then each has a job of its own, and apart says why.
    """

    def __init__(self, testbed: Testbed, seconds: float, bridge: str | None = None) -> None:
        self.testbed, self.seconds, self._bridge = testbed, seconds, bridge
        self.steps = 0  # roughly how many it has launched
        self.leases: dict[str, Lease] = {}
        self.missing: dict[str, GateError] = {}
        self.found: dict[str, NodeState] = {}
        self.apart: GateError | None = None
        self._jobs: dict[str, SharedJob] = {}
        self._stack = ExitStack()
        self._reservation: str | None = None
        self._reserved: set[str] = set()

    def launch(self, tasks: Sequence[Task], seconds: float) -> Outcome:
        """The Launcher for any of the nodes. Disjoint groups may run side by side. Raises Unavailable."""
        if self.apart and len(tasks) > 1:
            raise Refused(f"the nodes cannot have one job: {self.apart}")
        self.steps += 1
        return self._jobs[tasks[0].host.name].launch(tasks, seconds)

    def placement(self, nodes: Sequence[str]) -> jobs.Placement:
        """How a job of its own could ask for these nodes, once they have been given back."""
        reservation = self._reservation if self._reserved.issuperset(nodes) else None
        return self._jobs[nodes[0]].where._replace(
            nodes=nodes, excluded=(), segment=0, reservation=reservation
        )

    def cpus(self, nodes: Sequence[str]) -> int:
        """How many a task can have on each of these nodes."""
        return min(min(self._jobs[node].cpus, self.leases[node].toolkit.cpu_count) for node in nodes)

    def seconds_left(self) -> float:
        """Until Slurm ends the job, which a site's limit can make sooner than was asked for."""
        return min((self._jobs[node].ends for node in self.leases), default=0) - time.monotonic()

    def _passes_a_fence(self, given: Reservation) -> str | None:
        """Why its jobs could land on a node that is undrained for ours. No reservation stops those of a maintenance."""
        slurm, name = self.testbed.slurm, given.name
        if "maint" not in given.flags:
            return None
        if not slurm.is_for_root_alone(name):
            return (
                f"it is drained, and a user's job in maintenance {name} could start while it is undrained for the "
                f"test. Resume it, or run: scontrol update ReservationName={name} Flags-=MAINT"
            )
        if jobs.waiting_in(slurm.commands, name):
            return f"a job waits in reservation {name}, and could start while the node is undrained"
        return None

    def _obstacles(self, nodes: Sequence[str], name: str | None) -> dict[str, str]:
        reservations, self.found = self.testbed.reservations(), self.testbed.nodes()
        given = named_reservation(reservations, name) if name else None
        self._reservation, self._reserved = name, set(unfold(given.nodes) if given else ())
        bridged = {node for each in reservations if each.name == self._bridge for node in unfold(each.nodes)}
        foreign = (each for each in reservations if each.name not in (name, self._bridge))
        others = reservation_of(foreign, time.time() + self.seconds)
        unfenced = given and self._passes_a_fence(given)

        def why_not(node: str) -> str | None:
            state = self.found[node]
            if (other := others.get(node)) and not (name or other.startswith("gate-")):
                return f"{in_reservation(other)}; --reservation {other} takes it"
            if node in self._reserved or node in bridged:
                state = state._replace(flags=tuple(flag for flag in state.flags if flag not in _RESERVED))
                if state.drained and unfenced and node in self._reserved:
                    return unfenced
            return in_reservation(other) or (not_empty if state.drained else not_idle)(state)

        return {node: why for node in nodes if (why := why_not(node) if node in self.found else "unknown")}

    def _lease(self, node: str) -> Lease:
        testbed, state, fence = self.testbed, self.found[node], None
        if state.drained:
            reason = our_reason(state)
            name = markers.fence_name(reason.check if reason else BY_A_PERSON, node)
            fence = Fence(testbed.slurm, testbed.nodes, testbed.history, node, name, state.reason or "")
        return Lease(node, fence)

    @contextmanager
    def _undrained(self, leases: Sequence[Lease]) -> Iterator[None]:
        def lift(lease: Lease) -> None:
            if lease.fence:
                lease.cleanup.callback(lease.fence.remove)
                lease.fence.erect()
                lease.fence.open()

        try:
            each(lift, leases)
            yield
        finally:
            each(Fence.shut, [lease.fence for lease in leases if lease.fence])

    def _join(self, job: SharedJob, lease: Lease) -> None:
        try:
            lease.agent, lease.launch = job.start_agent(lease), self.launch
            lease.equip(self.testbed.rules.tools)
            # Putting the drain back has changed its time, by which a later sweep would have known it.
            if lease.fence and in_slurms_words(self.found[lease.node]):
                reclaim(lease.fence, self.found[lease.node], lease.reading)
            lease.cleanup.close()
            lease.fence = None
            self.leases[lease.node], self._jobs[lease.node] = lease, job
        except GateError as error:
            self.missing[lease.node] = error
            self.testbed.give_back(lease)

    def _start(self, nodes: Sequence[str]) -> GateError | None:
        """Starts one job on them. Returns why it could not."""
        if self.testbed.stopping.is_set():
            return Unavailable("the sweep was stopped")
        leases = list(map(self._lease, nodes))
        try:
            with ExitStack() as stack:
                stack.callback(each, self.testbed.give_back, leases)  # their fences, once the job has gone
                job = self.testbed.start_shared(stack, nodes, self.seconds, partial(self._undrained, leases))
                stack.callback(each, lambda lease: lease.job.close(), leases)
                each(partial(self._join, job), leases)
                self._stack.push(stack.pop_all())
        except GateError as error:
            return error
        return None

    def _free(self, nodes: Sequence[str], reservation: str | None) -> list[str]:
        self.testbed.wait_for_pings(nodes)
        obstacles = self._obstacles(nodes, reservation)
        self.missing.update({node: Unavailable(why) for node, why in obstacles.items()})
        return [node for node in nodes if node not in obstacles]

    def take(self, nodes: Sequence[str], reservation: str | None) -> None:
        free, error = self._free(nodes, reservation), None
        if len(free) > 1:
            if not (error := self._start(free)):
                return
            alone = self._free(free, reservation)
        else:
            alone = free
        errors = each(lambda node: self._start([node]), alone)
        self.missing.update({node: why for node, why in zip(alone, errors) if why})
        good = [node for node in free if node in self.leases]
        if 1 < len(good) < len(free):
            # One node can keep a job from all the others, as with a site's prolog that fails there.
            self.give_back()
            self.take(good, reservation)
        elif len(good) > 1:
            self.apart = error

    def _flags_are_back(self) -> bool:
        """Deleting a reservation clears the flags that another gives its nodes, until Slurm next sets them."""
        reserved = [
            node for node in self._reserved & self._jobs.keys() if "reserved" in self.found[node].flags
        ]
        states = self.testbed.nodes() if reserved else {}
        return all("reserved" in states[node].flags for node in reserved if node in states)

    def give_back(self) -> None:
        self.leases = {}
        try:
            self._stack.close()
            wait_until(self._flags_are_back, _FLAGS_SECONDS)
        except GateError as error:
            self.testbed.problems.append(str(error))


def _lock(testbed: Testbed, node: str, ends: float) -> bool:
    while not testbed.locks.take(node):
        testbed.tell(f"{node}: waiting for another sweep's test of it")
        if time.monotonic() >= ends or testbed.stopping.wait(1):
            return False
    return True


@contextmanager
def allocate(
    testbed: Testbed, nodes: Sequence[str], reservation: str | None, seconds: float, bridge: str | None = None
) -> Iterator[Allocation]:
    """Takes those that are idle or drained, and in no reservation but the named one, for at most so long.

    bridge names a reservation of the testbed's own, which has kept them free since the last allocation.
    """
    allocation = Allocation(testbed, seconds, bridge)
    with ExitStack() as stack:
        # A patrol keeps a node for one pair's test. In one order, so that two admins cannot block each other.
        ends = time.monotonic() + testbed.rules.job_time
        for node in sorted(nodes):
            if _lock(testbed, node, ends):
                stack.callback(testbed.locks.release, node)
            else:
                allocation.missing[node] = Unavailable("another sweep is testing it")
        stack.callback(allocation.give_back)
        allocation.take([node for node in nodes if node not in allocation.missing], reservation)
        allocation.leases = {node: allocation.leases[node] for node in nodes if node in allocation.leases}
        yield allocation
