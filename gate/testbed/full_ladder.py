"""The ladder as an acceptance runs it: with all-reduce inside a node, at several message sizes, or as a load."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gate.model.acceptance import AT_SIZE
from gate.model.catalogue import ALL_RAILS, BANDWIDTH, NCCL, SITE_PREFIX
from gate.model.sweep import SweepSettings
from gate.policy.trials import Trial
from gate.probes import nccl_inside
from gate.probes.registry import STEPS
from gate.probes.site import site_steps
from gate.probes.step import Assignment, Step
from gate.testbed.ladder import LadderRun, Wanted
from gate.testbed.protocol import Lease

_Plan = Iterator[tuple[Step[Any], list[list[str]]]]


def _at_size(step: Step[Any], size: int) -> Step[Any]:
    """The hardware gives no mark for small messages, so only other nodes judge them."""

    def judge(work: Assignment, measured: object) -> Iterator[Trial]:
        for trial in step.judge(work, measured):
            figures = tuple(figure._replace(mark=None, from_site=False, note="") for figure in trial.figures)
            yield trial._replace(figures=figures, expected=None, why="" if figures else trial.why)

    def run(work: Assignment) -> object:
        return step.run(work._replace(message_bytes=size))

    name = f"{step.name}{AT_SIZE}" + (f"{size >> 20}MiB" if size >> 20 else f"{size >> 10}KiB")
    return replace(step, name=name, run=run, judge=judge, compare=None, required=False, sizes=())


def _lack(step: Step[Any], lease: Lease, rules: SweepSettings) -> str | None:
    toolkit, profile = lease.toolkit, lease.reading.profile
    if step.name in rules.skip or (step is nccl_inside.STEP and NCCL in rules.skip):
        return "skip under [sweep] leaves it out"
    if step.tool not in toolkit.tools:
        return f"{step.tool} is not installed"
    if step.needs_option and (step.tool, step.needs_option) not in toolkit.options:
        return f"{step.tool} was built without {step.needs_option}"
    return "the profile has no rail with RDMA" if step.nodes > 1 and not profile.rdma_rails else None


def _applies(step: Step[Any], lease: Lease) -> bool:
    profile = lease.reading.profile
    gpus, rails = len(profile.gpus), len(profile.rdma_rails)
    if step is nccl_inside.STEP:
        return gpus > 1
    return (bool(gpus) or not step.needs_gpu) and (rails > 1 or step.rails != "all")


def lacks(lease: Lease, rules: SweepSettings) -> dict[str, str | None]:
    """Each step that the node has the devices for, and why it cannot run there."""
    steps = (step for step in (*STEPS, nccl_inside.STEP) if _applies(step, lease))
    sites = dict.fromkeys(step.name for step in site_steps(lease.reading))
    return {step.name: _lack(step, lease, rules) for step in steps} | sites


class FullLadder(LadderRun):
    """measured gets each step's trials as soon as it has them, and ran each run's step and seconds."""

    def __init__(
        self, usual: LadderRun, measured: Callable[[Sequence[Trial]], None], ran: Callable[[str, float], None]
    ) -> None:
        super().__init__(
            usual.testbed, usual.leases, usual.most_retries, usual.fleet, usual.peers, usual.rules
        )
        self._measured, self._ran = measured, ran
        if len(self.leases) == 1 and lacks(self.leases[0], self.rules).get(nccl_inside.STEP.name, "") is None:
            self._steps.append(nccl_inside.STEP)
        if len(self.leases) == 1:
            self._steps += site_steps(self.leases[0].reading)

    def _run_once(self, step: Step[Any], work: Assignment) -> None:
        began = time.monotonic()
        super()._run_once(step, work)
        self._ran(step.name, time.monotonic() - began)

    def _rails(self) -> list[str]:
        """Those of all its nodes, less the ones that have given no figure."""
        dead = {trial.rail for trial in self.trials if trial.step == BANDWIDTH and not trial.figures}
        rails = self.leases[0].reading.rails
        return [r for r in rails if r not in dead and all(r in lease.reading.rails for lease in self.leases)]

    def _in_full(self, wanted: Wanted) -> _Plan:
        """Each step's groups are chosen when its turn has come."""
        sized = [(step, _at_size(step, size)) for step in self._steps for size in step.sizes]
        for usual, step in [*zip(self._steps, self._steps), *sized]:
            groups = self._groups(step, self._rails(), wanted)
            if step.rails == "none" and not wanted(step.name, ""):
                continue
            if step is usual:
                yield step, groups
            elif all(trial.measured for trial in self.trials if trial.step == usual.name):
                yield step, groups[-1:] if step.rails == "each+all" else groups

    def _as_load(self) -> _Plan:
        """The steps that keep most of the node busy."""
        rails = self._rails()
        together = len(rails) > 1 and any(step.name == ALL_RAILS for step in self._steps)
        for step in (step for step in self._steps if not step.name.startswith(SITE_PREFIX)):
            if step.rails != "each":
                yield step, self._groups(step, rails)[-1:]
            elif step.name == BANDWIDTH and not together:
                yield step, self._groups(step, rails)

    def runs(self, wanted: Wanted) -> Counter[str]:
        """How many runs of each step in_full will take."""
        return Counter(
            {step.name: len(groups) * (1 + step.both_ways) for step, groups in self._in_full(wanted)}
        )

    def _follow(self, plan: _Plan) -> None:
        for step, groups in plan:
            first = len(self.trials)
            if groups and step.one_job:
                self._run_in_one_job(step, groups, self.leases)
            elif groups:
                self._run(step, groups)
            if not self.testbed.stopping.is_set():  # else its tool may have been cut short
                self._measured(self.trials[first:])

    def in_full(self, wanted: Wanted) -> None:
        """A slow rail goes on to the higher steps too, since the vendor gets every figure."""
        self._follow(self._in_full(wanted))

    def as_load(self) -> None:
        self._follow(self._as_load())
