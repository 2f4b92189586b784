"""The one way to run a node's checks: it reads, grades at the config's levels, and confirms what would drain."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gate.config.setup import Setup
from gate.inspection import grade, inspect, worst_first
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.ledger import PATH
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.node.reader import Request
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import SiteCheck


class Scope(NamedTuple):
    """What to examine beside the data path."""

    health: bool = False  # NVML, processes and versions
    site_checks: Sequence[SiteCheck] = ()
    counters: bool = False
    log_after: tuple[str | None, int] | None = None  # the kernel log, from this boot and sequence number
    nvml_lock: str | None = None
    # From a caller with little time: its last run's read_once, which stands in for a slow second reading.
    read_once: Collection[str] | None = None


class Examination(NamedTuple):
    facts: Facts
    profile: Profile  # as judged: at today's addresses, or self-evident on a node in no profile
    found: dict[str, list[Finding]]  # by origin, for each that could be looked at
    unknown: list[Unknown]
    read_once: list[str]  # the keys of the slow faults that it has read, and not found gone

    @property
    def findings(self) -> list[Finding]:
        return worst_first(finding for findings in self.found.values() for finding in findings)


def examine(setup: Setup, settings: Settings, scope: Scope) -> Examination:
    request = Request(None, scope.counters, scope.log_after, firmware=scope.health)
    path = inspect(setup.root, settings, request)
    facts, unknown, read_once = path.facts, list(path.unknown), list[str]()
    found = {} if facts.failure else {PATH: path.findings}
    if scope.health or scope.site_checks:
        from gate.health import read_slow

        slow, read_once = read_slow(
            setup, settings, path, scope.health, scope.site_checks, scope.nvml_lock, scope.read_once
        )
        for origin, results in slow.items():
            found[origin], unread = grade(results, settings)
            unknown += unread
    if scope.log_after and path.profile.gpus and not facts.failure and not (facts.log and facts.boot):
        unknown += grade([Unknown("gpu.xid", None, "the kernel log could not be read")], settings)[1]
    return Examination(facts, path.profile, found, unknown, read_once)
