"""Which step of a remedy comes next for a drained node, and what a GPU reset covers."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gate.model.catalogue import WANTS_A_REBOOT, describe, needs_reset, rank
from gate.model.finding import Finding
from gate.model.profile import Profile
from gate.model.remedy import COMMAND, PERSON, REBOOT, RESET, Attempt, Step, steps_of
from gate.model.sweep import SweepSettings
from gate.policy import proof
from gate.policy.proof import Case

_DAY = 86400
# Those for which NVIDIA's catalogue prescribes a reset of the GPU, or a procedure that ends in one.
# 79 needs a reboot, and a fatal SXid a reset of the NVSwitches with the fabric manager stopped.
_CURED_XIDS = frozenset(
    f"Xid{code}"
    for code in (
        46,
        48,
        62,
        63,
        64,
        74,
        95,
        109,
        110,
        119,
        120,
        136,
        140,
        *range(143, 151),
        154,
        155,
        156,
        158,
    )
)


class Situation(NamedTuple):
    """All that the next step depends on, beside the faults."""

    rules: SweepSettings
    drain: str  # the id in its reason
    now: float
    attempts: Sequence[Attempt] = ()  # the node's, in all its drains
    barred: str | None = None  # why nothing may be done to the node now
    rebooted: bool = False  # Slurm's reason shows a reboot, which outlasts a lost database
    others_rebooting: int = 0
    boot_grace: float = 0
    by_hand: bool = False  # an admin has named the node
    without_job: bool = False  # the sweep's job breaks down there, so no command can run

    @property
    def tried(self) -> list[Attempt]:
        return [each for each in self.attempts if each.drain == self.drain]

    @property
    def booting(self) -> bool:
        """Whether the node has just returned from its reboot, so that its links and services may yet come up."""
        last = self.tried[-1] if self.tried else None
        back = last.ended if last and (last.step, last.result) == (REBOOT, "done") else None
        return back is not None and 0 <= self.now - back < self.boot_grace


class Next(NamedTuple):
    check: str
    step: Step
    waits: str | None = None  # what keeps it from being taken now
    why: str = ""  # for a person: why the gate has nothing left to try

    def attempt(self, node: str, situation: Situation) -> Attempt:
        """Its record, as it is stored before the step is taken."""
        kind, now = self.step.kind, situation.now
        started = Attempt(node, situation.drain, self.check, kind, now, command=shlex.join(self.step.command))
        if kind == PERSON:
            return started._replace(result="done", text=f"it needs a person: {self.why}", ended=now)
        return started._replace(text=f"{self.step.words} has begun")


def beyond_a_reset(finding: Finding) -> bool:
    if needs_reset(finding.check):
        return finding.observed not in _CURED_XIDS
    if finding.check == "gpu.recovery":
        return finding.observed in WANTS_A_REBOOT
    return finding.check == "gpu.count"


def gpus_to_reset(findings: Iterable[Finding], profile: Profile) -> list[str]:
    """The GPUs of these findings, or all if they name none.

    Only some GPUs with NVLinks can be reset alone, and only while a fabric manager runs, so those go together.
    """
    named = {finding.device for finding in findings}
    faulty = [gpu for gpu in profile.gpus if gpu.address in named] or profile.gpus
    linked = any(gpu.nvlinks for gpu in faulty)
    return [str(gpu.address) for gpu in profile.gpus if gpu in faulty or (linked and gpu.nvlinks)]


def evident(case: Case) -> list[Finding]:
    """The faults that need no test to be seen: checks that fail now, and Xids without a reset since."""
    xids = (fault for fault in proof.open_faults(case) if needs_reset(fault.finding.check))
    return [*case.passive.failing, *(fault.finding for fault in xids if not proof.was_reset(fault, case))]


def after_failed_test(case: Case) -> list[Finding]:
    """The faults to remedy after a failed test. No step makes up for a tool that is missing."""
    tested = [] if proof.missing_tools(case) else [fault.finding for fault in proof.open_faults(case)]
    return evident(case) or tested


def past_events(case: Case) -> list[Finding]:
    """The open faults that only a test can show to be still there."""
    findings = (fault.finding for fault in proof.open_faults(case))
    return [each for each in findings if describe(each.check).is_event and not needs_reset(each.check)]


def _was_tried(step: Step, situation: Situation) -> bool:
    key = (step.kind, shlex.join(step.command))
    stored = any((each.step, each.command) == key for each in situation.tried)
    return stored or (step.kind == REBOOT and situation.rebooted)


def _at_the_limit(situation: Situation) -> str | None:
    """An attempt that a wrong clock has dated in the future counts too."""
    count = sum(each.step != PERSON and each.time > situation.now - _DAY for each in situation.attempts)
    limit = situation.rules.remedies_per_day
    return f"it has had {count} steps in a day, and remedies_per_day is {limit}" if count >= limit else None


def _wait(step: Step, situation: Situation) -> str | None:
    if situation.barred:
        return situation.barred
    if any(each.result == "started" for each in situation.tried):
        return "the last step has not ended"
    if situation.booting:
        return "it has just booted"
    if step.kind == REBOOT and situation.others_rebooting >= situation.rules.max_reboots:
        return f"other nodes are rebooting, and max_reboots is {situation.rules.max_reboots}"
    return None


def repeating_steps(findings: Iterable[Finding], rules: SweepSettings) -> list[Next]:
    """The commands that run before every test, each once."""
    found: dict[Step, Next] = {}
    for finding in findings:
        for step in steps_of(rules.remedies.get(finding.check, ())):
            if step.repeats:
                found.setdefault(step, Next(finding.check, step))
    return list(found.values())


def next_repeat(repeating: Next, situation: Situation) -> Next:
    """One of those, with what keeps it from running now."""
    return repeating._replace(
        waits=situation.barred or (None if situation.by_hand else _at_the_limit(situation))
    )


def escalates(check: str, rules: SweepSettings) -> bool:
    return check in rules.remedies and not any(step.repeats for step in steps_of(rules.remedies[check]))


def next_step(findings: Sequence[Finding], situation: Situation) -> Next | None:
    """The mildest step that these faults have left. None if they have no steps, or a person has the node.

    Each step is taken once in a drain, whichever check lists it.
    """
    rules, tried = situation.rules, situation.tried
    checks = sorted({each.check for each in findings if escalates(each.check, rules)}, key=rank)
    begun = [each.check for each in tried if escalates(each.check, rules)]
    if not (checks or begun) or any(each.step == PERSON for each in tried):
        return None
    useless: list[str] = [COMMAND, RESET] if situation.without_job else []
    if any(map(beyond_a_reset, findings)):
        useless.append(RESET)
    heads = []
    for check in checks:
        left = (step for step in steps_of(rules.remedies[check]) if step.kind not in useless)
        if step := next((step for step in left if not _was_tried(step, situation)), None):
            heads.append(Next(check, step))
    limit = _at_the_limit(situation)
    if heads and not limit:
        chosen = min(heads, key=lambda head: head.step.kind == REBOOT)
    else:
        faults = ", ".join(dict.fromkeys(each.check for each in findings)) or "its fault"
        why = limit if heads and limit else f"no step is left for {faults}"
        chosen = Next([*checks, *begun][0], Step(PERSON), why=why)
    return chosen._replace(waits=_wait(chosen.step, situation))
