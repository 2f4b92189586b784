"""The runs of the test tools, and what a node's runs leave in doubt."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gate.model.catalogue import (
    BANDWIDTH,
    GPU_COPY,
    PASSIVE,
    SITE_PREFIX,
    reboot_command,
)
from gate.model.finding import Finding, Unknown
from gate.model.sweep import Status


class Figure(NamedTuple):
    """A number that a run gave, with the mark that the hardware or the config gives it."""

    place: str  # a rail or a GPU, in words that all nodes of the profile share
    value: float
    mark: float | None
    unit: str
    label: str = ""  # with the unit, it tells the figures of one run apart
    at_most: bool = False  # lower is better
    from_site: bool = False  # the config gives the mark, so no peer lowers it
    note: str = ""  # follows the words for a shortfall

    @property
    def name(self) -> str:
        return f"{self.label} {self.unit}".lstrip()

    def misses(self, mark: float | None) -> bool:
        return mark is not None and (self.value > mark if self.at_most else self.value < mark)

    def shortfall(self) -> str:
        """Says that the value misses the mark; empty if it does not."""
        if not self.misses(self.mark):
            return ""
        expected = f"expected {'at most ' * self.at_most}{self.mark:.4g}"
        return f"{self.label} {self.value:.4g} {self.unit}, {expected}{self.note}".lstrip()


class Trial(NamedTuple):
    """One run of a tool: on a alone, from a to b, or among them and others."""

    step: str
    a: str
    b: str | None
    status: Status
    why: str = ""  # what is wrong with the run or its figure; empty if nothing is
    rail: str | None = None
    gpu: str | None = None
    value: float | None = None
    expected: float | None = None
    unit: str | None = None
    noise: Mapping[str, str] = {}  # by node: the counters that were not quiet
    time: float = 0
    body: Mapping[str, object] = {}
    others: tuple[str, ...] = ()
    failed_on: tuple[str, ...] = ()  # the nodes on which the tool is missing or broke down, or a GPU failed
    figures: tuple[Figure, ...] = ()  # only of a run with which nothing else is wrong
    findings: tuple[Finding, ...] = ()  # of a site's long check; those that would drain were seen twice
    unknown: tuple[Unknown, ...] = ()  # the site's short checks that gave no result

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.a, self.b, *self.others) if self.b else (self.a,)

    @property
    def passed(self) -> bool:
        return not self.why and not self.noise

    def complaint(self, node: str) -> str:
        """Errors on the partner's own link are not held against this node."""
        return self.why or self.noise.get(node, "")

    @property
    def failing_gpus(self) -> tuple[str, ...]:
        """The nodes on which the tool saw a GPU fail. No partner and no later pass makes up for that."""
        return self.failed_on if self.status == Status.FAILED else ()

    def partner(self, node: str) -> str | None:
        """The other node, or the list of all the others."""
        return ", ".join(other for other in self.nodes if other != node) or None

    @property
    def measured(self) -> bool:
        """Whether the tool did its work, so that it gave a figure or saw the wire fail."""
        return self.status in (Status.OK, Status.FAILED)

    @property
    def is_evidence(self) -> bool:
        """A dead rail can look like a tool that hangs, so that is at least a doubt."""
        hung = (self.status, self.step) == (Status.TIMED_OUT, BANDWIDTH)
        return hung or (self.measured and not self.failing_gpus)


class Gap(NamedTuple):
    why: str
    rail: str | None = None  # set where a test of this rail with another partner could close the gap


def by_partner(node: str, trials: Sequence[Trial]) -> dict[tuple[str, str], dict[str | None, Trial]]:
    """For each step and its rail or GPU, the node's worst trial with each partner: both directions count."""
    found: dict[tuple[str, str], dict[str | None, Trial]] = {}
    for trial in trials:
        if node in trial.nodes:
            seen = found.setdefault((trial.step, trial.rail or trial.gpu or ""), {})
            earlier = seen.get(trial.partner(node))
            if not earlier or not earlier.complaint(node):
                seen[trial.partner(node)] = trial
    return found


def _place(step: str, target: str, on_gpu: bool, alone: bool) -> str:
    if step == PASSIVE:
        return "during the test"
    if target:
        return f"{step} of GPU {target}" if on_gpu else f"{step} on rail {target}"
    return step if alone else f"{step} on all"


def _test_gap(node: str, key: tuple[str, str], results: Collection[Trial], needed: int) -> Gap | None:
    step, target = key
    bad = [trial for trial in results if trial.complaint(node)]
    good, against = len(results) - len(bad), [trial for trial in bad if trial.is_evidence]
    # Where several passes are needed, they must also be the greater part.
    if good >= needed and (good > len(against) if needed > 1 else good or not against):
        return None
    if bad:
        worst = (against or bad)[-1]
        others = ", ".join(filter(None, (trial.partner(node) for trial in bad)))
        why = worst.complaint(node) + (f" (with {others})" if others else "")
    else:
        why = f"passed with {good} of the {needed} partners that it needs" if good else "not tested"
    on_gpu = step == GPU_COPY or any(trial.gpu for trial in results)
    alone = on_gpu or step.startswith(SITE_PREFIX) or any(not trial.b for trial in results)
    return Gap(f"{_place(step, target, on_gpu, alone)}: {why}", None if alone else target)


def gpu_failures(node: str, trials: Iterable[Trial]) -> list[Gap]:
    """One for each step in which a GPU of the node failed."""
    failed = {trial.step: trial.why for trial in trials if node in trial.failing_gpus}
    cure = f"reset the GPUs or reboot ({reboot_command(node)}), and replace one that fails again"
    return [Gap(f"a GPU failed in {step}: {why.partition(': ')[2]}; {cure}") for step, why in failed.items()]


def doubts(node: str, trials: Sequence[Trial], needed: Mapping[tuple[str, str], int]) -> list[Gap]:
    """The needed tests that have not passed, and any other that has only ever gone badly."""
    if failures := gpu_failures(node, trials):
        return failures
    results = by_partner(node, trials)
    gaps = {
        key: gap
        for key in {**needed, **results}
        if (gap := _test_gap(node, key, results.get(key, {}).values(), needed.get(key, 0)))
    }
    # The higher steps do not run on a rail that is slow alone.
    return [gap for (step, at), gap in gaps.items() if step == BANDWIDTH or (BANDWIDTH, at) not in gaps]
