"""Reads what this very process can reach. It opens no device, since that would wake a GPU."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Iterator, Mapping
from ipaddress import IPv6Address

from gate.model.errors import GateError
from gate.model.facts import IPV4_MAPPED, Facts, Function, Port
from gate.model.nccl import GID_SEARCH, Gid, Setting, fixed_gid
from gate.model.task import DENIED, MISSING, OPEN, GpuAccess, Placement, Task
from gate.model.topology import AMD, NVIDIA
from gate.node.nccl_settings import read_settings
from gate.node.nccl_topology import find_topology_file, read_topology_file
from gate.node.pci import DEVICES, NVIDIA_GPUS
from gate.node.rdma import INFINIBAND, folder_of
from gate.node.source import Source

_VERBS, _VERBS_FILES = "sys/class/infiniband_verbs", "dev/infiniband"
# nvidia-uvm is not among them: CUDA makes it at its first use.
_COMMON_FILES = {NVIDIA: "dev/nvidiactl", AMD: "dev/kfd"}
_CAP_IPC_LOCK = 1 << 14
_ALL_USERS = ["0", "0", "4294967295"]
_INFINIBAND_CLASS = 0x020700
_FIRST_ADDRESS = 3  # its index of RoCE v2, after the two of the link-local address


def _access(source: Source, path: str) -> str:
    """The kernel asks the device cgroup for access(2) as it does for open(2)."""
    if os.access(source.locate(path), os.R_OK | os.W_OK):
        return OPEN
    return MISSING if source.absent(path) else DENIED


def _shows_devices(source: Source) -> bool:
    """A copy of a machine's sysfs has no device files, and that says nothing of a job."""
    return not source.absent("dev/null")


def _gpus(source: Source, functions: list[Function]) -> tuple[list[GpuAccess], list[str]]:
    """Each GPU, and the common files that are out of reach."""
    vendors = {(each.id or "")[:4] for each in functions}
    common = {path: _access(source, path) for vendor, path in _COMMON_FILES.items() if vendor in vendors}
    names = source.names("dev") or []
    known = _shows_devices(source) or any(name.startswith(("nvidia", "kfd")) for name in names)
    gpus = []
    for gpu in functions:
        told = source.text(f"{NVIDIA_GPUS}/{gpu.address}/information") or ""
        uuid, minor = (re.search(rf"^{key}:\s*(\S+)", told, re.M) for key in ("GPU UUID", "Device Minor"))
        render = (name for name in source.names(f"{DEVICES}/{gpu.address}/drm") or [] if "render" in name)
        if (gpu.id or "").startswith(NVIDIA):
            # A container's runtime lists only the GPUs that it passes in.
            unlisted = not told and (source.names(NVIDIA_GPUS) or "nvidiactl" not in names)
            file = _access(source, f"dev/nvidia{minor[1]}") if minor else MISSING if unlisted else None
        else:
            file = next((_access(source, f"dev/dri/{name}") for name in render), None)
        gpus.append(GpuAccess(gpu, uuid[1] if uuid else None, file if known else None))
    return gpus, [f"/{path}" for path, access in common.items() if known and access != OPEN]


def _verbs(source: Source, survey: Facts) -> dict[str, str]:
    names = [name for name in source.names(_VERBS) or [] if name.startswith("uverbs")]
    if not names:
        none = _shows_devices(source) and not source.names(_VERBS_FILES)
        return {port.name: MISSING for port in survey.ports.values() if port.rdma and none}
    found = {name: MISSING for name, place in survey.verbs.items() if not place}
    for name in names:
        if device := source.text(f"{_VERBS}/{name}/ibdev"):
            found[device] = _access(source, f"{_VERBS_FILES}/{name}")
    return found


def _hidden(source: Source, survey: Facts) -> Iterator[str]:
    """The parts of sysfs that are empty although other files show what belongs there."""
    if not source.names("sys/class") and not source.names(DEVICES):
        yield "/sys"
        return
    if not source.names(DEVICES):
        if source.names(NVIDIA_GPUS) or any(port.address for port in survey.ports.values()):
            yield f"/{DEVICES}"
    elif all(source.absent(f"{DEVICES}/{name}/class") for name in source.names(DEVICES) or []):
        yield "/sys/devices"
        return
    if not source.names(INFINIBAND) and (
        any(name.startswith("uverbs") for at in (_VERBS, _VERBS_FILES) for name in source.names(at) or [])
        or any(
            each.class_code == _INFINIBAND_CLASS or source.names(f"{DEVICES}/{address}/infiniband")
            for address, each in survey.functions.items()
        )
    ):
        yield f"/{INFINIBAND}"


def _gid_table(source: Source, port: Port, only: int | None) -> dict[int, Gid] | None:
    """Index 0 is always among those read: it shows whether this network namespace has any."""
    folder, table = folder_of(port), {}
    indexes = [int(name) for name in source.names(f"{folder}/gids") or [] if name.isdecimal()]
    for index in indexes if only is None else {0, only}.intersection(indexes):
        text = source.text(f"{folder}/gids/{index}") or ""
        if text and not text.strip("0:"):
            continue
        kind = source.text(f"{folder}/gid_attrs/types/{index}")
        try:
            table[index] = Gid(IPv6Address(text), {"IB/RoCE v1": 1, "RoCE v2": 2}.get(kind or ""))
        except ValueError:
            return None
    return table if indexes else None


def _gids(source: Source, survey: Facts, settings: Mapping[str, Setting]) -> dict[str, dict[int, Gid]]:
    """A table has 256 files, so it is left unread where NCCL takes the port's first address, as the survey did."""
    fixed, tables = fixed_gid(settings), {}
    for port in survey.ports.values():
        first = (port.gid or "").startswith(IPV4_MAPPED) and (port.gid_index or 0) <= _FIRST_ADDRESS
        evident = first and fixed is None and settings.keys().isdisjoint(GID_SEARCH)
        if port.rdma and port.active and port.link_layer == "Ethernet" and not evident:
            tables[port.key] = _gid_table(source, port, fixed)
    return {key: table for key, table in tables.items() if table is not None}


def _layout(source: Source, settings: Mapping[str, Setting]) -> tuple[dict[str, Function], str | None]:
    named = settings.get("NCCL_TOPO_FILE")
    path = find_topology_file(source.root)
    if named and named.value and not (path or "").endswith(named.value):
        return {}, f"{named} names no file"
    try:
        return (read_topology_file(path) if path else {}), None
    except GateError as error:
        return {}, str(error)


def _locks_any() -> bool:
    """The capability counts only outside a user namespace."""
    own = Source("/")
    capabilities = re.search(r"^CapEff:\s*([0-9a-f]+)", own.text("proc/self/status") or "", re.M)
    outside = (own.text("proc/self/uid_map") or "").split() in ([], _ALL_USERS)
    return bool(outside and capabilities and int(capabilities[1], 16) & _CAP_IPC_LOCK)


def read_task(root: str, survey: Facts, gpus: list[Function]) -> Task:
    """Devices and /etc are those below the root. The environment, limits and CPUs are this process's."""
    source = Source(root)
    settings, missed, unread = read_settings(source)
    soft, hard = (None if each < 0 else each for each in resource.getrlimit(resource.RLIMIT_MEMLOCK))
    cpus = frozenset(os.sched_getaffinity(0))
    return Task(
        Placement.of(os.environ),
        settings,
        missed,
        unread,
        (soft, hard),
        _locks_any(),
        cpus if len(cpus) != os.cpu_count() else None,
        list(_hidden(source, survey)),
        *_gpus(source, gpus),
        _verbs(source, survey),
        _gids(source, survey, settings),
        *_layout(source, settings),
    )
