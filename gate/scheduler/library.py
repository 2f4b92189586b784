"""Node state through pyslurm, where it imports and is of the cluster's release. No hook uses this."""

from __future__ import annotations

import json
import sys
from functools import cached_property
from importlib.util import find_spec

from gate.model.cluster import NodeState
from gate.model.settings import Settings
from gate.node.programs import run
from gate.scheduler import lookup
from gate.scheduler.commands import Commands, SlurmError, environment
from gate.scheduler.slurm import Slurm


class LibrarySlurm(Slurm):
    """All else, and node state too once pyslurm has proven unusable, goes through Slurm's commands."""

    def __init__(self, commands: Commands) -> None:
        super().__init__(commands)
        self.uses_pyslurm = find_spec("pyslurm") is not None

    @cached_property
    def _release(self) -> str:
        return self.commands.call("sinfo", "--version").strip().rpartition(" ")[2]

    def _load(self) -> lookup.Fleet | None:
        if not self.uses_pyslurm:
            return None
        child = [sys.executable, "-m", "gate.scheduler.pyslurm_child", self._release]
        result = run(child, self.commands.seconds_left(), environment())
        # A silent controller is no fault of pyslurm's, and asking again would double the deadline.
        if result.timed_out:
            raise SlurmError(f"Slurm's controller did not answer within {self.commands.timeout:g} s")
        if result.status != 0:
            self.uses_pyslurm = False
            return None
        answer = json.loads(result.output.splitlines()[-1])
        if "error" in answer:
            raise SlurmError(f"pyslurm: {answer['error']}")
        fleet = lookup.Fleet({}, {})
        for (name, base, flags, reason, user, since, partitions), gres in answer["nodes"]:
            fleet.nodes[name] = NodeState(name, base, tuple(flags), reason, user, since, tuple(partitions))
            fleet.gres[name] = gres
        return fleet

    def nodes(self) -> dict[str, NodeState]:
        fleet = self._load()
        return fleet.nodes if fleet else super().nodes()

    def fleet(self) -> lookup.Fleet:
        return self._load() or lookup.fleet(self)


def connect(settings: Settings, exported: dict[str, str] | None = None) -> LibrarySlurm:
    return LibrarySlurm(Commands(settings.slurm_bin, settings.slurm_timeout, exported))
