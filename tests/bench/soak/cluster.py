"""The soak's cluster, which notes when each prolog ran, each script started and each node was written to."""

import math
from typing import NamedTuple

from ClusterShell.NodeSet import NodeSet

from tests.lab.gated import ENTRIES
from tests.lab.production import TieredCluster

NODES = 12
MOST_HELD = NODES // 2
NOW = "$(/bin/date +%s.%N)"
# In a soak's compressed time, these rules would rightly keep nodes out: for relapses, failed tests and lost links.
TABLES = "[sweep]\nhold_drains = 1000\nback_off = 0\nstart_wait = 30\npartner_wait = 90"
SETTINGS = {"max_drained": MOST_HELD, "cap_retry": 0, "flap_count": 100}


class Prolog(NamedTuple):
    job: str
    restart: str
    node: str
    began: float
    ended: float  # infinite if Slurm ended it


class Start(NamedTuple):
    """A job's script has started, and may use the node."""

    job: str
    restart: str
    node: str
    time: float


def script(requeueable=True):
    """A job that cannot be requeued may start on its healthy nodes, so it counts only where it does start."""
    nodes = "$SLURM_JOB_NODELIST" if requeueable else "$SLURMD_NODENAME"
    return f"echo $SLURM_JOB_ID ${{SLURM_RESTART_COUNT:-0}} {nodes} {NOW} >>starts; sleep 4"


class SoakCluster(TieredCluster):
    def __init__(self):
        # Slurm repeats "Prolog error" for as long as it remembers the job.
        super().__init__(nodes=NODES, conf=["MinJobAge=30", "SchedulerParameters=bf_interval=3"])

    def edit_conf(self, text):
        return super().edit_conf(text).replace("BatchStartTimeout=60", "BatchStartTimeout=600")

    def prepare(self):
        super().prepare()
        self.configure(TABLES, **SETTINGS)
        for node in self.nodes:
            self.record_nvml(node)  # an Xid's proof needs it
        for name in ("prologs", "starts", "writes"):
            (self.work / name).touch()
            (self.work / name).chmod(0o666)
        note = (
            f"echo $$ $SLURM_JOB_ID $SLURM_JOB_RESTART_COUNT $SLURMD_NODENAME {NOW} >>{self.work}/prologs\n"
        )
        entry = self.folder / "etc" / ENTRIES["prolog"]
        text = entry.read_text().replace("GATE_DEFAULTS=", f"{note}GATE_DEFAULTS=")
        entry.write_text(text.replace("exit $status", f"{note}exit $status"))
        self.set_trap(f'case "$*" in *update*) echo {NOW} "$*" >>{self.work}/writes;; esac', anyones=True)

    def slow_site_prolog(self, job):
        """A stand-in for one that runs before the gate's: the job's prologs wait as long as the block lasts."""
        return self._holding(job)

    def _rows(self, name):
        return [line.split() for line in (self.work / name).read_text().splitlines()]

    def prologs(self):
        times = {}
        for *run, time in self._rows("prologs"):
            times.setdefault(tuple(run), []).append(float(time))
        return [Prolog(*run[1:], *[*both, math.inf][:2]) for run, both in times.items()]

    def starts(self):
        return [
            Start(job, restart, node, float(time))
            for job, restart, nodes, time in self._rows("starts")
            for node in NodeSet(nodes)
        ]

    def write_times(self, node):
        """When the gate began each `scontrol update` of the node."""
        return [
            float(time)
            for time, *words in self._rows("writes")
            if f"nodename={node}" in map(str.lower, words)
        ]
