"""gate fabric without a file: one reading of the live fabric, by hand."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fabric.judge import Judgement
from gate.fabric.plan_file import PlannedCable
from gate.fleet.fabric import read_fabric
from gate.model.errors import GateError
from gate.model.nodeset import unfold
from gate.policy.ownership import hands_off
from gate.scheduler.commands import SlurmError
from gate.scheduler.library import connect
from gate.store.fleet import open_database
from gate.store.fleet.connection import may_write

_NO_WAY = "no InfiniBand port of this host reaches a switch, and no node of a profile has reported one"
_HINT = "The live fabric takes root and infiniband-diags. A dump needs neither: gate fabric FILE"
_UFM_HINT = "Check UFM and the config's [fabric.ufm]. A dump needs neither: gate fabric FILE"


def _running_nodes(config: Config) -> list[str]:
    """Those of the profiles that Slurm does not have down; all of them if it does not answer."""
    nodes = [node for profile in config.profiles.values() for node in unfold(profile.nodes)]
    try:
        states = connect(config.defaults).nodes() if nodes else {}
    except SlurmError:
        return nodes
    return [node for node in nodes if node in states and not hands_off(states[node])]


def judge_live(setup: Setup, plan: Sequence[PlannedCable]) -> Judgement:
    """A user who may not write the fleet's database reads without its history. Raises GateError without a map."""
    config = setup.load()
    path = config.database(setup.state_dir)
    with tempfile.TemporaryDirectory(prefix="gate-") as folder:
        path = path if may_write(path) else os.path.join(folder, "fleet.db")
        with open_database(path, write=True) as database:
            outcome = read_fabric(database, config, setup, _running_nodes(config), by_hand=True, plan=plan)
    if not outcome.judgement:
        hint = _UFM_HINT if "ufm" in config.fabric else _HINT
        raise GateError("\n".join([*(outcome.news or [_NO_WAY]), hint]))
    return outcome.judgement
