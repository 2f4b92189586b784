"""What a log written with NCCL_DEBUG=INFO says of each rank's way onto the network.

Ranks share one file, so lines are cut short and run into each other and into the program's own output.
A fact counts only where its message is whole.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gate.probes.records import MAX_NCCL_LOG, refuse_oversize

LIBFABRIC = "Libfabric"
RDMA_NETWORKS = ("IB", LIBFABRIC)

_N = "[0-9]{1,9}"
# After the host's name. Some builds put a function and a line number before NCCL INFO.
_PREFIX = re.compile(rf":({_N}):{_N} \[({_N})\] (?:\S{{1,80}} {_N} )?NCCL INFO ")
_HOST_BACKWARDS = re.compile(r"[\w.-]+")
_COMMUNICATOR = re.compile(
    rf"\brank ({_N}) n[rR]anks ({_N}) cudaDev ({_N}) (?:nvmlDev {_N} )?"
    r"busId ([0-9a-f]{1,13}) (?:commId|-|p)"
)
_CHANNEL = re.compile(
    rf"(?:Channel|Ring) [0-9/]{{1,9}} ?: ({_N})\[\w+\] -> ({_N})\[\w+\] \[(send|receive)\] "
    rf"via NET/([\w ]{{1,40}})/({_N})(?:\({_N}\))?(/GDRDMA(?:\(\w+\))?)?(?:/Shared)?(?:/flush=\w+)?(?: comm .*)?"
)
_NETWORK = re.compile(r"Using network ([\w ]{1,40})")
_OFFER = re.compile(rf"\[({_N})\](?:=\{{([^{{}}]*)\}}|([\w.+-]{{1,200}}:{_N})[0-9:]{{0,20}}/)")
_HCA = re.compile(rf"([\w.+-]{{1,200}}):({_N})")
_VIRTUAL = re.compile(rf"NET/IB ?: Made virtual device \[({_N})\] name=(\S+) speed")
_GPUDIRECT = re.compile(r"NET/\w+ ?: GPU Direct RDMA (Enabled|Disabled) for HCA")
_OVER_TCP = re.compile(r"NET/OFI Selected [Pp]rovider is (tcp|sockets|udp)")
_LONGEST_MESSAGE = 2048


class Hca(NamedTuple):
    device: str
    port: int

    def __str__(self) -> str:
        return f"{self.device}:{self.port}"


class Rank(NamedTuple):
    """One GPU of one process. What the log does not say is None, or empty."""

    rank: int | None  # In the largest communicator that it joined.
    host: str
    pid: int
    gpu: str | None  # PCI address.
    network: str | None  # "IB" (RoCE and the verbs plugins too), "Libfabric", "Socket", or a plugin's name.
    offered: tuple[Hca, ...]
    used: tuple[Hca, ...]  # Those that its channels were connected through, maybe by way of another GPU.
    gpudirect: bool | None


class _Channel(NamedTuple):
    network: str
    device_index: int
    gpudirect: bool


@dataclass
class _Gpu:
    rank: int | None = None
    ranks: int = 0
    address: str | None = None
    channels: set[_Channel] = field(default_factory=set)


@dataclass
class _Process:
    network: str | None = None
    offered: dict[int, list[Hca]] = field(default_factory=dict)
    virtual: dict[int, list[str]] = field(default_factory=dict)
    gpudirect: bool | None = None
    over_tcp: bool = False  # Libfabric has found no RDMA provider.
    gpus: defaultdict[int, _Gpu] = field(default_factory=lambda: defaultdict(_Gpu))


def parse(log: str) -> list[Rank]:
    """The ranks in order. Raises GateError for a log of more than MAX_NCCL_LOG characters."""
    refuse_oversize(log, MAX_NCCL_LOG, "the NCCL log")
    hosts = _host_names(log)
    processes: defaultdict[tuple[str, int], _Process] = defaultdict(_Process)
    for word, pid, device, message in _messages(log):
        _note(processes[hosts[word, pid], pid], device, message)
    ranks = [
        _rank(host, pid, process, gpu)
        for (host, pid), process in processes.items()
        for gpu in list(process.gpus.values()) or ([_Gpu()] if process.network else [])
    ]
    return sorted(ranks, key=lambda rank: (rank.rank is None, rank.rank or 0, rank.host, rank.pid))


def _messages(log: str) -> Iterator[tuple[str, int, int, str]]:
    for prefix in _PREFIX.finditer(log):
        word = _HOST_BACKWARDS.match(log[max(prefix.start() - 128, 0) : prefix.start()][::-1])
        line = log[prefix.end() : prefix.end() + _LONGEST_MESSAGE].partition("\n")[0]
        following = _PREFIX.search(line)
        if word:
            message = line[: following.start()] + "..." if following else line.rstrip()
            yield word[0][::-1], int(prefix[1]), int(prefix[2]), message


def _host_names(log: str) -> dict[tuple[str, int], str]:
    """A cut line leaves its end stuck to the next host name: take the shortest seen with that process id."""
    words = {(word, pid) for word, pid, _, _ in _messages(log)}
    return {
        (word, pid): next(word[-n:] for n in range(1, len(word) + 1) if (word[-n:], pid) in words)
        for word, pid in words
    }


def _note(process: _Process, device: int, message: str) -> None:
    if found := _CHANNEL.fullmatch(message):
        gpu = process.gpus[device]
        gpu.channels.add(_Channel(_family(found[4]), int(found[5]), bool(found[6])))
        if gpu.rank is None:
            gpu.rank = int(found[1] if found[3] == "send" else found[2])
    elif found := _COMMUNICATOR.search(message):
        gpu = process.gpus[int(found[3])]
        gpu.address = _pci_address(int(found[4], 16))
        if int(found[2]) > gpu.ranks:
            gpu.rank, gpu.ranks = int(found[1]), int(found[2])
    elif found := _NETWORK.fullmatch(message):
        process.network = _family(found[1])
    elif message.startswith("NET/IB : Using"):
        for index, merged, single in _OFFER.findall(message.partition("; OOB")[0]):
            process.offered[int(index)] = [
                Hca(_device(name), int(port))
                for names, port in _HCA.findall(merged or single)
                for name in names.split("+")
            ]
    elif found := _VIRTUAL.match(message):
        process.virtual[int(found[1])] = list(map(_device, found[2].split("+")))
    elif _OVER_TCP.match(message):
        process.over_tcp = True
    elif found := _GPUDIRECT.match(message):
        process.gpudirect = process.gpudirect or found[1] == "Enabled"


def _family(network: str) -> str:
    if network.startswith(("IB", "NCCL RDMA Plugin")):
        return "IB"
    return LIBFABRIC if network.endswith(LIBFABRIC) or network == "OFI" else network


def _device(name: str) -> str:
    """NCCL has a name of its own for an HCA that it uses through Data Direct."""
    return name.removesuffix("_dma")


def _pci_address(bus_id: int) -> str:
    return f"{bus_id >> 20:04x}:{bus_id >> 12 & 0xFF:02x}:{bus_id >> 4 & 0xFF:02x}.{bus_id & 0xF:x}"


def _rank(host: str, pid: int, process: _Process, gpu: _Gpu) -> Rank:
    offered = tuple(dict.fromkeys(hca for hcas in process.offered.values() for hca in hcas))
    used = {
        hca for c in gpu.channels if c.network == "IB" for hca in _behind(process, c.device_index, offered)
    }
    networks = {channel.network for channel in gpu.channels}
    network = "Socket" if "Socket" in networks else min(networks, default=process.network)
    if network == LIBFABRIC and process.over_tcp:
        network = "Socket"
    if gpu.channels:  # Sending without GPUDirect while receiving with it is normal on some machines.
        gpudirect: bool | None = any(channel.gpudirect for channel in gpu.channels)
    else:
        gpudirect = False if process.gpudirect is False else None
    in_order = tuple(hca for hca in offered if hca in used)
    return Rank(gpu.rank, host, pid, gpu.address, network, offered, in_order, gpudirect)


def _behind(process: _Process, index: int, offered: tuple[Hca, ...]) -> list[Hca]:
    """Channels name a device by its index, which may be that of a virtual one made of several HCAs."""
    if index in process.offered:
        return process.offered[index]
    if index in process.virtual:
        return [hca for hca in offered if hca.device in process.virtual[index]]
    return list(offered) if len(offered) == 1 else []
