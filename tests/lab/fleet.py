"""Constructed nodes behind one real sshd, and the host that fetches from them."""

import os
import subprocess
import sys
from pathlib import Path

from gate.config.setup import locate
from gate.fleet.collect import fetch
from gate.store.fleet import open_database
from tests.lab import machines
from tests.lab.subject import gate

BIN = Path(sys.executable).parent


class Fleet:
    """The nodes are n1, n2 and so on, in one profile that observes."""

    def __init__(self, folder, sshd, monkeypatch, count=3):
        self.folder, self.sshd = Path(folder), sshd
        self.nodes = [f"n{number}" for number in range(1, count + 1)]
        self.machines = {
            node: machines.gpu_node(self.folder / "roots" / node, host=int(node[1:])) for node in self.nodes
        }
        self.config = self.folder / "gate.toml"
        self.config.write_text("")
        monkeypatch.setenv("GATE_CONFIG", str(self.config))
        monkeypatch.setenv("GATE_ROOT", str(self.folder / "roots/%n"))
        monkeypatch.setenv("GATE_STATE_DIR", str(self.folder / "state/%n"))
        monkeypatch.setenv("SLURMD_NODENAME", "head")
        self.learned = gate("init", "--node", "n1", "--nodes", f"n[1-{count}]").out
        self.configure()
        self.setup = locate()

    def configure(self, keys="", capture_days=0):
        keys = f"capture_days = {capture_days}\n{keys}"
        self.config.write_text(f"{self.learned}\n[fleet]\n{self.sshd.fleet_keys}{keys}\n")

    def state(self, node):
        return self.folder / "state" / node

    def hook(self, name, node, job=1):
        environment = {**os.environ, "SLURMD_NODENAME": node, "SLURM_JOB_ID": str(job)}
        subprocess.run([BIN / f"gate-{name}"], env=environment, check=True, capture_output=True)

    def database(self):
        return open_database(self.setup.load().database(self.setup.state_dir), write=True)

    def fetch(self, *nodes):
        with self.database() as database:
            return fetch(database, self.setup.load(), self.setup, nodes or self.nodes)

    def rows(self, query, *values):
        with self.database() as database:
            return [tuple(row) for row in database.execute(query, values)]

    def with_subnet(self, subnet, keys=""):
        """Each node finds the simulated subnet's tools on its PATH."""
        wrapper = subnet.bin / "gate"
        wrapper.write_text(f'#!/bin/sh\nNODE=${{2#--node=}} exec {BIN}/gate "$@"\n')
        wrapper.chmod(0o755)
        self.configure(f'gate_bin = "{subnet.bin}"\n{keys}')
