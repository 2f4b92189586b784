"""Runs the declared steps on a node or a group of nodes, cheapest first, each with every node's counters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from gate.blame.peers import Peers
from gate.model.catalogue import BANDWIDTH, PASSIVE, SITE_PREFIX
from gate.model.profile import Device
from gate.model.record import Snapshot
from gate.model.sweep import Status, SweepSettings
from gate.model.window import Window, between
from gate.policy.proof import DATA_DIRECT
from gate.policy.trials import Trial
from gate.probes import expected
from gate.probes.host import Launcher
from gate.probes.perftest import has_data_direct
from gate.probes.registry import STEPS
from gate.probes.site import site_steps
from gate.probes.step import Assignment, FleetLevels, Step
from gate.testbed.protocol import Lease, Refused, Testbed, Unavailable

Wanted = Callable[[str, str], bool]  # whether a step is still of use on a rail
# A tool that breaks down this often with a pair would do so on every rail, and take its whole deadline each time.
_MOST_BREAKDOWNS = 2


def runnable_steps(lease: Lease, rules: SweepSettings) -> set[str]:
    """The steps that the node has the tools and devices for, less those that the config skips."""
    steps = {
        step.name
        for step in STEPS
        if step.tool in lease.toolkit.tools
        and step.name not in rules.skip
        and (not step.needs_option or (step.tool, step.needs_option) in lease.toolkit.options)
        and (not step.needs_gpu or lease.reading.profile.gpus)
    }
    steps.update(step.name for step in site_steps(lease.reading))
    return steps | {DATA_DIRECT} if has_data_direct(lease.toolkit) else steps


def _deltas(window: Window, keys: Iterable[str]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for key in window.moved.keys() & keys:
        total.update(window.moved[key].deltas)
    return dict(total)


def _own_errors(lease: Lease, window: Window, devices: Iterable[Device]) -> list[str]:
    return [
        f"{error} at {key} of {lease.node}"
        for key in dict.fromkeys(key for device in devices for key in lease.reading.counted(device))
        if key in window.moved
        for error in expected.own_errors(window.moved[key])
    ]


def passive_trial(lease: Lease, since: Snapshot | None = None) -> Trial:
    """Judges the node's last reading, and what its own links have counted since that snapshot."""
    reading = lease.reading
    window = between(since or reading.counters, reading.counters)
    errors = _own_errors(lease, window, (device for device in reading.profile.devices if device.gates))
    failing = [finding.line() for finding in reading.passive.failing]
    document, deltas = reading.document, {lease.node: _deltas(window, window.moved)}
    body = {"findings": document["findings"], "unknown": document["unknown"], "faults": document["faults"]}
    noise = {lease.node: ", ".join(errors)} if errors else {}
    trial = Trial(PASSIVE, lease.node, None, Status.OK, "; ".join(failing), noise=noise, time=reading.time)
    return trial._replace(
        unknown=tuple(each for each in reading.passive.unknown if each.check.startswith(SITE_PREFIX)),
        body={**body, "boot": reading.passive.boot, "job": lease.agent.job, "deltas": deltas},
    )


class LadderRun:
    """One test of some nodes, with the steps that take that many."""

    def __init__(
        self,
        testbed: Testbed,
        leases: Sequence[Lease],
        most_retries: int,
        fleet: FleetLevels,
        peers: Peers | None = None,
        rules: SweepSettings | None = None,
    ) -> None:
        self.testbed, self.leases, self.most_retries, self.fleet = testbed, leases, most_retries, fleet
        self.peers, self.rules = peers or Peers(), rules or testbed.rules
        runnable = set.intersection(*(runnable_steps(lease, self.rules) for lease in leases))
        self._steps = [s for s in STEPS if s.nodes == len(leases) and (s.required or s.name in runnable)]
        self.trials: list[Trial] = []
        self._counters: list[Snapshot] = []

    def _with_counters(self, trial: Trial, rails: Sequence[str], windows: Sequence[Window]) -> Trial:
        """Adds what the trial's devices have counted. Retries may be any link's fault, so count against all."""
        deltas: dict[str, Counter[str]] = {lease.node: Counter() for lease in self.leases}
        own: dict[str, list[str]] = {node: [] for node in deltas}  # both ends can be on one node
        path = []
        for lease, window in zip(self.leases, windows):
            reading = lease.reading
            ports = [reading.rails[rail] for rail in ([trial.rail] if trial.rail else rails)]
            devices = ports + [gpu for gpu in reading.profile.gpus if gpu.address == trial.gpu]
            deltas[lease.node].update(
                _deltas(window, [key for each in devices for key in reading.counted(each)])
            )
            own[lease.node] += _own_errors(lease, window, devices)
            for moved in filter(None, (window.moved.get(port.key) for port in ports)):
                path += [f"{each} on {lease.node}" for each in expected.path_errors(moved, self.most_retries)]
        noise = {node: ", ".join(errors + path) for node, errors in own.items() if errors or path}
        return trial._replace(noise=noise, body={**trial.body, "deltas": deltas})

    def _run_once(self, step: Step[Any], work: Assignment) -> None:
        nodes = " and ".join(lease.node for lease in self.leases)
        self.testbed.tell(
            f"{nodes}: {step.name}" + (f" on rail {', '.join(work.rails)}" if work.rails else "")
        )
        before = self._counters or [lease.agent.call("counters") for lease in self.leases]
        measured = step.run(work)
        self._counters = [lease.agent.call("counters") for lease in self.leases]
        windows = list(map(between, before, self._counters))
        self.trials += [self._with_counters(each, work.rails, windows) for each in step.judge(work, measured)]

    def _is_broken(self, step: Step[Any]) -> bool:
        return (
            sum(trial.step == step.name and not trial.measured for trial in self.trials) >= _MOST_BREAKDOWNS
        )

    def _run(self, step: Step[Any], groups: Iterable[Sequence[str]], launch: Launcher | None = None) -> None:
        """Runs the step on each group of rails."""
        first = len(self.trials)
        for rails in groups:
            for backwards in (False, True) if step.both_ways else (False,):
                # A rail that gave no figure one way is not tried the other way.
                dead = backwards and len(rails) == 1 and self.trials[-1].status is not Status.OK
                if not dead and not self._is_broken(step):
                    port = self.testbed.base_port(self.leases[0 if backwards else -1].node)
                    work = Assignment(step.name, self.leases, rails, backwards, self.rules, port, launch)
                    self._run_once(step, work)
        if step.compare:
            self.trials[first:] = step.compare(self.trials[first:], self.fleet)
        self.trials[first:] = map(self.peers.judge, self.trials[first:])

    def _groups(
        self, step: Step[Any], rails: Iterable[str], wanted: Wanted = lambda *_: True
    ) -> list[list[str]]:
        """The rails of each of the step's runs."""
        usable = [r for r in rails if not step.needs_gpu or all(each.reading.gpu(r) for each in self.leases)]
        due = [rail for rail in usable if wanted(step.name, rail)]
        if step.rails == "none":
            return [[]]
        if step.rails == "each" or not due:
            return [[rail] for rail in due]
        together = [usable] if len(usable) > 1 else []
        return together if step.rails == "all" else [[rail] for rail in usable] + together

    def _run_in_one_job(self, step: Step[Any], groups: list[list[str]], staying: Collection[Lease]) -> None:
        """No proof needs such a step, so nodes that cannot have a job together go without it."""
        try:
            with self.testbed.in_one_job(self.leases, staying) as launch:
                self._run(step, groups, launch)
        except Unavailable as error:
            if any(lease.agent.lost for lease in staying):
                raise
            note = f"{step.name} was left out: {error}"
            if isinstance(error, Refused) and note not in self.testbed.notes:
                self.testbed.notes.append(note)

    def alone(self, long_checks: Collection[str] | None = None) -> list[Trial]:
        """Runs the steps of a single node, and leaves it to the caller to record them.

        The site's long checks come last: all of them, or those that are named.
        """
        for step in self._steps:
            self._run(step, self._groups(step, self.leases[0].reading.rails))
        return self.long_checks(long_checks)

    def long_checks(self, named: Collection[str] | None = None) -> list[Trial]:
        """As alone, with only the site's long checks."""
        for step in site_steps(self.leases[0].reading):
            if named is None or step.name in named:
                self._run(step, [[]])
        return self.trials

    def in_turn(self, names: Iterable[str], rail: str) -> list[Trial]:
        """Runs these steps on one rail until one does not pass, and leaves it to the caller to record them."""
        for step in (step for name in names for step in self._steps if step.name == name):
            if all(trial.passed for trial in self.trials):
                self._run(step, self._groups(step, [rail]))
        return self.trials

    def climb(
        self,
        rails: Iterable[str],
        wanted: Wanted,
        staying: Collection[Lease] = (),
        before_leaving: Callable[[], None] = lambda: None,
        slow_too: bool = False,
    ) -> None:
        """Runs and records the required steps, and then the wanted ones on the rails that have passed.

        With slow_too, any rail that gave a figure goes on.
        before_leaving is called ahead of the steps in one job, which end the jobs of nodes that are not staying.
        Where a job is lost, all runs so far are on record, and half a test is not among the trials.
        """
        good = [rail for rail in rails if all(rail in lease.reading.rails for lease in self.leases)]
        complete = 0  # how many trials belong to tests that were judged in both directions
        try:
            for step in (step for step in self._steps if step.required):
                self._run(step, self._groups(step, good))
                bad = {t.rail for t in self.trials if t.why and not (slow_too and t.figures)}
                passed = {t.rail for t in self.trials} - bad
                good = [rail for rail in good if rail in passed]
            complete = len(self.trials)
            for step in (step for step in self._steps if not step.required and not step.one_job):
                self._run(step, self._groups(step, good, wanted))
            complete = len(self.trials)
            before_leaving()
            for step in self._steps:
                if step.one_job and (groups := self._groups(step, good, wanted)):
                    self._run_in_one_job(step, groups, staying)
            complete = len(self.trials)
        finally:
            self.testbed.history.add_trials(self.trials)
            del self.trials[complete:]


def best_figures(trials: Iterable[Trial]) -> dict[str, dict[str, float | None]]:
    """For each node and rail, the Gb/s with its best partner, in the slower direction."""
    pairs: dict[tuple[str, str, str], list[float | None]] = {}
    for trial in trials:
        if trial.step == BANDWIDTH:
            for node in trial.nodes:
                pairs.setdefault((node, str(trial.rail), str(trial.partner(node))), []).append(trial.value)
    best: dict[str, dict[str, float | None]] = {}
    for (node, rail, _), values in pairs.items():
        so_far = best.setdefault(node, {}).get(rail) or 0
        best[node][rail] = max(so_far, min(value or 0 for value in values)) or None
    return best
