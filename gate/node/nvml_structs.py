"""The structs of nvml.h that some releases of nvidia-ml-py declare wrongly, or not at all.

Before 13.615 the fabric's UUID has 80 bytes there for 16, so that its state always reads 0. In 12.535.77 a
process has a field too many, so that every pid but the first is wrong.
"""

from __future__ import annotations

from ctypes import Structure, c_ubyte, c_uint, c_ulonglong, sizeof

_FABRIC = (("uuid", c_ubyte * 16), ("status", c_uint), ("clique", c_uint), ("state", c_ubyte))


class Fabric(Structure):
    _fields_ = _FABRIC


class FabricWithHealth(Structure):
    """Version 3. Version 2 ends before the summary."""

    _fields_ = (("version", c_uint), *_FABRIC, ("health_mask", c_uint), ("health_summary", c_ubyte))


class Process(Structure):
    _fields_ = (
        ("pid", c_uint),
        ("memory", c_ulonglong),
        ("gpu_instance", c_uint),
        ("compute_instance", c_uint),
    )


def fabric_requests() -> list[tuple[str, Fabric | FabricWithHealth]]:
    """Each form of the call with its empty struct, the newest first. A version holds the struct's size."""
    return [
        ("GpuFabricInfoV", FabricWithHealth(3 << 24 | sizeof(FabricWithHealth))),
        ("GpuFabricInfoV", FabricWithHealth(2 << 24 | FabricWithHealth.health_summary.offset)),
        ("GpuFabricInfo", Fabric()),
    ]
