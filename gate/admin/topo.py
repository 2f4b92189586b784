"""The map of a node: its GPUs and RDMA ports, and how far apart they are."""

from __future__ import annotations

from itertools import combinations
from typing import TypedDict

from gate.admin.init import published_layout, survey_node
from gate.checks.stale import follow_devices
from gate.config.learn import learn
from gate.config.roles import gpus_of
from gate.config.setup import Setup
from gate.model.facts import Facts, Function
from gate.model.nccl import gid_setting, hca_setting
from gate.model.profile import Profile
from gate.model.topology import MELLANOX, distance, path_class, shared_depth


class GpuEntry(TypedDict):
    gpu: str
    address: str
    numa: int | None
    cpus: str | None


class PortEntry(TypedDict):
    gpu: str | None
    gpu_address: str | None
    nic: str
    label: str | None  # nvidia-smi's
    port: int
    address: str | None
    role: str
    rail: str | None
    netdev: str | None
    gid_index: int | None
    numa: int | None
    path: str | None
    nccl_ib_hca: str | None
    nccl_ib_gid_index: str | None
    data_direct: str | None


class NodeMap(TypedDict):
    node: str
    from_topology_file: bool
    blocked: list[str]
    gpus: list[GpuEntry]
    ports: list[PortEntry]
    nccl_ib_hca: str | None
    nccl_ib_gid_index: str | None
    pairs: list[dict[str, str]]


def _nic_labels(survey: Facts) -> dict[str, str]:
    """nvidia-smi numbers NVIDIA's own RDMA devices by name, the shorter names first."""
    made = {address for address, each in survey.functions.items() if (each.id or "").startswith(MELLANOX)}
    names = {
        port.name for port in survey.ports.values() if port.rdma and not port.parent and port.address in made
    }
    return {
        name: f"NIC{index}" for index, name in enumerate(sorted(names, key=lambda name: (len(name), name)))
    }


def _nearest(gpus: list[Function], adapter: Function, tree: dict[str, Function]) -> Function:
    return min(
        gpus,
        key=lambda gpu: (distance(tree[gpu.address], adapter), -shared_depth(tree[gpu.address], adapter)),
    )


def _rails_first(entry: PortEntry) -> tuple[object, ...]:
    return entry["rail"] is None, len(entry["address"] or ""), entry["address"] or entry["nic"], entry["port"]


def _ports(survey: Facts, profile: Profile, tree: dict[str, Function]) -> list[PortEntry]:
    """One entry for each port and each GPU that it serves. A port that serves none shows its nearest."""
    gpus = gpus_of(survey)
    listed = {device.key: device for device in profile.ports}
    labels = _nic_labels(survey)
    entries: list[PortEntry] = []
    for port in survey.ports.values():
        device, adapter = listed.get(port.key), tree.get(port.address or "")
        rail = device.rail if device and device.role == "rail" else None
        served = {gpu.address for gpu in profile.gpus if rail and gpu.rail == rail}
        if device and device.data_direct and not served:
            served = {gpu.address for gpu in [profile.gpu_of(device)] if gpu}
        partners: list[Function | None] = [gpu for gpu in gpus if gpu.address in served]
        if not partners:
            partners = [_nearest(gpus, adapter, tree) if adapter and gpus else None]
        entries += [
            {
                "gpu": f"gpu{gpus.index(gpu)}" if gpu else None,
                "gpu_address": gpu.address if gpu else None,
                "nic": port.name,
                "label": labels.get(port.name),
                "port": port.number,
                "address": port.address,
                "role": device.role if device else "unused",
                "rail": rail,
                "netdev": port.netdev,
                "gid_index": port.gid_index,
                "numa": adapter.numa if adapter and adapter.numa != -1 else None,
                "path": path_class(tree[gpu.address], adapter) if gpu and adapter else None,
                "nccl_ib_hca": hca_setting([port]) if port.rdma else None,
                "nccl_ib_gid_index": gid_setting([port]),
                "data_direct": device.data_direct if device else None,
            }
            for gpu in partners
        ]
    return sorted(entries, key=_rails_first)


def map_node(setup: Setup, topology_file: str | None = None) -> NodeMap:
    settings = setup.settings()
    survey = survey_node(setup, settings.deadline)
    layout = published_layout(setup.root, survey, topology_file)
    profile = follow_devices(survey, settings.profile)[0] if settings.profile else learn(survey, layout)[0]
    gpus = gpus_of(survey)
    adapters = {port.address for port in survey.ports.values()}
    ends = [*gpus, *(function for function in survey.functions.values() if function.address in adapters)]
    tree = {end.address: layout.get(end.address, end) for end in sorted(ends, key=lambda end: end.address)}
    ports = _ports(survey, profile, tree)
    named = {(port.name, port.number): port for port in survey.ports.values()}
    rails = [named[entry["nic"], entry["port"]] for entry in ports if entry["rail"] and entry["nccl_ib_hca"]]
    return {
        "node": setup.node,
        "from_topology_file": not layout.keys().isdisjoint(tree),
        "blocked": [*survey.hung.values(), *survey.late.values()],
        "gpus": [
            {"gpu": f"gpu{index}", "address": gpu.address, "numa": gpu.numa, "cpus": gpu.cpus}
            for index, gpu in enumerate(gpus)
        ],
        "ports": ports,
        "nccl_ib_hca": hca_setting(rails) if rails else None,
        "nccl_ib_gid_index": gid_setting(rails),
        "pairs": [{"a": a, "b": b, "path": path_class(tree[a], tree[b])} for a, b in combinations(tree, 2)],
    }
