"""The steps that run perftest, and how their figures are judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gate.model.catalogue import ALL_RAILS, BANDWIDTH, GPU_MEMORY, LATENCY
from gate.model.sweep import SweepSettings
from gate.policy.trials import Figure, Trial
from gate.probes.expected import among_peers, together_marks
from gate.probes.perftest import (
    DATA_DIRECT,
    DMABUF,
    WITH_CUDA,
    Settings,
    Side,
    at_size,
    bandwidth,
    bandwidth_together,
    gpu_bandwidth,
    has_data_direct,
    latency,
)
from gate.probes.records import Result
from gate.probes.step import Assignment, FleetLevels, Step

_DEFAULT_RULES = SweepSettings()
_SIZES = (2**12, 2**16, 2**20)


def _sides(work: Assignment, rail: str) -> tuple[Side, Side]:
    a, b = (Side(node.toolkit, node.reading.end(rail)) for node in work.nodes)
    return (b, a) if work.backwards else (a, b)


def _settings(work: Assignment) -> Settings:
    options = tuple(work.rules.perftest_options)
    settings = Settings(base_port=work.base_port, patience=work.rules.patience, extra_arguments=options)
    return at_size(settings, work.message_bytes) if work.message_bytes else settings


def _on_one_rail(probe: Callable[[Side, Side, Settings], Result]) -> Callable[[Assignment], Result]:
    return lambda work: probe(*_sides(work, work.rails[0]), _settings(work))


def _on_all_rails(work: Assignment) -> list[Result]:
    return bandwidth_together([_sides(work, rail) for rail in work.rails], _settings(work))


def _rail_trial(work: Assignment, result: Result, rail: str, mark: float | None, note: str = "") -> Trial:
    gbps = result.figures.get("gbps")
    figure = work.nodes[0].reading.rail_figure(rail, gbps or 0, mark)
    # The profile's bandwidth speaks of one step. The marks of the others are the gate's own.
    figure = figure._replace(from_site=figure.from_site and work.step == BANDWIDTH, note=note)
    trial = work.trial_of(result, [] if gbps is None else [figure])
    return trial._replace(rail=rail, expected=mark, unit=figure.unit)


def _judge_rail(work: Assignment, result: Result) -> list[Trial]:
    return [_rail_trial(work, result, work.rails[0], work.mark(work.rails[0]))]


def _judge_gpu_memory(work: Assignment, result: Result) -> list[Trial]:
    rail = work.rails[0]
    # An older perftest goes round the Data Direct function, through the CPU.
    detour = any(side.end.data_direct and not has_data_direct(side.toolkit) for side in _sides(work, rail))
    return [_rail_trial(work, result, rail, None if detour else work.gpu_mark(rail))]


def _compare_rails(trials: Sequence[Trial], fleet: FleetLevels) -> Iterator[Trial]:
    for trial in trials:
        if trial.why or not trial.figures:
            yield trial
        elif not trial.expected:
            yield trial._replace(why="neither the profile nor the port gives a rate to expect", figures=())
        else:
            siblings = [each.value for each in trials if each.expected == trial.expected and each.value]
            mark = among_peers(trial.expected, siblings, fleet.get((str(trial.rail), trial.expected)))
            note = ", going by its siblings and the fleet"
            raised = trial.figures[0]._replace(mark=mark, from_site=False, note=note)
            yield trial._replace(why=raised.shortfall(), figures=(raised,)) if raised.shortfall() else trial


def _judge_latency(work: Assignment, result: Result) -> list[Trial]:
    limits = {
        ("99 %", "p99_us"): (work.rules.latency_p99_us, _DEFAULT_RULES.latency_p99_us),
        ("typical", "typical_us"): (work.rules.latency_us, _DEFAULT_RULES.latency_us),
    }
    figures = [
        Figure(f"rail {work.rails[0]}", result.figures[key], limit, "us", label, True, limit != default)
        for (label, key), (limit, default) in limits.items()
        if key in result.figures
    ]
    return [work.trial_of(result, figures)]


def _judge_all_rails(work: Assignment, results: Sequence[Result]) -> Iterator[Trial]:
    reading = work.nodes[0].reading
    links = {rail: reading.sound_links(reading.rails[rail]) for rail in work.rails}
    marks = together_marks({rail: work.mark(rail) or 0 for rail in work.rails}, links)
    for rail, result in zip(work.rails, results):
        yield _rail_trial(
            work, result, rail, marks[rail] or None, "; good alone, so look at PCIe and placement"
        )


_write_bw = partial(Step, tool="ib_write_bw", package="perftest", both_ways=True, sizes=_SIZES)
STEPS = [
    _write_bw(
        BANDWIDTH, run=_on_one_rail(bandwidth), judge=_judge_rail, compare=_compare_rails, required=True
    ),
    Step(LATENCY, "ib_write_lat", "perftest", _on_one_rail(latency), _judge_latency, sizes=_SIZES[:2]),
    _write_bw(ALL_RAILS, run=_on_all_rails, judge=_judge_all_rails, rails="all"),
    _write_bw(
        GPU_MEMORY,
        run=_on_one_rail(gpu_bandwidth),
        judge=_judge_gpu_memory,
        needs_gpu=True,
        options=(WITH_CUDA, DMABUF, DATA_DIRECT),
        needs_option=WITH_CUDA,
    ),
]
