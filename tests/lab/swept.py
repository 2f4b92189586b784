"""A gated cluster with stand-ins for the test tools, and a head node that runs gate-sweep.

with SweptCluster() as lab:
    lab.behave("n2", devices={"mlx5_0": {"gbps": 100}})
    print(lab.sweep())
"""

from __future__ import annotations

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from gate.store.fleet import open_database
from tests.lab import faults, standins
from tests.lab.gated import BIN, RAIL, GatedCluster
from tests.lab.slurm import SYSTEM_PATH, wait_for, write_script

HEAD = "head"
PERFTEST = ("ib_write_bw", "ib_write_lat")


class WithStandins:
    """What the sweep's labs share. One has `tools`, `database` and `nodes`, and a GatedCluster's ways."""

    def install(self, *tools):
        """Puts these stand-ins, and no others, first on the sweep's PATH. Every node is then healthy."""
        shutil.rmtree(self.tools, ignore_errors=True)
        self.tools.mkdir()
        for tool in tools:
            (self.tools / tool).symlink_to(standins.PATHS[tool])
        self.gpus = sorted(path.name for path in Path(self.tree("n1"), "proc/driver/nvidia/gpus").iterdir())
        for node in self.nodes:
            self.behave(node, cuda=len(tools) > len(PERFTEST))

    def behave(self, node, **behaviour):
        standins.behave(self.tools, node, **{"cuda": False, "gpus": self.gpus, **behaviour})

    def record_nvml(self, node, **health):
        path = Path(self.tree(node), "recorded/nvml.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(dict.fromkeys(self.gpus, health)))

    def drain_by_fault(self, node, repair=True):
        """The health check drains the node for a narrow link on rail 0. Returns the reason."""
        fault = faults.narrow(self.tree(node), RAIL)
        self.healthcheck(node)
        if repair:
            fault.undo()
        return self.drained()[node]

    @contextmanager
    def holding_tools(self, *nodes, once=False):
        """Until the block ends, ib_write_lat waits on these nodes, or only its first run does.

        Yields a function that returns when one is waiting.
        """
        tool, gate, sign = self.tools / "ib_write_lat", self.tools / "go", self.tools / "waiting"
        waiting = f"until [ -e {gate} ]; do sleep 0.1; done"
        waiting = f"mkdir {sign} 2>/dev/null {'&&' if once else ';'} {waiting}"
        tool.unlink()
        script = f"case $SLURMD_NODENAME in {'|'.join(nodes)}) {waiting};; esac"
        write_script(tool, f'{script}\nexec {standins.PATHS["ib_write_lat"]} "$@"')
        yield lambda: wait_for(sign.exists, "the test to start")
        gate.touch()

    def tool_processes(self):
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if f"{self.tools}/" in " ".join(each.info["cmdline"] or ())]

    def query(self, sql, *values):
        with open_database(str(self.database), write=True) as database, database:
            return [dict(row) for row in database.execute(sql, values)]


class SweptCluster(WithStandins, GatedCluster):
    """The nodes have no sshd, so nothing is fetched unless a test gives its own [fleet] table."""

    def prepare(self):
        super().prepare()
        self._cleanup.callback(self._end_orphans)
        self.tools = self.folder / "tools"
        self.database = self.state_dir(HEAD) / "fleet.db"
        self.install(*PERFTEST)

    def _end_orphans(self):
        """The srun of a killed sweep would wait for ever for daemons that have gone."""
        for each in psutil.process_iter(["name"]):
            with suppress(psutil.Error):
                if each.info["name"] == "srun" and each.environ().get(standins.VARIABLE) == str(self.tools):
                    each.kill()

    def reset(self):
        self.set_trap("")
        super().reset()
        self.install(*PERFTEST)

    @property
    def sweep_env(self):
        path = f"{self.tools}:{SYSTEM_PATH}"
        return {**self.gate_env, "SLURMD_NODENAME": HEAD, "PATH": path, standins.VARIABLE: str(self.tools)}

    def run_sweep(self, *argv, check=True):
        return self.run(BIN / "gate-sweep", *argv, env=self.sweep_env, check=check)

    def sweep(self, *argv):
        """Each node's result, and the words for it."""
        return results(self.run_sweep("--json", *argv).stdout)

    @contextmanager
    def sweeping(self, *argv):
        """Yields a sweep's process, which does not outlast the block."""
        command, env = [BIN / "gate-sweep", "--json", *argv], {**self.env, **self.sweep_env}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def set_trap(self, script, anyones=False):
        """Shell lines that run before each of the sweep's Slurm commands; $0 and $* are that command."""
        own = f'if [ "$SLURMD_NODENAME" = {HEAD} ]; then :\n{script}\nfi'
        write_script(self._trap, script if anyones else own)

    def wait_queued_partner(self):
        """The id of the sweep's job that waits outside a reservation."""

        def queued():
            rows = map(str.split, self.run("squeue", "-htpending", "-o%i %j %v").stdout.splitlines())
            return next(
                (id for id, name, where in rows if name.startswith("gate-") and where == "(null)"), None
            )

        return wait_for(queued, "a queued partner")

    def writes(self):
        """The sweep's Slurm commands that change something."""
        calls = [call.partition(" ")[2] for call in self.calls() if call.startswith(f"{HEAD} ")]
        return [
            call
            for call in calls
            if not call.startswith(("sinfo", "squeue", "scontrol -o show", "scontrol show"))
        ]

    def leftovers(self):
        jobs = self.run("squeue", "-h", "-o%j").stdout.split()
        return [name for name in self.reservations() + jobs if name.startswith("gate-")]


def results(output):
    return {row["node"]: (row["result"], row["why"]) for row in json.loads(output)["nodes"]}


class ClusterWithGres(SweptCluster):
    """Slurm counts two GPUs on each node."""

    def edit_conf(self, text):
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        return text.replace("CPUs=4", "CPUs=4 Gres=gpu:2") + "GresTypes=gpu\n"


def cluster_fixture(nodes=4, kind=SweptCluster):
    """As a test module's `shared_lab`, it makes the `lab` fixture a SweptCluster."""

    @pytest.fixture(scope="module")
    def shared_lab():
        with kind(nodes=nodes) as lab:
            yield lab

    return shared_lab
