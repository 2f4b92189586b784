"""A GPU's clock, temperature, throttled time and NVLink errors, through NVML."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from gate.model.gpu_usage import GpuReading
from gate.node.isolation import NoAnswer, in_child
from gate.node.nvml import Gpu, start_nvml
from gate.node.source import Source, recorded

_SM_CLOCK, _GPU_SENSOR = 1, 0
# Each has a policy for nvmlDeviceGetViolationStatus, which CUDA 14 drops, and a field. The fields for the
# hardware's slowdowns are left alone: they are 251 to 253 in one release of nvml.h, and 269 to 271 in others.
_THROTTLED = {"power": (0, 74), "thermal": (1, 75)}
# The fields of one link: up to NVLink 4, and from NVLink 5 on. Then the total of all links, for older GPUs.
_NVLINK_ERRORS = {"replay": ((161,), 52), "recovery": ((162, 215), 59), "receive": ((163, 208), 45)}
_VALUE_OF_TYPE = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def _total(gpu: Gpu, field: int, scopes: Sequence[int] = (0,)) -> int | None:
    """None unless all answer: a sum that lacks a link would seem to leap at the next reading."""
    values = gpu.get("FieldValues", [(field, scope) for scope in scopes]) if scopes else None
    if not values or any(each.nvmlReturn or each.valueType >= len(_VALUE_OF_TYPE) for each in values):
        return None
    return sum(int(getattr(each.value, _VALUE_OF_TYPE[each.valueType])) for each in values)


def _counters(gpu: Gpu) -> dict[str, int]:
    found: dict[str, int | None] = {}
    for name, (policy, field) in _THROTTLED.items():
        status = gpu.get("ViolationStatus", policy)
        found[name] = _total(gpu, field) if status is None else status.violationTime
    before = len(gpu.errors)
    links = [link for link, up in gpu.link_states().items() if up]
    for name, (of_link, of_all) in _NVLINK_ERRORS.items() if links and not gpu.failed_since(before) else ():
        totals = (
            _total(gpu, field, scopes) for field, scopes in (*((f, links) for f in of_link), (of_all, [0]))
        )
        found[name] = next((total for total in totals if total is not None), None)
    return {name: count for name, count in found.items() if count is not None}


def _reading(gpu: Gpu) -> GpuReading:
    model, limit, load = gpu.get("Name"), gpu.get("EnforcedPowerLimit"), gpu.utilization()
    found: dict[str, Any] = {
        "model": model.decode() if isinstance(model, bytes) else model,
        "busy": gpu.is_busy_at(load),
        "idle": None if load is None else load == 0,
        "clock": gpu.get("ClockInfo", _SM_CLOCK),
        "temperature": gpu.get("Temperature", _GPU_SENSOR) or gpu.get("TemperatureV", _GPU_SENSOR),
        "power_limit": limit and round(limit / 1000),
        "throttle": gpu.throttle(),
        "counters": _counters(gpu),
    }
    return cast(GpuReading, {key: value for key, value in found.items() if value is not None})


def _query(addresses: Sequence[str], lock_path: str | None) -> dict[str, GpuReading]:
    if isinstance(nvml := start_nvml(lock_path), str):
        return {}
    gpus = {address: Gpu(nvml, address) for address in addresses}
    return {address: _reading(gpu) for address, gpu in gpus.items() if gpu.handle is not None}


def read_usage(
    root: str, addresses: Sequence[str], seconds: float, lock_path: str | None = None
) -> dict[str, GpuReading]:
    """Those of the GPUs that answer in time. Why one does not is for the health check to say."""
    source = Source(root)
    try:
        if not source.live:
            return in_child(lambda: recorded(source, "nvml-usage") or {}, seconds)
        return in_child(lambda: _query(addresses, lock_path), seconds, kill=False)
    except NoAnswer:
        return {}
