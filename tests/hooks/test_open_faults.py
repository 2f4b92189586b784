"""A fault ends by proof or by a person's resume, and never on a guess."""

import json
import time

import pytest

from gate.hooks import receipt
from gate.model.cluster import NodeState
from gate.policy.ownership import meant_reason
from gate.store.ledger import LedgerFile
from gate.testbed.local_node import LocalNode
from tests.lab import faults
from tests.lab.hooked import GPU, OTHER_GPU, RAIL, job

DAY = 86400


@pytest.fixture
def held(node):
    """A node that the health check has drained for an Xid."""
    node.prolog()
    faults.xid(node, GPU, 48)
    node.healthcheck()
    assert node.reason.check == "gpu.xid"
    return node


def move_clock(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


def account(node):
    return LedgerFile(str(node.state)).read().account


def open_faults(node):
    """As the sweep finds them."""
    return sorted(
        (f["finding"]["check"], f["finding"]["observed"]) for f in LocalNode(node.setup).look()["faults"]
    )


@pytest.mark.parametrize("seconds", [0, 70, 30 * DAY, -DAY])
def test_a_late_prolog_refuses_its_job_whatever_the_clock_says(held, monkeypatch, seconds):
    move_clock(monkeypatch, seconds)
    assert (held.prolog(job(42)), held.fleet.slurm.requeued) == (True, ["42"])
    assert open_faults(held) == [("gpu.xid", "Xid48")]


def test_a_late_prolog_is_refused_on_a_held_node_that_has_been_repaired(node):
    with faults.narrow(node, RAIL):
        node.healthcheck()
    assert (node.prolog(), node.last["action"]) == (True, "held")


@pytest.mark.parametrize("seconds", [0, 70])
def test_a_persons_resume_ends_the_fault_at_once(held, monkeypatch, seconds):
    held.resume()
    move_clock(monkeypatch, seconds)
    assert (held.prolog(), held.reason, open_faults(held), held.fleet.slurm.reservations) == (
        False,
        None,
        [],
        {},
    )


@pytest.mark.parametrize(("base", "flags"), [("down", set()), ("idle", {"reboot_issued"})])
def test_a_node_that_is_out_of_service_without_a_drain_keeps_its_fault(held, base, flags):
    state = held.fleet.slurm.nodes["n1"]
    state.base, state.flags = base, flags
    held.healthcheck()
    assert open_faults(held) == [("gpu.xid", "Xid48")]


def test_a_fence_that_goes_up_between_a_hooks_reads_is_no_resume(held):
    slurm = held.fleet.slurm

    def sweep_is_quicker(words, carry_out):
        if words[0] == "sinfo":
            slurm.reservations["gate-sweep-gpu.xid-n1"] = "StartTime=1 Nodes=n1"
            slurm.resume("n1")
        return carry_out()

    slurm.intercept = sweep_is_quicker
    held.healthcheck()
    assert open_faults(held) == [("gpu.xid", "Xid48")]


def test_a_drain_that_the_controller_has_lost_is_written_again(held, capfd):
    held.fleet.slurm.crash()
    assert held.reason is None
    assert (held.prolog(), held.reason.fields["got"]) == (True, "Xid48")
    assert "without saving the node's drain" in capfd.readouterr().err


def test_a_lost_drain_is_not_written_again_for_an_xid_from_before_a_reboot(held):
    held.fleet.slurm.crash()
    faults.reboot(held)
    assert (held.prolog(), held.reason, open_faults(held)) == (False, None, [])


def test_a_drain_is_written_again_although_its_receipt_reached_the_next_controller(node):
    slurm = node.fleet.slurm

    def crash_after_the_drain(words, carry_out):
        result = carry_out()
        if "state=drain" in words:
            slurm.crash()
            slurm.intercept = lambda _, carry_out: carry_out()
        return result

    node.prolog()
    faults.xid(node, GPU, 48)
    slurm.intercept = crash_after_the_drain
    node.healthcheck()
    assert (node.reason, node.prolog(), node.reason.check) == (None, True, "gpu.xid")


@pytest.mark.parametrize("checked", [False, True], ids=["with its receipt", "after the receipt has gone"])
def test_a_resume_after_a_restart_of_the_controller_stands(held, monkeypatch, checked):
    slurm = held.fleet.slurm
    if checked:
        move_clock(monkeypatch, receipt.SAVED_SECONDS + 5)
        held.healthcheck()
    assert len(slurm.reservations) == (not checked)
    slurm.save()
    slurm.crash()
    held.resume()
    assert (held.prolog(), held.reason, slurm.reservations) == (False, None, {})


def test_a_drain_that_a_slow_reboot_has_cleared_is_put_back(held):
    slurm = held.fleet.slurm
    for words in ("reboot issued", "reboot timed out"):
        slurm.append("n1", words)
    slurm.nodes["n1"].base, slurm.nodes["n1"].flags = "down", set()
    held.healthcheck()
    assert held.reason.check == "gpu.xid"


def test_unknown_keys_in_the_ledger_lose_nothing(held, capfd):
    path = held.state / "ledger.json"
    stored = json.loads(path.read_text())
    stored["new"] = stored["faults"][0]["new"] = stored["faults"][0]["finding"]["new"] = 1
    path.write_text(json.dumps(stored))
    capfd.readouterr()
    assert (held.prolog(), open_faults(held)) == (True, [("gpu.xid", "Xid48")])
    assert "damaged" not in capfd.readouterr().err


DAMAGES = {
    "empty": lambda text: "",
    "cut": lambda text: text[:-30],
    "no faults": lambda text: "{}",
    "no finding": lambda text: text.replace('"finding"', '"fniding"'),
    "no time": lambda text: text.replace('"since":', '"since":"x","was":'),
}


@pytest.mark.parametrize("lost_too", [None, "journal", "kernel log"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_ledger_is_loud_and_lets_no_xid_through(node, damage, lost_too, capfd):
    with faults.narrow(node, RAIL):
        node.healthcheck()
    faults.xid(node, GPU, 48)
    node.healthcheck()
    node.wait(DAY)
    path = node.state / "ledger.json"
    path.write_text(damaged := DAMAGES[damage](path.read_text()))
    for record in node.state.glob("journal/*/*") if lost_too == "journal" else ():
        record.unlink()
    if lost_too == "kernel log":
        (node.root / "dev/kmsg").write_text("")
    assert ("gpu.xid", "Xid48") in open_faults(node)
    node.healthcheck()
    assert "ledger.json is damaged" in capfd.readouterr().err
    assert ("gpu.xid", "Xid48") in open_faults(node)
    assert (node.state / "ledger.json.damaged").read_text() == damaged


def test_a_damaged_ledger_drains_for_a_new_xid_and_not_for_one_that_was_dealt_with(held):
    held.resume()
    held.prolog()
    (held.state / "ledger.json").write_text("")
    assert (held.prolog(), held.reason) == (False, None)
    faults.xid(held, OTHER_GPU, 79)
    (held.state / "ledger.json").write_text("")
    assert (held.prolog(), held.reason.fields["got"], held.reason.fields.get("more")) == (True, "Xid79", None)


@pytest.mark.parametrize("resumed", [False, True])
def test_a_clock_that_is_once_a_year_ahead_takes_no_record_or_snapshot(held, monkeypatch, resumed):
    if resumed:
        held.resume()
        held.prolog()
    before = (held.records, sorted(held.state.glob("snapshots/*")))
    move_clock(monkeypatch, 365 * DAY)
    held.healthcheck()
    assert (held.records[: len(before[0])], sorted(held.state.glob("snapshots/*"))) == before


def test_records_still_go_when_the_time_has_really_passed(held, monkeypatch):
    held.resume()
    held.healthcheck()
    move_clock(monkeypatch, 91 * DAY)
    held.wait(91 * DAY)
    held.healthcheck()
    assert held.records == []


def test_the_sweeps_job_starts_no_drain_for_the_errors_that_it_is_to_prove_gone(node):
    node.fleet.slurm.drain("n1", "cable 4711")
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
    node.resume()
    assert (node.prolog(job()._replace(is_test=True)), node.reason) == (False, None)
    assert (node.prolog(), node.reason.check) == (True, "link.errors")


@pytest.mark.parametrize("hook", ["prolog", "epilog"])
@pytest.mark.parametrize(
    ("multi_node", "seconds", "remembered"), [(True, 500, True), (True, 700, False), (False, 0, False)]
)
def test_a_refusal_explains_a_prolog_error_until_a_job_comes_after_slurmds_last_report(
    node, monkeypatch, hook, multi_node, seconds, remembered
):
    node.fleet.slurm.interactive.add("42")
    with faults.narrow(node, RAIL):
        assert node.prolog(job(42, multi_node=multi_node))
        node.epilog(job(42))
    node.resume()
    move_clock(monkeypatch, seconds)
    node.healthcheck()
    assert account(node).failure
    getattr(node, hook)()
    assert bool(account(node).failure) == remembered


def test_a_drain_that_the_node_knows_to_be_over_is_not_taken_for_a_later_one(held):
    reason = held.fleet.slurm.drained()["n1"]
    replaced = NodeState("n1", "idle", ("drain",), "reboot issued")
    assert meant_reason(replaced, account(held), reason) == reason
    held.resume()
    held.prolog()
    assert meant_reason(replaced, account(held), reason) is None


def test_a_deleted_ledger_is_rebuilt_too(held, capfd):
    held.wait(DAY)
    (held.state / "ledger.json").unlink()
    assert (held.prolog(), open_faults(held)) == (True, [("gpu.xid", "Xid48")])
    assert "ledger.json is missing" in capfd.readouterr().err
