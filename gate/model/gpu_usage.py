"""What NVML counts of a GPU's work, and how the health checks of one job add up."""

from __future__ import annotations

from typing import TypedDict

from gate.model.health import SLOWDOWNS
from gate.model.record import GpuJson


class GpuReading(TypedDict, total=False):
    """One GPU at one moment. What could not be read is absent."""

    model: str
    busy: bool
    idle: bool
    clock: int  # MHz, of the SMs
    temperature: int  # degrees Celsius
    power_limit: int  # watts
    throttle: int  # NVML's reasons
    counters: dict[str, int]  # power and thermal are nanoseconds throttled; the others are NVLink errors


class GpuNotes(TypedDict):
    """What the health checks have noted during one job, by PCI address."""

    gpus: dict[str, GpuJson]
    last: dict[str, tuple[float, dict[str, int]]]  # the uptime of the last reading, and its counters


def _first(address: str) -> GpuJson:
    return {
        "device": address,
        "model": None,
        "readings": 0,
        "busy": 0,
        "idle": 0,
        "slowed": 0,
        "clock": None,
        "clocks": 0,
        "temperature": None,
        "power_limit": None,
        "seconds": 0,
        "throttled": {},
        "nvlink_errors": {},
    }


def _with_levels(gpu: GpuJson, reading: GpuReading) -> GpuJson:
    gpu = {**gpu, "readings": gpu["readings"] + 1, "model": reading.get("model", gpu["model"])}
    gpu["slowed"] += any(reading.get("throttle", 0) & bit for bit in SLOWDOWNS)
    gpu["temperature"] = max(filter(None, (gpu["temperature"], reading.get("temperature"))), default=None)
    gpu["power_limit"] = min(filter(None, (gpu["power_limit"], reading.get("power_limit"))), default=None)
    gpu["busy"] += bool(reading.get("busy"))
    gpu["idle"] += bool(reading.get("idle"))
    if reading.get("busy") and "clock" in reading:  # an idle GPU lowers its clock
        mean, gpu["clocks"] = gpu["clock"] or 0, gpu["clocks"] + 1
        gpu["clock"] = round(mean + (reading["clock"] - mean) / gpu["clocks"], 2)
    return gpu


def _with_rises(gpu: GpuJson, before: dict[str, int], after: dict[str, int], seconds: float) -> GpuJson:
    """A counter that fell was cleared, and one that is missing could not be read: neither adds anything."""
    throttled, errors = dict(gpu["throttled"]), dict(gpu["nvlink_errors"])
    for name in sorted(before.keys() & after.keys()):
        rise = max(after[name] - before[name], 0)
        if name in ("power", "thermal"):
            throttled[name] = round(throttled.get(name, 0) + min(rise / 1e9, seconds), 2)
        else:
            errors[name] = errors.get(name, 0) + rise
    return {
        **gpu,
        "seconds": round(gpu["seconds"] + seconds, 2),
        "throttled": throttled,
        "nvlink_errors": errors,
    }


def noted(notes: GpuNotes | None, readings: dict[str, GpuReading], uptime: float) -> GpuNotes:
    """The notes after one more health check. They do not grow, however long the job runs."""
    gpus, last = (dict(notes["gpus"]), dict(notes["last"])) if notes else ({}, {})
    for address, reading in readings.items():
        gpu = _with_levels(gpus.get(address) or _first(address), reading)
        if counters := reading.get("counters"):
            if address in last and (seconds := uptime - last[address][0]) > 0:
                gpu = _with_rises(gpu, last[address][1], counters, seconds)
            last[address] = uptime, counters
        gpus[address] = gpu
    return {"gpus": gpus, "last": last}
