"""The tests of one node or one pair, cheapest first, each with both ends' counters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from statistics import median_high
from typing import Any, TypeVar

from gate.config.sweep import SweepSettings
from gate.model.catalogue import ALL_RAILS, BANDWIDTH, GPU_COPY, GPU_MEMORY, LATENCY, NCCL, PASSIVE
from gate.model.finding import DRAINING
from gate.model.profile import Device
from gate.model.record import Snapshot
from gate.model.topology import NEAR, PATH_CLASSES
from gate.model.window import Window, between
from gate.policy.proof import Trial
from gate.sweep import expected
from gate.sweep.bench import Bench, Refused, Seat, Unavailable
from gate.sweep.blame.marks import PEER_SHARE
from gate.sweep.probes import nccl_tests, nvbandwidth, perftest
from gate.sweep.probes.records import Result, Status

T = TypeVar("T")
# A tool that breaks down this often with a pair would do so on every rail, and take its whole deadline each time.
_MOST_BREAKDOWNS = 2
_TOOL_OF = {
    BANDWIDTH: "ib_write_bw",
    LATENCY: "ib_write_lat",
    ALL_RAILS: "ib_write_bw",
    GPU_MEMORY: "ib_write_bw",
    GPU_COPY: "nvbandwidth",
    NCCL: "all_reduce_perf",
}


def steps_of(seat: Seat, rules: SweepSettings) -> set[str]:
    """Those that the node has the tools for."""
    steps = {step for step, tool in _TOOL_OF.items() if tool in seat.station.tools and step not in rules.skip}
    if ("ib_write_bw", "--use_cuda_bus_id") not in seat.station.options:
        steps.discard(GPU_MEMORY)
    return steps if seat.look.profile.gpus else steps - {GPU_MEMORY, GPU_COPY, NCCL}


def _deltas(window: Window, keys: Iterable[str]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for key in window.moved.keys() & keys:
        total.update(window.moved[key].deltas)
    return dict(total)


def _own_errors(seat: Seat, window: Window, devices: Iterable[Device]) -> list[str]:
    return [
        f"{error} at {key} of {seat.node}"
        for key in dict.fromkeys(key for device in devices for key in seat.look.counted(device))
        if key in window.moved
        for error in expected.own_errors(window.moved[key])
    ]


def passive(seat: Seat, since: Snapshot | None = None) -> Trial:
    """The seat's last look, and what its own links have counted since that snapshot."""
    look = seat.look
    window = between(since or look.counters, look.counters)
    errors = _own_errors(seat, window, (device for device in look.profile.devices if device.gates))
    failing = [finding.line() for finding in look.passive.findings if finding.severity in DRAINING]
    body = {key: look.document[key] for key in ("findings", "unknown", "faults")}
    body.update(boot=look.passive.boot, job=seat.agent.job, deltas={seat.node: _deltas(window, window.moved)})
    noise = {seat.node: ", ".join(errors)} if errors else {}
    return Trial(PASSIVE, seat.node, None, "ok", "; ".join(failing), noise=noise, time=look.time, body=body)


def _short(value: float | None, mark: float | None, unit: str) -> str:
    return f"{value:.4g} {unit}, expected {mark:.4g}" if value is not None and mark and value < mark else ""


def _trial(step: str, result: Result, **more: Any) -> Trial:
    nodes = list(dict.fromkeys(end.node for end in result.ends))
    why = "" if result.status is Status.OK else f"{result.status.value}: {result.detail}"
    partner = nodes[1] if len(nodes) > 1 else None
    return Trial(step, nodes[0], partner, result.status.value, why, time=result.started, **more)


def _gpu_complaint(seat: Seat, gpu: Device, figures: Mapping[str, float], speed: float) -> str:
    links = seat.look.links(gpu)
    if links and speed < links[0][1]:
        return f"its link ran at {speed:g}GT/s under load, expected {links[0][1]:g}GT/s"
    best = {
        str(each.address): max(
            (
                value
                for name, value in figures.items()
                if name.startswith(f"{each.address}>") and "host" not in name
            ),
            default=0,
        )
        for each in seat.look.profile.gpus
    }
    mark = PEER_SHARE * median_high(best.values())
    return _short(best[str(gpu.address)] or None, mark, "GB/s to its best peer")


def gpu_copies(seat: Seat) -> list[Trial]:
    """One run of nvbandwidth, judged for each GPU."""
    speeds: dict[str, float] = {}

    def read_speeds() -> None:
        for address, speed in seat.agent.call("speeds").items():
            speeds[address] = max(speed or 0, speeds.get(address, 0))

    before = seat.agent.call("counters")
    result = nvbandwidth.copy_bandwidth(seat.station, meanwhile=read_speeds)
    read_speeds()
    window, trials = between(before, seat.agent.call("counters")), []
    for gpu in seat.look.profile.gpus:
        address, mark = str(gpu.address), expected.copy_mark(seat.look.links(gpu))
        figures = [result.figures.get(name) for name in (f"host>{address}", f"{address}>host")]
        value = None if None in figures else min(filter(None, figures), default=0.0)
        errors, deltas = _own_errors(seat, window, [gpu]), _deltas(window, seat.look.counted(gpu))
        body = {**result.as_dict(), "deltas": {seat.node: deltas}, "link_speed": speeds.get(address)}
        noise = {seat.node: ", ".join(errors)} if errors else {}
        trial = _trial(
            GPU_COPY, result, gpu=address, value=value, expected=mark, unit="GB/s", noise=noise, body=body
        )
        if not trial.why and value is None:
            trial = trial._replace(
                status=Status.UNPROVEN.value, why="nvbandwidth gave no figure for this GPU"
            )
        slow = _short(value, mark, "GB/s") or _gpu_complaint(
            seat, gpu, result.figures, speeds.get(address, 0)
        )
        trials.append(trial._replace(why=trial.why or slow))
    return trials


class Ladder:
    """Steps 2 to 5 for a pair. Only a rail that is good alone goes on to the higher steps."""

    def __init__(
        self, bench: Bench, a: Seat, b: Seat, most_retries: int, fleet: Mapping[tuple[str, float], float]
    ) -> None:
        self.bench, self.seats, self.most_retries, self.fleet = bench, (a, b), most_retries, fleet
        self.rules = bench.rules
        self.steps = steps_of(a, self.rules) & steps_of(b, self.rules)
        self.marks = {rail: min(mark, b.look.marks.get(rail, mark)) for rail, mark in a.look.marks.items()}
        self.trials: list[Trial] = []
        self._complete = 0  # how many of them belong to tests that were judged in both directions
        self._counters: list[Snapshot] = []
        self._windows: list[Window] = []

    def _watched(self, what: str, probe: Callable[[], T]) -> T:
        self.bench.tell(f"{' and '.join(seat.node for seat in self.seats)}: {what}")
        before = self._counters or [seat.agent.call("counters") for seat in self.seats]
        result = probe()
        self._counters = [seat.agent.call("counters") for seat in self.seats]
        self._windows = list(map(between, before, self._counters))
        return result

    def _add(self, step: str, result: Result, rails: Sequence[str], **more: Any) -> Trial:
        """Notes a run of the last window. Retries may be any link's fault, so they count against both."""
        deltas, own, path = {}, {}, []
        for seat, window in zip(self.seats, self._windows):
            devices = [seat.look.rails[rail] for rail in rails]
            deltas[seat.node] = _deltas(
                window, [key for device in devices for key in seat.look.counted(device)]
            )
            own[seat.node] = _own_errors(seat, window, devices)
            for moved in filter(None, (window.moved.get(device.key) for device in devices)):
                path += [
                    f"{error} on {seat.node}" for error in expected.path_errors(moved, self.most_retries)
                ]
        noise = {node: ", ".join(errors + path) for node, errors in own.items() if errors or path}
        rail = rails[0] if len(rails) == 1 else None
        trial = _trial(
            step, result, rail=rail, noise=noise, body={**result.as_dict(), "deltas": deltas}, **more
        )
        if step != LATENCY:
            trial = trial._replace(why=trial.why or _short(trial.value, trial.expected, str(trial.unit)))
        self.trials.append(trial)
        return trial

    def _sides(self, way: Sequence[Seat], rail: str) -> tuple[perftest.Side, perftest.Side]:
        sender, receiver = (perftest.Side(seat.station, seat.look.end(rail)) for seat in way)
        return sender, receiver

    def _settings(self, way: Sequence[Seat]) -> perftest.Settings:
        return perftest.Settings(
            base_port=self.bench.base_port(way[1].node),
            patience=self.rules.patience,
            extra_arguments=tuple(self.rules.perftest_options),
        )

    def _broken(self, step: str) -> bool:
        breakdowns = [t for t in self.trials if t.step == step and t.status not in ("ok", "failed")]
        return len(breakdowns) >= _MOST_BREAKDOWNS

    def _both_ways(self, step: str, rail: str, mark: float | None) -> None:
        probe = perftest.bandwidth if step == BANDWIDTH else perftest.gpu_bandwidth
        for way in () if self._broken(step) else (self.seats, self.seats[::-1]):
            run = partial(probe, *self._sides(way, rail), self._settings(way))
            result = self._watched(f"{step} on rail {rail}", run)
            self._add(step, result, [rail], value=result.figures.get("gbps"), expected=mark, unit="Gb/s")
            if result.status is not Status.OK:
                return

    def _compare_with_peers(self) -> None:
        figures = [(self.marks.get(str(trial.rail)), trial.value) for trial in self.trials]
        for index, trial in enumerate(self.trials):
            if trial.why:
                continue
            if not trial.expected:
                self.trials[index] = trial._replace(
                    why="neither the profile nor the port gives a rate to expect"
                )
                continue
            siblings = [value for mark, value in figures if mark == trial.expected and value]
            mark = expected.among_peers(
                trial.expected, siblings, self.fleet.get((str(trial.rail), trial.expected))
            )
            if why := _short(trial.value, mark, "Gb/s"):
                self.trials[index] = trial._replace(why=f"{why}, going by its siblings and the fleet")

    def _latency(self, rail: str) -> None:
        run = partial(perftest.latency, *self._sides(self.seats, rail), self._settings(self.seats))
        result, rules = self._watched(f"latency on rail {rail}", run), self.rules
        tail = result.figures.get("p99_us")
        trial = self._add(LATENCY, result, [rail], value=tail, expected=rules.latency_p99_us, unit="us")
        for name, key, limit in (
            ("typical", "typical_us", rules.latency_us),
            ("99 %", "p99_us", rules.latency_p99_us),
        ):
            if result.figures.get(key, 0) > limit:
                self.trials[-1] = trial._replace(
                    why=f"{name} {result.figures[key]:g} us, expected at most {limit:g}"
                )

    def _all_rails(self, rails: Sequence[str]) -> None:
        look = self.seats[0].look
        links = {rail: look.links(look.rails[rail]) for rail in rails}
        marks = expected.together_marks({rail: self.marks[rail] for rail in rails}, links)
        for way in (self.seats, self.seats[::-1]):
            run = partial(
                perftest.bandwidth_together, [self._sides(way, rail) for rail in rails], self._settings(way)
            )
            for rail, result in zip(rails, self._watched("all rails at once", run)):
                value = result.figures.get("gbps")
                trial = self._add(ALL_RAILS, result, [rail], value=value, expected=marks[rail], unit="Gb/s")
                if trial.why and value is not None:
                    self.trials[-1] = trial._replace(
                        why=f"{trial.why}; good alone, so look at PCIe and placement"
                    )
            if self._broken(ALL_RAILS):
                return

    def _gpu_mark(self, rail: str) -> float | None:
        """Through the CPU, a GPU reaches its rail at a speed that depends on the processor."""
        look = self.seats[0].look
        gpu = look.gpu(rail)
        near = gpu and PATH_CLASSES.index(gpu.locality) <= NEAR
        return expected.gpu_memory_mark(self.marks[rail], look.links(gpu)) if gpu and near else None

    def _nccl(self, rails: Sequence[str], staying: Collection[Seat]) -> None:
        with self.bench.in_one_job(self.seats, staying) as launch:
            for chosen in [[rail] for rail in rails] + [list(rails)] * (len(rails) > 1):
                if self._broken(NCCL):
                    return
                members = [
                    nccl_tests.Member(s.station, [s.look.end(rail) for rail in chosen]) for s in self.seats
                ]
                run = partial(nccl_tests.all_reduce, members, launch)
                result = self._watched(f"nccl on rail {', '.join(chosen)}", run)
                mark = expected.NCCL_SHARE * sum(self._gpu_mark(rail) or 0 for rail in chosen) / 8
                value = result.figures.get("bus_gbytes")
                self._add(NCCL, result, chosen, value=value, expected=mark or None, unit="GB/s")

    def _good(self, rails: Iterable[str], step: str) -> list[str]:
        runs = [trial for trial in self.trials if trial.step == step]
        spoilt = {trial.rail for trial in runs if trial.why}
        return [rail for rail in rails if rail not in spoilt and any(trial.rail == rail for trial in runs)]

    def _try_nccl(self, rails: Sequence[str], staying: Collection[Seat]) -> None:
        """No proof needs this step, so a pair that cannot have a job together goes without it."""
        try:
            self._nccl(rails, staying)
        except Unavailable as error:
            if any(seat.agent.lost for seat in staying):
                raise
            if isinstance(error, Refused) and (note := f"nccl was left out: {error}") not in self.bench.notes:
                self.bench.notes.append(note)

    def _higher(self, good: list[str], wanted: Callable[[str, str], bool]) -> list[str]:
        """Those that run in the seats' own jobs. Returns the rails for nccl, if that is due."""

        def due(step: str, rails: list[str]) -> list[str]:
            return [rail for rail in rails if step in self.steps and wanted(step, rail)]

        for rail in due(LATENCY, good):
            if not self._broken(LATENCY):
                self._latency(rail)
        if len(good) > 1 and due(ALL_RAILS, good):
            self._all_rails(good)
        with_gpu = [rail for rail in good if all(seat.look.gpu(rail) for seat in self.seats)]
        for rail in due(GPU_MEMORY, with_gpu):
            self._both_ways(GPU_MEMORY, rail, self._gpu_mark(rail))
        return with_gpu if due(NCCL, with_gpu) else []

    def climb(
        self,
        rails: Iterable[str],
        wanted: Callable[[str, str], bool],
        staying: Collection[Seat] = (),
        before_leaving: Callable[[], None] = lambda: None,
    ) -> None:
        """wanted says whether a higher step is still of use on a rail.

        before_leaving is called ahead of nccl, the last step, which ends the jobs of seats that are not staying.
        Where a job is lost, all runs so far are on record, and half a test is not among the trials.
        """
        present = [rail for rail in rails if all(rail in seat.look.rails for seat in self.seats)]
        try:
            for rail in present:
                self._both_ways(BANDWIDTH, rail, self.marks.get(rail))
            self._compare_with_peers()
            self._complete = len(self.trials)
            for_nccl = self._higher(self._good(present, BANDWIDTH), wanted)
            self._complete = len(self.trials)
            before_leaving()
            if for_nccl:
                self._try_nccl(for_nccl, staying)
            self._complete = len(self.trials)
        finally:
            self.bench.history.add_trials(self.trials)
            del self.trials[self._complete :]


def best_figures(trials: Iterable[Trial]) -> dict[str, dict[str, float | None]]:
    """For each node and rail, the Gb/s with its best partner, in the slower direction."""
    pairs: dict[tuple[str, str, str], list[float | None]] = {}
    for trial in trials:
        if trial.step == BANDWIDTH:
            for node in (trial.a, str(trial.b)):
                pairs.setdefault((node, str(trial.rail), str(trial.partner(node))), []).append(trial.value)
    best: dict[str, dict[str, float | None]] = {}
    for (node, rail, _), values in pairs.items():
        so_far = best.setdefault(node, {}).get(rail) or 0
        best[node][rail] = max(so_far, min(value or 0 for value in values)) or None
    return best
