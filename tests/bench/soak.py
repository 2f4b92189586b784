"""A soak on real Slurm: jobs, random faults and repairs, an admin, sweeps that get killed, controller restarts.

python -m tests.bench.soak [MINUTES [SEED]]. All four counts must be 0.
"""

import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

from gate.model.reason import decode
from gate.store.journal import Journal
from tests.lab import faults
from tests.lab.gated import GPU, OTHER_RAIL, RAIL
from tests.lab.slurm import USER, wait_for
from tests.lab.swept import SweptCluster

NODES = 8
FAULTS = {
    "pcie.width": lambda tree: faults.narrow(tree, RAIL),
    "link.rate": lambda tree: faults.port_rate(tree, OTHER_RAIL),
    "device.missing": lambda tree: faults.fall_off_bus(tree, GPU),
    "pcie.acs": lambda tree: faults.acs(tree, faults.chain(tree, GPU)[-2]),
}
# Below the cap of half the nodes, which would rightly let a job run.
MOST_BROKEN = 3
SCRIPT = """echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} $(date +%s.%N) $(scontrol show hostnames) >>started
sleep 1"""


class Soak:
    def __init__(self, lab, chance):
        self.lab, self.chance, self.done = lab, chance, Counter()
        self.broken, self.spells = {}, []  # a spell is the time for which one fault stood
        self.by_admin, self.outages, self.reasons = {}, [], {}
        self.sweep, self.sweep_process = ExitStack(), None
        self.lost_reasons = 0

    def submit_jobs(self):
        if len(self.lab.run("squeue", "-h", "-u", USER).stdout.splitlines()) < 6:
            self.lab.submit(
                SCRIPT, f"--nodes={self.chance.choice((1, 1, 2, 3))}", "--exclusive", "--time=2", user=USER
            )
            self.done["jobs submitted"] += 1

    def break_a_node(self):
        node, check = self.chance.choice(self.lab.nodes), self.chance.choice(sorted(FAULTS))
        held = {name for name, reason in self.lab.drained().items() if decode(reason)}
        if node not in self.broken and len(held | set(self.broken)) < MOST_BROKEN:
            began = time.time()
            undo = FAULTS[check](self.lab.tree(node)).undo
            self.spells.append(
                {"node": node, "check": check, "began": began, "whole": time.time(), "ended": 1e18}
            )
            self.broken[node] = (undo, self.spells[-1])
            self.done["faults"] += 1

    def repair_a_node(self, node=None):
        if self.broken:
            undo, spell = self.broken.pop(node or self.chance.choice(sorted(self.broken)))
            spell["mending"] = time.time()
            undo()
            spell["ended"] = time.time()

    def raise_noise(self):
        tree = self.lab.tree(self.chance.choice(self.lab.nodes))
        faults.bump(tree, RAIL, self.chance.choice(("port_xmit_wait", "rnr_nak_retry_err")), 10**5)
        faults.xid(tree, GPU, self.chance.choice((13, 31, 43)))

    def health_check(self):
        self.lab.healthcheck(self.chance.choice(self.lab.nodes))

    def admin_acts(self):
        node = self.chance.choice(self.lab.nodes)
        if self.by_admin:
            self.lab.resume(self.by_admin.popitem()[0])
        else:
            self.by_admin[node] = f"ticket {self.done['drains by the admin']}"
            self.lab.drain(node, self.by_admin[node])
            self.done["drains by the admin"] += 1

    def run_a_sweep(self):
        if self.sweep_process and self.sweep_process.poll() is None:
            if self.chance.random() > 0.1:
                return
            self.done["sweeps killed"] += 1
        self.sweep.close()
        self.sweep_process = self.sweep.enter_context(
            self.lab.sweeping(*self.chance.choice([["--drained"]] * 3 + [[]]))
        )
        self.done["sweeps"] += 1

    def restart_the_controller(self):
        began = time.time()
        self.lab.restart_controller()
        self.lab.wait_registered()
        self.outages.append((began, time.time()))
        self.done["controller restarts"] += 1

    def watch(self):
        drained = self.lab.drained()
        for node, reason in list(self.by_admin.items()):
            if drained.get(node) != reason:
                print(f"{node}: the admin's {reason!r} became {drained.get(node)!r}")
                self.lost_reasons += 1
                del self.by_admin[node]
        for node, reason in drained.items():
            if not reason.startswith("ticket"):
                self.reasons.setdefault((node, reason), time.time())

    def run(self, seconds):
        weights = {
            self.submit_jobs: 60,
            self.break_a_node: 8,
            self.repair_a_node: 4,
            self.raise_noise: 8,
            self.health_check: 6,
            self.admin_acts: 4,
            self.run_a_sweep: 8,
            self.restart_the_controller: 0.7,
        }
        ends = time.monotonic() + seconds
        with self.sweep:
            while time.monotonic() < ends:
                self.chance.choices(list(weights), list(weights.values()))[0]()
                self.watch()
                time.sleep(0.4)

    def finish(self):
        """Returns the nodes that are out of service after all repairs and a last sweep."""
        for node in list(self.broken):
            self.repair_a_node(node)
        for node in self.by_admin:
            self.lab.resume(node)
        subprocess.run(["scancel", "-u", USER], env=self.lab.env, check=False)
        wait_for(lambda: not self.lab.run("squeue", "-h", "-u", USER).stdout, "the jobs to end")
        self.lab.run_sweep("--drained", check=False)
        if drained := self.lab.drained():
            self.lab.run_sweep("--nodes", ",".join(drained), check=False)
        self.done["resumes"] = len(self.lab.query("SELECT 1 FROM outcomes WHERE result = 'resumed'"))
        return [*self.lab.leftovers(), *self.lab.drained().items()]

    def records(self, node):
        return list(Journal(str(self.lab.state_dir(node))).records())

    def healthy_drains(self):
        """Reasons that no fault of that node explains at the time of the hook's reading."""
        times = {
            (node, r["reason"]): r["time"]
            for node in self.lab.nodes
            for r in self.records(node)
            if r["reason"]
        }
        self.done["drains by the gate"] = len(self.reasons)
        return [
            (node, reason)
            for (node, reason), seen in self.reasons.items()
            if not any(
                (spell["node"], spell["check"]) == (node, decode(reason) and decode(reason).check)
                and spell["began"] <= seen
                and times.get((node, reason), seen) <= spell["ended"]
                for spell in self.spells
            )
        ]

    def jobs_on_bad_nodes(self):
        """Scripts that started although a fault stood from before the run's prolog until after the start."""
        runs = [line.split() for line in (self.lab.work / "started").read_text().splitlines()]
        prologs = [line.split() for line in (self.lab.folder / "prologs").read_text().splitlines()]
        began = {(job, restart, node): float(at) for job, restart, node, at in prologs}
        self.done["jobs started"] = len(runs)
        for job, restart, started, *nodes in runs:
            for node in nodes:
                if (job, restart, node) not in began:
                    print(f"no prolog for run {restart} of job {job} on {node} at {started}:")
                    print(*(words for words in prologs + runs if words[0] == job), self.outages, sep="\n")
                    began[job, restart, node] = float(started)
        return [
            (job, node, spell["check"])
            for job, restart, started, *nodes in runs
            for node in nodes
            for spell in self.spells
            if spell["node"] == node
            and spell["whole"] < began[job, restart, node]
            and float(started) < spell.get("mending", 1e18)
            and not any(down < float(started) and began[job, restart, node] < up for down, up in self.outages)
        ]


def main(minutes=10, seed=1):
    with SweptCluster(nodes=NODES) as lab:
        lab.configure("[sweep]\nhold_drains = 1000\nback_off = 1", max_drained=NODES // 2, cap_retry=0)
        words = "$SLURM_JOB_ID $SLURM_JOB_RESTART_COUNT $SLURMD_NODENAME $(/bin/date +%s.%N)"
        note = f"echo {words} >>{lab.folder}/prologs"
        entry = lab.folder / "etc/prolog.d/50-slurm-gate"
        entry.write_text(entry.read_text().replace("\n", f"\n{note}\n", 1))
        soak = Soak(lab, random.Random(seed))
        soak.run(minutes * 60)
        left = soak.finish()
        counts = {
            "jobs started on a node with a standing fault": soak.jobs_on_bad_nodes(),
            "healthy nodes drained": soak.healthy_drains(),
            "admin reasons lost": [None] * soak.lost_reasons,
            "nodes left fenced or drained": left,
        }
    print(", ".join(f"{count} {what}" for what, count in sorted(soak.done.items())))
    for what, cases in counts.items():
        print(f"{what}: {len(cases)}", *filter(None, cases))
    return any(counts.values())


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
