"""A private cluster with the gate wired in as slurm/ describes. Each node has a constructed tree.

with GatedCluster() as lab:
    faults.narrow(lab.tree("n2"), RAIL)
    lab.wait_job(lab.submit("hostname", "--nodes=2"))
"""

from __future__ import annotations

import fcntl
import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tests.lab.machines import gpu_node
from tests.lab.slurm import Cluster, wait_for, write_script

SLURM = Path(__file__).resolve().parents[2] / "slurm"
BIN = Path(sys.executable).parent
ENTRIES = {
    "prolog": "prolog.d/50-slurm-gate",
    "epilog": "epilog.d/50-slurm-gate",
    "healthcheck": "healthcheck",
}

# Of a gpu_node.
GPU, RAIL, OTHER_RAIL = "0000:13:00.0", "0000:14:00.0", "0000:24:00.0"

# Many nodes share a few cores here, so the gate's usual time limits would measure the load.
PATIENT = {"deadline": 40, "slurm_timeout": 40}

# Runs the real entry, noting its start and end. The lock lets a test choose the moment.
WRAPPER = """\
job=${{SLURM_JOB_ID:--}}
echo "{hook} $SLURMD_NODENAME $job waiting" >>{folder}/log/hooks
/usr/bin/flock --shared "{folder}/locks/$job" /bin/true
GATE_DEFAULTS={folder}/defaults {entry} >>{folder}/log/gate.out 2>&1
status=$?
echo "{hook} $SLURMD_NODENAME $job $status" >>{folder}/log/hooks
exit $status"""


class HookEvent(NamedTuple):
    hook: str
    node: str
    job: str  # "-" outside a job
    status: str  # "waiting", then the exit status


def decode(reason):
    """The fields of one of the gate's reasons; "check" and "name" are its first two words."""
    assert reason.startswith("gate:"), reason
    check, *words = reason[len("gate:") :].split(" ")
    pairs = (word.split("=", 1) if "=" in word else ("name", word) for word in words)
    return {"check": check, **{key: unquote(value) for key, value in pairs}}


class GatedCluster(Cluster):
    """Enforces a profile learned from `machine`. slurmd runs the health check only with `health_interval`."""

    def __init__(self, nodes=4, declared=0, conf=(), machine=gpu_node, health_interval=None):
        super().__init__(nodes, declared, conf)
        self.machine = machine
        self.health_interval = health_interval

    def prepare(self):
        super().prepare()
        self.config = self.folder / "gate.toml"
        self.gate_env = {
            "GATE_BIN": str(BIN),
            "GATE_CONFIG": str(self.config),
            "GATE_ROOT": str(self.tree("%n")),
            "GATE_STATE_DIR": str(self.state_dir("%n")),
        }
        (self.folder / "locks").mkdir()
        for hook, entry in ENTRIES.items():
            wrapper = WRAPPER.format(hook=hook, folder=self.folder, entry=SLURM / entry)
            write_script(self.folder / "etc" / entry, wrapper)
        shipped = (SLURM / "slurm.conf").read_text().replace("/etc/slurm", f"{self.folder}/etc")
        self.conf += re.findall(r"^(?!HealthCheck)\w.*", shipped, re.M)
        if self.health_interval:
            self.conf += re.findall(r"^HealthCheckProgram.*", shipped, re.M)
            self.conf.append(f"HealthCheckInterval={self.health_interval}")
        self._build_nodes()
        self._true_profile = self.learn(self.tree("n1"))

    def _build_nodes(self):
        shutil.rmtree(self.folder / "nodes", ignore_errors=True)
        for number, node in enumerate(self.nodes, 1):
            self.machine(self.tree(node), host=number)
        for name in ("hooks", "gate.out"):
            (self.folder / "log" / name).write_text("")
        self.set_defaults()

    def reset(self):
        """Also repairs the nodes, empties their state, and restores the config."""
        super().reset()
        self._build_nodes()
        self._learned = self._true_profile
        self.configure()

    def tree(self, node):
        return self.folder / "nodes" / node / "root"

    def state_dir(self, node):
        return self.folder / "nodes" / node / "state"

    def set_defaults(self, **variables):
        """The lab's /etc/default/slurm-gate."""
        lines = (f"{name}='{value}'\n" for name, value in {**self.gate_env, **variables}.items())
        (self.folder / "defaults").write_text("".join(lines))

    def learn(self, tree):
        """Gives every node the profile of `tree`."""
        self.config.touch()
        nodes = ",".join(self.nodes)
        self._learned = self.gate("init", "--enforce", "--nodes", nodes, "--root", tree).stdout
        self.configure()
        return self._learned

    def configure(self, tables="", **settings):
        """Writes the learned config, with top-level `settings` and with `tables` of TOML at its end."""
        if "[fleet]" not in tables:  # the nodes have no sshd
            tables += "\n[fleet]\nfetch = false"
        settings = {"slurm_bin": str(self.spy_bin), **PATIENT, **settings}
        top, bracket, rest = self._learned.partition("\n[")
        kept = [line for line in top.splitlines() if line.partition("=")[0].strip() not in settings]
        given = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
        draft = self.config.with_suffix(".new")
        draft.write_text("\n".join(given + kept) + f"{bracket}{rest}\n{tables}\n")
        draft.replace(self.config)

    def command(self, name, *argv, node="n1", **how):
        """Runs one of the gate's commands as on `node`."""
        return self.run(BIN / name, *argv, env={**self.gate_env, "SLURMD_NODENAME": node}, **how)

    def gate(self, *argv, **how):
        return self.command("gate", *argv, **how)

    def report(self, *argv):
        return self.command("gate-report", *argv).stdout

    def history(self, node, *argv):
        return json.loads(self.gate("history", "--json", *argv, node=node).stdout)["records"]

    def healthcheck(self, *nodes):
        """Runs the health check's entry on `nodes` at the same moment, as slurmd would."""
        entry = self.folder / "etc" / ENTRIES["healthcheck"]
        expected = len(self.events("healthcheck", "waiting")) + len(nodes)
        with ThreadPoolExecutor(len(nodes)) as pool:
            with self._holding("-"):
                runs = [pool.submit(self.run, entry, env={"SLURMD_NODENAME": node}) for node in nodes]
                wait_for(lambda: len(self.events("healthcheck", "waiting")) == expected, "the health checks")
            for run in runs:
                run.result()

    @contextmanager
    def _holding(self, job):
        with open(self.folder / "locks" / job, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def at_prolog(self, script, *options, prologs=1, **how):
        """Submits a job and yields its id once it has its nodes. Its prologs go on when the block ends."""
        job = self.submit(script, "--hold", *options, **how)
        with self._holding(job):
            self.run("scontrol", "release", job)
            wait_for(lambda: len(self.events("prolog", "waiting", job)) >= prologs, f"job {job}'s prologs")
            yield job

    @contextmanager
    def running(self, *options):
        """Yields the id of a job whose script runs as long as the block, and then waits for its epilogs."""
        job = self.submit("echo started; until [ -e $SLURM_JOB_ID.stop ]; do sleep 0.1; done", *options)
        wait_for(lambda: self.output(job), f"job {job} to start")
        yield job
        (self.work / f"{job}.stop").touch()
        self.wait_job(job)

    def events(self, hook, status=None, job=None):
        """The runs of a hook that have ended, or its events with `status`."""
        events = (HookEvent(*line.split()) for line in (self.folder / "log/hooks").read_text().splitlines())
        return [
            event
            for event in events
            if event.hook == hook
            and job in (None, event.job)
            and (event.status == status if status else event.status != "waiting")
        ]

    def complaints(self):
        """All that the hooks and their entries have printed."""
        return (self.folder / "log/gate.out").read_text()
