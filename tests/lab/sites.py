"""Swept clusters with the settings of a production site."""

from __future__ import annotations

import json

from tests.lab.gated import BIN
from tests.lab.slurm import USER
from tests.lab.swept import HEAD, SweptCluster

_OPEN = (
    "State=UP MinNodes=0 MaxNodes=UNLIMITED MaxTime=UNLIMITED DisableRootJobs=NO AllocNodes=ALL ReqResv=NO"
    " AllowAccounts=ALL AllowQos=ALL MaxMemPerNode=0"
)


class SiteCluster(SweptCluster):
    """Slurm counts each node's memory, two GPUs and two NICs."""

    settings = ()

    def edit_conf(self, text):
        devices = {"gpu": ("null", "zero"), "nic": ("full", "urandom")}
        lines = [f"Name={name} File=/dev/{file}\n" for name, files in devices.items() for file in files]
        (self.folder / "gres.conf").write_text("".join(lines))
        text = text.replace("CPUs=4", "CPUs=4 RealMemory=8000 Gres=gpu:2,nic:2")
        text = text.replace("=CR_CPU", "=CR_CPU_Memory")
        return text + "\n".join(("GresTypes=gpu,nic", "DefMemPerCPU=100", *self.settings, ""))

    def set_partition(self, name, *settings):
        self.run("scontrol", "update", f"PartitionName={name}", *settings)

    def occupy(self, nodes, *options):
        """A user's job that runs until the next reset."""
        job = self.submit("sleep 600", f"--nodelist={','.join(nodes)}", *options, user=USER)
        self.wait_job(job, ["RUNNING"])
        return job

    def sweep_jobs(self, *fields):
        """These fields of each job of a sweep since the last reset."""
        layout = ",".join(f"{field}:|" for field in ("jobid", "name", *fields))
        rows = (
            line.split("|") for line in self.run("squeue", "-h", "-tall", f"-O{layout}").stdout.splitlines()
        )
        return [
            tuple(row[2:-1]) for row in rows if row[1].startswith("gate-") and int(row[0]) > self._last_job
        ]

    def reset(self):
        super().reset()
        self._last_job = max(map(int, self.run("squeue", "-h", "-tall", "-o%i").stdout.split()), default=0)

    def changes(self):
        """The sweep's commands that have changed something."""
        return [
            call
            for call in self.writes()
            if "--test-only" not in call and not call.startswith(("sacctmgr", "scontrol show"))
        ]

    def doctor(self):
        """What gate doctor has to say about the sweep's jobs, by finding."""
        done = self.run(
            BIN / "gate", "doctor", "--json", env={**self.gate_env, "SLURMD_NODENAME": HEAD}, check=False
        )
        ours = ("sweep.refused", "sweep.preempts", "sweep.time")
        return {f["check"]: f["what"] for f in json.loads(done.stdout)["findings"] if f["check"] in ours}


class TieredCluster(SiteCluster):
    """Jobs in partition high preempt those in main. Most names fold to a list that 22.05 cannot read."""

    settings = (
        "PreemptType=preempt/partition_prio",
        "PreemptMode=CANCEL",
        "EnforcePartLimits=ALL",
        "MaxMemPerCPU=500",
        "PartitionName=high Nodes=ALL PriorityTier=10",
    )

    def __init__(self, nodes=5):
        super().__init__(nodes)
        self.nodes = ["n1", "c001n01", "c002n01", "gpu01-ib", "gpu02-ib"][:nodes]

    def open_partitions(self):
        for name in ("main", "high"):
            self.set_partition(name, *_OPEN.split(), f"Nodes={','.join(self.nodes)}")

    def reset(self):
        super().reset()
        self.open_partitions()


class BlockCluster(SiteCluster):
    """Each node is a block of its own, where the release has blocks."""

    def edit_conf(self, text):
        if self.release < 24:
            return super().edit_conf(text)
        blocks = "".join(f"BlockName=b{node} Nodes={node}\n" for node in self.nodes)
        (self.folder / "topology.conf").write_text(f"{blocks}BlockSizes=1\n")
        return super().edit_conf(text) + "TopologyPlugin=topology/block\n"
