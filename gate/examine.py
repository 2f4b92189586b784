"""The one way to run a node's checks: it reads, grades at the config's levels, and confirms what would drain."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from gate.config.setup import Setup
from gate.inspection import grade, inspect, worst_first
from gate.model.catalogue import JOB
from gate.model.errors import GateError
from gate.model.facts import Facts, LogEvent
from gate.model.finding import DRAINING, Finding, Unknown
from gate.model.ledger import PATH
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.node.kmsg import read_log
from gate.node.reader import Request, read_node
from gate.node.source import Source
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.checks.job.usage import Usage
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
    at_intervals: bool = False  # a site check's last result stands for its interval
    keep: bool = False  # the node remembers what the site's checks give
    versions: bool = False  # those that a job's window notes
    job: bool = False  # this very process, in place of the node's health
    capabilities: bool = False  # what each PCIe link above a device can do


class Examination(NamedTuple):
    facts: Facts
    profile: Profile  # as judged: at today's addresses, or self-evident on a node in no profile
    found: dict[str, list[Finding]]  # by origin, for each that could be looked at
    unknown: list[Unknown]
    read_once: list[str]  # the keys of the slow faults that it has read, and not found gone
    usage: Usage | None = None  # for a job

    @property
    def findings(self) -> list[Finding]:
        return worst_first(finding for findings in self.found.values() for finding in findings)


def causes_in_force(root: str, seen: Examination, findings: Iterable[Finding]) -> list[LogEvent] | None:
    """What the kernel has said that still holds. None if it could explain none of the findings, or is unread."""
    from gate.checks.causes import in_force, of_profile
    from gate.model.causes import EXPLAINED

    # The cause may be long past the place where the last hook stopped reading.
    log = read_log(Source(root), -1) if any(each.check in EXPLAINED for each in findings) else None
    return in_force(of_profile(log.causes, seen.facts, seen.profile), seen.facts.uptime) if log else None


def with_causes(root: str, seen: Examination, events: list[Finding]) -> list[Finding]:
    """Adds what the kernel has said of each event's device. A state that has since ended counts too."""
    from gate.checks.causes import explain, of_profile

    if (causes := causes_in_force(root, seen, events)) is None:
        return events
    lately = of_profile(seen.facts.log.causes, seen.facts, seen.profile) if seen.facts.log else []
    return explain(events, causes + lately)


def _examine_job(root: str, settings: Settings) -> Examination:
    """It drains nothing, so one reading will do. The rails are those that gate init would learn."""
    from gate.checks.job import check_job
    from gate.checks.job.usage import Usage
    from gate.config.learn import learn
    from gate.config.roles import gpus_of
    from gate.node.isolation import in_child
    from gate.node.task import read_task

    survey = read_node(root, Request(None), settings.deadline)
    if survey.failure:
        raise GateError(f"the devices could not be read: {survey.failure}")
    task = in_child(lambda: read_task(root, survey, gpus_of(survey)), settings.deadline)
    usage = Usage(survey, learn(survey, task.layout)[0], task)
    findings, unknown = grade(check_job(usage), settings)
    return Examination(survey, usage.profile, {JOB: findings}, unknown, [], usage=usage)


def examine(setup: Setup, settings: Settings, scope: Scope) -> Examination:
    if scope.job:
        return _examine_job(setup.root, settings)
    request = Request(
        None,
        scope.counters,
        scope.log_after,
        firmware=scope.health,
        capabilities=scope.capabilities,
        versions=scope.versions,
    )
    path = inspect(setup.root, settings, request)
    facts, unknown, read_once = path.facts, list(path.unknown), list[str]()
    found = {} if facts.failure else {PATH: path.findings}
    if scope.health or scope.site_checks:
        from gate.health import read_slow

        slow, read_once = read_slow(
            setup,
            settings,
            path,
            scope.health,
            scope.site_checks,
            scope.nvml_lock,
            scope.read_once,
            scope.at_intervals,
            scope.keep,
        )
        for origin, results in slow.items():
            found[origin], unread = grade(results, settings)
            unknown += unread
    if scope.log_after and path.profile.gpus and not facts.failure and not (facts.log and facts.boot):
        unknown += grade([Unknown("gpu.xid", None, "the kernel log could not be read")], settings)[1]
    seen = Examination(facts, path.profile, found, unknown, read_once)
    # A standing warning must not make each job's hooks read the whole log.
    explained = DRAINING if scope.log_after and not scope.health else (*DRAINING, "warn")
    due = {origin: own for origin, own in found.items() if any(each.severity in explained for each in own)}
    if due and (causes := causes_in_force(setup.root, seen, (each for own in due.values() for each in own))):
        from gate.checks.causes import explain

        found.update({origin: explain(own, causes) for origin, own in due.items()})
    return seen
