"""What a failing hook does in Slurm, and when it does nothing."""

import os
import socket
import time
from types import SimpleNamespace

import pytest
from ClusterShell.NodeSet import NodeSet

from gate import files
from gate.admin.pause import set_pause
from gate.hooks import judging
from gate.policy.markers import fence_name
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import Slurm
from gate.store import syslog
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL, HookedFleet, job


@pytest.fixture
def bad(node):
    faults.narrow(node, RAIL)
    return node


def failing_at(text):
    def intercept(words, carry_out):
        if text in " ".join(words):
            raise SlurmError("no answer")
        return carry_out()

    return intercept


def test_a_failing_prolog_records_drains_and_requeues_in_that_order(bad):
    slurm, order = bad.fleet.slurm, []

    def watch(words, carry_out):
        if "state=drain" in words or "requeue" in words:
            order.append((words[1], bad.last["action"]))
        return carry_out()

    slurm.intercept = watch
    faults.port_rate(bad, RAIL)
    assert bad.prolog(job(42))
    assert order == [("update", "pending"), ("requeue", "drained")]
    (record,) = bad.records
    boot = record["boot"][:4]
    fault = f"gate:pcie.width mlx5_0 at={RAIL} rail=0 got=x8 want=x16"
    assert slurm.drained()["n1"] == f"{fault} by=prolog job=42 more=1 boot={boot} id={record['id']} v=1"
    assert (slurm.requeued, list(slurm.comments), slurm.reservations) == (["42"], ["42"], {})


def test_findings_go_to_syslog(bad, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind("")
        log.settimeout(30)
        monkeypatch.setattr(syslog, "ADDRESS", log.getsockname())
        bad.prolog(job(42))
        line = log.recv(999).decode()
    assert line.startswith("<27>slurm-gate[")
    assert line.endswith(f"n1 prolog job 42: fail: pcie.width mlx5_0 {RAIL} rail 0: x8, expected x16")


@pytest.mark.parametrize(
    "config",
    [
        {"mode": "observe"},
        {"tables": '[[overrides]]\nnodes = "n[1-2]"\nmode = "observe"'},
        {"tables": '[[overrides]]\nnodes = "n1"\nlevels = { "pcie.width" = "warn" }'},
    ],
)
def test_an_observing_node_records_and_calls_nobody(bad, config):
    bad.fleet.configure(**config)
    assert (bad.prolog(), bad.epilog(), bad.healthcheck(), bad.fleet.slurm.calls) == (False, False, False, [])
    assert bad.records[0]["findings"][0]["check"] == "pcie.width"


def test_a_node_in_no_profile_is_only_recorded(bad):
    bad.fleet.config.write_text('mode = "enforce"')
    assert (bad.prolog(), bad.last["action"], bad.fleet.slurm.calls) == (False, "observed", [])


@pytest.mark.parametrize("call", ["sinfo", "show reservation", "create"])
def test_a_controller_that_does_not_answer_lets_the_job_run_and_the_fault_stays_pending(node, call, capfd):
    node.prolog()
    faults.xid(node, GPU, 79)
    slurm = node.fleet.slurm
    slurm.intercept = failing_at(call)
    assert (node.prolog(), node.last["action"], slurm.drained(), slurm.requeued) == (False, "pending", {}, [])
    assert "could not be drained" in capfd.readouterr().err
    first_seen = node.last["time"]
    slurm.intercept = failing_at("nothing")
    node.healthcheck()
    assert (node.reason.check, node.last["first_seen"]) == ("gpu.xid", first_seen)


def test_only_an_epilog_fails_when_the_drain_cannot_be_written(bad):
    bad.fleet.slurm.intercept = failing_at("state=drain")
    assert (bad.prolog(), bad.healthcheck(), bad.epilog()) == (False, False, True)
    assert (bad.last["action"], bad.last["reason"][:15]) == ("failed-hook", "gate:pcie.width")


@pytest.mark.parametrize(
    ("base", "flag"), [("down", None), ("idle", "fail"), ("idle", "reboot_issued"), ("idle", "new")]
)
def test_hands_off_a_node_that_is_down_rebooting_or_in_an_unknown_state(bad, base, flag):
    state = bad.fleet.slurm.nodes["n1"]
    state.base, state.flags = base, {flag} - {None}
    assert (bad.prolog(), bad.last["action"], bad.fleet.slurm.writes()) == (False, "pending", [])


def test_an_admins_drain_made_while_the_hook_claims_its_room_stands(bad):
    slurm = bad.fleet.slurm

    def admin_is_quicker(words, carry_out):
        if "create" in words:
            slurm.drain("n1", "gate: mine, says the admin")
        return carry_out()

    slurm.intercept = admin_is_quicker
    assert bad.prolog()
    assert (slurm.drained(), slurm.reservations) == ({"n1": "gate: mine, says the admin"}, {})


def test_the_health_check_leaves_a_fenced_node_to_the_sweep(bad):
    Slurm(bad.fleet.slurm).mark(fence_name("link.errors", "n1"), "n1")
    bad.healthcheck()
    assert (bad.last["action"], bad.reason) == ("taken", None)


def test_the_sweeps_own_job_passes_unchecked(bad):
    assert not bad.prolog(job()._replace(is_sweep=True))
    assert bad.records == []


def test_a_standing_fault_is_recorded_once_however_often_the_health_check_sees_it(bad):
    for _ in range(4):
        bad.healthcheck()
    assert [record["action"] for record in bad.records] == ["drained", "held"]


def test_a_repaired_and_resumed_node_asks_once_and_then_makes_no_further_call(node):
    with faults.narrow(node, RAIL):
        node.prolog()
    node.resume()
    node.fleet.slurm.calls.clear()
    node.healthcheck()
    assert node.fleet.slurm.calls and node.fleet.slurm.writes() == []
    node.fleet.slurm.calls.clear()
    with node.running():
        node.healthcheck()
    assert node.fleet.slurm.calls == []


@pytest.mark.parametrize(
    ("size", "setting", "most"), [(4, "20%", 2), (16, "20%", 3), (16, 1, 1), (6, "100%", 3)]
)
def test_the_cap(tmp_path, monkeypatch, size, setting, most):
    fleet = HookedFleet(tmp_path, monkeypatch, size)
    fleet.configure(max_drained=setting)
    for number in range(1, most + 2):
        faults.narrow(fleet[number], RAIL)
        assert fleet[number].prolog() == (number <= most)
    over, calls = fleet[most + 1], len(fleet.slurm.calls)
    assert (len(fleet.slurm.drained()), over.last["action"]) == (most, "capped")
    assert (over.healthcheck(), over.epilog(), len(fleet.slurm.calls)) == (False, False, calls)
    assert not over.prolog(job(7))
    assert f"node {over.name} fails pcie.width mlx5_0 {RAIL} rail 0: x8" in fleet.slurm.comments["7"]
    assert len(fleet.slurm.calls) == calls + 2


@pytest.mark.parametrize(
    ("base", "flags"), [("down", ()), ("idle", ("drain",)), ("idle", ("not_responding",))]
)
def test_the_cap_counts_the_nodes_that_can_run(tmp_path, monkeypatch, base, flags):
    fleet = HookedFleet(tmp_path, monkeypatch, 20)
    for state in list(fleet.slurm.nodes.values())[4:]:
        state.base, state.flags = base, set(flags)
    for number in range(1, 5):
        faults.narrow(fleet[number], RAIL)
        fleet[number].healthcheck()
    assert [fleet[number].last["action"] for number in range(1, 5)] == ["drained"] * 2 + ["capped"] * 2
    assert fleet[4].last["why"].startswith("the gate has drained 2 of 4 nodes")


@pytest.mark.parametrize("flag", ["reboot_requested", "power_down"])
def test_a_node_that_only_waits_for_its_turn_to_stop_is_drained(bad, flag):
    bad.fleet.slurm.nodes["n1"].flags = {flag}
    assert (bad.prolog(), bad.last["action"]) == (True, "drained")


def test_a_slow_controller_gets_the_drain_and_the_requeue_before_all_else(bad, monkeypatch):
    slurm, clock = bad.fleet.slurm, [0.0]
    monkeypatch.setattr("gate.scheduler.commands.time", SimpleNamespace(monotonic=lambda: clock[0]))

    def three_seconds_each(words, carry_out):
        if slurm.seconds_left() < 3:
            raise SlurmError("no answer")
        clock[0] += 3
        return carry_out()

    slurm.intercept = three_seconds_each
    assert (bad.prolog(job(42)), bad.reason.check, slurm.requeued) == (True, "pcie.width", ["42"])
    verbs = [" ".join(call.split()[1:3]).partition("=")[0] for call in slurm.writes() if "scontrol" in call]
    assert verbs == [
        "create reservation",
        "update nodename",
        "requeue 42",
        "update jobid",
        "delete reservationname",
    ]


SRUN, NO_REQUEUE, SHIPPED = "42|RUNNING|0|1|Prolog", "42|RUNNING|1|0|Prolog", "Alloc,DeferBatch"


def refusing_requeue(node, fields, flags=SHIPPED, **settings):
    slurm = node.fleet.slurm
    node.fleet.configure(**settings)
    slurm.interactive.add("42")
    slurm.queue, slurm.config["PrologFlags"] = {"142": f"1{SRUN}", "42": fields}, flags
    return slurm


@pytest.mark.parametrize(
    "fields, flags, fails, cancelled",
    [
        (SRUN, SHIPPED, False, ["42"]),
        (SRUN, "Alloc,ForceRequeueOnFail", False, ["42"]),
        (NO_REQUEUE, SHIPPED, False, ["42"]),
        pytest.param("42|COMPLETING|0|1|None", SHIPPED, False, [], id="another node was first"),
        pytest.param("42|RUNNING|1|1|Prolog", SHIPPED, True, [], id="slurmd can still requeue it"),
        pytest.param("42|COMPLETING|1|1|None", SHIPPED, True, [], id="another node has requeued it"),
        pytest.param("42|RUNNING|0|1|None", SHIPPED, True, [], id="it is past its prologs"),
        pytest.param("40_1|RUNNING|1|0|Prolog", SHIPPED, False, ["40_1"], id="an array's task"),
        pytest.param("41+1|RUNNING|0|1|Prolog", SHIPPED, False, ["41"], id="heterogeneous srun"),
        pytest.param("41+1|RUNNING|1|0|Prolog", SHIPPED, True, [], id="heterogeneous script"),
        pytest.param("", SHIPPED, True, [], id="not listed"),
        (NO_REQUEUE, f"{SHIPPED},ForceRequeueOnFail", True, []),
        (NO_REQUEUE, "Alloc", True, []),
        (SRUN, "Alloc,NoHold", True, []),
        ("42|COMPLETING|0|1|None", "(null)", True, []),
    ],
)
def test_only_a_job_that_slurm_holds_back_and_would_kill_is_cancelled(bad, fields, flags, fails, cancelled):
    slurm = refusing_requeue(bad, fields, flags, cancel_refused=True)
    assert (bad.prolog(job(42)), slurm.cancelled, bad.last["action"]) == (fails, cancelled, "drained")
    assert not list(bad.state.glob("snapshots/*"))


def test_without_cancel_refused_the_prolog_fails_and_leaves_the_job_to_slurm(bad):
    slurm = refusing_requeue(bad, SRUN)
    assert (bad.prolog(job(42)), slurm.cancelled) == (True, [])


@pytest.mark.parametrize("call", ["batchflag", "show config", "scancel"])
def test_the_prolog_fails_if_the_job_may_not_have_been_cancelled(bad, call):
    refusing_requeue(bad, SRUN, cancel_refused=True).intercept = failing_at(call)
    assert bad.prolog(job(42))


def test_the_prolog_fails_if_scancel_succeeds_and_cancels_nothing(bad):
    slurm = refusing_requeue(bad, SRUN, cancel_refused=True)
    slurm.intercept = lambda words, carry_out: "" if "scancel" in words else carry_out()
    assert bad.prolog(job(42))


@pytest.mark.parametrize("heard", [True, False])
def test_the_owner_of_a_job_that_cannot_be_requeued_is_told_why_afterwards(bad, heard):
    slurm = bad.fleet.slurm
    slurm.interactive.add("42")

    def notify_fails(words, carry_out):
        if "notify" in words and not heard:
            raise SlurmError("scontrol: Job/step already completing or completed")
        return carry_out()

    slurm.intercept = notify_fails
    assert (bad.prolog(job(42)), list(slurm.comments)) == (True, ["42"])
    assert ("node n1 failed pcie.width" in slurm.notices.get("42", "")) == heard
    verbs = [call.split()[1] for call in slurm.calls if "state=drain" in call or " 42 " in f"{call} "]
    assert [verb for verb in verbs if verb != "-h"] == ["update", "requeue", "notify"]


@pytest.mark.parametrize(("expedited", "failed"), [(True, True), (True, False), (False, True)])
def test_an_epilog_that_drains_fails_only_for_a_failed_expedited_job(bad, expedited, failed):
    bad.fleet.slurm.expedited = {"42"} if expedited else set()
    assert bad.epilog(job(42)._replace(failed=failed)) == (expedited and failed)
    assert bad.reason.check == "pcie.width"


def test_the_cap_holds_when_each_node_runs_inside_the_call_of_another(fleet):
    waiting = [fleet[number] for number in range(1, 7)]
    for node in waiting:
        faults.narrow(node, RAIL)

    def interleave(words, carry_out):
        result = carry_out()
        if waiting and words[0] == "sinfo":
            waiting.pop().healthcheck()
        return result

    fleet.slurm.intercept = interleave
    waiting.pop().healthcheck()
    assert (len(fleet.slurm.drained()), fleet.slurm.reservations) == (2, {})


@pytest.mark.parametrize("drained", [True, False])
def test_a_prolog_whose_turn_never_comes_is_refused_only_on_a_drained_node(bad, drained):
    bad.fleet.configure(slurm_timeout=0.1)
    if drained:
        bad.healthcheck()
    turn = files.lock(str(bad.state / "drain.lock"), 0)
    assert bad.prolog(job(42)) == drained
    os.close(turn)
    expected = ("held", ["42"]) if drained else ("pending", [])
    assert (bad.last["action"], bad.fleet.slurm.requeued) == expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_pause_forgets_the_link_errors_of_the_work_that_it_covered(node, jobs):
    slurm = Slurm(node.fleet.slurm)
    set_pause(slurm, NodeSet("n[1-3]"), time.time() + 3600)
    for _ in range(jobs):
        with node.running():
            faults.bump(node, RAIL, "symbol_error", 5000)
    assert (node.last["action"], node.reason) == ("paused", None)
    set_pause(slurm, NodeSet("n[1-3]"), None)
    node.fleet.configure(cap_retry=0)
    assert (node.prolog(), node.fleet.slurm.reservations) == (False, {})


def test_a_pause_keeps_the_link_errors_that_were_pending_before_it(node, monkeypatch):
    slurm, now = Slurm(node.fleet.slurm), time.time
    node.fleet.configure(cap_retry=0)
    node.fleet.slurm.drain("n1", "NHC: /scratch is not mounted")
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
    monkeypatch.setattr(time, "time", lambda: now() + 60)
    set_pause(slurm, NodeSet("n1"), time.time() + 3600)
    node.healthcheck()
    assert node.last["action"] == "paused"
    set_pause(slurm, NodeSet("n1"), None)
    node.resume()
    assert (node.prolog(), node.reason.check) == (True, "link.errors")


def test_a_crash_lets_the_job_run_loudly(bad, monkeypatch, capfd):
    monkeypatch.setattr(judging, "examine", lambda *_: 1 / 0)
    assert not bad.prolog()
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_a_root_that_is_no_machine_is_not_taken_for_lost_devices(node, capfd):
    node.setup = node.setup._replace(root=str(node.state))
    assert (node.prolog(), node.reason) == (False, None)
    assert "not the root of a machine" in capfd.readouterr().err
