"""GPU health as the driver reports it. What a model does not support is not held against it."""

from __future__ import annotations

from collections.abc import Iterator

from gate import keep_old_names
from gate.model.catalogue import NVML, checks_reading
from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.health import GpuHealth
from gate.model.profile import Device, Profile

_ACTIONS = {1: "reset", 2: "reboot", 3: "drain-P2P", 4: "drain-and-reset"}
_SLOWDOWNS = {0x40: "thermal", 0x80: "power-brake", 0x08: "hardware"}
_GENERATION_SPEEDS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}


def _faults(gpu: Device, health: GpuHealth) -> Iterator[tuple[str, str, str]]:
    if health.lost:
        yield "gpu.count", "lost-by-driver", "present"
    if health.recovery in _ACTIONS:
        yield "gpu.recovery", _ACTIONS[health.recovery], "none"
    if health.remap_failed or health.remap_pending:
        yield "gpu.remap", "failed" if health.remap_failed else "pending", "none"
    if health.uncorrectable:
        yield "gpu.ecc", str(health.uncorrectable), "0"
    if gpu.nvlinks and health.nvlinks is not None and health.nvlinks < gpu.nvlinks:
        yield "gpu.nvlink", str(health.nvlinks), str(gpu.nvlinks)
    if health.fabric not in ("ok", None):
        yield "gpu.fabric", str(health.fabric).replace(" ", "-"), "ok"
    causes = [cause for bit, cause in _SLOWDOWNS.items() if (health.throttle or 0) & bit]
    if causes:
        yield "gpu.slowdown", causes[0], "none"


def _slow_under_load(gpu: Device, health: GpuHealth) -> tuple[str, str] | None:
    speed = _GENERATION_SPEEDS.get(health.generation or 0)
    expected = gpu.links[0][0] if gpu.links else _GENERATION_SPEEDS.get(health.max_generation or 0)
    if health.busy and speed and expected and speed < expected:
        return f"{speed:g}GT/s", f"{expected:g}GT/s"
    return None


def check_gpus(
    gpus: list[Device], found: dict[str, GpuHealth] | str, facts: Facts, profile: Profile
) -> Iterator[Finding | Unknown]:
    if isinstance(found, str):
        yield from (Unknown(check, None, found) for check in checks_reading(NVML))
        return
    for gpu in gpus:
        health, name = found.get(str(gpu.address), GpuHealth(lost=None)), facts.name(gpu, profile)
        if health.lost is None:
            yield Unknown("gpu.count", gpu.address, "NVML could not open it")
        elif gpu.nvlinks and health.nvlinks is None:
            yield Unknown("gpu.nvlink", gpu.address, "NVML did not give the state of its NVLinks")
        yield from (
            gpu.finding(check, name, observed, expected) for check, observed, expected in _faults(gpu, health)
        )
        if speeds := _slow_under_load(gpu, health):
            yield gpu.finding("pcie.speed", name, *speeds, hop=gpu.address)


keep_old_names(__name__)
