"""Released names that have moved, been renamed or are no longer used. They stay importable at their old paths.

Only the finder in gate/__init__.py imports this file.
"""

from __future__ import annotations

import re
import time
from functools import cache
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, Callable

from gate.hooks import judging, output, runner
from gate.hooks.steps import Decision, Ending, HookRun, Judgement, record_of
from gate.inspection import Inspection, grade
from gate.model import catalogue
from gate.store.journal import new_id

# Each old module, with the modules that now have its names. A package's modules follow it unless they are listed.
MODULES: dict[str, tuple[str, ...]] = {
    # The node's side
    "gate.checks.site": ("gate.checks.host",),
    "gate.node.recorded": ("gate.node.source",),
    "gate.hooks.visit": ("gate.hooks.steps",),
    # The store and the report
    "gate.fleet.drains": ("gate.store.fleet.drains",),
    "gate.sweep.history": tuple(
        f"gate.store.fleet.{name}" for name in ("sweeps", "outcomes", "nodes", "records")
    ),
    "gate.sweep.holds": ("gate.store.fleet.holds",),
    "gate.fleet.capture": ("gate.capture",),
    "gate.scheduler.survey": ("gate.scheduler.lookup",),
    "gate.cli.tables": ("gate.report.terminal",),
    "gate.admin.doctor.patient": ("gate.admin.doctor.host", "gate.scheduler.slurm"),
    "gate.report.inquiry": ("gate.report.builder",),
    "gate.fleet.upkeep": ("gate.store.fleet.upkeep",),
    # The sweep
    "gate.sweep.blame": ("gate.blame",),
    **{f"gate.sweep.{name}": (f"gate.blame.{name}",) for name in ("figures", "rounds")},
    **{
        f"gate.sweep.{name}": (f"gate.testbed.{name}",)
        for name in ("fence", "ladder", "leftovers", "locks", "remote", "threads")
    },
    "gate.sweep.bench": ("gate.testbed.protocol",),
    "gate.sweep.expected": ("gate.probes.expected", "gate.probes.nccl_tests"),
    "gate.sweep.look": ("gate.probes.reading",),
    "gate.sweep.onsite": ("gate.testbed.local_node",),
    "gate.sweep.preview": ("gate.admin.dry_run",),
    "gate.sweep.team": ("gate.sweep.context",),
    # Not the package itself, whose modules would be found in place of the old ones.
    "gate.sweep.probes": ("gate.probes.step",),
    "gate.sweep.probes.station": ("gate.probes.registry",),
    **{
        f"gate.sweep.probes.{name}": (f"gate.probes.{name}",)
        for name in (
            "host",
            "nccl_log",
            "nccl_tests",
            "nvbandwidth",
            "perftest",
            "perftest_output",
            "records",
        )
    },
}

# Each old name, with its new place as "module:name". A name alone is of this file.
NAMES: dict[str, str] = {
    # The node's side
    "gate.checks.gpu.NVML_CHECKS": "NVML_CHECKS",
    "gate.health.check_slow": "check_slow",
    "gate.hooks.visit.Visit": "Visit",
    "gate.hooks.enforce.enforce": "enforce",
    "gate.hooks.runner.Work": "Work",
    "gate.hooks.runner.conclude": "conclude",
    "gate.hooks.runner.run_hook": "run_hook",
    "gate.hooks.output.store": "store",
    "gate.hooks.output.publish": "publish",
    "gate.hooks.output.write_hook_metrics": "write_hook_metrics",
    "gate.hooks.prolog.prolog": "hook_steps",
    "gate.hooks.epilog.epilog": "hook_steps",
    "gate.hooks.healthcheck.healthcheck": "hook_steps",
    "gate.node.config_space.ACS_REDIRECT": "gate.model.facts:ACS_REDIRECT",
    "gate.policy.proof.PROOFS": "PROOFS",
    "gate.policy.proof.ALL_RAILS": "gate.model.catalogue:ALL_RAILS",
    "gate.policy.proof.NCCL": "gate.model.catalogue:NCCL",
    "gate.policy.proof.RESET": "gate.model.catalogue:RESET",
    "gate.policy.memory.RACE_SECONDS": "RACE_SECONDS",
    "gate.policy.memory.count_flaps": "gate.policy.flaps:count_flaps",
    "gate.policy.memory.just_drained_for": "just_drained_for",
    "gate.policy.memory.note_job_start": "note_job_start",
    # The store and the report
    "gate.fleet.cables.note": "gate.store.fleet.cables:note",
    "gate.fleet.capture.extras.vpd_fields": "gate.node.vpd:vpd_fields",
    "gate.fleet.capture.extras.vpd_of": "gate.node.vpd:vpd_of",
    "gate.fleet.ssh.keep_patterns": "keep_patterns",
    "gate.fleet.shapes.conform": "gate.config.foreign:conform",
    "gate.report.page.fold": "gate.model.nodeset:fold",
    "gate.report.page.counted": "gate.model.text:counted",
    "gate.report.views.nodes.in_full": "in_full",
    "gate.report.page.natural": "natural",
    "gate.admin.doctor.controller.reach": "doctor_reach",
    "gate.admin.doctor.controller.flags": "doctor_flags",
    "gate.admin.doctor.controller.profiles": "doctor_profiles",
    "gate.admin.doctor.hooks.wiring": "doctor_wiring",
    "gate.admin.doctor.hooks.nvml": "doctor_nvml",
    "gate.admin.doctor.limits.time_limits": "doctor_time_limits",
    "gate.admin.doctor.permissions.writers": "doctor_writers",
    "gate.admin.doctor.storage.state": "doctor_state",
    "gate.admin.doctor.sweeping.tools": "doctor_tools",
    "gate.admin.doctor.sweeping.memlock": "doctor_memlock",
    "gate.admin.doctor.sweeping.last_sweeps": "doctor_last_sweeps",
    "gate.admin.doctor.patient.Patient": "gate.admin.doctor.host:Host",
    "gate.report.inquiry.Inquiry": "gate.report.builder:ReportBuilder",
    "gate.report.inquiry.Answer": "gate.report.builder:Report",
    "gate.report.page.Document": "gate.fleet.wire:Message",
    "gate.report.views.diagnosis.conclusions": "gate.report.causes.network:conclusions",
    "gate.report.views.nccl.read_logs": "read_logs",
    "gate.report.views.diagnosis.marks": "gate.report.views.diagnosis:over_thresholds",
    "gate.report.views.diagnosis.mark_idle": "gate.report.views.diagnosis:flag_idle",
    "gate.report.views.diagnosis.mark_odd": "gate.report.views.diagnosis:flag_odd",
    # The sweep
    "gate.config.sweep.OPTIONAL_STEPS": "gate.probes.registry:OPTIONAL_STEPS",
    "gate.config.sweep.SweepSettings": "gate.model.sweep:SweepSettings",
    "gate.policy.proof.OpenFault": "OpenFault",
    "gate.policy.proof.by_partner": "gate.policy.trials:by_partner",
    "gate.policy.proof.PASSIVE": "gate.model.catalogue:PASSIVE",
    "gate.scheduler.jobs.fold": "gate.model.nodeset:fold",
    "gate.scheduler.jobs.unfold": "gate.model.nodeset:unfold",
    "gate.sweep.bench.Bench": "Bench",
    "gate.sweep.bench.Seat": "Seat",
    "gate.sweep.blame.records.name_order": "gate.model.text:name_order",
    "gate.sweep.ladder.Ladder": "Ladder",
    "gate.sweep.ladder.gpu_copies": "gpu_copies",
    "gate.sweep.ladder.passive": "passive",
    "gate.sweep.ladder.steps_of": "steps_of",
    "gate.sweep.look.Look": "Look",
    "gate.sweep.onsite.Site": "gate.testbed.local_node:LocalNode",
    "gate.sweep.patrol.Patrol": "Patrol",
    "gate.sweep.plan.Order": "gate.sweep.plan:SweepRequest",
    "gate.sweep.plan.Share": "gate.sweep.plan:ProfilePlan",
    "gate.sweep.plan.Subject": "gate.sweep.plan:NodeToProve",
    "gate.sweep.plan.not_as_planned": "gate.testbed.availability:not_as_planned",
    "gate.sweep.plan.not_available": "gate.testbed.availability:not_available",
    "gate.sweep.plan.reserved": "reserved",
    "gate.sweep.preview.describe": "describe_plan",
    "gate.sweep.preview.preview": "preview",
    "gate.sweep.probes.nccl_tests.Member": "Member",
    "gate.sweep.probes.nvbandwidth.copy_bandwidth": "copy_bandwidth",
    "gate.sweep.probes.perftest.Side": "Side",
    "gate.sweep.probes.station.Station": "gate.probes.toolkit:Toolkit",
    "gate.sweep.probes.station.survey": "gate.probes.registry:find_tools",
    "gate.sweep.remote.HOLDER": "gate.testbed.remote:KEEPER",
    "gate.sweep.run.sweep": "sweep",
    "gate.sweep.team.Team": "Team",
    "gate.sweep.threads.Fresh": "gate.testbed.threads:SharedReading",
    "gate.sweep.verify.Candidate": "Candidate",
    "gate.sweep.verify.Verification": "Verification",
}


def _homes(module: str) -> tuple[str, ...]:
    package, _, last = module.rpartition(".")
    return MODULES.get(module) or tuple(f"{home}.{last}" for home in MODULES.get(package, ())[:1])


def find_name(module: str, name: str) -> object:
    if place := NAMES.get(f"{module}.{name}"):
        home, _, new_name = place.rpartition(":")
        return getattr(import_module(home or __name__), new_name)
    for heir in map(import_module, _homes(module)):
        if hasattr(heir, name):
            return getattr(heir, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _OldModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        homes = list(map(import_module, _homes(module.__name__)))
        own = [name.rpartition(".")[2] for name in NAMES if name.rpartition(".")[0] == module.__name__]
        vars(module)["__all__"] = [*own, *(name for home in homes for name in vars(home) if name[0] != "_")]


def find_module(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _OldModule(), is_package=True) if _homes(name) else None


# The node's side

RACE_SECONDS = 60
NVML_CHECKS = tuple(catalogue.checks_reading(catalogue.NVML))
PROOFS = {
    id: tuple(need for need in check.proof if need != catalogue.LINK_FIGURES)
    for id, check in catalogue.CHECKS.items()
}


def read_logs(paths: list[str]) -> str:
    from pathlib import Path

    from gate.probes import nccl_log

    nccl_log.read(paths)  # for its errors
    return "".join(Path(path).read_text("utf-8-sig", "replace") + "\n" for path in paths)


def check_slow(setup: Any, inspection: Any, health: bool, site_checks: Any, nvml_lock: str | None) -> Any:
    from gate.health import read_slow

    return read_slow(setup, setup.settings(), inspection, health, site_checks, nvml_lock).results


class Visit:
    """A hook's steps, one call at a time, with what each has returned."""

    judged: Judgement

    def __init__(self, hook: str, setup: Any, settings: Any, job: Any) -> None:
        self.run = HookRun(hook, setup, settings, job, new_id(), time.time())
        self.decision, self.problems, self._added = Decision(), list[str](), list[Any]()

    def __getattr__(self, name: str) -> Any:
        for part in (self.run, self.decision, vars(self).get("judged")):
            if hasattr(part, name):
                return getattr(part, name)
        raise AttributeError(name)

    def _keep(self, ending: Ending) -> bool:
        self.judged, self.decision = ending.judged, ending.decision
        self.problems += ending.problems
        return ending.fails and not ending.cancelled

    def look(self, counters: bool, health: bool = False, log_after: int | None = None) -> None:
        seen = judging.read(self.run, counters, health, log_after)
        self.inspection, self.earlier = (
            Inspection(*seen[:2], seen.findings, seen.unknown),
            self.ledger_file.read(),
        )
        self.judged = Judgement(seen, self.earlier, seen.findings, [], seen.unknown, [])

    def add(self, origin: str, results: Any) -> None:
        findings, unknown = grade(results, self.settings)
        seen = self.judged.seen
        if origin == "event":
            self._added += findings
        else:
            seen = seen._replace(found={**seen.found, origin: [*seen.found.get(origin, ()), *findings]})
        seen = seen._replace(unknown=seen.unknown + unknown)
        self.judged = Judgement(seen, self.earlier, seen.findings, self._added, seen.unknown, self.due)

    def remember(self, judge_more: Any = None) -> None:
        def of_job(ledger: Any) -> judging.JobEvents:
            if judge_more:
                judge_more(ledger)
            return judging.JobEvents(self._added, self.window)

        self.judged = judging.judge(self.run, self.judged.seen, of_job)

    def dismiss(self, faults: Any) -> None:
        self.judged = self.judged.without(faults)

    @property
    def findings(self) -> Any:
        return self.judged.findings

    def record(self) -> Any:
        return record_of(self.run, self.judged, self.decision)


Work = Callable[[Visit], bool]


def hook_steps(visit: Visit) -> bool:
    return visit._keep(import_module(f"gate.hooks.{visit.hook}").steps(visit.run))


def conclude(visit: Visit) -> bool:
    return visit._keep(runner.finish(visit.run, visit.judged))


def enforce(visit: Visit, unseen: Any) -> bool:
    return visit._keep(import_module("gate.hooks.enforce").act(visit.run, visit.judged))


def store(visit: Visit) -> None:
    visit.problems += output.write_record(visit.run, visit.judged, visit.decision)


def publish(visit: Visit) -> None:
    visit.problems += output.record(visit.run, visit.judged, visit.decision)


def write_hook_metrics(hook: str, settings: Any, started: float, errors: int, visit: Visit | None) -> None:
    run = visit.run if visit else Visit(hook, None, settings, None).run
    ending = Ending(False, (), visit.judged, visit.decision) if visit else None
    output.write_run_metrics(settings.textfile_dir, run, started, errors, ending)


def run_hook(hook: str, work: Work, setup: Any, job: Any) -> bool:
    def steps(run: HookRun) -> Ending:
        visit = Visit(*run[:4])
        visit.run = run
        return Ending(work(visit), visit.problems, visit.judged, visit.decision)

    return runner.run_guarded(hook, steps, setup, job)


def just_drained_for(ledger: Any, now: float) -> list[Any]:
    recent = abs(now - ledger.drained_at) < RACE_SECONDS
    return [fault for fault in ledger.faults if recent and fault.acted and fault.origin != "path"]


def note_job_start(ledger: Any, now: float) -> None:
    """Changes nothing: only Slurm can say that a node has been resumed."""


# The store and the report


def keep_patterns(arguments: Any) -> None:
    """Changes nothing: a Setup carries its paths as they were given."""


def in_full(sources: Any, context: Any, nodes: list[str], everything: bool = False) -> list[Any]:
    from gate.report.views.nodes import FullEntries

    return list(FullEntries(sources, context, nodes, everything))


def natural(name: str) -> list[str | int]:
    """Sorts n2 before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]{1,18})", name))]


def _doctors(module: str, name: str) -> Any:
    return lambda patient: getattr(import_module(f"gate.admin.doctor.{module}"), f"check_{name}")(patient)


doctor_reach = _doctors("controller", "reach")
doctor_flags = _doctors("controller", "flags")
doctor_profiles = _doctors("controller", "profiles")
doctor_wiring = _doctors("hooks", "wiring")
doctor_nvml = _doctors("hooks", "nvml")
doctor_time_limits = _doctors("limits", "time_limits")
doctor_writers = _doctors("permissions", "writers")
doctor_state = _doctors("storage", "state")
doctor_tools = _doctors("sweeping", "tools")
doctor_memlock = _doctors("sweeping", "memlock")
doctor_last_sweeps = _doctors("sweeping", "last_sweeps")


# The sweep

# These took other words for their arguments. Each is made on first use, so that only its user loads the sweep.
_REWORDED = {
    "Bench": "testbed.slurm:SlurmTestbed",
    "Candidate": "sweep.verify:NodeUnderTest",
    "Look": "probes.reading:NodeReading",
    "Member": "probes.nccl_tests:Member",
    "OpenFault": "policy.proof:FaultToProve",
    "Patrol": "sweep.patrol:Patroller",
    "Seat": "testbed.protocol:Lease",
    "Side": "probes.perftest:Side",
    "Team": "sweep.context:ProfileContext",
    "Verification": "sweep.verify:Verifier",
    "copy_bandwidth": "probes.nvbandwidth:copy_bandwidth",
    "describe_plan": "admin.dry_run:_describe",
    "passive": "testbed.ladder:passive_trial",
    "preview": "admin.dry_run:dry_run",
    "steps_of": "testbed.ladder:runnable_steps",
    "sweep": "sweep.run:run_sweep",
}
_OLD_WORDS = {
    **{"context": "team", "lease": "seat", "leases": "seats", "occurrence": "mark", "part": "share"},
    **{"reading": "look", "request": "order", "target": "subject", "targets": "subjects"},
    **{"testbed": "bench", "toolkit": "station"},
}
_NEW_WORDS = {old: new for new, old in _OLD_WORDS.items()}


def _reworded(function: Any) -> Any:
    """The function with the old names of its parameters."""
    import inspect

    def call(*arguments: Any, **named: Any) -> Any:
        return function(*arguments, **{_NEW_WORDS.get(word, word): each for word, each in named.items()})

    parameters = inspect.signature(function).parameters.values()
    old = [each.replace(name=_OLD_WORDS.get(each.name, each.name)) for each in parameters]
    vars(call)["__signature__"] = inspect.Signature(old)
    return call


def _forward(word: str) -> property:
    return property(lambda self: getattr(self, word), lambda self, value: setattr(self, word, value))


@cache
def _sweeps(name: str) -> Any:
    """An old class is a subclass. Its attributes go on the new class, of which the sweep makes its own objects."""
    module, _, new_name = _REWORDED[name].partition(":")
    new = getattr(import_module(f"gate.{module}"), new_name)
    if name in ("Bench", "Look"):  # these hand out objects of other classes
        _sweeps("Seat" if name == "Bench" else "OpenFault")
    if name == "Seat":
        _sweeps("Look")
    if not isinstance(new, type):
        return _reworded(new)
    for word, old in _OLD_WORDS.items():
        setattr(new, old, _forward(word))
    wanted = (
        ("__new__",)
        if issubclass(new, tuple)
        else ("__init__", "give_back", "in_one_job", "note_cables", "run")
    )
    methods = {method: _reworded(getattr(new, method)) for method in wanted if hasattr(new, method)}
    if name == "Team":
        methods["ladder"] = lambda self, a, b: self.new_ladder(a, b)
    return type(new)(name, (new,), methods)


@cache
def _ladder() -> type:
    from gate.testbed.ladder import LadderRun

    class Ladder(LadderRun):
        def __init__(self, bench: Any, a: Any, b: Any, most_retries: int, fleet: Any) -> None:
            super().__init__(bench, (a, b), most_retries, fleet)
            self.bench, self.seats = bench, (a, b)

    return Ladder


def __getattr__(name: str) -> Any:
    if name == "Ladder":
        return _ladder()
    if name in _REWORDED:
        return _sweeps(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def gpu_copies(seat: Any) -> Any:
    from gate.model.sweep import SweepSettings
    from gate.probes.nvbandwidth import STEPS
    from gate.testbed.ladder import LadderRun

    quiet: Any = SimpleNamespace(rules=SweepSettings(), tell=lambda what: None, base_port=lambda node: 0)
    ladder = LadderRun(quiet, [seat], 0, {})
    ladder._steps = STEPS
    return ladder.alone()


def reserved(reservations: Any, until: float) -> dict[str, str | None]:
    from gate.testbed.availability import in_reservation, reservation_of

    return {node: in_reservation(name) for node, name in reservation_of(reservations, until).items()}
