"""Remedies that escalate, on the fake testbed. nvidia-smi is a stand-in."""

import json
import shutil
import time
from functools import partial

import pytest

from gate.fabric.outages import LostLink
from gate.policy import markers
from gate.policy.cap import held_nodes
from gate.remedy import due, steps
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm
from gate.store.fleet import open_database, outages
from gate.store.fleet.rows import insert
from gate.testbed.remote import AgentError, AgentLost
from tests.lab import faults, testbed
from tests.lab.hooked import GPU, OTHER_GPU, RAIL, job
from tests.lab.rebooting import IN_USE, SHIPPED_REMEDIES, attempts, install_nvidia_smi
from tests.lab.testbed import FakeAgent, FakeTestbed

REBOOTING = "it is rebooting, and a later sweep tests it"


class Killed(BaseException):
    pass


@pytest.fixture
def lab(lab, monkeypatch):
    """n1 and n2 can be drained, and no partner can be had."""
    clock, now = [0], time.time
    monkeypatch.setattr(time, "time", lambda: now() + clock[0])
    monkeypatch.setattr(due, "connect", lambda settings: Slurm(lab.model))
    lab.wait = lambda seconds: clock.__setitem__(0, clock[0] + seconds)
    lab.configure(SHIPPED_REMEDIES, max_drained=4)
    lab.resets = install_nvidia_smi(lab)
    for node in lab.nodes:
        lab.record_nvml(node)
        lab.healthcheck(node)
    lab.drain("n[3-4]", "maintenance")
    return lab


def xid(lab, code, node="n1"):
    faults.xid(lab.tree(node), GPU, code)
    lab.healthcheck(node)
    return lab.drained()[node]


def sweep(lab, node="n1"):
    return lab.sweep("drained")[node]


def is_due(lab):
    return due.sweep_is_due(lab.setup, "drained", 86400)


def reboots(lab):
    return [call.split()[-1] for call in lab.writes() if call.startswith("scontrol reboot")]


def leftovers(lab):
    """A hook's receipt stays for as long as its drain."""
    return [name for name in lab.leftovers() if not name.startswith(markers.RECEIPT_PREFIX)]


def come_back(lab, node="n1"):
    lab.model.issue_reboot(node)
    lab.wait(300)
    faults.reboot(lab.tree(node))
    shutil.rmtree(lab.tree(node).state)
    lab.model.register(node)


def fail_at(lab, word, error):
    def intercept(words, carry_out):
        if word in words:
            lab.model.intercept = lambda words, carry_out: carry_out()
            raise error
        return carry_out()

    lab.model.intercept = intercept


def test_a_reset_that_cures_is_the_only_step(lab):
    xid(lab, 119)
    assert sweep(lab)[0] == "resumed"
    assert (lab.resets(), attempts(lab, "n1")) == ([f"--gpu-reset -i {GPU}"], [("reset", "done")])


def test_xid_79_gets_no_reset_and_is_back_after_its_reboot(lab):
    lab.sweep("drained")
    assert not is_due(lab)
    reason = xid(lab, 79)
    assert is_due(lab)
    assert sweep(lab)[1].endswith(REBOOTING)
    assert (lab.resets(), reboots(lab), lab.drained()["n1"]) == ([], ["n1"], reason)
    assert (is_due(lab), sweep(lab)) == (False, ("untested", "it is rebooting"))
    come_back(lab)
    assert is_due(lab)
    assert sweep(lab)[0] == "resumed"
    assert (attempts(lab, "n1"), leftovers(lab), is_due(lab)) == ([("reboot", "done")], [], False)


def test_an_xid_79_behind_a_milder_one_is_not_reset(lab):
    faults.xid(lab.tree("n1"), GPU, 119)
    xid(lab, 79)
    assert (sweep(lab)[1].endswith(REBOOTING), lab.resets()) == (True, [])


def test_an_xid_79_behind_one_that_waits_for_its_drain_is_not_reset(lab):
    lab.drain("n1", "fan 3")
    xid(lab, 119)
    lab.resume("n1")
    assert "Xid79" in xid(lab, 79)


def test_a_milder_xid_on_a_drained_node_does_not_hide_an_xid_79(lab):
    for code in (119, 79, 119):
        xid(lab, code)
    assert (sweep(lab)[1].endswith(REBOOTING), lab.resets()) == (True, [])


def test_an_xid_79_of_an_earlier_boot_does_not_hide_a_milder_one(lab):
    xid(lab, 79)
    faults.reboot(lab.tree("n1"))
    xid(lab, 119)
    assert (sweep(lab)[0], len(lab.resets()), reboots(lab)) == ("resumed", 1, [])


def test_an_xid_that_comes_again_after_the_reset_leads_to_the_reboot(lab):
    line = "4,99,9000000000,-;NVRM: Xid (PCI:0000:13:00): 119, pid=1, name=a, Timeout"
    install_nvidia_smi(lab, f"echo '{line}' >>{lab.tree('n1').root}/dev/kmsg")
    xid(lab, 119)
    assert sweep(lab)[1].endswith(REBOOTING)
    assert attempts(lab, "n1") == [("reset", "done"), ("reboot", "started")]


def test_a_reset_outlasts_its_sweep(lab):
    xid(lab, 119)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr("gate.testbed.ladder.passive_trial", lambda *_: (_ for _ in ()).throw(Killed))
        lab.sweep("drained")
    assert (sweep(lab)[0], len(lab.resets()), reboots(lab)) == ("resumed", 1, [])


def test_every_step_is_taken_once_and_then_a_person_has_the_node(lab):
    command = json.dumps(["/bin/sh", "-c", f"cat >>{lab.work}/faults"])
    lab.configure(f'[sweep.remedies]\n"gpu.ecc" = [{command}, "reset", "reboot", "person"]')
    lab.tree("n1").record_facts("nvml", {GPU: {}, OTHER_GPU: {"uncorrectable": 2}})
    lab.healthcheck("n1")
    assert sweep(lab)[1].endswith(REBOOTING)
    come_back(lab)
    assert sweep(lab)[1].endswith("a person comes next, but it has just booted")
    lab.wait(600)
    assert is_due(lab)
    assert sweep(lab)[1].endswith("it needs a person: no step is left for gpu.ecc")
    assert (is_due(lab), "waits until" in sweep(lab)[1]) == (False, True)
    lab.wait(86400)
    assert sweep(lab)[0] == "failed"
    assert attempts(lab, "n1") == [(step, "done") for step in ("command", "reset", "reboot", "person")]
    fault = json.loads((lab.work / "faults").read_text())
    assert [fault[key] for key in ("node", "check", "device", "observed", "gpus")] == [
        *("n1", "gpu.ecc", OTHER_GPU, "2", [OTHER_GPU])
    ]

    lab.record_nvml("n1")
    assert lab.sweep("nodes", "n1")["n1"][0] == "resumed"


def test_a_service_that_is_late_after_the_boot_needs_no_person(lab):
    xid(lab, 79)
    sweep(lab)
    come_back(lab)
    lab.record_nvml("n1", fabric="in progress")
    assert (sweep(lab)[0], is_due(lab)) == ("failed", True)
    lab.record_nvml("n1")
    assert (sweep(lab)[0], attempts(lab, "n1")) == ("resumed", [("reboot", "done")])


def test_a_fault_that_has_gone_gets_no_step(lab):
    xid(lab, 119)
    faults.reboot(lab.tree("n1"))
    assert (sweep(lab)[0], attempts(lab, "n1")) == ("resumed", [])


def test_a_test_follows_each_step_for_an_event(lab):
    lab.configure('[sweep.remedies]\n"link.errors" = [["/bin/true"], ["/bin/echo"], "reboot"]')
    lab.resume("n3")
    with lab.tree("n1").running():
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 10**4)
    lab.behave("n1", devices={"mlx5_0": {"gbps": 100}})
    assert (sweep(lab)[0], attempts(lab, "n1"), is_due(lab)) == ("failed", [("command", "done")], True)
    lab.behave("n1")
    assert (sweep(lab)[0], attempts(lab, "n1")) == ("resumed", [("command", "done")] * 2)


def test_a_node_on_which_the_job_breaks_down_is_rebooted(lab, monkeypatch):
    xid(lab, 119)
    monkeypatch.setattr(FakeTestbed, "take_drained", lambda *_: (_ for _ in ()).throw(AgentLost("no answer")))
    assert (sweep(lab), lab.resets()) == (("failed", f"no answer; {REBOOTING}"), [])


def test_a_crash_of_the_agent_costs_the_node_no_step(lab):
    xid(lab, 119)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FakeAgent, "call", lambda *_: (_ for _ in ()).throw(AgentError("n1", "look failed")))
        assert sweep(lab) == ("untested", "slurm-gate on n1: look failed")
    assert (attempts(lab, "n1"), is_due(lab)) == ([], False)
    assert (sweep(lab)[0], attempts(lab, "n1")) == ("resumed", [("reset", "done")])


@pytest.mark.parametrize("release", ["22.05.8", "24.11.5"])
def test_a_node_that_does_not_return_stays_drained_and_goes_to_a_person(lab, release):
    lab.model.config["SLURM_VERSION"] = release
    reason = xid(lab, 79)
    sweep(lab)
    lab.model.issue_reboot("n1")
    lab.wait(601)
    lab.model.time_out_reboot("n1")
    sweep(lab)
    assert (attempts(lab, "n1"), is_due(lab)) == ([("reboot", "started")], False)
    lab.wait(1200)
    assert is_due(lab)
    sweep(lab)
    assert attempts(lab, "n1") == [("reboot", "failed"), ("person", "done")]
    assert (lab.drained()["n1"].startswith(reason), leftovers(lab), is_due(lab)) == (True, [], False)


def test_a_node_that_boots_with_a_gpu_too_few_goes_to_a_person(lab):
    xid(lab, 79)
    sweep(lab)
    come_back(lab)
    lab.drain("n1", "gres/gpu count reported lower than configured (1 < 2)")
    lab.model.nodes["n1"].flags.add("invalid_reg")
    lab.sweep("drained")
    assert not is_due(lab)
    lab.wait(1800)
    lab.sweep("drained")
    assert attempts(lab, "n1") == [("reboot", "failed"), ("person", "done")]


def test_no_node_is_rebooted_for_its_switch(lab):
    lab.configure('[sweep.remedies]\n"link.state" = ["reboot"]')
    faults.port_down(lab.tree("n1"), RAIL)
    assert lab.tree("n1").prolog(job(multi_node=True))
    now = time.time()
    with open_database(str(lab.database), write=True) as database, database:
        for node in lab.nodes:
            insert(database, "link_losses", switch="leaf", **LostLink(node, "0", now, now, now)._asdict())
        outages.judge(database, 3, 60)
    assert ("in an outage of switch" in sweep(lab)[1], reboots(lab)) == (True, [])
    lab.query("UPDATE outages SET ended = ?", now)
    lab.wait(601)
    assert sweep(lab)[1].endswith(REBOOTING)


def test_a_drain_that_slurm_lifts_for_a_slow_reboot_is_put_back(lab):
    reason = xid(lab, 79)
    sweep(lab)
    lab.model.issue_reboot("n1")
    lab.wait(601)
    lab.model.time_out_reboot("n1")
    lab.model.register("n1")  # it has never gone down
    assert ("n1" in lab.drained(), leftovers(lab)) == (False, ["gate-reboot-gpu.xid-n1"])
    slurm = Slurm(lab.model)
    assert held_nodes(slurm.nodes(), slurm.reservations()) == {"n1": "gpu.xid"}
    assert sweep(lab)[0] == "failed"
    assert (lab.drained()["n1"].startswith(reason), leftovers(lab), reboots(lab)) == (True, [], ["n1"])


def test_a_persons_resume_after_the_reboot_stands(lab):
    xid(lab, 79)
    sweep(lab)
    come_back(lab)
    lab.resume("n1")
    lab.sweep("drained")
    assert ("n1" in lab.drained(), leftovers(lab)) == (False, [])


def test_a_reboot_is_called_off_for_a_persons_drain(lab):
    xid(lab, 79)
    sweep(lab)
    lab.drain("n1", "keep it as it is")
    assert is_due(lab)
    for _ in range(2):
        lab.sweep("drained")
    assert (lab.model.issue_reboot("n1"), attempts(lab, "n1")) == (False, [("reboot", "failed")])
    assert (lab.drained()["n1"], leftovers(lab)) == ("keep it as it is", [])


@pytest.mark.parametrize("error", [Killed(), SlurmError("no answer")])
def test_a_reboot_that_may_have_been_asked_for_is_not_asked_for_again(lab, error):
    xid(lab, 79)
    fail_at(lab, "reboot", error)
    try:
        lab.sweep("drained")
    except Killed:
        pass
    assert attempts(lab, "n1") == [("reboot", "started")]
    assert "it needs a person" in sweep(lab)[1]
    assert (reboots(lab), leftovers(lab)) == (["n1"], [])


def test_a_reset_that_a_killed_sweep_has_begun_counts_as_tried(lab):
    xid(lab, 119)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(steps, "Run", lambda *_: (_ for _ in ()).throw(Killed))
        lab.sweep("drained")
    sweep(lab)
    assert (attempts(lab, "n1"), lab.resets()) == ([("reset", "failed"), ("reboot", "started")], [])


def test_a_lost_database_gives_no_second_reboot(lab):
    lab.record_nvml("n1", lost=True)
    lab.healthcheck("n1")
    sweep(lab)
    come_back(lab)
    for _ in range(3):
        lab.database.unlink()
        assert "it needs a person" in sweep(lab)[1]
    assert (reboots(lab), leftovers(lab)) == (["n1"], [])


def test_only_so_many_nodes_reboot_at_once(lab):
    lab.configure(f"[sweep]\nmax_reboots = 1\n{SHIPPED_REMEDIES}", max_drained=4)
    lab.resume("n3"), lab.resume("n4")
    xid(lab, 79, "n1"), xid(lab, 79, "n2")
    lab.sweep("drained")
    (first,) = reboots(lab)
    second = "n2" if first == "n1" else "n1"
    assert not is_due(lab)
    come_back(lab, first)
    assert sweep(lab, second)[1].endswith(REBOOTING)


def test_a_node_at_its_daily_limit_goes_to_a_person(lab):
    lab.configure(f"[sweep]\nremedies_per_day = 1\nhold_drains = 9\n{SHIPPED_REMEDIES}")
    for wait, words in ((0, "proven gone"), (86401, "proven gone"), (60, "remedies_per_day is 1")):
        lab.wait(wait)
        xid(lab, 119)
        assert words in sweep(lab)[1]
    assert (len(lab.resets()), reboots(lab)) == (2, [])


@pytest.mark.parametrize("remedy", ['["reset", "reboot"]', '["/bin/true"]'])
@pytest.mark.parametrize("why", ["observe mode", "paused", "a person's"])
def test_nothing_is_done_where_it_may_not_be(lab, remedy, why):
    table = f'[sweep.remedies]\n"gpu.xid" = {remedy}'
    xid(lab, 119)
    lab.configure(table, mode="observe" if why == "observe mode" else "enforce")
    if why == "paused":
        Slurm(lab.model).mark(markers.pause_name(time.time() + 60), "n[1-2]")
    if why == "a person's":
        lab.drain("n1", "leave it")
    result, words = lab.sweep("nodes", "n1")["n1"]
    assert (result, attempts(lab, "n1"), reboots(lab), lab.resets()) == ("failed", [], [], [])
    assert why in words or why == "a person's"


def test_a_cluster_that_cannot_reboot_says_so(lab):
    del lab.model.config["RebootProgram"]
    install_nvidia_smi(lab, f"echo '{IN_USE}'; exit 255")
    xid(lab, 119)
    assert sweep(lab)[1].endswith(f"{IN_USE}; no reboot: slurm.conf has no RebootProgram")
    assert ("it needs a person" in sweep(lab)[1], reboots(lab)) == (True, [])


def test_without_remedies_the_timer_asks_slurm_nothing_between_sweeps(lab):
    lab.configure()
    lab.sweep("drained")
    xid(lab, 79)
    lab.model.calls.clear()
    assert (due.sweep_is_due(lab.setup, "drained", 600), lab.model.calls) == (False, [])
    lab.wait(599)
    assert due.sweep_is_due(lab.setup, "drained", 600)
    lab.wait(-7200)
    assert due.sweep_is_due(lab.setup, "drained", 600)


@pytest.mark.parametrize(("code", "result"), [(119, "resumed"), (79, "failed")])
def test_an_admins_reset_counts_only_where_it_cures(lab, monkeypatch, code, result):
    lab.configure()
    monkeypatch.setattr(testbed, "SweepRequest", partial(testbed.SweepRequest, gpus_were_reset=True))
    xid(lab, code)
    found, why = lab.sweep("nodes", "n1")["n1"]
    assert (found, "scontrol reboot n1" in why) == (result, code == 79)


def test_a_remedied_node_waits_for_no_test_that_its_proof_does_not_need(lab):
    xid(lab, 119)
    assert sweep(lab)[0] == "resumed"
    assert lab.query("SELECT step FROM tests WHERE b IS NOT NULL") == []
