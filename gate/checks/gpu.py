"""GPU health as the driver reports it. What a model does not support is not held against it."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.catalogue import NVML, RECOVER_IMEX, checks_reading
from gate.model.facts import RESETS, Facts
from gate.model.finding import Finding, Unknown
from gate.model.health import P2P_WAIT_IDLE, SLOWDOWNS, GpuHealth, NotStarted
from gate.model.profile import Device, Profile

_ACTIONS = {
    1: "reset",
    2: "reboot",
    4: "drain-and-reset",
    5: RECOVER_IMEX,
    6: "bus-reset",
    7: "system-reboot",
}
_DRAIN_P2P = 3
# NVML's codes for a driver that serves no GPU, and for a GPU that it cannot open.
DRIVER_ERRORS = {9: "not-loaded", 18: "library-mismatch"}
_GPU_ERRORS = {8: "no-power", 11: "no-interrupts", 15: "lost-by-driver", 28: "not-found"}
_UNKNOWN_ERROR = 999
_CHECK_OF_FIELD = {
    "recovery": "gpu.recovery",
    "remap_failed": "gpu.remap",
    "uncorrectable": "gpu.ecc",
    "fabric": "gpu.fabric",
    "throttle": "gpu.slowdown",
    "generation": "pcie.speed",
    "busy": "pcie.speed",
    "pids": "gpu.stray",
}
_DRIVERS_THERMAL = 0x20
_GENERATION_SPEEDS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}
_UNHEALTHY, _LIMITED = 2, 3
# The fields of the fabric's health mask: name, shift, width, the bad values, and the summary that those imply.
_FABRIC_FIELDS = (
    ("route-unhealthy", 4, 0x3, (1,), _UNHEALTHY),
    ("misconfigured", 8, 0xF, range(2, 16), _UNHEALTHY),
    ("no-partition", 12, 0x3, (2,), _UNHEALTHY),
    ("access-timeout", 6, 0x3, (1,), _LIMITED),
    ("route-recovery", 2, 0x3, (1,), _LIMITED),
    ("degraded-bandwidth", 0, 0x3, (1,), _LIMITED),
)


def slowdown_under_load(reasons: int | None) -> str | None:
    """Why a busy GPU runs below its clocks, unless that is its power limit, which is in order."""
    causes = {**SLOWDOWNS, _DRIVERS_THERMAL: "thermal"}
    return next((cause for bit, cause in causes.items() if (reasons or 0) & bit), None)


def _faults(gpu: Device, health: GpuHealth) -> Iterator[tuple[str, str, str]]:
    if health.lost:
        yield "gpu.count", "lost-by-driver", "present"
    elif health.error in _GPU_ERRORS or health.error == _UNKNOWN_ERROR:
        yield "gpu.driver", _GPU_ERRORS.get(health.error or 0, f"error-{health.error}"), "working"
    if health.remap_failed or health.remap_pending:
        yield "gpu.remap", "failed" if health.remap_failed else "pending", "none"
    if health.uncorrectable:
        yield "gpu.ecc", str(health.uncorrectable), "0"
    if gpu.nvlinks and health.nvlinks is not None and health.nvlinks < gpu.nvlinks:
        yield "gpu.nvlink", str(health.nvlinks), str(gpu.nvlinks)
    if health.fabric not in ("ok", None):
        yield "gpu.fabric", str(health.fabric).replace(" ", "-"), "ok"
    causes = [cause for bit, cause in SLOWDOWNS.items() if (health.throttle or 0) & bit]
    if causes:
        yield "gpu.slowdown", causes[0], "none"


def _recovery(gpu: Device, name: str | None, action: int | None, idle: bool) -> Iterator[Finding | Unknown]:
    if action == _DRAIN_P2P:
        observed = P2P_WAIT_IDLE if idle else "drain-P2P-in-use"
        yield gpu.finding("gpu.recovery", name, observed, "none", severity="warn")
        yield Unknown(
            "gpu.recovery", gpu.address, "the driver waits for peer traffic to end before it decides"
        )
    elif action:
        observed, severity = _ACTIONS.get(action, f"action-{action}"), "" if action in RESETS else "warn"
        yield gpu.finding("gpu.recovery", name, observed, "none", severity=severity)


def _fabric_health(gpu: Device, name: str | None, health: GpuHealth) -> Iterator[Finding]:
    """Only an unhealthy GPU drains, and only where it uses NVLink: by the profile, and not under MIG."""
    mask = health.fabric_mask or 0
    troubles = [
        (word, means) for word, shift, width, bad, means in _FABRIC_FIELDS if mask >> shift & width in bad
    ]
    summary = health.fabric_summary or (troubles[0][1] if troubles else None)
    if health.fabric == "ok" and summary in (_UNHEALTHY, _LIMITED):
        words = ["unhealthy" if summary == _UNHEALTHY else "limited", *(word for word, _ in troubles)]
        uses_nvlink = gpu.nvlinks and health.nvlinks is not None
        severity = "" if summary == _UNHEALTHY and uses_nvlink else "warn"
        yield gpu.finding("gpu.fabric", name, ":".join(words[:2]), "ok", severity=severity)


def _unread(gpu: Device, health: GpuHealth) -> Iterator[Unknown]:
    if health.lost is None:
        code = f" (error {health.error})" if health.error else ""
        yield Unknown("gpu.count", gpu.address, f"NVML could not open it{code}")
    elif gpu.nvlinks and health.nvlinks is None:
        yield Unknown("gpu.nvlink", gpu.address, "NVML did not give the state of its NVLinks")
    for field in health.unread:
        yield Unknown(_CHECK_OF_FIELD.get(field, "gpu.count"), gpu.address, "NVML's query failed")


def _slow_under_load(gpu: Device, health: GpuHealth) -> tuple[str, str] | None:
    speed = _GENERATION_SPEEDS.get(health.generation or 0)
    expected = gpu.links[0][0] if gpu.links else _GENERATION_SPEEDS.get(health.max_generation or 0)
    if health.busy and speed and expected and speed < expected:
        return f"{speed:g}GT/s", f"{expected:g}GT/s"
    return None


def check_gpus(
    gpus: list[Device], found: dict[str, GpuHealth] | str, facts: Facts, profile: Profile
) -> Iterator[Finding | Unknown]:
    """A driver that fails is a finding, and what it could not be asked is unknown."""
    if isinstance(found, str):
        error = found.error if isinstance(found, NotStarted) else None
        if observed := {**DRIVER_ERRORS, **_GPU_ERRORS}.get(error or 0):
            yield Finding("gpu.driver", None, "nvidia", observed, "working")
        yield from (Unknown(check, None, found) for check in checks_reading(NVML))
        return
    idle = not any(health.pids or health.busy or "pids" in health.unread for health in found.values())
    for gpu in gpus:
        health, name = found.get(str(gpu.address), GpuHealth(lost=None)), facts.name(gpu, profile)
        if observed := DRIVER_ERRORS.get(health.error or 0):
            yield Finding("gpu.driver", None, "nvidia", observed, "working")
        yield from _unread(gpu, health)
        yield from (gpu.finding(check, name, got, wanted) for check, got, wanted in _faults(gpu, health))
        yield from _recovery(gpu, name, health.recovery, idle)
        yield from _fabric_health(gpu, name, health)
        if speeds := _slow_under_load(gpu, health):
            yield gpu.finding("pcie.speed", name, *speeds, hop=gpu.address)
