"""Asks Slurm how the sweep's job can get onto nodes without harming another. It changes nothing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.model.nodeset import fold, unfold
from gate.model.sweep import SweepSettings
from gate.scheduler import jobs, partitions
from gate.scheduler.accounting import Accounting, accounting
from gate.scheduler.commands import SlurmError
from gate.scheduler.jobs import Machine, Placement
from gate.scheduler.partitions import Controller, Partition
from gate.scheduler.slurm import Slurm
from gate.testbed import terms
from gate.testbed.availability import not_available, reservation_of
from gate.testbed.terms import Obstacle, SlurmSettings, Terms
from gate.testbed.threads import SharedReading

_ACCOUNTING_SECONDS = 60
_SEGMENTS_SINCE = "24.05"
_OBSTACLES_SHOWN = 3

_States = Mapping[str, NodeState]


class Submission(NamedTuple):
    """How to submit a job that Slurm is expected to take."""

    where: Placement
    terms: Terms
    needs_reservation: Obstacle | None = None

    def inside(self, reservation: str) -> Submission:
        return self._replace(where=self.where._replace(reservation=reservation))


def _only_on(where: Placement, nodes: Collection[str], states: _States) -> Placement:
    members = {name for name, state in states.items() if where.partitions[0] in state.partitions}
    return where._replace(nodes=(), excluded=sorted(members.difference(nodes)))


def _together(obstacles: Sequence[Obstacle]) -> Obstacle:
    """Lifting one is enough."""
    whats = list(dict.fromkeys(each.what for each in obstacles))
    of_this_host = any(each.of_this_host for each in obstacles)
    return Obstacle(", and ".join(whats[:_OBSTACLES_SHOWN]), obstacles[0].fix, of_this_host)


def _foreign_host(partition: Partition) -> Obstacle | None:
    """The controller may know this host by another name, so this alone is no proof of a refusal."""
    host = os.uname().nodename.partition(".")[0]
    if not partition.alloc_nodes or host in unfold(partition.alloc_nodes):
        return None
    fix = f"scontrol update PartitionName={partition.name} AllocNodes={partition.alloc_nodes},{host}"
    what = f"partition {partition.name} has AllocNodes={partition.alloc_nodes}"
    return Obstacle(what, fix, of_this_host=True)


class Admission:
    """With rehearse, terms that the settings allow are also put to srun --test-only, which takes root."""

    def __init__(
        self, slurm: Slurm, rules: SweepSettings, nodes: Callable[[], _States], rehearse: bool = True
    ) -> None:
        self.slurm, self.rules, self.nodes, self.rehearse = slurm, rules, nodes, rehearse
        self.machines = jobs.machines(slurm.commands)
        self.choices = terms.choices_of(rules)
        self._settings = SharedReading(self._read_settings)
        self._accounting, self._accounting_read = Accounting(), float("-inf")
        self._accepted: set[tuple[str, ...]] = set()

    @cached_property
    def _controller(self) -> Controller:
        return partitions.controller(self.slurm.commands)

    def _read_settings(self) -> SlurmSettings:
        if self._controller.has_database and time.monotonic() - self._accounting_read > _ACCOUNTING_SECONDS:
            try:
                self._accounting = accounting(self.slurm.commands, self._controller.cluster)
            except SlurmError:  # jobs run without slurmdbd too
                self._accounting = Accounting()
            self._accounting_read = time.monotonic()
        return SlurmSettings(self._controller, partitions.partitions(self.slurm.commands), self._accounting)

    def _machine(self, nodes: Collection[str]) -> Machine:
        """What all of these nodes have."""
        machines = [self.machines.get(node, Machine(node, 0)) for node in nodes]
        others = {name: min(each.others.get(name, 0) for each in machines) for name in machines[0].others}
        return Machine(
            "",
            min(each.gpus for each in machines),
            {name: count for name, count in others.items() if count},
            min(each.cpus for each in machines),
            min(each.memory for each in machines),
        )

    def _placement(self, offer: Terms, nodes: Collection[str]) -> Placement:
        machine = self._machine(nodes)
        where = Placement([offer.partition], gpus=machine.gpus, others=machine.others)
        return where._replace(memory=offer.memory, account=offer.account, qos=offer.qos)

    def _could_answer(self, where: Placement) -> bool:
        """Whether the partition has nodes in service for this job. Without them Slurm says no to any trial."""
        reserved = reservation_of(self.slurm.reservations(), time.time() + self.rules.job_time)
        fitting = [
            name
            for name, state in self.nodes().items()
            if where.partitions[0] in state.partitions
            and not (not_available(state) or name in reserved)
            and name in self.machines
            and self.machines[name].gpus >= where.gpus
            and all(self.machines[name].others.get(kind, 0) >= n for kind, n in where.others.items())
        ]
        return len(fitting) >= where.size

    def _rehearsal(
        self, settings: SlurmSettings, offer: Terms, where: Placement, queues: bool = False
    ) -> Obstacle | None:
        """What only the controller knows, such as a job_submit plugin's word."""
        partition, seconds = settings.partitions[offer.partition], min(self.rules.job_time, offer.longest)
        options = (*jobs.request_options(where, seconds), *self.choices.options)
        if not self.rehearse or (options in self._accepted and not queues):
            return None
        answer = jobs.rehearse(self.slurm.commands, options)
        if not answer.accepted:
            if obstacle := _foreign_host(partition):
                return obstacle
            if partition.needs_reservation or not self._could_answer(where):
                return None
            answer = jobs.rehearse(self.slurm.commands, options)  # a node may have only just come back
        if not answer.accepted:
            fix = "under [sweep], set partition or job_options to what Slurm asks for"
            return Obstacle(
                f"Slurm would refuse the sweep's job in partition {partition.name}: {answer.words}", fix
            )
        if queues and answer.preempts:
            what = f"Slurm would preempt a job for the sweep's in partition {partition.name}"
            return Obstacle(what, "under [sweep], name a partition and a QOS that preempt none")
        self._accepted.add(options)
        return None

    def _offers(
        self, settings: SlurmSettings, names: Collection[str], nodes: Collection[str], count: int
    ) -> list[Terms | Obstacle]:
        wanted, known = self.choices.partitions, settings.partitions
        usable = [known[name] for name in wanted or sorted(names) if name in names and name in known]
        if not usable:
            which = f"partition {','.join(wanted)} of [sweep] partition" if wanted else "no partition"
            what = f"{which} {'lacks' if wanted else 'has'} {fold(nodes)}"
            return [Obstacle(what, "add the nodes to a partition that the sweep may use")]
        machine = self._machine(nodes)
        # A higher tier starts sooner, and is preempted less.
        usable.sort(key=lambda partition: -partition.tier)
        return [
            offer for each in usable for offer in terms.offers(settings, each, machine, count, self.choices)
        ]

    def _is_short(self, offer: Terms) -> bool:
        return offer.longest < self.rules.job_time

    def for_nodes(self, nodes: Sequence[str], may_reserve: bool) -> Submission | Obstacle:
        """For one job on all of them. Terms that need no reservation are preferred."""
        settings, states = self._settings(), self.nodes()
        theirs = [set(states[node].partitions) if node in states else set() for node in nodes]
        answers = self._offers(settings, set.intersection(*theirs), nodes, len(nodes))
        obstacles = [answer for answer in answers if isinstance(answer, Obstacle)]
        risk = partial(terms.needs_reservation, settings, neighbours=set.union(*theirs))
        offers = [answer for answer in answers if isinstance(answer, Terms)]
        # Only a job in segments can span two blocks, and it cannot name its nodes.
        has_segments = settings.controller.blocks and settings.controller.release >= _SEGMENTS_SINCE
        segment = 1 if has_segments and len(nodes) > 1 else 0
        for offer in sorted(offers, key=lambda offer: (bool(risk(offer)), self._is_short(offer))):
            where = self._placement(offer, nodes)._replace(size=len(nodes), segment=segment)
            if obstacle := (None if may_reserve else risk(offer)) or self._rehearsal(settings, offer, where):
                obstacles.append(obstacle)
                continue
            where = _only_on(where, nodes, states) if segment else where._replace(nodes=nodes)
            return Submission(where, offer, risk(offer))
        return _together(obstacles)

    def for_any(self, nodes: Collection[str]) -> Submission | Obstacle:
        """For a job that queues for one of these busy nodes: the terms that are safe on most of them."""
        settings, states = self._settings(), self.nodes()
        theirs = {node: states[node].partitions for node in nodes if node in states}
        obstacles: list[Obstacle] = []
        usable: list[tuple[Terms, list[str]]] = []
        for offer in self._offers(settings, {name for names in theirs.values() for name in names}, nodes, 1):
            if isinstance(offer, Obstacle):
                obstacles.append(offer)
                continue
            kinds = {names for names in theirs.values() if offer.partition in names}
            risks = {names: terms.needs_reservation(settings, offer, names) for names in kinds}
            obstacles += filter(None, risks.values())
            if safe := [node for node, names in theirs.items() if names in kinds and not risks[names]]:
                usable.append((offer, safe))
        for offer, safe in sorted(usable, key=lambda each: (-len(each[1]), self._is_short(each[0]))):
            where = _only_on(self._placement(offer, safe), safe, states)
            if not (obstacle := self._rehearsal(settings, offer, where, queues=True)):
                return Submission(where, offer)
            obstacles.append(obstacle)
        return _together(obstacles)

    def forget(self) -> None:
        """After a job that did not start: the settings may have changed."""
        self._accepted.clear()
        self._accounting_read = float("-inf")
