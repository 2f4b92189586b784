"""The GPU that is unlike its peers, by what the health checks noted during the job.

A job waits for its slowest GPU. What all of them share, such as a power cap under load, slows none more than another.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from statistics import median_high, median_low
from typing import NamedTuple

from gate.model.record import GpuJson
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.page import compact, span
from gate.report.sources import Sources

_LEVELS, _TIMES = "the GPUs' clocks and temperatures", "the GPUs' throttled time"
_NVLINKS = "the GPUs' NVLink errors"
_BASIS = "NVML's figures from the health checks during the job"
_HOT_SHARE = 0.02  # of the time
_CAPPED_SHARE = 0.25  # of the time, above the peers' share
_SLOW_CLOCK, _SLIGHTLY_SLOW_CLOCK = 0.9, 0.97  # of the peers'
_LOW_POWER_LIMIT = 0.95
_WARM, _WARMER = 80, 15  # degrees, and degrees above the peers
_MANY_ERRORS = 100
_TIMES_THE_PEERS = 4
_COOLING = "Check its cooling."


class _Peers(NamedTuple):
    """The medians of the job's GPUs of one model. Of two middle values the better counts."""

    thermal: float
    power: float
    clock: float
    temperature: float
    power_limit: float
    errors: float


class _Oddity(NamedTuple):
    weight: Weight
    what: str  # without figures, so that like ones fold
    figures: str
    action: str


def throttled_share(gpu: GpuJson, reason: str) -> float | None:
    return (
        gpu["throttled"][reason] / gpu["seconds"] if gpu["seconds"] and reason in gpu["throttled"] else None
    )


def nvlink_errors(gpu: GpuJson) -> int | None:
    return sum(gpu["nvlink_errors"].values()) if gpu["nvlink_errors"] else None


def _at_work(gpu: GpuJson) -> bool:
    return 2 * gpu["busy"] >= gpu["readings"]


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None] or [0]


def _peers(gpus: Sequence[GpuJson]) -> _Peers:
    gpus = list(filter(_at_work, gpus)) or gpus
    return _Peers(
        median_low(_known(throttled_share(gpu, "thermal") for gpu in gpus)),
        median_low(_known(throttled_share(gpu, "power") for gpu in gpus)),
        median_high(_known(gpu["clock"] for gpu in gpus)),
        median_low(_known(gpu["temperature"] for gpu in gpus)),
        median_high(_known(gpu["power_limit"] for gpu in gpus)),
        median_low(_known(map(nvlink_errors, gpus))),
    )


def _speed(gpu: GpuJson, peers: _Peers) -> _Oddity | None:
    """The best explanation of a GPU that is slower than its peers."""
    thermal, power = throttled_share(gpu, "thermal") or 0, throttled_share(gpu, "power") or 0
    speed = gpu["clock"] / peers.clock if gpu["clock"] and peers.clock else None
    clock = f"it ran at {gpu['clock']:.0f} MHz, against {peers.clock:.0f}" if speed else ""
    heat = f"it reached {gpu['temperature']} C, against {peers.temperature:.0f}" if gpu["temperature"] else ""

    def oddity(weight: Weight, what: str, action: str, *figures: str) -> _Oddity:
        return _Oddity(weight, what, "; ".join(filter(None, figures)), action)

    def time(own: float, theirs: float) -> str:
        return f"for {own:.0%} of {span(gpu['seconds'])}, against {theirs:.0%}"

    if thermal >= _HOT_SHARE:  # never normal, even if all are
        weight = Weight.STRONG if thermal >= _TIMES_THE_PEERS * peers.thermal else Weight.LIKELY
        return oddity(weight, "throttled by heat", _COOLING, time(thermal, peers.thermal), clock, heat)
    if gpu["slowed"]:
        often = f"at {gpu['slowed']} of {gpu['readings']} health checks"
        return oddity(
            Weight.STRONG, "slowed by its hardware", "Check its cooling and power.", often, clock, heat
        )
    if not _at_work(gpu):
        return None
    # A GPU that is capped more often but keeps its clock only has more work, or is a hungrier chip.
    held_back = speed is None or speed < _SLIGHTLY_SLOW_CLOCK
    if held_back and 0 < (gpu["power_limit"] or 0) < _LOW_POWER_LIMIT * peers.power_limit:
        limit = f"{gpu['power_limit']} W, against {peers.power_limit:.0f}"
        return oddity(
            Weight.STRONG, "set to a lower power limit", "Reset it with nvidia-smi -pl.", limit, clock
        )
    if held_back and power - peers.power >= _CAPPED_SHARE:
        action = "Check whether its rank has more work, and its cooling."
        return oddity(Weight.LIKELY, "throttled by power", action, time(power, peers.power), clock, heat)
    if speed and speed < _SLOW_CLOCK:
        weight = Weight.LIKELY if gpu["clocks"] > 2 else Weight.POSSIBLE
        return oddity(
            weight, "at a lower clock", "Look for locked clocks with nvidia-smi -q -d CLOCK.", clock
        )
    if (gpu["temperature"] or 0) >= max(_WARM, peers.temperature + _WARMER):
        return oddity(Weight.POSSIBLE, "hotter", _COOLING, heat)
    return None


def _nvlink(gpu: GpuJson, peers: _Peers) -> _Oddity | None:
    errors, recovered = nvlink_errors(gpu) or 0, gpu["nvlink_errors"].get("recovery")
    if not recovered and errors < max(_MANY_ERRORS, _TIMES_THE_PEERS * peers.errors):
        return None
    rises = ", ".join(f"{name} +{compact(rise)}" for name, rise in gpu["nvlink_errors"].items() if rise)
    figures, weight = (
        f"{rises}, against {compact(peers.errors)}",
        Weight.STRONG if recovered else Weight.LIKELY,
    )
    return _Oddity(weight, "with NVLink errors", figures, "Read nvidia-smi nvlink -e.")


def _cause(run: JobRun, node: str, gpu: GpuJson, odd: _Oddity) -> LikelyCause:
    own = run.windows[node].get("whole_node")
    doubt = "" if own else " The job did not have the whole node, so the GPU may be another job's."
    text = f"This GPU: {node} {gpu['device']}, {odd.what}: {odd.figures}.{doubt}"
    folded = f"Several GPUs on {{nodes}}, {odd.what}.{doubt}"
    return LikelyCause(
        "gpu", odd.weight if own else Weight.POSSIBLE, [node], text, _BASIS, odd.action, folded
    )


def _coverage(sources: Sources, node: str, gpus: Sequence[GpuJson]) -> Iterator[Evidence]:
    profile = sources.config.profile_for(node)
    if not gpus:
        if profile and profile.gpus:
            yield NotSeen(
                "the GPUs' clocks and throttling", "no health check read them during the job", [node]
            )
        return
    if profile and len(gpus) < len(profile.gpus):
        yield NotSeen("some of the GPUs", "NVML did not open them", [node])
    if any(gpu["clock"] for gpu in gpus):
        yield LookedAt(_LEVELS, [node])
    else:
        yield NotSeen("the GPUs' clocks", "no health check found a GPU at work", [node])
    if all(gpu["throttled"] for gpu in gpus):
        yield LookedAt(_TIMES, [node])
    else:
        once = all(gpu["readings"] < 2 for gpu in gpus)
        yield NotSeen(
            _TIMES, "only one health check ran during the job" if once else "NVML gave none", [node]
        )
    if all(gpu["nvlink_errors"] for gpu in gpus):
        yield LookedAt(_NVLINKS, [node])
    elif profile and any(gpu.nvlinks for gpu in profile.gpus):
        yield NotSeen(_NVLINKS, "fewer than two health checks got them from NVML", [node])


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    models: dict[str | None, list[tuple[str, GpuJson]]] = {}
    for node, window in run.windows.items():
        yield from _coverage(sources, node, window.get("gpus", ()))
        for gpu in window.get("gpus", ()):
            models.setdefault(gpu["model"], []).append((node, gpu))
    for alike in models.values():
        peers = _peers([gpu for _, gpu in alike])
        for node, gpu in alike:
            oddities = filter(None, (_speed(gpu, peers), _nvlink(gpu, peers)))
            yield from (_cause(run, node, gpu, odd) for odd in oddities)
