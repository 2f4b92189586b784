"""Slurm's idea of which nodes share a switch."""

from __future__ import annotations

import re

from gate.model.nodeset import unfold
from gate.scheduler.slurm import Slurm


def parse_topology(listing: str) -> dict[str, list[str]]:
    """The nodes of each lowest switch of topology/tree. A block is an NVLink domain, and says nothing of cables."""
    rows = re.findall(r"(?m)^SwitchName=(\S+) Level=0 .*?\bNodes=(\S+)", listing)
    return {switch: list(unfold(nodes)) for switch, nodes in rows if nodes != "(null)"}


def leaf_switches(slurm: Slurm) -> dict[str, list[str]]:
    """Empty where Slurm has no tree. Raises SlurmError."""
    return parse_topology(slurm.commands.call("scontrol", "show", "topology"))
