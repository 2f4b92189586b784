"""What a node has to test with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ClusterShell.RangeSet import RangeSet, RangeSetParseError

from gate.model.errors import GateError
from gate.probes.host import Host
from gate.probes.records import RailEnd


class Toolkit(NamedTuple):
    host: Host
    tools: Mapping[str, str]  # Name to path, for those that are installed.
    options: frozenset[tuple[str, str]]  # Tool and option, for options that only some builds have.
    peer_memory: bool  # Without this kernel module, GPU memory is registered through dma-buf.
    cpus: str
    memory_nodes: str
    gpus: tuple[str, ...]  # PCI addresses, in the order of CUDA_DEVICE_ORDER=PCI_BUS_ID.

    @property
    def cpu_count(self) -> int:
        return len(_numbers(self.cpus)) or 1

    def pinning(self, end: RailEnd) -> list[str]:
        """The words that put a command on the rail's NUMA node; none if we may use no CPU there."""
        cpus = _numbers(end.cpus or "") & _numbers(self.cpus)
        if end.cpus and not cpus:
            return []
        node = end.numa_node
        if "numactl" in self.tools and node in _numbers(self.memory_nodes).intiter():
            return [self.tools["numactl"], f"--cpunodebind={node}", f"--preferred={node}"]
        if "taskset" in self.tools and cpus:
            return [self.tools["taskset"], "-c", str(cpus)]
        return []


def _numbers(ranges: str) -> RangeSet:
    try:
        return RangeSet(ranges or None)
    except RangeSetParseError as error:
        raise GateError(f"{ranges!r} is not a list of CPUs or NUMA nodes") from error
