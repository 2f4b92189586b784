"""GPU health through NVML. A wedged driver blocks its caller for good, so this runs in a child."""

from __future__ import annotations

import time
from typing import Any, Callable

from gate import files
from gate.model.health import GpuHealth
from gate.node.isolation import NoAnswer, in_child
from gate.node.recorded import recorded
from gate.node.source import Source

_RECOVERY_ACTION_FIELD = 230
_MAX_NVLINKS = 36
_NOT_FOUND, _GPU_LOST, _RESET_REQUIRED = 6, 15, 16
_NO_SUCH_LINK = {2, 3}  # invalid argument, not supported
_RESET_ACTION = 1
_BUSY_PERCENT = 20
# Throttle bits and link speed flicker, so each is sampled twice, this far apart.
_SAMPLE_SECONDS = 0.5
_LOCK_SECONDS = 5
_FABRIC_COMPLETE = 3
_FABRIC_STATES = {1: "not started", 2: "in progress"}


class _Library:
    """nvidia-ml-py, where a call that this GPU, driver or binding lacks gives None."""

    def __init__(self) -> None:
        import pynvml

        self.nvml = pynvml
        self.errors: set[int] = set()
        pynvml.nvmlInit()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                function = getattr(self.nvml, f"nvmlDeviceGet{name}", None)
                return function(*arguments) if function else None
            except self.nvml.NVMLError as error:
                self.errors.add(error.value)
                return None

        return call

    def recovery(self, gpu: Any) -> int | None:
        fields = self.FieldValues(gpu, [_RECOVERY_ACTION_FIELD])
        return int(fields[0].value.uiVal) if fields and fields[0].nvmlReturn == 0 else None

    def nvlinks(self, gpu: Any) -> int | None:
        """None where a link could not be read, or is down under MIG, which switches an A100's off."""
        earlier, self.errors = self.errors, set()
        known = [state for link in range(_MAX_NVLINKS) if (state := self.NvLinkState(gpu, link)) is not None]
        unread = self.errors - _NO_SUCH_LINK
        self.errors |= earlier
        if not known or unread or (not all(known) and (self.MigMode(gpu) or [0])[0]):
            return None
        return sum(map(bool, known))

    def fabric(self, gpu: Any) -> str | None:
        """Uses the first form of the call: the later ones have crashed older drivers' clients."""
        import ctypes

        if not hasattr(self.nvml, "c_nvmlGpuFabricInfo_t"):
            return None
        info = self.nvml.c_nvmlGpuFabricInfo_t()
        self.GpuFabricInfo(gpu, ctypes.byref(info))
        if info.state == _FABRIC_COMPLETE:
            return f"failed with status {info.status}" if info.status else "ok"
        return _FABRIC_STATES.get(info.state)

    def sample(self, gpu: Any) -> tuple[int | None, int | None, bool | None]:
        """Throttle bits, PCIe generation, and whether the GPU is at work."""
        throttle = self.CurrentClocksEventReasons(gpu)
        if throttle is None:
            throttle = self.CurrentClocksThrottleReasons(gpu)
        usage = self.UtilizationRates(gpu)
        busy = None if usage is None else usage.gpu >= _BUSY_PERCENT and self.PerformanceState(gpu) == 0
        return throttle, self.CurrPcieLinkGeneration(gpu), busy

    def health(self, address: str) -> tuple[Any, GpuHealth]:
        self.errors.clear()
        gpu = self.HandleByPciBusId(address.encode())
        if gpu is None:
            lost = True if self.errors & {_NOT_FOUND, _GPU_LOST} else None
            return None, GpuHealth(lost, recovery=_RESET_ACTION if _RESET_REQUIRED in self.errors else None)
        _, _, pending, failed = self.RemappedRows(gpu) or (None,) * 4
        uncorrected = self.nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        health = GpuHealth(
            recovery=self.recovery(gpu),
            remap_pending=pending,
            remap_failed=failed,
            uncorrectable=self.TotalEccErrors(gpu, uncorrected, self.nvml.NVML_VOLATILE_ECC),
            nvlinks=self.nvlinks(gpu),
            fabric=self.fabric(gpu),
            max_generation=self.MaxPcieLinkGeneration(gpu),
            pids=[process.pid for process in self.ComputeRunningProcesses(gpu) or []],
            serial=self.Serial(gpu),
        )
        if _RESET_REQUIRED in self.errors:
            health = health._replace(recovery=health.recovery or _RESET_ACTION)
        return gpu, health._replace(lost=_GPU_LOST in self.errors)


def _merge(health: GpuHealth, first: tuple[Any, ...], second: tuple[Any, ...]) -> GpuHealth:
    throttles, generations, busy = zip(first, second)
    return health._replace(
        throttle=None if None in throttles else throttles[0] & throttles[1],
        generation=None if None in generations else max(generations),
        busy=None if None in busy else all(busy),
    )


def _query(addresses: list[str], lock_path: str | None) -> dict[str, GpuHealth] | str:
    try:
        if lock_path:
            files.lock(lock_path, _LOCK_SECONDS)  # held until this child ends
    except TimeoutError:
        return "an earlier NVML query is still waiting for the driver"
    except OSError:
        pass
    try:
        library = _Library()
    except ImportError:
        return "nvidia-ml-py is not installed"
    except Exception as error:
        return f"NVML did not start: {error}"
    found = {address: library.health(address) for address in addresses}
    first = {address: library.sample(gpu) for address, (gpu, _) in found.items() if gpu is not None}
    time.sleep(_SAMPLE_SECONDS)
    return {
        address: _merge(health, first[address], library.sample(gpu)) if address in first else health
        for address, (gpu, health) in found.items()
    }


def read_gpus(
    root: str, addresses: list[str], seconds: float, lock_path: str | None = None
) -> dict[str, GpuHealth] | str:
    """Each GPU's health, or why none could be read. The lock keeps stuck children from piling up."""

    def replay() -> dict[str, GpuHealth] | str:
        stored = recorded(Source(root), "nvml")
        return (
            {address: GpuHealth(**fields) for address, fields in stored.items()}
            if stored
            else "NVML was not recorded"
        )

    try:
        if not Source(root).live:
            return in_child(replay, seconds)
        # Killing a client that is merely slow can itself upset the GPU's firmware.
        return in_child(lambda: _query(addresses, lock_path), seconds, kill=False)
    except NoAnswer as error:
        return f"NVML: {error}"
