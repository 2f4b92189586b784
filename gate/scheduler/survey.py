"""What a report reads from Slurm."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gate.model.cluster import NodeState
from gate.scheduler.slurm import _NODE_FIELDS, Slurm, parse_nodes

# As in gpu:4, or gpu:h100:4(S:0-1) with the brackets removed.
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]+)*:(\d+)(?=,|$)")


class Fleet(NamedTuple):
    nodes: dict[str, NodeState]
    gres: dict[str, str]

    def gpus(self, node: str) -> int:
        return sum(map(int, _GPUS.findall(re.sub(r"\(.*?\)", "", self.gres.get(node, "")))))


def fleet(slurm: Slurm) -> Fleet:
    """Slurm.nodes with each node's generic resources, still in one call."""
    terminator = "~" + os.urandom(4).hex()
    layout = "".join(f"{field}:|," for field in ("gres", *_NODE_FIELDS)) + f"reason:{terminator}"
    *rows, rest = slurm.commands.call("sinfo", "-h", "-a", "-N", "-O", layout).split(terminator + "\n")
    parts = [row.partition("|")[::2] for row in rows]
    nodes = parse_nodes("".join(f"{row}{terminator}\n" for _, row in parts) + rest, terminator)
    return Fleet(nodes, {row.partition("|")[0]: gres for gres, row in parts})
