"""Reads and judges one node's data path, and has the rules that all checks share: levels and two readings."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator

from gate.checks.acs import check_acs
from gate.checks.devices import UNTIL_BOOTED, check_devices, check_drivers, check_verbs
from gate.checks.link import check_links
from gate.checks.locality import check_locality
from gate.checks.pcie import check_pcie_links
from gate.checks.roce import check_roce
from gate.model.catalogue import rank
from gate.model.facts import Facts
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.node.reader import Request, read_node
from gate.typed import NamedTuple

PATH_CHECKS = (
    check_devices,
    check_drivers,
    check_verbs,
    check_links,
    check_roce,
    check_pcie_links,
    check_acs,
    check_locality,
)
# A link that retrains is back within this time.
SETTLE_SECONDS = 0.2
_SECOND_READ_SECONDS = 2.0
_SEVERITIES = ("fail", "drain", "warn", "info")


class Inspection(NamedTuple):
    facts: Facts
    profile: Profile  # as judged: at today's addresses, or self-evident on a node in no profile
    findings: list[Finding]
    unknown: list[Unknown]


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (_SEVERITIES.index(finding.severity), rank(finding.check)))


def grade(results: Iterable[Finding | Unknown], settings: Settings) -> tuple[list[Finding], list[Unknown]]:
    """Applies the config's levels. One link above several devices is reported once."""
    findings: dict[object, Finding] = {}
    unknown: dict[Unknown, None] = {}
    for result in results:
        level = settings.level(result.check)
        if level == "off":
            continue
        if isinstance(result, Unknown):
            unknown[result] = None
        else:
            severity = result.severity or level
            findings.setdefault((result.key, result.observed), result._replace(severity=severity))
    return worst_first(findings.values()), list(unknown)


def draining_keys(results: Iterable[Finding | Unknown], settings: Settings) -> set[str]:
    """The keys of the findings that would drain at the config's levels."""
    return {finding.key for finding in grade(results, settings)[0] if finding.severity in DRAINING}


def seen_twice(
    first: Iterable[Finding | Unknown], again: Collection[str], settings: Settings
) -> Iterator[Finding | Unknown]:
    """The one rule of two readings: a finding that would drain is unknown unless its key was seen again."""
    for result in first:
        once = isinstance(result, Finding) and result.key not in again and draining_keys([result], settings)
        yield result.seen_once() if isinstance(result, Finding) and once else result


def judge(facts: Facts, profile: Profile) -> list[Finding | Unknown]:
    if facts.failure:
        return [Unknown("device.missing", None, f"nothing could be read: {facts.failure}")]
    return [result for check in PATH_CHECKS for result in check(facts, profile)]


def _unless_booting(result: Finding | Unknown, facts: Facts, settings: Settings) -> Finding | Unknown:
    booting = facts.uptime is not None and facts.uptime < settings.link_grace
    if booting and isinstance(result, Finding) and result.observed in UNTIL_BOOTED:
        return Unknown(result.check, result.device, f"{result.words()}, and the node may still be booting")
    return result


def _out_of_place(facts: Facts, profile: Profile) -> bool:
    """Whether an address of the profile is empty or holds something else."""
    for device in profile.devices:
        function = facts.functions.get(device.address or "")
        if device.address in facts.absent or (
            function and device.id and function.id not in (device.id, None)
        ):
            return True
    return False


class _Inspector:
    def __init__(self, root: str, settings: Settings, request: Request) -> None:
        self.root, self.settings, self.request = root, settings, request
        self.ends = time.monotonic() + settings.deadline
        self.hung: dict[str, str] = {}
        self.late: dict[str, str] = {}
        self.paths: list[str] = []

    def read(self, request: Request) -> Facts:
        """What blocked once is not read again, so that it costs the deadline only once."""
        seconds = max(self.ends - time.monotonic(), min(_SECOND_READ_SECONDS, self.settings.deadline))
        # A roll call must count the hung devices too, and has no use for the host's own files.
        skip = frozenset([""] if request.roll_call else (*self.hung, *self.late))
        facts = read_node(self.root, request._replace(skip=skip), seconds)
        self.hung.update(facts.hung)
        self.late.update(facts.late)
        self.paths += facts.paths
        facts.hung, facts.late, facts.paths = self.hung, self.late, self.paths
        return facts

    def survey(self, roll_call: bool = False) -> Facts:
        return self.read(Request(None, trail=self.request.trail, roll_call=roll_call))

    def follow(self, profile: Profile) -> tuple[Profile, list[Finding | Unknown]]:
        """The profile at today's addresses, without the devices that are nowhere."""
        from gate.checks.stale import follow_devices

        return follow_devices(self.survey(roll_call=True), profile)

    def look(self, profile: Profile, request: Request) -> Inspection:
        facts = self.read(request._replace(profile=profile))
        results: list[Finding | Unknown] = []
        if _out_of_place(facts, profile):
            profile, results = self.follow(profile)
            facts = self.read(request._replace(profile=profile))
        results = [_unless_booting(each, facts, self.settings) for each in results + judge(facts, profile)]
        return Inspection(facts, profile, *grade(results, self.settings))

    def confirmed(self, first: Inspection, profile: Profile) -> Inspection:
        """Only a fault that a second reading shows too can drain."""
        time.sleep(SETTLE_SECONDS)
        second = self.look(profile, Request(profile, trail=self.request.trail))
        again = draining_keys(second.findings, self.settings)
        results = seen_twice([*first.unknown, *first.findings], again, self.settings)
        return Inspection(first.facts, first.profile, *grade(results, self.settings))

    def run(self) -> Inspection:
        profile = self.settings.profile
        if profile is None:
            from gate.config.learn import self_evident

            survey = self.survey()
            profile = self_evident(survey)
            if survey.failure:
                return Inspection(survey, profile, *grade(judge(survey, profile), self.settings))
        if not profile.devices:
            return Inspection(Facts(), profile, [], [])
        first = self.look(profile, self.request)
        failing = any(finding.severity in DRAINING for finding in first.findings)
        return self.confirmed(first, profile) if failing else first


def inspect(root: str, settings: Settings, request: Request | None = None) -> Inspection:
    """request asks for more than the checks need, such as counters; its profile is ignored."""
    return _Inspector(root, settings, request or Request(None)).run()
