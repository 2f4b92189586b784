"""Which proof each fault needs before its node is resumed, and what a node's tests still fall short of."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gate import keep_old_names
from gate.model.catalogue import (
    BANDWIDTH,
    CHECKS,
    COUNTERS,
    GPU_COPY,
    GPU_MEMORY,
    LATENCY,
    LINK_FIGURES,
    NVML,
    PARTNERS,
    PASSIVE,
    SITE_PREFIX,
    checks_reading,
    describe,
    needs_reset,
)
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.reason import Reason
from gate.model.sweep import Status

# By default Slurm leaves a node DOWN after a power cycle, and the sweep revives none.
LIFTING_DOWN = "with ReturnToService=2 in slurm.conf, starting its slurmd lifts DOWN and keeps the drain"

# A bad rail can have a few good results.
PARTNERS_AFTER_BLAME = 3


class FaultToProve(NamedTuple):
    finding: Finding
    boot: str | None  # the boot in which it was seen, or the start of that boot's id
    occurrence: str = ""  # changes when the fault comes again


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
    failed_on: tuple[str, ...] = ()  # the nodes on which the tool is missing or broke down

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.a, self.b, *self.others) if self.b else (self.a,)

    @property
    def passed(self) -> bool:
        return not self.why and not self.noise

    def complaint(self, node: str) -> str:
        """Errors on the partner's own link are not held against this node."""
        return self.why or self.noise.get(node, "")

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
        return self.measured or (self.status, self.step) == (Status.TIMED_OUT, BANDWIDTH)


class Passive(NamedTuple):
    """What the checks of all three hooks say now."""

    profile: Profile  # at today's addresses
    boot: str | None
    findings: Sequence[Finding] = ()
    unknown: Sequence[Unknown] = ()
    blind: Mapping[str, str] = {}  # by port key: the error counters that could not show a rise
    site_checks: Collection[str] = ()

    @property
    def failing(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity in DRAINING]


class Case(NamedTuple):
    """All that is known of a drained node."""

    node: str
    passive: Passive
    reason: Reason | None  # None where a person drained it
    faults: Sequence[FaultToProve] = ()  # from its ledger and kernel log
    reset: Collection[str] = ()  # the occurrences of faults after which its GPUs were reset
    steps: Collection[str] = ()  # those whose tools it has
    trials: Sequence[Trial] = ()


class Gap(NamedTuple):
    why: str
    rail: str | None = None  # set where a test of this rail with another partner could close the gap


def open_faults(case: Case) -> list[FaultToProve]:
    if not case.reason or case.reason.is_repeat:
        return list(case.faults)
    return [FaultToProve(case.reason.finding(), case.reason.fields.get("boot")), *case.faults]


def _device(finding: Finding, profile: Profile) -> Device | None:
    """A label outlasts a change of addresses."""
    by_label = (rail for rail in profile.rails if finding.rail and rail.rail == finding.rail)
    by_place = (
        device
        for device in (*profile.gpus, *profile.ports)
        if device.adapter == (finding.device or finding.name) and (device.port or 1) == (finding.port or 1)
    )
    return next(by_label, None) or next(by_place, None)


def _concerned(finding: Finding, profile: Profile) -> list[Device]:
    """A device that can no longer be told could be any."""
    device = _device(finding, profile)
    if device:
        return [device]
    on_gpu = finding.check.startswith("gpu.") or (finding.name or "").startswith("gpu")
    return list(profile.gpus) if on_gpu else profile.rails


def _forgotten(case: Case) -> bool:
    """Whether the reason counts more faults than the node remembers, as after a diskless node's reboot."""
    more = case.reason.fields.get("more", "") if case.reason else ""
    known = {fault.finding.key for fault in case.faults}
    return more.isdecimal() and len(known) <= int(more)


def needs(case: Case) -> dict[tuple[str, str], int]:
    """For each step, and each rail or GPU that needs it, with how many partners it has to pass."""
    profile = case.passive.profile
    wanted = [
        (describe(fault.finding.check).proof, _concerned(fault.finding, profile))
        for fault in open_faults(case)
    ]
    if not case.reason or _forgotten(case):
        blamed = {PARTNERS}.intersection(describe(case.reason.check).proof if case.reason else ())
        wanted.append(((BANDWIDTH, GPU_COPY, *blamed), [*profile.rails, *profile.gpus]))
    served = {gpu.rail for gpu in profile.gpus}
    found: dict[tuple[str, str], int] = {}
    for proof, devices in wanted:
        for device in devices:
            rail = str(device.rail)
            if BANDWIDTH in proof and device.role == "rail":
                count = PARTNERS_AFTER_BLAME if PARTNERS in proof else 1
                found[BANDWIDTH, rail] = max(count, found.get((BANDWIDTH, rail), 0))
                found[LATENCY, rail] = 1
            if GPU_MEMORY in proof and device.rail and device.rail in served:
                found[GPU_MEMORY, rail] = 1
            if GPU_COPY in proof and device.role == "gpu":
                found[GPU_COPY, str(device.address)] = 1
    return {key: count for key, count in found.items() if key[0] == BANDWIDTH or key[0] in case.steps}


def _unread(fault: FaultToProve, case: Case) -> Iterator[str]:
    finding, passive = fault.finding, case.passive
    proof, devices = describe(finding.check).proof, _concerned(finding, passive.profile)
    checks = {finding.check, *(id for id, check in CHECKS.items() if check.hides_device)}
    if NVML in proof:
        checks.update(checks_reading(NVML))
    if LINK_FIGURES in proof:
        checks.update(("pcie.width", "pcie.speed"))
    places = {None, finding.device, finding.hop, *(device.address for device in devices)}
    for unknown in passive.unknown:
        if unknown.check in checks and unknown.device in places:
            yield f"could not be checked: {unknown.why}"
    if COUNTERS in proof:
        yield from (passive.blind[device.key] for device in devices if device.key in passive.blind)
    if finding.check == "pcie.speed" and GPU_COPY not in case.steps:
        for seen in passive.findings:
            if seen.check == "pcie.speed" and seen.severity == "info" and seen.device in places:
                yield f"the idle GPU shows {seen.observed}, and nvbandwidth is not installed to load it"


def _was_reset(fault: FaultToProve, case: Case) -> bool:
    boot = case.passive.boot
    return fault.occurrence in case.reset or bool(fault.boot and boot and not boot.startswith(fault.boot))


def _fault_gaps(fault: FaultToProve, case: Case) -> Iterator[str]:
    check = fault.finding.check
    if check.startswith(SITE_PREFIX) and check not in case.passive.site_checks:
        yield "the config no longer has this check, so nothing can prove it; resume the node by hand"
    elif not check.startswith(SITE_PREFIX) and check not in CHECKS:
        yield "this release knows no proof for it"
    if needs_reset(check) and not _was_reset(fault, case):
        xid = fault.finding.observed or "the Xid"
        yield f"no reboot or GPU reset since {xid} is known; after a reset, sweep it with --after-reset"
    yield from _unread(fault, case)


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
    alone = on_gpu or any(not trial.b for trial in results)
    return Gap(f"{_place(step, target, on_gpu, alone)}: {why}", None if alone else target)


def doubts(node: str, trials: Sequence[Trial], needed: Mapping[tuple[str, str], int]) -> list[Gap]:
    """The needed tests that have not passed, and any other that has only ever gone badly."""
    results = by_partner(node, trials)
    gaps = {
        key: gap
        for key in {**needed, **results}
        if (gap := _test_gap(node, key, results.get(key, {}).values(), needed.get(key, 0)))
    }
    # The higher steps do not run on a rail that is slow alone.
    return [gap for (step, at), gap in gaps.items() if step == BANDWIDTH or (BANDWIDTH, at) not in gaps]


def gaps(case: Case) -> list[Gap]:
    """What keeps the node drained. Empty when every open fault has its proof and nothing else looks bad."""
    if case.passive.failing:
        return [Gap(f"still fails {finding.line()}") for finding in case.passive.failing]
    found = [
        Gap(f"{fault.finding.check} {fault.finding.place}".strip() + f": {why}")
        for fault in open_faults(case)
        for why in _fault_gaps(fault, case)
    ]
    needed = needs(case)
    if BANDWIDTH not in case.steps and any(step == BANDWIDTH for step, _ in needed):
        found.append(Gap("ib_write_bw is not installed, and a rail cannot be proven without it"))
    return list(dict.fromkeys(found)) or doubts(case.node, case.trials, needed)


keep_old_names(__name__)
