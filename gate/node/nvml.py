"""GPU health through NVML. A wedged driver blocks its caller for good, so this runs in a child."""

from __future__ import annotations

import ctypes
import time
from types import ModuleType
from typing import Any, Callable, TypeVar, cast

from gate import files
from gate.model.health import GpuHealth, NotStarted
from gate.node.isolation import NoAnswer, in_child
from gate.node.nvml_structs import Fabric, FabricWithHealth, Process, fabric_requests
from gate.node.source import Source, recorded

T = TypeVar("T")
_RECOVERY_ACTION_FIELD = 230
_MAX_NVLINKS = 36
_NOT_SUPPORTED, _NOT_FOUND, _TOO_SMALL, _NO_FUNCTION, _GPU_LOST, _RESET_REQUIRED = 3, 6, 7, 13, 15, 16
# The GPU or driver lacks it. A link or field that does not exist is an invalid argument (2), a later
# struct a version mismatch (25), and a retired call deprecated (26).
_LACKING = {2, _NOT_SUPPORTED, _NO_FUNCTION, 25, 26}
_RESET_ACTION = 1
_BUSY_PERCENT = 20
# Throttle bits and link speed flicker, so each is sampled twice, this far apart.
_SAMPLE_SECONDS = 0.5
_LOCK_SECONDS = 5
_FABRIC_COMPLETE = 3
_FABRIC_STATES = {1: "not started", 2: "in progress"}


class Gpu:
    """One GPU through nvidia-ml-py. A call that fails gives None, and leaves its code in errors."""

    def __init__(self, nvml: Any, address: str) -> None:
        self.nvml = nvml
        self.errors: list[int] = []
        self.unread: set[str] = set()
        self.handle = self._call("HandleByPciBusId", address.encode())

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            function = getattr(self.nvml, f"nvmlDeviceGet{name}", None)
            return function(*arguments) if function else None
        except self.nvml.NVMLError as error:
            self.errors.append(error.value)
            return None

    def get(self, name: str, *arguments: Any) -> Any:
        return self._call(name, self.handle, *arguments)

    def fill(self, name: str, *arguments: Any) -> int:
        """Calls the C library itself, with a struct of ours, and returns its code."""
        function = getattr(self.nvml.nvmlLib, f"nvmlDeviceGet{name}", None)
        return int(function(self.handle, *arguments)) if function else _NO_FUNCTION

    def failed_since(self, count: int) -> bool:
        return not _LACKING.issuperset(self.errors[count:])

    def ask(self, field: str, query: Callable[[], T]) -> T:
        """The query's answer. The field is unread if a call failed on the way."""
        before = len(self.errors)
        answer = query()
        if self.failed_since(before):
            self.unread.add(field)
        return answer

    def recovery(self) -> int | None:
        fields = self.get("FieldValues", [_RECOVERY_ACTION_FIELD])
        if fields and fields[0].nvmlReturn:
            self.errors.append(fields[0].nvmlReturn)
            return None
        return int(fields[0].value.uiVal) if fields else None

    def link_states(self) -> dict[int, int]:
        """Whether each NVLink that answers is up."""
        return {link: up for link in range(_MAX_NVLINKS) if (up := self.get("NvLinkState", link)) is not None}

    def nvlinks(self) -> int | None:
        """None where a link could not be read, or is down under MIG, which switches an A100's off."""
        before = len(self.errors)
        known = self.link_states().values()
        under_mig = not all(known) and (self.get("MigMode") or [0])[0]
        return None if not known or under_mig or self.failed_since(before) else sum(map(bool, known))

    def fabric(self) -> Fabric | FabricWithHealth | None:
        """The answer to the newest form of the call that this driver has."""
        for name, info in fabric_requests():
            code = self.fill(name, ctypes.byref(info))
            if not code:
                return info
            self.errors.append(code)
        return None

    def pids(self) -> list[int]:
        count = ctypes.c_uint(0)
        code = self.fill("ComputeRunningProcesses_v3", ctypes.byref(count), None)
        if code == _TOO_SMALL:
            count.value += 16  # more may start meanwhile
            # Some builds of driver 535 write longer entries.
            table = (Process * (2 * count.value))()
            code = self.fill("ComputeRunningProcesses_v3", ctypes.byref(count), table)
            if not code:
                return [process.pid for process in table[: count.value]]
        if code:
            self.errors.append(code)
        return []

    def throttle(self) -> int | None:
        bits: int | None = self.get("CurrentClocksEventReasons")
        return self.get("CurrentClocksThrottleReasons") if bits is None else bits

    def busy(self) -> bool | None:
        return self.is_busy_at(self.utilization())

    def utilization(self) -> int | None:
        """In per cent. NVML gives none under MIG."""
        usage = self.get("UtilizationRates")
        return None if usage is None else int(usage.gpu)

    def is_busy_at(self, load: int | None) -> bool | None:
        return None if load is None else load >= _BUSY_PERCENT and self.get("PerformanceState") == 0

    def sample(self) -> tuple[int | None, int | None, bool | None]:
        """Throttle bits, PCIe generation, and whether the GPU is at work."""
        generation = self.ask("generation", lambda: self.get("CurrPcieLinkGeneration"))
        return self.ask("throttle", self.throttle), generation, self.ask("busy", self.busy)

    def unopened(self) -> GpuHealth:
        error = self.errors[0] if self.errors else None
        lost = True if error in (_NOT_FOUND, _GPU_LOST) else None
        return GpuHealth(lost, recovery=_RESET_ACTION if error == _RESET_REQUIRED else None, error=error)

    def health(self, first: tuple[Any, ...]) -> GpuHealth:
        """first is an earlier sample."""
        throttles, generations, busy = zip(first, self.sample())
        _, _, pending, failed = self.ask("remap_failed", lambda: self.get("RemappedRows")) or (None,) * 4
        counter = self.nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, self.nvml.NVML_VOLATILE_ECC
        fabric = self.ask("fabric", self.fabric)
        health = GpuHealth(
            recovery=self.ask("recovery", self.recovery),
            remap_pending=pending,
            remap_failed=failed,
            uncorrectable=self.ask("uncorrectable", lambda: self.get("TotalEccErrors", *counter)),
            nvlinks=self.nvlinks(),
            fabric=_fabric_state(fabric) if fabric else None,
            fabric_mask=getattr(fabric, "health_mask", None) or None,
            fabric_summary=getattr(fabric, "health_summary", None) or None,
            throttle=None if None in throttles else throttles[0] & throttles[1],
            generation=None if None in generations else max(generations),
            max_generation=self.ask("generation", lambda: self.get("MaxPcieLinkGeneration")),
            busy=None if None in busy else all(busy),
            pids=self.ask("pids", self.pids),
            serial=self.get("Serial"),
        )
        if _RESET_REQUIRED in self.errors:
            health = health._replace(recovery=health.recovery or _RESET_ACTION)
        return health._replace(lost=_GPU_LOST in self.errors, unread=tuple(sorted(self.unread)))


def _fabric_state(info: Fabric | FabricWithHealth) -> str | None:
    if info.state != _FABRIC_COMPLETE:
        return _FABRIC_STATES.get(info.state)
    if info.status == _NOT_SUPPORTED:
        return None
    return f"failed with status {info.status}" if info.status else "ok"


def start_nvml(lock_path: str | None) -> ModuleType | str:
    """nvidia-ml-py, ready for calls, or why it is not. Only a child may call this."""
    try:
        if lock_path:
            files.lock(lock_path, _LOCK_SECONDS)  # held until this child ends
    except TimeoutError:
        return "an earlier NVML query is still waiting for the driver"
    except OSError:
        pass
    try:
        import pynvml

        pynvml.nvmlInit()
    except ImportError:
        return "nvidia-ml-py is not installed"
    except Exception as error:
        why = NotStarted(f"NVML did not start: {error}")
        why.error = getattr(error, "value", None)
        return why
    return cast(ModuleType, pynvml)


def _query(addresses: list[str], lock_path: str | None) -> dict[str, GpuHealth] | str:
    if isinstance(nvml := start_nvml(lock_path), str):
        return nvml
    gpus = {address: Gpu(nvml, address) for address in addresses}
    first = {address: gpu.sample() for address, gpu in gpus.items() if gpu.handle is not None}
    time.sleep(_SAMPLE_SECONDS)
    return {at: gpu.health(first[at]) if at in first else gpu.unopened() for at, gpu in gpus.items()}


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
