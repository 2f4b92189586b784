"""A captured machine as a flat list of the properties that two like nodes share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, Optional

from gate.capture import extras
from gate.capture.manifest import Manifest, read_manifest
from gate.capture.redact import REDACTED
from gate.capture.replay import replay
from gate.capture.tree import HUNG, Tree
from gate.checks.pcie import own_links
from gate.config.roles import gpus_of
from gate.config.setup import Setup
from gate.health import NVML_SECONDS, read_host
from gate.model.errors import GateError
from gate.model.facts import IPV4_MAPPED, NO_ACS, Facts, Function, Port
from gate.model.health import UNLIMITED, GpuHealth
from gate.model.topology import distance, path_class, real_links
from gate.node.guest import DMI
from gate.node.nvml import read_gpus
from gate.node.pci import DEVICES, NVIDIA_GPUS
from gate.node.rdma import INFINIBAND
from gate.node.reader import Request, read_node
from gate.node.source import Source
from gate.node.vpd import vpd_fields

PRESENT, ABSENT, UNSET = "present", "absent", "unset"
# Kernel parameters that tell one node from another.
_PER_NODE = re.compile(
    r"(BOOT_IMAGE|BOOTIF|initrd|root|nfsroot|resume|ip|ifname|bond|ds|rd\..*(uuid|lv)|.*(host|node)name|.*(uuid|_id))\Z"
)
_NAMING = re.compile(r"\d+\.\d+\.\d+\.\d+|([0-9a-f]{2}[:-]){5}|[0-9a-f]{8}-[0-9a-f]{4}-", re.IGNORECASE)


class Property(NamedTuple):
    area: str
    what: str
    value: object  # None: it could not be read
    hop: str | None = None


class Part(NamedTuple):
    """A GPU, an adapter's port, or the host itself."""

    name: str | None
    address: str | None
    port: int | None
    state: str  # present, off the bus or hung
    properties: list[Property]
    identity: dict[str, str | None]  # what tells it from its like, for a vendor


_Parts = dict[tuple[str, Optional[int]], Part]  # by adapter and port; the host's is ("", None)


class Inventory(NamedTuple):
    manifest: Manifest | None
    survey: Facts
    parts: _Parts


def _hop_name(endpoint: Function, address: str) -> str:
    above = len(endpoint.chain) - 1 - endpoint.chain.index(address)
    return f" {above} up" if above else ""


def _pcie(survey: Facts, endpoint: Function, idle_links: int) -> Iterator[Property]:
    yield Property("links", "PCIe hops", len(endpoint.chain))
    yield Property("locality", "NUMA node", endpoint.numa)
    for index, (_, address) in enumerate(real_links(endpoint.chain)):
        lower, hop = survey.functions.get(address, Function(address, "", ())), _hop_name(endpoint, address)
        yield Property("links", f"PCIe width{hop}", lower.width and f"x{lower.width}", address)
        if index >= idle_links:
            yield Property("links", f"PCIe speed{hop}", lower.speed and f"{lower.speed:g}GT/s", address)
    for address in endpoint.chain:
        function, hop = survey.functions.get(address, Function(address, "", ())), _hop_name(endpoint, address)
        if function.max_speed and function.max_width:
            best = f"{function.max_speed:g}GT/s x{function.max_width}"
            yield Property("links", f"PCIe capability{hop}", best, address)
        if address in endpoint.chain[2:-1]:
            acs = function.acs
            word = None if acs is None else "none" if acs == NO_ACS else f"0x{acs:04x}"
            yield Property("acs", f"ACS{hop}", word, address)


def _port(source: Source, port: Port) -> Iterator[Property]:
    yield Property("devices", "name", port.name)
    yield Property("rates", "link layer", port.link_layer)
    yield Property("rates", "state", port.state)
    yield Property("firmware", "firmware", port.firmware)
    if board := source.text(f"{INFINIBAND}/{port.name}/board_id"):
        yield Property("firmware", "board id", board)
    if port.active:
        lanes = f" {port.lanes}X" if port.lanes else ""
        yield Property("rates", "rate", port.rate and f"{port.rate:g}Gb/s{lanes}")
    if port.active and port.link_layer == "Ethernet":
        family = "IPv4" if (port.gid or "").startswith(IPV4_MAPPED) else "IPv6"
        gid = f"{family} at index {port.gid_index}" if port.gid else None if port.gid is None else "none"
        yield Property("gids", "RoCE v2 GID", gid)
        yield Property("rates", "MTU", port.mtu)
        legs = [f"{gbps:g}Gb/s" if up and gbps else "down" for _, up, gbps in port.legs or ()]
        yield Property("rates", "bond legs", " ".join(legs) or "none")


def _kernel_parameters(text: str | None, node: str | None) -> Iterator[Property]:
    values: dict[str, list[str]] = {}
    for key, _, value in (word.partition("=") for word in extras.kernel_parameters(text)):
        own = _NAMING.search(value) or node in re.split(r"[^\w-]", value)
        if not _PER_NODE.match(key):
            values.setdefault(key, []).append("its own" if own else value or "set")
    yield Property("kernel", "command line", PRESENT if text else None)
    for key, given in values.items():
        yield Property("parameters", key, None if REDACTED in given else " ".join(given))


def _host(source: Source, node: str | None) -> Iterator[Property]:
    processes, drivers = read_host(source.root)
    yield from (Property("firmware", what, source.text(path)) for what, path in extras.FIRMWARE.items())
    processor = extras.labelled(source.text("proc/cpuinfo"))
    yield Property("devices", "CPU", processor.get("model name"))
    yield Property("firmware", "microcode", processor.get("microcode"))
    for what, path in extras.VERSIONS.items():
        yield Property("driver", what, source.text(path) or UNSET)
    yield Property("driver", "nvidia", drivers.version or UNSET)
    gpudirect = {True: "yes", False: "no", None: "not seen"}[drivers.gpudirect]
    yield Property("driver", "GPUDirect RDMA", gpudirect)
    for key, value in extras.labelled(source.text(extras.NVIDIA_PARAMETERS)).items():
        yield Property("driver", f"nvidia {key}", None if REDACTED in value else value)
    yield from _kernel_parameters(source.text(extras.COMMAND_LINE), node)
    for what, path in extras.TUNABLES.items():
        yield Property("kernel", what, re.sub(r".*\[(.*)\].*", r"\1", source.text(path) or UNSET))
    memlock = processes and processes.memlock
    yield Property("limits", "slurmd's locked memory", "unlimited" if memlock == UNLIMITED else memlock)
    for what, limit in (extras.slurmd_limits(source) or {}).items():
        yield Property("limits", f"slurmd's {what}", limit)


def _slot(source: Source, function: Function | None) -> str | None:
    """The label of the lowest slot on the way down to the function, else the firmware's name for it."""
    if not function:
        return None
    slots = {source.text(f"{extras.SLOTS}/{slot}/address"): slot for slot in source.names(extras.SLOTS) or []}
    labels = (slots.get(address[:-2]) for address in reversed(function.chain))
    return next(filter(None, labels), None) or source.text(f"{DEVICES}/{function.address}/label")


class _PartReader:
    def __init__(self, root: str, survey: Facts, hold_speed: bool) -> None:
        self.source, self.survey, self.hold_speed = Source(root), survey, hold_speed
        self.gpus = gpus_of(survey)
        health = read_gpus(root, [gpu.address for gpu in self.gpus], NVML_SECONDS)
        self.health = {} if isinstance(health, str) else health

    def state(self, adapter: str) -> str:
        function = self.survey.functions.get(adapter)
        if function and function.dead:
            return "off the bus"
        return "hung" if adapter in self.survey.hung else PRESENT

    def gpu(self, gpu: Function) -> Part:
        told = extras.labelled(self.source.text(f"{NVIDIA_GPUS}/{gpu.address}/information"))
        health = self.health.get(gpu.address, GpuHealth())
        properties = [
            Property("devices", "PCI id", gpu.id),
            *_pcie(self.survey, gpu, 0 if self.hold_speed else own_links(gpu)),
            Property("links", "NVLinks", health.nvlinks),
            Property("firmware", "VBIOS", told.get("Video BIOS")),
        ]
        identity = {"model": told.get("Model") or gpu.id, "serial": health.serial, "id": told.get("GPU UUID")}
        identity["slot"] = _slot(self.source, gpu)
        name = f"gpu{self.gpus.index(gpu)}"
        return Part(name, gpu.address, None, self.state(gpu.address), properties, identity)

    def port(self, port: Port, adapter: str) -> Part:
        function, properties = self.survey.functions.get(port.address or ""), list(_port(self.source, port))
        if function:
            properties += [Property("devices", "PCI id", function.id), *_pcie(self.survey, function, 0)]
        if function and self.gpus:
            nearest = min(self.gpus, key=lambda gpu: distance(gpu, function))
            properties.append(Property("locality", "path to the nearest GPU", path_class(nearest, function)))
        vpd = vpd_fields(self.source.data(f"{DEVICES}/{port.address}/vpd") or b"")
        identity = {"model": vpd.get("PN") or (function.id if function else None), "serial": vpd.get("SN")}
        identity["id"] = self.source.text(f"{INFINIBAND}/{port.name}/node_guid")
        identity["slot"] = _slot(self.source, function)
        return Part(port.name, port.address, port.number, self.state(adapter), properties, identity)

    def host(self, node: str | None) -> Part:
        serials = (self.source.text(f"{DMI}/{name}") for name in extras.SERIALS)
        model = self.source.text(extras.FIRMWARE["model"])
        identity = {"model": model, "serial": next(filter(None, serials), None), "id": None, "slot": None}
        return Part(None, None, None, PRESENT, list(_host(self.source, node)), identity)


def take_inventory(tree: Tree, setup: Setup) -> Inventory:
    manifest = read_manifest(tree)
    with replay(tree, setup) as replayed:
        settings = replayed.settings()
        survey = read_node(replayed.root, Request(None), settings.deadline)
    if survey.failure:
        raise GateError(f"the devices could not be read: {survey.failure}")
    # Only the survey can walk away from a hung file.
    with replay({path: entry for path, entry in tree.items() if entry.kind != HUNG}, setup) as replayed:
        hold_speed = bool(settings.profile and settings.profile.gpus_hold_speed)
        reader = _PartReader(replayed.root, survey, hold_speed)
        parts: _Parts = {("", None): reader.host(manifest.node if manifest else None)}
        parts.update({(gpu.address, None): reader.gpu(gpu) for gpu in reader.gpus})
        for key, port in sorted(survey.ports.items()):
            adapter = key.rpartition("/")[0]
            parts[adapter, port.number] = reader.port(port, adapter)
    return Inventory(manifest, survey, parts)
