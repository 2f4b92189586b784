"""Jobs that run through the real hooks of constructed nodes, and gate-report on what a fetch brings from them.

Scripts stand in for squeue and sacct, and a call in this process stands in for ssh.
"""

import io
import json
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from gate.cli.report import main
from gate.fleet import collect
from gate.fleet.answer import answer
from gate.model.nodeset import fold
from tests.lab import faults
from tests.lab.hooked import HookedFleet, job
from tests.lab.machines import gpu_node
from tests.lab.slurm import write_script
from tests.lab.subject import Run

RAILS, HOUR, TERABYTE = 4, 3600, 10**12
HEALTHY_GPU = {"recovery": 0, "remap_pending": 0, "remap_failed": 0, "uncorrectable": 0, "throttle": 0}


def gpu(number):
    return f"0000:{number + 1}3:00.0"


def nic(rail):
    return f"0000:{rail + 1}4:00.0"


def _machine(path):
    return gpu_node(path, gpus=RAILS)


def carry(node, terabytes, rails=range(RAILS)):
    """Half of it each way, on each of the rails."""
    for rail in rails:
        for counter in ("port_xmit_data", "port_rcv_data"):
            faults.bump(node, nic(rail), counter, int(terabytes * TERABYTE / 8))


def healthcheck(node, **first_gpu):
    gpus = {gpu(number): HEALTHY_GPU for number in range(RAILS)}
    node.record_facts("nvml", {**gpus, gpu(0): {**HEALTHY_GPU, **first_gpu}})
    node.record_facts("processes", {"services": ["slurmd"], "memlock": -1, "strays": []})
    node.healthcheck()


class JobFleet(HookedFleet):
    def __init__(self, folder, monkeypatch):
        self.bin, self.listed = folder / "bin", {}
        super().__init__(folder, monkeypatch, machine=_machine)
        write_script(self.bin / "squeue", f"exec cat {folder}/squeue.txt")
        write_script(self.bin / "sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
        monkeypatch.setattr(collect, "ask", self._ask)
        monkeypatch.setenv("GATE_CONFIG", str(self.config))
        monkeypatch.setenv("GATE_STATE_DIR", str(folder / "head"))
        monkeypatch.setenv("COLUMNS", "80")

    def configure(self, tables="", **settings):
        super().configure(f"[fleet]\ncapture_days = 0\n{tables}", slurm_bin=str(self.bin), **settings)

    def _ask(self, config, setup, questions, seconds):
        for node, question in questions.items():
            yield node, json.loads(json.dumps(answer(self[int(node[1:])].setup, question)))

    def list_job(self, id, state, nodes):
        self.listed[id] = f"{id}|{id}|{state}|{fold(node.name for node in nodes)}|nobody|train\n"
        (self.folder / "squeue.txt").write_text("".join(self.listed.values()))

    @contextmanager
    def job(self, numbers=(1, 2, 3), seconds=2 * HOUR, id=7, gpus=None, restart=0):
        """Gives its nodes. `gpus` has the job's count for each node of which it has only a part."""
        nodes = [self[number] for number in numbers]
        runs = [job(id, restart, len(nodes) > 1, (gpus or {}).get(number)) for number in numbers]
        for node, run in zip(nodes, runs):
            assert not node.prolog(run)
            node.wait(seconds)
        self.list_job(str(id), "RUNNING", nodes)
        yield nodes
        for node, run in zip(nodes, runs):
            node.epilog(run)
        self.list_job(str(id), "COMPLETED", nodes)

    @contextmanager
    def busy_job(self, *numbers, **how):
        """Each rail carries 4 TB."""
        with self.job(*numbers, **how) as nodes:
            for node in nodes:
                carry(node, 4)
            yield nodes

    def report(self, *argv):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            code = main(["--job", "7", *map(str, argv)])
        return Run(code, out.getvalue(), err.getvalue())

    def json(self, *argv):
        run = self.report("--json", *argv)
        assert run.code == 0, run.err
        return json.loads(run.out)

    def causes(self, *argv):
        return [(c["kind"], c.get("weight"), c.get("nodes")) for c in self.json(*argv)["conclusions"]]
