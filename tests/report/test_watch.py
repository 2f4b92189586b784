"""The overview's lists of nodes in service, from the records of real hooks."""

import json
import time
from unittest import mock

import pytest

from gate.fleet import collect
from gate.fleet.status import node_status
from gate.store.fleet import open_database
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL, HookedFleet
from tests.lab.sample_fleet import DAY, HOUR, SampleFleet, on_rail
from tests.lab.slurm import write_script

YEAR = 365 * DAY
NARROW = [on_rail("pcie.width", 1, "x8", "x16")]
DOWN = [on_rail("link.state", 1, "DOWN/Polling", "ACTIVE/LinkUp")]
FLAP = [on_rail("link.flap", 1, "lost:3", "under-3")]


class Watched:
    """A node with real hooks, and a report that has fetched from it."""

    def __init__(self, folder, monkeypatch):
        (folder / "head").mkdir()
        self.head, self.fleet = SampleFleet(folder / "head", ["n1"]), HookedFleet(folder, monkeypatch)
        self.node = self.fleet[1]
        self.fleet.configure(mode="observe")
        self.node.healthcheck()

    def sweep(self, result):
        self.head.add("outcomes", "n1", 1, time.time(), result, None)

    def listed(self, kind="observed"):
        """Each fault's check, and what shows that it has gone."""
        self.head.now = time.time()
        status = json.dumps(node_status(self.node.setup, self.node.setup.settings()))
        self.head.add("nodes", "n1", self.head.now, self.head.now, None, "[]", status)
        with open_database(str(self.head.save().database), write=True) as database, database:
            for record in self.node.records:
                assert collect._store_record(database, "n1", json.dumps(record))
        return [(each["check"], each["gone"] and each["gone"]["by"]) for each in self.head.json()[kind]]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    return Watched(tmp_path, monkeypatch)


def test_the_latest_fault_shows_and_so_does_its_end(watched):
    node = watched.node
    narrow = faults.narrow(node, RAIL)
    node.healthcheck()
    assert watched.listed() == [("pcie.width", None)] and "Gone" not in watched.head.report().out
    narrow.undo()
    node.healthcheck()
    assert watched.listed() == [("pcie.width", "check")]
    assert "Gone: the node's checks no longer showed it" in watched.head.report().out
    faults.xid(node, GPU, 79)
    node.healthcheck()
    assert watched.listed() == [("gpu.xid", None)]

    node.healthcheck()
    watched.sweep("passed")
    assert watched.listed() == [("gpu.xid", None)]
    faults.reboot(node)
    assert watched.listed() == [("gpu.xid", "reboot")]


def test_a_fault_that_has_gone_does_not_hide_an_earlier_one(watched):
    faults.xid(watched.node, GPU, 79)
    watched.node.healthcheck()
    narrow = faults.narrow(watched.node, RAIL)
    watched.node.healthcheck()
    narrow.undo()
    assert watched.listed() == [("pcie.width", "check"), ("gpu.xid", None)]


def test_a_jobs_errors_go_by_a_sweep_and_not_by_a_clean_job(watched):
    with watched.node.running():
        faults.bump(watched.node, RAIL, "symbol_error", 5000)
    with watched.node.running():
        pass
    assert watched.listed() == [("link.errors", None)]
    watched.sweep("passed")
    assert watched.listed() == [("link.errors", "sweep")]


def test_a_fault_has_not_gone_with_its_device(watched):
    faults.narrow(watched.node, RAIL)
    watched.node.healthcheck()
    faults.remove(watched.node, RAIL)
    assert watched.listed() == [("pcie.width", None)]


def test_only_a_hook_that_runs_a_check_can_find_its_fault_gone(watched, tmp_path):
    check = write_script(tmp_path / "disk", "exit 2")
    watched.fleet.configure(f'[[site_checks]]\nname = "disk"\ncommand = "{check}"', max_drained=0)
    watched.node.healthcheck()
    with watched.node.running():
        pass
    assert watched.listed("spared") == [("site.disk", None)]
    write_script(check, "exit 0")
    watched.node.healthcheck()
    assert watched.listed("spared") == []


def test_a_pass_does_not_clear_an_xid_that_the_node_still_has_open(watched):
    watched.fleet.configure(max_drained=0)
    faults.xid(watched.node, GPU, 79)
    watched.node.healthcheck()
    watched.sweep("passed")
    assert watched.listed("spared") == [("gpu.xid", None)]


def test_a_node_whose_clock_is_ahead_still_shows_its_fault_while_it_lasts(watched):
    narrow = faults.narrow(watched.node, RAIL)
    with mock.patch(
        "gate.hooks.runner.time", mock.Mock(time=lambda: time.time() + YEAR, monotonic=time.monotonic)
    ):
        watched.node.healthcheck()
    assert watched.listed() == [("pcie.width", None)]
    assert "check the clock of n1" in watched.head.report().out
    narrow.undo()
    assert watched.listed() == []


@pytest.mark.parametrize(
    ("kind", "action"), [("spared", "capped"), ("observed", "observed"), ("suspects", "none")]
)
@pytest.mark.parametrize("other", [2 * HOUR, -YEAR], ids=["older", "misdated"])
def test_each_list_has_the_latest_record(sample, kind, action, other):
    for ago, findings, job in ((other, NARROW, "1"), (HOUR, FLAP, "2")):
        findings = [each._replace(suspect=kind == "suspects") for each in findings]
        sample.record("gpu01", ago, "epilog", findings, action, job)
    (fault,) = sample.save().json()[kind]
    assert [fault[key] for key in ("check", "job", "age", "times")] == ["link.flap", "2", HOUR, 2]


def test_a_misdated_pass_clears_nothing(sample):
    sample.record("gpu01", HOUR, "prolog", DOWN, "capped")
    sample.record("gpu01", -YEAR, "healthcheck")
    sample.add("outcomes", "gpu01", 1, sample.now + YEAR, "passed", None)
    assert [fault["check"] for fault in sample.save().json()["spared"]] == ["link.state"]


def test_a_sweeps_pass_settles_what_the_cap_put_off(sample):
    for node, result, ago in (("gpu01", "passed", 1), ("gpu02", "untested", 1), ("gpu03", "passed", 3)):
        sample.record(node, 2 * HOUR, "epilog", FLAP, "capped")
        sample.add("outcomes", node, 1, sample.now - ago * HOUR, result, None)
    assert [fault["node"] for fault in sample.save().json()["spared"]] == ["gpu02", "gpu03"]


def test_a_drain_that_was_lifted_settles_it_too(sample):
    sample.record("gpu01", 3 * HOUR, "epilog", FLAP, "capped")
    sample.drain("gpu01", 2 * HOUR, FLAP, lasted=HOUR)
    assert sample.save().json()["spared"] == []
