"""gate doctor reads the settings of a real controller."""

import json

import pytest

from tests.lab.gated import BIN, GatedCluster

pytestmark = pytest.mark.slurm

OF_SLURM = ("slurm.", "hooks.", "limits.", "config.")


def doctor(lab, node="n1"):
    env = {**lab.gate_env, "SLURMD_NODENAME": node, "GATE_DEFAULTS": str(lab.folder / "defaults")}
    done = lab.run(BIN / "gate", "doctor", "--json", env=env, check=False)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(each["severity"] == "problem" for each in findings)
    return {(each["severity"], each["check"]) for each in findings if each["check"].startswith(OF_SLURM)}


def test_the_shipped_lines_satisfy_the_doctor_and_a_stalled_controller_is_unknown():
    with GatedCluster(nodes=1, health_interval=3600) as lab:
        lab.configure(deadline=1, slurm_timeout=40)
        assert doctor(lab) == doctor(lab, "head") == set()
        lab.configure(slurm_timeout=0.5)
        with lab.stalled():
            assert doctor(lab) == {("unknown", "slurm.reach")}


class Careless(GatedCluster):
    def prepare(self):
        super().prepare()
        self.conf = [
            line for line in self.conf if not line.startswith(("PrologFlags", "Epilog", "BatchStart"))
        ]
        self.conf += ["PrologEpilogTimeout=30", "MessageTimeout=50"]


def test_a_careless_slurm_conf():
    with Careless(nodes=1, declared=2) as lab:
        lab.configure(deadline=1, slurm_timeout=40)
        assert doctor(lab) == {
            ("problem", "slurm.prolog_flags"),
            ("problem", "hooks.wired"),
            ("problem", "limits.slurm"),
            ("warn", "hooks.wired"),
            ("warn", "limits.batch_start"),
            ("warn", "limits.message"),
            ("warn", "config.profiles"),
        }
