"""Which steps there are, and which of their tools a node has."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from gate.model.errors import GateError
from gate.probes.host import Host, Run
from gate.probes.step import Step
from gate.probes.toolkit import Toolkit

# The modules of this package that declare STEPS, in the ladder's order.
_PROBES = (
    "perftest_steps",
    "nvbandwidth",
    "nccl_tests",
)
STEPS: list[Step[Any]] = [step for name in _PROBES for step in import_module(f"gate.probes.{name}").STEPS]
OPTIONAL_STEPS = tuple(step.name for step in STEPS if not step.required)
FIRST_USE = {step.tool: next(each for each in STEPS if each.tool == step.tool) for step in STEPS}
TOOLS = (*FIRST_USE, "numactl", "taskset")

# Arguments are triples: a tool's name, its path or its name again, and a pattern for its options.
_SEARCH = r"""
while [ $# -gt 0 ]; do
  if path=$(command -v -- "$2") && [ -f "$path" ] && [ -x "$path" ]; then
    echo "tool $1 $path"
    [ -z "$3" ] || timeout --foreground -s KILL 10 "$path" --help 2>&1 | grep -oE -- "$3" |
      sed "s/^/option $1 /"
  fi
  shift 3
done
if [ -d /sys/module/nvidia_peermem ] || [ -d /sys/module/nv_peer_mem ]; then echo "has peermem yes"; fi
sed -n 's/^\(Cpus\|Mems\)_allowed_list:\s*/has \1 /p' /proc/self/status
"""
_FACT = re.compile(r"^(tool|option|has) (\S+) (.+?)\r?$", re.MULTILINE)


def find_tools(
    host: Host, paths: Mapping[str, str] | None = None, gpus: Iterable[str] = (), seconds: float = 30
) -> Toolkit:
    """Find the tools at the given paths, else on the node's PATH. gpus names all of the node's GPUs."""
    wanted = []
    for tool in TOOLS:
        options = "|".join(option for step in STEPS if step.tool == tool for option in step.options)
        wanted += [tool, (paths or {}).get(tool, tool), options]
    end = Run(host, ["sh", "-c", _SEARCH, "find-tools", *wanted], seconds).wait()
    if end.exit_status:
        why = "no answer in time" if end.timed_out else end.output.strip()[-200:]
        raise GateError(f"cannot look for the test tools on {host.name}: {why} (exit {end.exit_status})")
    facts = _FACT.findall(end.output)
    has = {name: value for kind, name, value in facts if kind == "has"}
    return Toolkit(
        host,
        tools={name: value for kind, name, value in facts if kind == "tool"},
        options=frozenset((name, value) for kind, name, value in facts if kind == "option"),
        peer_memory="peermem" in has,
        cpus=has.get("Cpus", ""),
        memory_nodes=has.get("Mems", ""),
        gpus=tuple(sorted(gpus, key=lambda address: (len(address), address))),
    )
