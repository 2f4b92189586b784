"""The real patrol on the model of Slurm, with a function in place of the nodes and their tools."""

import threading
from types import SimpleNamespace

from gate.blame.peers import Peers
from gate.config.cluster import parse
from gate.model.finding import Finding
from gate.policy.trials import Trial
from gate.scheduler.slurm import Slurm
from gate.sweep.patrol import CHECK, Patroller
from tests.lab.slurm_model import ModelCommands

MARK = 360


def config_for(size, rails, settings='mode = "enforce"'):
    ports = ", ".join(f'{{ address = "{0x14 + rail:x}:00.0", rail = "{rail}" }}' for rail in range(rails))
    return parse(f'{settings}\n[profiles.p]\nnodes = "n[1-{size}]"\nports = [{ports}]', "gate.toml")


class SimulatedPatrol(Patroller):
    """`gbps(a, b, rail)` gives a pair's figure."""

    def __init__(self, size, gbps, width=8, rails=2, **settings):
        self.nodes, self.gbps, self.concluded = [f"n{n}" for n in range(1, size + 1)], gbps, {}
        self.slurm, config = ModelCommands(self.nodes), config_for(size, rails, **settings)
        testbed = SimpleNamespace(slurm=Slurm(self.slurm), idle=list, stopping=threading.Event(), problems=[])
        context = SimpleNamespace(
            testbed=testbed,
            config=config,
            profile=config.profiles["p"],
            conclude=self._keep,
            in_service=self.nodes,
            trials=[],
            leaves={},
            switch_name=str,
            peers=Peers(),
            note=list,
            learn=list,
        )
        super().__init__(context, width, seed=0)
        self.marks = dict.fromkeys(self.rails, MARK)

    def _keep(self, conclusions, _):
        self.concluded.update({each.node: each for each in conclusions})

    def _test(self, pairing, deadline):
        a, b, rails = pairing
        for rail in rails:
            value = self.gbps(a, b, rail)
            self._note([Trial("bandwidth", a, b, "ok", "slow" * (value < MARK), rail, value=value)])
            for node in (a, b):
                self._boots[node] = None
                self._findings[node, rail] = Finding(CHECK, None, f"mlx5_{rail}", "", "", rail=rail)

    def with_result(self, result):
        return {node for node, each in self.concluded.items() if each.result == result}
