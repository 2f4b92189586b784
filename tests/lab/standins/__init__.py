"""Stand-ins for ib_write_bw, ib_write_lat, nvbandwidth and all_reduce_perf, for tests without hardware.

They are in BIN. Each reads $GATE_STANDINS/$SLURMD_NODENAME.json, which `behave` writes; with no file, the
node is a healthy 400G one without GPUs. A run takes no time unless `overhead` is set.

    gbps, latency_us, p99_us   this end's figures; the worse end's are printed
    long_run_gbps              in place of gbps in runs of 5 s or more, such as all rails at once
    gpu_gbps                   in place of gbps with GPU memory
    small_gbps                 in place of gbps with messages up to 4 KiB
    inside_gbytes              all_reduce_perf's figure on one node
    overhead                   makes perftest take the duration that it is asked for, and these seconds more
    cuda                       False for a perftest built without CUDA, "early" for one without Data Direct
    gpus                       the node's GPUs, by PCI address; nvbandwidth and all_reduce_perf need them
    copy_gbytes, peer_gbytes   nvbandwidth's figures
    fault                      hang, deaf (hangs and ignores SIGTERM), crash, wire, down, socket (NCCL only)
                               ecc (a GPU's memory), pattern (nvbandwidth's data arrive wrong), and two that are
                               none: efa (the port refuses RC), grh (it needs a global route header)
    slow_from                  all_reduce_perf gets half in groups of so many nodes or more
    crossing_gbps              the most that it gets on several rails together, unless NCCL_CROSS_NIC is 0
    network, hca_suffix        NCCL's name for its plugin, and what it adds to an HCA's name
    devices, tools             {RDMA device, GPU address or tool: {any of the above}}

The two ends meet over loopback TCP, on a free port that the server files under its node and the port it was
given. A client that is given a node's name finds that node. One that is given an IP address takes any other
node's server with that port, so pairs that run side by side then need different base ports.

all_reduce_perf takes its rank from PMI_RANK and PMI_SIZE, else from Slurm's step, and finds the other ranks
by PMI_JOBID, else by that step's id.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from gate.probes.host import Outcome

BIN = Path(__file__).with_name("bin")
VARIABLE = "GATE_STANDINS"
PATHS = {tool: str(BIN / tool) for tool in ("ib_write_bw", "ib_write_lat", "nvbandwidth", "all_reduce_perf")}


def behave(folder, node, **behaviour):
    draft = Path(folder, f"{node}.draft")
    draft.write_text(json.dumps(behaviour))
    draft.replace(Path(folder, f"{node}.json"))


class LocalProcess:
    def __init__(self, argv, env, seconds):
        self._seconds = seconds
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": subprocess.STDOUT}
        self.child = subprocess.Popen(argv, env=env, start_new_session=True, **streams)

    def done(self):
        return self.child.poll() is not None

    def stop(self):
        if not self.done():
            os.killpg(self.child.pid, signal.SIGKILL)

    def wait(self):
        try:
            status = self.child.wait(self._seconds)
        except subprocess.TimeoutExpired:
            self.stop()
            self.child.wait()
            status = 124
        with self._output as output:
            output.seek(0)
            return Outcome(status, output.read())


class LocalHost:
    """A probe's host that is this machine under a node's name."""

    def __init__(self, name, folder):
        self.name = self.address = name
        # The first python3 on PATH may be a shim of pyenv, which takes longer than a stand-in's whole run.
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = {**os.environ, "PATH": path, "SLURMD_NODENAME": name, VARIABLE: str(folder)}
        self.started = []

    def start(self, argv, env, seconds):
        process = LocalProcess(argv, {**self.env, **env}, seconds)
        self.started.append(process)
        return process


def launch(tasks, seconds):
    """A stand-in for an MPI launcher, on any hosts."""
    job = {"PMI_JOBID": uuid.uuid4().hex, "PMI_SIZE": str(len(tasks))}
    ranks = [t.host.start(t.argv, {**job, "PMI_RANK": str(n)}, seconds) for n, t in enumerate(tasks)]
    outcomes = [rank.wait() for rank in ranks]
    statuses = [status if status >= 0 else 128 - status for status, _ in outcomes]
    return Outcome(max(statuses), "".join(output for _, output in outcomes))
