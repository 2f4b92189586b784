"""A job's NCCL logs, of any length: each rank's way onto the network, its setup, and the warnings."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gate.model.errors import GateError
from gate.model.text import name_order
from gate.probes.nccl_lines import Message, messages
from gate.probes.nccl_process import LIBFABRIC, STARTED, VERSION, WANTED, Gpu, Hca, Process, family
from gate.probes.nccl_warnings import LONGEST_TEXT, OTHERS, Kind, classify
from gate.probes.records import MAX_NCCL_LOG, refuse_oversize

__all__ = ["LIBFABRIC", "RDMA_NETWORKS", "Hca", "Log", "Rank", "parse", "read"]

RDMA_NETWORKS = ("IB", LIBFABRIC)
# What is kept is bounded, and not what is read. A rank takes about 40 facts; more than these are refused.
MAX_FACTS = 3_000_000
# Past these limits, warnings are only counted and connections are passed over.
MAX_UNKNOWN_KINDS = 200
MAX_PLACES = 50_000
MAX_CONNECTION_ENDS = 200_000
_PLACES_OF_ANY_KIND = 64
_MAX_VERSIONS = 16
_PIECE = 2**20
_OVER_TCP = ("tcp", "sockets", "udp")

ProcessId = tuple[str, int]  # host and pid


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


class Place(NamedTuple):
    """Who gave a warning, and about what. host is empty where the line does not say."""

    host: str
    pid: int
    device: int
    adapter: str | None
    peer: str | None
    rank: int | None = None  # where PyTorch names it, and not the process


class First(NamedTuple):
    """When a place first gave a warning."""

    file: int
    order: int
    time: float | None


@dataclass
class Folded:
    """The warnings of one kind."""

    example: str
    count: int = 0
    places: dict[Place, First] = field(default_factory=dict)


class End(NamedTuple):
    process: ProcessId
    sends: bool
    device_index: int


class Log:
    """add each file, then close."""

    def __init__(self) -> None:
        self.processes: dict[ProcessId, Process] = {}
        self.warnings: dict[Kind, Folded] = {}
        self._from_pytorch: dict[Kind, Folded] = {}
        self.fatal: set[tuple[Kind, int | None]] = set()  # what PyTorch has ended a rank with, and that rank
        self.last_start: dict[ProcessId, First] = {}  # where each process last completed a communicator
        self.connections: dict[str, tuple[End, ...]] = {}
        self.versions: set[str] = set()  # from the lines that name no host, as older releases write them
        self.silent_files: list[str] = []
        self.places_dropped = self.connections_dropped = False
        self._files = self._order = self._places = self._unknown_kinds = self._ends = 0
        self._next_count = 0
        self._same_ends: dict[End, End] = {}
        self._names: dict[ProcessId, ProcessId] = {}

    @staticmethod
    def of_text(text: str) -> Log:
        log = Log()
        log.add([text])
        return log.close()

    def add(self, pieces: Iterable[str]) -> bool:
        """Reads one file. False if it has nothing of NCCL's."""
        self._files += 1
        start, writers, versions = self._order, set[ProcessId](), set[str]()
        for message in messages(pieces, WANTED):
            self._order += 1
            id = message.host, message.pid
            if message.host:
                writers.add(id)
                process = self.processes.get(id) or self.processes.setdefault(id, Process())
            if message.warning:
                self._warn(message)
            elif not message.host:
                if len(versions | self.versions) < _MAX_VERSIONS:
                    versions.add(message.text.split()[-1])
            elif connection := process.note(message.device, message.text):
                self._connect(connection.name, End(id, connection.sends, connection.device_index))
            if message.host and message.text.endswith(STARTED):
                self.last_start[id] = First(self._files, self._order, None)
            if self._order > self._next_count:
                self._refuse_too_many_facts()
        self.versions |= versions
        if len(versions) == 1 and len({host for host, _ in writers}) == 1:
            for id in writers:
                self.processes[id].setup.setdefault(VERSION, min(versions))
        return self._order > start

    def _refuse_too_many_facts(self) -> None:
        facts = sum(process.size() for process in self.processes.values())
        if facts > MAX_FACTS:
            raise GateError(f"the logs have more than {MAX_FACTS:,} distinct facts; give those of one job")
        self._next_count = self._order + max(len(self.processes) // 4, MAX_FACTS // 500)

    def _connect(self, name: str, end: End) -> None:
        ends = self.connections.get(name, ())
        # Communicators number their ranks alike, so many may share a name. A few of them tell enough.
        if end in ends or sum(each.sends == end.sends for each in ends) >= 4:
            return
        if self._ends >= MAX_CONNECTION_ENDS // (1 if ends else 2):
            self.connections_dropped = True
            return
        self._ends += 1
        self.connections[name] = (*ends, self._same_ends.setdefault(end, end))

    def _warn(self, message: Message) -> None:
        kind, adapter, peer = classify(message.text)
        kinds = self._from_pytorch if message.from_pytorch else self.warnings
        if kind.id == "unknown" and kind not in kinds:
            self._unknown_kinds += 1
            kind = kind if self._unknown_kinds <= MAX_UNKNOWN_KINDS else OTHERS
        folded = kinds.get(kind) or kinds.setdefault(kind, Folded(message.text[:LONGEST_TEXT]))
        folded.count += 1
        place = Place(message.host, message.pid, message.device, adapter, peer, message.rank)
        if place in folded.places:
            return
        if self._places >= MAX_PLACES and len(folded.places) >= _PLACES_OF_ANY_KIND:
            self.places_dropped = True
            return
        self._places += 1
        if message.fatal:
            self.fatal.add((kind, message.rank))
        folded.places[place] = First(self._files, self._order, message.time)

    def close(self) -> Log:
        """Adds PyTorch's warnings, and gives what was noted under a damaged host name to its process."""
        # PyTorch repeats what NCCL has said, and with less about who said it.
        self.warnings.update(
            {kind: each for kind, each in self._from_pytorch.items() if kind not in self.warnings}
        )
        self._names = _repaired_names(self.processes)
        for damaged, whole in self._names.items():
            self.processes[whole].absorb(self.processes.pop(damaged))
        return self

    def whole(self, id: ProcessId) -> ProcessId:
        """A place's or an end's process, as processes has it."""
        return self._names.get(id, id)

    def ranks(self) -> list[Rank]:
        ranks = [
            _rank(host, pid, process, gpu)
            for (host, pid), process in self.processes.items()
            for gpu in list(process.gpus.values()) or ([Gpu()] if "network" in process.setup else [])
        ]
        return sorted(ranks, key=lambda rank: (rank.rank is None, rank.rank or 0, rank.host, rank.pid))


def parse(log: str) -> list[Rank]:
    """The ranks in order. Raises GateError for a log of more than MAX_NCCL_LOG characters."""
    refuse_oversize(log, MAX_NCCL_LOG, "the NCCL log")
    return Log.of_text(log).ranks()


def read(paths: list[str]) -> Log:
    """Reads files, and the files in folders. Raises GateError if one is unreadable, or none has a line of NCCL's."""
    log, any_line = Log(), False
    try:
        for path in {os.path.realpath(path): path for path in _files(paths)}.values():
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                if log.add(iter(partial(file.read, _PIECE), "")):
                    any_line = True
                else:
                    log.silent_files.append(path)
    except OSError as error:
        raise GateError(f"{error.filename or path}: {error.strerror}") from None
    if not any_line:
        names = ", ".join(paths[:3]) + (", ..." if len(paths) > 3 else "")
        why = "no NCCL INFO line on the ranks' setup, and no NCCL WARN line, in plain UTF-8"
        raise GateError(f"{names}: {why}; run the job with NCCL_DEBUG=INFO")
    return log.close()


def _files(paths: list[str]) -> Iterator[str]:
    for path in paths:
        if os.path.isdir(path):
            yield from sorted((entry.path for entry in os.scandir(path) if entry.is_file()), key=name_order)
        else:
            yield path


def _repaired_names(processes: dict[ProcessId, Process]) -> dict[ProcessId, ProcessId]:
    """A cut line takes the start off a host's name, or leaves its own end stuck to it.

    Of two such names with one pid, the more frequent is the true one, and else the shorter.
    """

    def weight(id: ProcessId) -> tuple[int, int]:
        return processes[id].messages, -len(id[0])

    better: dict[ProcessId, ProcessId] = {}
    for host, pid in processes:
        for shorter in ((host[n:], pid) for n in range(1, len(host))):
            if shorter in processes and not _two_ranks(processes[shorter], processes[host, pid]):
                worse, best = sorted((shorter, (host, pid)), key=weight)
                better[worse] = max(best, better.get(worse, best), key=weight)
    for id in sorted(better, key=weight, reverse=True):
        better[id] = better.get(better[id], better[id])
    return better


def _two_ranks(one: Process, other: Process) -> bool:
    """In containers pids repeat, and one host's name may well end in another's."""
    pairs = ((gpu, other.gpus[device]) for device, gpu in one.gpus.items() if device in other.gpus)
    return any(a.ranks == b.ranks > 0 and a.rank != b.rank for a, b in pairs)


def _rank(host: str, pid: int, process: Process, gpu: Gpu) -> Rank:
    offered, named = process.hcas(), process.setup.get("network")
    used = {hca for c in gpu.channels if c.network == "IB" for hca in process.behind(c.device_index)}
    networks = {channel.network for channel in gpu.channels}
    network = "Socket" if "Socket" in networks else min(networks, default=named and family(named))
    if network == LIBFABRIC and process.setup.get("Libfabric provider", "").startswith(_OVER_TCP):
        network = "Socket"
    if gpu.channels:  # Sending without GPUDirect while receiving with it is normal on some machines.
        gpudirect: bool | None = any(channel.gpudirect for channel in gpu.channels)
    else:
        gpudirect = False if process.gpudirect is False else None
    in_order = tuple(hca for hca in offered if hca in used)
    return Rank(gpu.rank, host, pid, gpu.address, network, offered, in_order, gpudirect)
