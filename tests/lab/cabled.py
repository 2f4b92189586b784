"""Constructed nodes whose fabric the gate reads: on ibsim, behind real lldpd, or as UFM's stand-in has it.

Node N's rail R is on port 1 to 4 of leaf-UR, where U is a for the first four nodes and b for the next. Each leaf has
ports 9 and 10 on spine0, and 11 and 12 on spine1. The adapters have their factory's name, so only GUIDs can join them.
"""

import os
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from gate.config.setup import locate
from gate.fleet import ssh, wire
from gate.fleet.answer import answer
from gate.fleet.fabric import read_fabric
from gate.fleet.paths import path_beyond
from gate.model.errors import GateError
from gate.store.fleet import cables, maps, open_database
from tests.lab import faults, machines
from tests.lab.ibsim import Subnet, net_file
from tests.lab.machine import write
from tests.lab.subject import gate

ADDRESSES = ("0000:14:00.0", "0000:24:00.0", "0000:c1:00.0")  # of rail 0, rail 1 and storage


def guid_of(node, index):
    return 0xA088C203 << 32 | int(node[1:]) << 16 | index << 4


def end_of(node, rail):
    unit, place = divmod(int(node[1:]) - 1, 4)
    return f"leaf-{'ab'[unit]}{rail}", place + 1


def rail_cables(nodes):
    hosts = [(f"{node}-mlx5_{rail}", 1, *end_of(node, rail)) for node in nodes for rail in (0, 1)]
    leaves = sorted({leaf for _, _, leaf, _ in hosts})
    return hosts + [
        (leaf, 9 + link, f"spine{link // 2}", 2 * at + link % 2 + 1)
        for at, leaf in enumerate(leaves)
        for link in range(4)
    ]


class Cabled:
    """Unless it is given an sshd, a stand-in for ssh has each node answer in this process."""

    def __init__(self, folder, monkeypatch, count=8, link_layer="InfiniBand", sshd=None):
        self.folder, self.nodes = Path(folder), [f"n{number}" for number in range(1, count + 1)]
        self.bin, self.config = self.folder / "bin", self.folder / "gate.toml"
        self.unreachable, self.older, self.asked, self.sshd = set(), set(), [], sshd
        self.guids = {
            f"{node}-mlx5_{index}": guid_of(node, index) for node in self.nodes for index in range(3)
        }
        for node in self.nodes:
            machines.gpu_node(self.tree(node), link_layer=link_layer, host=int(node[1:]))
            for index in range(3):
                self.set_guid(node, index, guid_of(node, index))
        self.bin.mkdir()
        self.slurm_says("")
        self.script("sinfo", "exit 1")
        monkeypatch.setenv("SLURM_CONF", str(self.folder / "slurm.conf"))
        self.config.write_text("")
        for name, value in (
            ("CONFIG", self.config),
            ("ROOT", self.tree("%n")),
            ("STATE_DIR", self.folder / "%n"),
        ):
            monkeypatch.setenv(f"GATE_{name}", str(value))
        monkeypatch.setenv("SLURMD_NODENAME", "head")
        monkeypatch.setenv("PATH", f"{self.bin}:{os.environ['PATH']}")
        self.learned = gate("init", "--node", "n1", "--nodes", f"n[1-{count}]").out
        self.configure()
        self.setup, self._turn = locate(), threading.Lock()
        if not sshd:
            monkeypatch.setattr(ssh, "_run", self._ssh)

    def tree(self, node):
        return self.folder / "roots" / node

    def set_guid(self, node, index, guid):
        write(faults.rdma(self.tree(node), ADDRESSES[index]), node_guid=guid.to_bytes(8, "big").hex(":", 2))

    def configure(self, tables="", top=""):
        fleet = (
            f'[fleet]\ncapture_days = 0\ngate_bin = "{self.bin}"\n{self.sshd.fleet_keys if self.sshd else ""}'
        )
        self.config.write_text(f'slurm_bin = "{self.bin}"\n{top}\n{self.learned}\n{fleet}\n{tables}\n')

    def script(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def slurm_says(self, topology):
        """A stand-in for scontrol show topology."""
        self.script("scontrol", f"echo '{topology}'")

    def _ssh(self, argv, question, seconds, stop):
        node, question = argv[-2], wire.unpack(question)
        if node in self.unreachable:
            raise GateError("Connection refused")
        with self._turn, mock.patch.dict(os.environ, NODE=node):
            self.asked.append((node, question["ask"]))
            said = answer(locate(node=node), question)
        if node in self.older and said.get("status"):  # as the release before this one answers
            del said["status"]["ports"]
        return wire.pack(said)

    @contextmanager
    def subnets(self, *cable_lists):
        """Runs ibsim for each, and gives each of their adapters a management device."""
        with ExitStack() as stack:
            running = [
                stack.enter_context(Subnet(self.folder / f"subnet{at}", net_file(each, self.guids), self.bin))
                for at, each in enumerate(cable_lists or [rail_cables(self.nodes)])
            ]
            for node, name in (adapter.split("-") for subnet in running for adapter in subnet.adapters):
                write(self.tree(node) / f"sys/class/infiniband_mad/umad{name[-1]}", ibdev=name, port=1)
            (self.bin / "calls").write_text("")
            yield running

    def calls(self, tool):
        """Through which adapters the tool has run since this was last asked."""
        lines = (self.bin / "calls").read_text().splitlines()
        (self.bin / "calls").write_text("")
        return [line.split()[0] for line in lines if line.split()[1] == tool]

    def port_down(self, node, rail):
        return faults.port_down(self.tree(node), ADDRESSES[rail])

    def database(self):
        return open_database(self.setup.load().database(self.setup.state_dir), write=True)

    def read(self, **more):
        with self.database() as database:
            return read_fabric(database, self.setup.load(), self.setup, self.nodes, **more)

    def findings(self, **more):
        """Of a new reading: each one's check, nodes and chief place."""
        found = self.read(**more).judgement.findings
        return [(each.check, " ".join(each.nodes), str(each.place)) for each in found]

    def map(self):
        with self.database() as database:
            return maps.stored_map(database)

    def ends(self, node):
        with self.database() as database:
            return {
                rail: (each.switch_name, each.switch_port)
                for rail, each in cables.noted(database, node).items()
            }

    def path(self, nodes, rails, start, end, **more):
        with self.database() as database:
            return path_beyond(database, self.setup.load(), self.setup, nodes, rails, start, end, **more)
