"""gate doctor reads the settings of a real controller."""

import json
import time

import pytest

from gate.scheduler.commands import Commands
from gate.scheduler.lookup import jobs_on
from tests.lab import faults
from tests.lab.gated import BIN, ENTRIES, RAIL, GatedCluster
from tests.lab.slurm import wait_for

pytestmark = pytest.mark.slurm

OF_SLURM = ("slurm.", "hooks.", "limits.", "config.")
OWN_MEMLOCK = "PropagateResourceLimitsExcept=MEMLOCK"


def findings_of(lab, node="n1"):
    env = {**lab.gate_env, "SLURMD_NODENAME": node, "GATE_DEFAULTS": str(lab.folder / "defaults")}
    done = lab.run(BIN / "gate", "doctor", "--json", env=env, check=False)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(each["severity"] == "problem" for each in findings)
    return [each for each in findings if each["check"].startswith(OF_SLURM)]


def doctor(lab, node="n1"):
    """Without the warning that no setting of 22.05 can lift."""
    found = {(each["severity"], each["check"]) for each in findings_of(lab, node)}
    return found - ({("warn", "slurm.skipped_prologs")} if lab.release == 22 else set())


def test_the_shipped_lines_satisfy_the_doctor_and_a_stalled_controller_is_unknown():
    with GatedCluster(nodes=1, conf=[OWN_MEMLOCK], health_interval=3600) as lab:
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
            ("warn", "slurm.memlock"),
        }


class Thrifty(GatedCluster):
    """Saves power in one partition, after a day. Its programs do nothing."""

    keeps_drained = False

    def edit_conf(self, text):
        lines = [f"{kind}Program=/bin/true" for kind in ("Suspend", "Resume", "Reboot")]
        lines += ["PrologFlags=NoHold,Alloc,DeferBatch", "SlurmctldParameters=idle_on_node_suspend"]
        lines += ["SuspendExcStates=DRAIN"] * (self.keeps_drained and self.release > 22)
        lines += ["SuspendExcNodes=n1"] * (self.keeps_drained and self.release == 22)
        text = text.replace("PrologFlags=Alloc,DeferBatch\n", "")
        return text.replace("Default=YES", "Default=YES SuspendTime=86400") + "\n".join(lines) + "\n"


@pytest.mark.parametrize("keeps_drained", [False, True])
def test_no_hold_power_saving_and_boots(keeps_drained):
    lab = Thrifty(nodes=1)
    lab.keeps_drained = keeps_drained
    with lab:
        lab.configure(deadline=1, slurm_timeout=40)
        fixes = {}
        for each in findings_of(lab):
            fixes.setdefault(each["check"], []).append(each["fix"].removeprefix("in slurm.conf: "))
    assert fixes["slurm.prolog_flags"] == ["PrologFlags=Alloc,DeferBatch"]
    assert fixes["slurm.resume_timeout"] == ["ResumeTimeout=1800"]
    assert fixes["slurm.memlock"] == [OWN_MEMLOCK]
    assert ("slurm.skipped_prologs" in fixes) == (lab.release == 22)
    if keeps_drained:
        assert "slurm.power_saving" not in fixes
    else:
        keep_on, keep_drain = fixes["slurm.power_saving"]
        assert keep_on.endswith("SuspendExcStates=DRAIN") and "idle_on_node_suspend" in keep_drain
        assert keep_on.startswith("SuspendExcNodes=n1;") == (lab.release == 22)


class Wrapped(GatedCluster):
    """Its hooks end early, or drop the gate's status, while a file says so. No reading of them shows that."""

    def prepare(self):
        super().prepare()
        for hook in ("prolog", "epilog"):
            script = self.folder / "etc" / ENTRIES[hook]
            first, _, rest = script.read_text().partition("\n")
            rest = rest.replace("exit $status", f"[ -e {self.folder}/swallow ] || exit $status")
            script.write_text(f"{first}\n[ ! -e {self.folder}/skip ] || exit 0\n{rest}")


def test_the_doctor_sees_whether_the_hooks_ran_for_real_jobs(monkeypatch):
    def said(check):
        return [each["what"] for each in findings_of(lab) if each["check"] == check]

    with Wrapped(nodes=1) as lab:
        lab.configure(deadline=1, slurm_timeout=40)
        monkeypatch.setenv("SLURM_CONF", lab.env["SLURM_CONF"])
        ready = int(time.time())
        wait_for(lambda: time.time() > ready + 1.1, "the second after the last change")
        (lab.folder / "skip").touch()
        skipped = lab.submit("true")
        lab.wait_job(skipped)
        assert [what.partition(" has left")[0] for what in said("hooks.ran")] == [
            f"job {skipped} ran here, and gate-{hook}" for hook in ("prolog", "epilog")
        ]

        (lab.folder / "skip").unlink()
        lab.wait_job(lab.submit("true"))
        assert said("hooks.ran") == []
        with lab.at_prolog("true") as waiting:
            assert [job.state for job in jobs_on(Commands(None, 60), "n1") if job.id == waiting] == ["PROLOG"]
        lab.wait_job(waiting)

        (lab.folder / "swallow").touch()
        faults.narrow(lab.tree("n1"), RAIL)
        refused = lab.submit("true", "--no-requeue")
        assert lab.wait_job(refused) == "COMPLETED"
        assert said("hooks.refusal") == [f"job {refused} ran here after gate-prolog's refusal"]
