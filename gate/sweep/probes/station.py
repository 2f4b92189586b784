"""What a node has to test with, learned in one command."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ClusterShell.RangeSet import RangeSet, RangeSetParseError

from gate.model.errors import GateError
from gate.sweep.probes.host import Host, Run
from gate.sweep.probes.records import RailEnd

TOOLS = ("ib_write_bw", "ib_write_lat", "nvbandwidth", "all_reduce_perf", "numactl", "taskset")

# Arguments are pairs: a tool's name, and its path or its name again.
_SURVEY = r"""
while [ $# -gt 0 ]; do
  if path=$(command -v -- "$2") && [ -f "$path" ] && [ -x "$path" ]; then
    echo "tool $1 $path"
    case $1 in ib_write_bw|nvbandwidth)
      timeout --foreground -s KILL 10 "$path" --help 2>&1 | grep -oE -- '--(use_cuda[a-z_]*|json)' |
        sed "s/^/option $1 /";;
    esac
  fi
  shift 2
done
if [ -d /sys/module/nvidia_peermem ] || [ -d /sys/module/nv_peer_mem ]; then echo "has peermem yes"; fi
sed -n 's/^\(Cpus\|Mems\)_allowed_list:\s*/has \1 /p' /proc/self/status
"""
_FACT = re.compile(r"^(tool|option|has) (\w+) (.+?)\r?$", re.MULTILINE)


class Station(NamedTuple):
    host: Host
    tools: Mapping[str, str]  # Name to path, for those that are installed.
    options: frozenset[tuple[str, str]]  # Tool and option, for options that only some builds have.
    peer_memory: bool  # Without this kernel module, GPU memory is registered through dma-buf.
    cpus: str
    memory_nodes: str
    gpus: tuple[str, ...]  # PCI addresses, in the order of CUDA_DEVICE_ORDER=PCI_BUS_ID.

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


def survey(
    host: Host, paths: Mapping[str, str] | None = None, gpus: Iterable[str] = (), seconds: float = 30
) -> Station:
    """Find the tools at the given paths, else on the node's PATH. gpus names all of the node's GPUs."""
    wanted = [word for tool in TOOLS for word in (tool, (paths or {}).get(tool, tool))]
    end = Run(host, ["sh", "-c", _SURVEY, "survey", *wanted], seconds).wait()
    if end.exit_status:
        why = "no answer in time" if end.timed_out else end.output.strip()[-200:]
        raise GateError(f"cannot look for the test tools on {host.name}: {why} (exit {end.exit_status})")
    facts = _FACT.findall(end.output)
    has = {name: value for kind, name, value in facts if kind == "has"}
    return Station(
        host,
        tools={name: value for kind, name, value in facts if kind == "tool"},
        options=frozenset((name, value) for kind, name, value in facts if kind == "option"),
        peer_memory="peermem" in has,
        cpus=has.get("Cpus", ""),
        memory_nodes=has.get("Mems", ""),
        gpus=tuple(sorted(gpus, key=lambda address: (len(address), address))),
    )


def _numbers(ranges: str) -> RangeSet:
    try:
        return RangeSet(ranges or None)
    except RangeSetParseError as error:
        raise GateError(f"{ranges!r} is not a list of CPUs or NUMA nodes") from error
