"""Prints all nodes as JSON, through pyslurm. Its argument is the cluster's release, as in 24.11.

It is a program of its own because libslurm's calls cannot be interrupted, and exit on a bad slurm.conf.
"""

from __future__ import annotations

import json
import sys
from typing import Any

from gate.model.cluster import NodeState


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _row(node: Any) -> tuple[NodeState, str]:
    base, *flags = node.state.lower().split("+")
    # Older releases of pyslurm leave this to the caller. The sinfo of 22.05 calls no draining node mixed.
    if base == "allocated" and "drain" not in flags and node.allocated_cpus and node.idle_cpus:
        base = "mixed"
    user, since = (node.reason_user, node.reason_time) if node.reason else (None, None)
    gres = ",".join(f"{name}:{count}" for name, count in node.configured_gres.items())
    return NodeState(node.name, base, tuple(flags), node.reason, user, since, tuple(node.partitions)), gres


def main() -> None:
    import pyslurm

    if _release(pyslurm.__version__) != _release(sys.argv[1]):
        sys.exit(f"pyslurm {pyslurm.__version__} is not for Slurm {sys.argv[1]}")
    try:
        nodes = pyslurm.Nodes.load().values()
    except pyslurm.RPCError as error:
        print(json.dumps({"error": str(error)}))
        return
    # sinfo leaves out the same nodes.
    shown = [node for node in nodes if node.partitions and not node.state.startswith("FUTURE")]
    print(json.dumps({"nodes": [_row(node) for node in shown]}))


if __name__ == "__main__":
    main()
