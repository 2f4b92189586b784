"""Constructed nodes whose hooks run in this process, against the model of Slurm."""

import json
from contextlib import contextmanager
from itertools import count

from gate import health, inspection
from gate.config.setup import Setup
from gate.hooks import enforce, epilog, healthcheck, prolog, runner
from gate.model.job import Job
from gate.model.reason import decode
from gate.scheduler.slurm import Slurm
from gate.store import syslog
from gate.store.journal import Journal
from tests.lab import faults
from tests.lab.machine import write
from tests.lab.machines import gpu_node
from tests.lab.slurm_model import ModelCommands
from tests.lab.subject import gate

GPU, OTHER_GPU, RAIL, OTHER_RAIL = "0000:13:00.0", "0000:23:00.0", "0000:14:00.0", "0000:24:00.0"
_jobs = count(100)
_profiles = {}  # as learned on a new tree, by its builder and the size of the fleet


def job(id=None, restart=0, multi_node=False, gpus=None):
    return Job(str(id or next(_jobs)), restart, multi_node, gpus, is_sweep=False)


class HookedNode:
    """Stands for its root wherever a path is wanted. A hook's method says whether the hook failed."""

    def __init__(self, fleet, name):
        self.fleet, self.name = fleet, name
        self.root, self.state = fleet.folder / name / "root", fleet.folder / name / "state"
        self.setup = Setup(str(fleet.config), str(self.root), str(self.state), name)

    def __fspath__(self):
        return str(self.root)

    def prolog(self, run=None):
        return runner.run_guarded("prolog", prolog.steps, self.setup, run or job())

    def epilog(self, run=None):
        return runner.run_guarded("epilog", epilog.steps, self.setup, run or job())

    def healthcheck(self):
        return runner.run_guarded("healthcheck", healthcheck.steps, self.setup, None)

    def wait(self, seconds):
        faults.uptime(self, float((self.root / "proc/uptime").read_text().split()[0]) + seconds)

    @contextmanager
    def running(self, seconds=60, **how):
        run = job(**how)
        assert not self.prolog(run)
        yield run
        self.wait(seconds)
        assert not self.epilog(run)

    def record_facts(self, name, content):
        path = self.root / "recorded" / f"{name}.json"
        write(path.parent, **{path.name: json.dumps(content)})

    def resume(self):
        self.fleet.slurm.resume(self.name)

    def gate(self, *argv):
        places = zip(("--config", "--root", "--state-dir", "--node"), self.setup)
        return gate(*argv, *(word for place in places for word in place))

    @property
    def records(self):
        return list(Journal(str(self.state)).records())

    @property
    def last(self):
        return self.records[-1]

    @property
    def found(self):
        """The last record's findings, as (check, device, severity or "suspect")."""
        return [
            (each["check"], each["device"], "suspect" if each["suspect"] else each["severity"])
            for each in self.last["findings"]
        ]

    def moved(self, address):
        return next(port for port in self.last["window"]["ports"] if port["device"] == address)

    @property
    def reason(self):
        """The decoded reason of a node that the gate holds, else None."""
        return decode(self.fleet.slurm.drained().get(self.name))


class HookedFleet:
    """Slurm and the profile have `size` nodes; a node's tree is built when it is first used."""

    def __init__(self, folder, monkeypatch, size=10, machine=gpu_node):
        self.folder, self.machine, self.size = folder, machine, size
        self.config = folder / "gate.toml"
        self.slurm = ModelCommands(f"n{number}" for number in range(1, size + 1))
        self._nodes = {}
        monkeypatch.setattr(enforce, "connect", lambda settings: Slurm(self.slurm))
        monkeypatch.setattr(inspection, "SETTLE_SECONDS", 0)
        monkeypatch.setattr(health, "SETTLE_SECONDS", 0)
        monkeypatch.setattr(syslog, "ADDRESS", str(folder / "log"))
        if (machine, size) in _profiles:
            self.profile = _profiles[machine, size]
            self.configure()
        else:
            self.learn()
            _profiles[machine, size] = self.profile

    def __getitem__(self, number):
        if number not in self._nodes:
            self._nodes[number] = HookedNode(self, f"n{number}")
            self.machine(self._nodes[number].root)
        return self._nodes[number]

    def learn(self):
        self.config.touch()
        run = self[1].gate("init", "--profile-only", "--nodes", f"n[1-{self.size}]")
        assert run.code == 0, run.err
        self.profile = run.out
        self.configure()

    def configure(self, tables="", **settings):
        lines = [
            f"{key} = {json.dumps(value)}"
            for key, value in {"mode": "enforce", "deadline": 60, **settings}.items()
        ]
        self.config.write_text("\n".join([*lines, self.profile, tables]))
