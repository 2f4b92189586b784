"""What one process says of itself with NCCL_DEBUG=INFO. A fact counts only where its message is whole."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gate.probes.nccl_lines import NUMBER as _N
from gate.probes.nccl_lines import finder

LIBFABRIC = "Libfabric"
VERSION = "NCCL version"
NO_PLUGIN = "none"
STARTED = "Init COMPLETE"
_MAX_SETTINGS = 256

_COMMUNICATOR = re.compile(
    rf"\brank ({_N}) n[rR]anks ({_N}) cudaDev ({_N}) (?:nvmlDev {_N} )?"
    r"busId ([0-9a-f]{1,13}) (?:commId|-|p)"
)
_CHANNEL = re.compile(
    rf"(?:Channel|Ring) (([0-9]{{1,4}})(/[0-9]{{1,4}})? ?: ({_N})(?:\[\w{{1,16}}\])? -> ({_N})(?:\[\w{{1,16}}\])?) "
    rf"\[(send|receive)\] via NET/([\w ]{{1,40}})/({_N})(\({_N}\))?(/GDRDMA(?:\(\w+\))?)?"
    r"(?:/Shared)?(?:/flush=\w+)?(?: comm .*)?"
)
_OFFER = re.compile(rf"\[({_N})\](?:=\{{([^{{}}]*)\}}|([\w.+-]{{1,200}}:{_N})[0-9:]{{0,20}}/)")
_HCA = re.compile(rf"([\w.+-]{{1,200}}):({_N})")
_VIRTUAL = re.compile(rf"NET/IB ?: Made virtual device \[({_N})\] name=(\S{{1,200}}) speed")
_GPUDIRECT = re.compile(r"NET/\w+ ?: GPU Direct RDMA (Enabled|Disabled) for HCA")
_ADDRESS = re.compile(r":([0-9a-f.:]{2,45})(?:%[\w.-]+)?<\d+>")
_SETTING = re.compile(r"(NCCL_\w{1,60}) set (?:by environment )?to (\S{1,200}?)(?<!\.)\.?")
_NO_PLUGIN = re.compile(r"NET/Plugin ?: (?:No plugin found|Could not find|Using internal net)")
_SOFTWARE = {
    VERSION: r"NCCL version ([0-9.]{5,12}\+\w[\w.]{0,40}\w)",
    "CUDA driver": r"cudaDriverVersion ([0-9]{4,5})",
    "network": r"Using network ([\w ]{1,40})",
    "network plugin": r"NET/Plugin: Loaded net plugin ([\w .-]{1,60} \(v\d{1,2}\))",
    "plugin path": r"Plugin Path : (\S{1,200}\.so)",
    "tuner plugin": r"TUNER/Plugin: Using (?:tuner plugin )?(?!internal)([\w.-]{1,60}\w(?: \(v\d{1,2}\))?)",
    "aws-ofi-nccl version": r"NET/OFI (?:Initializing|Using) aws-ofi-nccl ([\w.-]{1,40}\w)",
    "Libfabric version": r"NET/OFI Using Libfabric version (\d{1,3}\.\d{1,3})",
    "Libfabric provider": r"NET/OFI Selected [Pp]rovider is ([\w;]{1,40})(?:[, ].*)?",
    "Libfabric protocol": r"NET/OFI Using transport protocol (\w{1,20})(?: \(.*\))?",
}
_SOFTWARE_PATTERN = re.compile("|".join(_SOFTWARE.values()))
_SOFTWARE_NAMES = ("", *_SOFTWARE)
# Most of a large log is passed over without a step of Python's.
WANTED = finder(
    (
        r"(?:Channel|Ring) [^\n]{1,70} via NET/",
        r"(?:\[Rank \d+\] )?(?:\w+ )?comm \S+ rank \d+ n[rR]anks \d+ cudaDev",
        r"NET/(?:Plugin|OFI (?:Init|Using|Selected)|\w+ ?: (?:Using|Made|GPU Direct RDMA \w+ for HCA))",
        r"NCCL[_ ]|Bootstrap ?: Using|Using network|cudaDriverVersion|Plugin Path|TUNER/Plugin: Using",
    )
)


class Hca(NamedTuple):
    device: str
    port: int

    def __str__(self) -> str:
        return f"{self.device}:{self.port}"


class Channel(NamedTuple):
    network: str
    device_index: int
    gpudirect: bool
    forwarded: bool  # by another rank's GPU (PXN)


class Connection(NamedTuple):
    """One end of a step of a ring or tree from one node to the next. Both ends give it the same name."""

    name: str
    sends: bool
    device_index: int


@dataclass
class Gpu:
    rank: int | None = None
    ranks: int = 0
    address: str | None = None
    channels: set[Channel] = field(default_factory=set)

    def join(self, rank: int | None, ranks: int) -> None:
        if rank is not None and (ranks > self.ranks or self.rank is None):
            self.rank, self.ranks = rank, ranks


@dataclass
class Process:
    messages: int = 0
    setup: dict[str, str] = field(default_factory=dict)  # versions, plugins and settings, by name
    addresses: set[str] = field(default_factory=set)
    offered: dict[int, tuple[Hca, ...]] = field(default_factory=dict)
    virtual: dict[int, tuple[str, ...]] = field(default_factory=dict)
    gpudirect: bool | None = None
    started: bool = False  # it has completed a communicator, and so has read its settings
    gpus: dict[int, Gpu] = field(default_factory=dict)

    def gpu(self, device: int) -> Gpu:
        return self.gpus.get(device) or self.gpus.setdefault(device, Gpu())

    def size(self) -> int:
        """How many facts it holds."""
        parts = (
            len(self.setup) + len(self.addresses) + len(self.virtual) + sum(map(len, self.offered.values()))
        )
        return 8 + parts + sum(4 + len(gpu.channels) for gpu in self.gpus.values())

    def note(self, device: int, message: str) -> Connection | None:
        self.messages += 1
        if found := _CHANNEL.fullmatch(message):
            name, _, use, sender, receiver, way, network, index, forwarded, direct = found.groups()
            gpu = self.gpu(device)
            gpu.channels.add(_channel(network, index, bool(direct), bool(forwarded)))
            gpu.join(int(sender if way == "send" else receiver), 0)
            # Send and receive, as in all-to-all, have connections of their own.
            return Connection(name, way == "send", int(index)) if use in (None, "/0") else None
        if found := _COMMUNICATOR.search(message):
            gpu = self.gpu(int(found[3]))
            gpu.address = _pci_address(int(found[4], 16))
            gpu.join(int(found[1]), int(found[2]))
            self.started = self.started or message.endswith(STARTED)
        elif message.startswith(("NET/IB : Using", "Bootstrap")):
            self.offered.update(_offers(message.partition("; OOB")[0]))
            self.addresses.update(_ADDRESS.findall(message))
        elif found := _VIRTUAL.match(message):
            self.virtual[int(found[1])] = _devices(found[2])
        elif found := _GPUDIRECT.match(message):
            self.gpudirect = self.gpudirect or found[1] == "Enabled"
        elif setting := _setting(message):
            self._set(*setting)
        return None

    def _set(self, name: str, value: str) -> None:
        if self.setup.get(name, NO_PLUGIN) == NO_PLUGIN and len(self.setup) < _MAX_SETTINGS:
            self.setup[name] = value

    def absorb(self, other: Process) -> None:
        """Takes over what was noted under a damaged form of its host's name."""
        for name, value in other.setup.items():
            self._set(name, value)
        self.addresses |= other.addresses
        self.offered, self.virtual = {**other.offered, **self.offered}, {**other.virtual, **self.virtual}
        self.gpudirect = self.gpudirect or (self.gpudirect if other.gpudirect is None else other.gpudirect)
        self.started |= other.started
        for device, theirs in other.gpus.items():
            gpu = self.gpu(device)
            gpu.join(theirs.rank, theirs.ranks)
            gpu.address = gpu.address or theirs.address
            gpu.channels |= theirs.channels

    def hcas(self) -> tuple[Hca, ...]:
        return tuple(dict.fromkeys(hca for hcas in self.offered.values() for hca in hcas))

    def behind(self, index: int) -> tuple[Hca, ...]:
        """Channels name a device by its index, which may be that of a virtual one made of several HCAs."""
        if index in self.offered:
            return self.offered[index]
        offered = self.hcas()
        if index in self.virtual:
            return tuple(hca for hca in offered if hca.device in self.virtual[index])
        return offered if len(offered) == 1 else ()

    def merged(self) -> list[str]:
        """The devices that NCCL has made of several adapters or ports, as in mlx5_0+mlx5_1."""
        groups = [*([hca.device for hca in hcas] for hcas in self.offered.values()), *self.virtual.values()]
        return list(dict.fromkeys("+".join(names) for names in groups if len(names) > 1))


def family(network: str) -> str:
    if network.startswith(("IB", "NCCL RDMA Plugin")):
        return "IB"
    return LIBFABRIC if network.endswith(LIBFABRIC) or network == "OFI" else network


# Thousands of ranks say the same, so these caches also let them share what is kept of it.
@lru_cache(1024)
def _channel(network: str, index: str, gpudirect: bool, forwarded: bool) -> Channel:
    return Channel(family(network), int(index), gpudirect, forwarded)


@lru_cache(1024)
def _setting(message: str) -> tuple[str, str] | None:
    if found := _SETTING.fullmatch(message):
        return found[1], found[2]
    if found := _SOFTWARE_PATTERN.fullmatch(message):
        return _SOFTWARE_NAMES[found.lastindex or 0], found[found.lastindex or 0]
    return ("network plugin", NO_PLUGIN) if _NO_PLUGIN.match(message) else None


@lru_cache(1024)
def _offers(message: str) -> dict[int, tuple[Hca, ...]]:
    return {
        int(index): tuple(
            Hca(name, int(port)) for names, port in _HCA.findall(merged or single) for name in _devices(names)
        )
        for index, merged, single in _OFFER.findall(message)
    }


@lru_cache(1024)
def _devices(names: str) -> tuple[str, ...]:
    """NCCL has a name of its own for an HCA that it uses through Data Direct."""
    return tuple(name.removesuffix("_dma") for name in names.split("+"))


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"
