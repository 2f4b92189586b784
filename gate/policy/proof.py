"""Which proof each fault needs before its node is resumed, and what a node's tests still fall short of."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gate.model.catalogue import (
    BANDWIDTH,
    CHECKS,
    COUNTERS,
    GPU_COPY,
    GPU_MEMORY,
    LATENCY,
    LINK_FIGURES,
    NVML,
    OFF_THE_BUS,
    PARTNERS,
    SITE_PREFIX,
    checks_reading,
    describe,
    needs_reset,
    reboot_command,
)
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.reason import Reason
from gate.model.sweep import Status
from gate.policy.trials import Gap, Trial, doubts, gpu_failures

# By default Slurm leaves a node DOWN after a power cycle, and the sweep revives none.
LIFTING_DOWN = "with ReturnToService=2 in slurm.conf, starting its slurmd lifts DOWN and keeps the drain"

# A bad rail can have a few good results.
PARTNERS_AFTER_BLAME = 3
DATA_DIRECT = "data-direct"  # among a node's steps, if its gpu-memory can take that way
_BY_HAND = "the sweep has no tool for this make: load the GPU, run gate check, and resume the node by hand"


class FaultToProve(NamedTuple):
    finding: Finding
    boot: str | None  # the boot in which it was seen, or the start of that boot's id
    occurrence: str = ""  # changes when the fault comes again


class Passive(NamedTuple):
    """What the checks of all three hooks say now."""

    profile: Profile  # at today's addresses
    boot: str | None
    findings: Sequence[Finding] = ()
    unknown: Sequence[Unknown] = ()
    blind: Mapping[str, str] = {}  # by port key: the error counters that could not show a rise
    site_checks: Collection[str] = ()
    long_checks: Mapping[str, Collection[str]] = {}  # the site's, each with the checks whose proof it is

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


def open_faults(case: Case) -> list[FaultToProve]:
    if not case.reason or case.reason.is_repeat:
        return list(case.faults)
    return [FaultToProve(case.reason.finding(), case.reason.fields.get("boot")), *case.faults]


def _device(finding: Finding, profile: Profile) -> Device | None:
    """A label outlasts a change of addresses."""
    by_label = (rail for rail in profile.rails if finding.rail and rail.rail == finding.rail)
    by_place = (
        device
        for device in (*profile.gpus, *profile.ports, *profile.data_direct)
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


def long_checks_needed(case: Case) -> list[str]:
    """The site's long checks that must pass. A fault that the node has forgotten could be any of theirs."""
    checks = {fault.finding.check for fault in open_faults(case)}
    # The further faults of a drain by the patrol are of its reason's own check.
    forgotten = case.reason and case.reason.fields.get("by") != "sweep" and _forgotten(case)
    return [
        id
        for id, proves in case.passive.long_checks.items()
        if checks.intersection((id, *proves)) or (forgotten and proves)
    ]


def needs(case: Case) -> dict[tuple[str, str], int]:
    """For each step, and each rail or GPU that needs it, with how many partners it has to pass."""
    profile = case.passive.profile
    wanted = [
        (describe(fault.finding.check).proof, _concerned(fault.finding, profile))
        for fault in open_faults(case)
    ]
    if not case.reason or (_forgotten(case) and case.reason.check not in case.passive.long_checks):
        blamed = {PARTNERS}.intersection(describe(case.reason.check).proof if case.reason else ())
        wanted.append(((BANDWIDTH, GPU_COPY, *blamed), [*profile.rails, *profile.gpus]))
    served = [rail for rail in profile.rdma_rails if profile.gpu_of(rail)]
    found = {(check, ""): 1 for check in long_checks_needed(case)}
    for proof, devices in wanted:
        for device in devices:
            rail = str(device.rail)
            if BANDWIDTH in proof and device.role == "rail" and device.rdma:
                count = PARTNERS_AFTER_BLAME if PARTNERS in proof else 1
                found[BANDWIDTH, rail] = max(count, found.get((BANDWIDTH, rail), 0))
                found[LATENCY, rail] = 1
            for port in served:
                through_it = device.role == "dma" and port.data_direct == device.address
                if (GPU_MEMORY in proof and port.rail == device.rail) or (proof and through_it):
                    found[GPU_MEMORY, str(port.rail)] = 1
            if GPU_COPY in proof and device.role == "gpu" and not _lacks_tool([device]):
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
    if finding.check in ("pcie.speed", "pcie.width") and not _can_load(devices, case):
        for seen in passive.findings:
            if seen.check == finding.check and seen.severity == "info" and seen.device in places:
                cure = _BY_HAND if _lacks_tool(devices) else "nvbandwidth is not installed to load it"
                yield f"the idle GPU shows {seen.observed}, and {cure}"


def _lacks_tool(devices: Sequence[Device]) -> bool:
    """Whether these are GPUs that nvbandwidth cannot test."""
    return any(each.role == "gpu" and not each.may_be_nvidia for each in devices)


def _can_load(devices: Sequence[Device], case: Case) -> bool:
    return GPU_COPY in case.steps and not _lacks_tool(devices)


def _untested(fault: FaultToProve, case: Case) -> Iterator[str]:
    """No later reading shows an event, so only a load on the link can prove it gone."""
    id, passive = fault.finding.check, case.passive
    if id.startswith(SITE_PREFIX) and id not in (*passive.site_checks, *passive.long_checks):
        yield "the config no longer has this check for the node, so nothing can prove it; resume the node by hand"
    check, devices = describe(id), _concerned(fault.finding, passive.profile)
    if check.is_event and BANDWIDTH in check.proof and any(e.role == "rail" and not e.rdma for e in devices):
        yield "unproven, since the sweep cannot load a rail without RDMA: test it, and resume the node by hand"
    roles = {device.role for device in devices} if check.is_event and GPU_COPY in check.proof else ()
    if "gpu" in roles and not _can_load(devices, case):
        cure = _BY_HAND if _lacks_tool(devices) else f"install nvbandwidth, and do not skip {GPU_COPY}"
        yield f"unproven, since no GPU test ran; {cure}"
    if "dma" in roles and not {GPU_MEMORY, DATA_DIRECT}.issubset(case.steps):
        cure = f"install perftest 25.01 or later, built with CUDA, and do not skip {GPU_MEMORY}"
        yield f"unproven, since no test used Data Direct; {cure}"


def was_reset(fault: FaultToProve, case: Case) -> bool:
    boot = case.passive.boot
    return fault.occurrence in case.reset or bool(fault.boot and boot and not boot.startswith(fault.boot))


def _fault_gaps(fault: FaultToProve, case: Case) -> Iterator[str]:
    check = fault.finding.check
    if not check.startswith(SITE_PREFIX) and check not in CHECKS:
        yield "this release knows no proof for it"
    if needs_reset(check) and not was_reset(fault, case):
        xid = fault.finding.observed or "the Xid"
        cure = "after a reset, sweep it with --after-reset"
        if xid == OFF_THE_BUS:
            cure = f"only a reboot cures it ({reboot_command(case.node)})"
        yield f"no reboot or GPU reset since {xid} is known; {cure}"
    yield from _unread(fault, case)


def _about(fault: FaultToProve, why: str) -> str:
    return f"{fault.finding.check} {fault.finding.place}".strip() + f": {why}"


def missing_tools(case: Case) -> list[str]:
    """What no test can prove until a person has installed something, or has tested it by hand."""
    found = [_about(fault, why) for fault in open_faults(case) for why in _untested(fault, case)]
    if BANDWIDTH not in case.steps and any(step == BANDWIDTH for step, _ in needs(case)):
        found.append("ib_write_bw is not installed, and a rail cannot be proven without it")
    long_checks = (trial for trial in case.trials if trial.step in case.passive.long_checks)
    found += [f"{t.step} cannot be started: {t.why}" for t in long_checks if t.status == Status.MISSING]
    return list(dict.fromkeys(found))


def still_failing(passive: Passive) -> list[Finding]:
    """The findings that would drain, and then those that only warn although no job could use the node."""
    unusable = (
        each for each in passive.findings if each.severity == "warn" and describe(each.check).unusable
    )
    return [*passive.failing, *unusable]


def unproven(case: Case) -> list[str]:
    """What stands against the open faults' proof, whatever the tests give."""
    found = [_about(fault, why) for fault in open_faults(case) for why in _fault_gaps(fault, case)]
    return list(dict.fromkeys([*found, *missing_tools(case)]))


def gaps(case: Case) -> list[Gap]:
    """What keeps the node drained. Empty when every open fault has its proof and nothing else looks bad."""
    failing = [
        Gap(f"still {'has' if finding.severity == 'warn' else 'fails'} {finding.line()}")
        for finding in still_failing(case.passive)
    ]
    if worst := gpu_failures(case.node, case.trials) + failing:
        return worst
    return list(map(Gap, unproven(case))) or doubts(case.node, case.trials, needs(case))
