"""Runs rounds of all-reduce on groups of an allocation's nodes."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from gate.blame.scale.records import AllReduce, Measured
from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.probes import nccl_groups, nccl_tests
from gate.probes.nccl_tests import Member, Settings
from gate.scheduler import jobs
from gate.testbed.allocation import Allocation
from gate.testbed.protocol import Lease
from gate.testbed.threads import each

_BROKEN = (Status.MISSING, Status.CRASHED, Status.UNPROVEN)


class GroupRunner:
    """Each run is a step of the allocation's job. nodes are all that the search has."""

    def __init__(
        self, allocation: Allocation, nodes: Sequence[str], rails: Sequence[str], deadline: float
    ) -> None:
        self.allocation, self.testbed, self.rails = allocation, allocation.testbed, rails
        self._settings = nccl_groups.SETTINGS._replace(seconds=deadline)
        self._rounds = 0
        self._tool_runs = False
        self._in_every_run = set(nodes if len(nodes) > 2 else ())  # of two nodes, neither can sit out
        self.doubt: str | None = None  # the first that a log has left about a figure

    def _work(self, run: AllReduce) -> tuple[list[Member], Settings]:
        rails = self.rails if run.rail is None else [run.rail]
        leases = [self.allocation.leases[node] for node in run.nodes]
        members = [Member(lease.toolkit, list(map(lease.reading.end, rails))) for lease in leases]
        return members, self._settings._replace(variables=run.variables)

    def _run(self, run: AllReduce) -> nccl_groups.GroupResult:
        members, settings = self._work(run)
        result = nccl_groups.all_reduce(members, self.allocation.launch, settings)
        if not result.busbw:
            # This raises if the job has ended, which says nothing about the nodes.
            each(Lease.link_speeds, [self.allocation.leases[node] for node in run.nodes], at_once=32)
        elif result.detail:
            self.doubt = self.doubt or result.detail
        return result

    def measure(self, runs: Sequence[AllReduce]) -> list[Measured]:
        self._rounds += 1
        self.testbed.tell(f"all-reduce, round {self._rounds}: {len(runs)} x {len(runs[0].nodes)} nodes")
        results = each(self._run, runs)
        if self.testbed.stopping.is_set():
            raise GateError("it was interrupted")
        self._tool_runs |= any(result.busbw or result.status not in _BROKEN for result in results)
        self._in_every_run.intersection_update(*(run.nodes for run in runs))
        if not (self._tool_runs or self._in_every_run):  # else one node may be all that is broken
            raise GateError(f"{nccl_tests.TOOL} ran on no pair: {results[0].detail}; see also [sweep] mpi")
        return [Measured(run, r.busbw, "" if r.busbw else r.detail) for run, r in zip(runs, results)]

    def srun_line(self, run: AllReduce) -> str:
        """A job of its own for that run, once the nodes have been given back."""
        members, settings = self._work(run)
        commands = {each.toolkit.host.name: nccl_tests.command(each, settings, log=False) for each in members}
        where, cpus = self.allocation.placement(run.nodes), self.allocation.cpus(run.nodes)
        options = jobs.mpi_job_options(where, cpus, settings.seconds, self.testbed.rules.mpi)
        return shlex.join(["srun", *options, *self.testbed.rules.job_options, *jobs.one_each(commands)])
