"""What every workflow needs before it takes a node: root, locks, a row in the history, and a clean slate."""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import TypeVar

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.scheduler.library import connect
from gate.store.fleet.drains import note_drains
from gate.store.fleet.sweeps import History
from gate.testbed.allocation import named_reservation
from gate.testbed.fence import recover
from gate.testbed.locks import Locks
from gate.testbed.protocol import Testbed
from gate.testbed.slurm import SlurmTestbed

T = TypeVar("T")


def require_known(nodes: Sequence[str], states: Mapping[str, NodeState]) -> None:
    if unknown := [node for node in nodes if node not in states]:
        raise GateError(f"Slurm has no node {fold(unknown)} in any partition")


@contextmanager
def open_testbed(
    setup: Setup,
    config: Config,
    kind: str,
    nodes: Sequence[str],
    tell: Callable[[str], None],
    reservation: str | None = None,
) -> Iterator[Testbed]:
    """Begins a row of this kind in the history, if Slurm knows the nodes and the reservation."""
    if os.geteuid():
        raise GateError("a sweep takes root: only root's job passes the prolog of a drained node")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each node in a test takes several descriptors
    path = config.database(setup.state_dir)
    with closing(Locks(path)) as locks:
        slurm = connect(config.defaults, dict(setup.given))
        require_known(nodes, slurm.nodes())
        if reservation is not None:
            named_reservation(slurm.reservations(), reservation)
        yield SlurmTestbed(slurm, config.sweep_settings, History(path, kind), locks, tell)


def carry_out(testbed: Testbed, work: Callable[[], T]) -> T:
    """Clears up after killed sweeps, and does the work in a thread, so that no signal cuts a fence's step in half.

    A KeyboardInterrupt ends all jobs and sets testbed.stopping. The work should then return what it has so far.
    """

    def run() -> T:
        testbed.tell("looking for what a killed sweep has left")
        cleared, problems = recover(testbed.slurm, testbed.nodes, testbed.history, testbed.locks)
        testbed.problems += problems
        if cleared:
            testbed.notes.append(f"cleared what a killed sweep had left: {', '.join(cleared)}")
        states = testbed.nodes()
        with testbed.history.database() as database:
            note_drains(database, states, time.time())  # before a fence gives a drain a new time
        return work()

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run)
        while not outcome.done():
            try:
                wait([outcome])
            except KeyboardInterrupt:
                testbed.tell("giving the nodes back")
                testbed.stop()
        return outcome.result()


def by_profile(config: Config, nodes: Sequence[str]) -> tuple[dict[str, list[str]], dict[str, str]]:
    """The nodes of each profile, and why each other node cannot be tested."""
    profiles: dict[str, list[str]] = {}
    strangers = {}
    for node in nodes:
        if profile := config.profile_for(node):
            profiles.setdefault(profile.name, []).append(node)
        else:
            strangers[node] = "the config puts it in no profile: add it to one, or learn one with gate init"
    return profiles, strangers
