"""Slurm's idea of which nodes share a switch."""

from __future__ import annotations

import re

from gate.config.values import parse_nodes
from gate.model.errors import GateError
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm


def parse_topology(listing: str) -> dict[str, list[str]]:
    """The nodes of each lowest switch of topology/tree. A block is an NVLink domain, and says nothing of cables."""
    rows = re.findall(r"(?m)^SwitchName=(\S+) Level=0 .*?\bNodes=(\S+)", listing)
    try:
        return {switch: list(parse_nodes(nodes)) for switch, nodes in rows if nodes != "(null)"}
    except GateError as error:
        raise SlurmError(f"scontrol show topology: {error}") from None


def leaf_switches(slurm: Slurm) -> dict[str, list[str]]:
    """Empty where Slurm has no tree. Raises SlurmError."""
    return parse_topology(slurm.commands.call("scontrol", "show", "topology"))
