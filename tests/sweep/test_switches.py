"""What the far ends of the cables change: a switch's outage, and cables that a repair has moved."""

import io
import json
import threading
import time
from contextlib import ExitStack, redirect_stdout

import pytest

from gate.cli import report as report_command
from gate.fleet import ssh, wire
from gate.fleet.answer import answer
from gate.policy import markers
from gate.report import sources
from gate.scheduler import lookup
from gate.scheduler.slurm import Slurm
from gate.store.fleet import cables, open_database
from gate.store.fleet.cables import Cable
from tests.lab import faults
from tests.lab.hooked import RAIL
from tests.lab.subject import gate
from tests.lab.testbed import FakeCluster

LEAF = ("n1", "n2", "n3")


class WholeFleet(Slurm):
    def fleet(self):
        return lookup.Fleet(self.nodes(), {})


class Cabled(FakeCluster):
    """Node N's rail R is on port N of leaf-UR, with U = a up to n3. A stand-in for ssh answers in this process."""

    def __init__(self, folder, monkeypatch):
        super().__init__(folder, monkeypatch, size=6)
        self._turn = threading.Lock()
        monkeypatch.setattr(ssh, "_run", self._ssh)
        monkeypatch.setattr(sources, "connect", lambda settings: WholeFleet(self.model))
        monkeypatch.setattr(lookup, "job", lambda slurm, id: None)  # Slurm has forgotten the job
        self.flags = ["--config", self.setup.config, "--state-dir", self.setup.state_dir, "--node", "head"]
        for node in self.nodes:
            self.cable(node, *(f"leaf-{'a' if node in LEAF else 'b'}{rail}" for rail in (0, 1)), ago=3600)

    def configure(self, sweep="", capture_days=0, **settings):
        tables = f"[fleet]\ncapture_days = {capture_days}\n[fabric]\nread = false\n"
        tables += f'[sweep]\nskip = ["latency", "all-rails"]\n{sweep}'
        self.fleet.configure(tables, max_drained=6, **settings)

    def _ssh(self, argv, question, seconds, stop):
        with self._turn:
            return wire.pack(answer(self.tree(argv[-2]).setup, wire.unpack(question)))

    def cable(self, node, *leaves, ago=0):
        ends = {str(rail): Cable(f"id-{leaf}", leaf, 1, int(node[1:])) for rail, leaf in enumerate(leaves)}
        with open_database(str(self.database), write=True) as database:
            cables.note(database, node, ends, time.time() - ago)

    def report(self, *argv):
        with redirect_stdout(io.StringIO()) as out:
            report_command.main([*argv, *self.flags])
        return " ".join(out.getvalue().split())

    def down(self, *nodes):
        """Takes rail 0 down until the block ends. Each node's health check sees that."""
        stack = ExitStack()
        for node in nodes:
            stack.enter_context(faults.port_down(self.tree(node), RAIL))
            self.healthcheck(node)
        return stack


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Cabled(tmp_path, monkeypatch)


def results(found):
    return {node: result for node, (result, _) in found.items()}


def test_an_outage_is_one_line_during_the_grace_and_after_its_end(lab):
    with lab.down(*LEAF):
        assert lab.drained() == {}
        assert "SWITCH OUTAGE: leaf-a0 lost rail 0 of n[1-3]" in lab.report()
    text = lab.report()
    assert ("SWITCH OUTAGE" in text, text.count("Switch outage, over for")) == (False, 1)
    assert "outage" not in lab.report("n5")


def test_its_nodes_get_no_advice_on_cables_come_back_at_once_and_are_not_held_for_it(lab):
    lab.configure("hold_drains = 2", link_grace=0)
    with lab.down(*LEAF):
        assert set(results(lab.sweep("drained")).values()) == {"untested"}
        for text in (lab.report(), lab.report("n2")):
            assert "leaf-a0" in text and "Reseat" not in text
    assert results(lab.sweep("drained")) == dict.fromkeys(LEAF, "resumed")
    for result in ("resumed", "held"):
        lab.drain_by_fault("n1")
        assert lab.sweep("drained")["n1"][0] == result


def test_links_of_several_switches_are_no_outage(lab):
    lab.configure(link_grace=0)
    with lab.down("n1", "n2", "n4"):
        assert "outage" not in lab.report().lower()
        assert "Reseat the cable" in lab.report("n4")


def test_a_link_that_stays_down_after_the_outage_is_its_nodes_fault(lab):
    lab.configure(link_grace=0)
    with lab.down("n1"):
        with lab.down("n2", "n3"):
            lab.report()
        lab.report()
        lab.query(
            "UPDATE link_losses SET earliest = earliest - 2000, latest = latest - 2000, back = back - 2000"
        )
        lab.query("UPDATE link_losses SET last_down = last_down - 2000 WHERE back")
        assert "Reseat the cable" in lab.report("n1")


def test_the_links_that_jobs_lost_in_an_outage_are_no_flaps_and_their_report_names_the_switch(lab):
    lab.configure(flap_count=2)
    for node in LEAF:
        with lab.tree(node).running(id=77):
            faults.bump(lab.tree(node), RAIL, "link_downed")
    lab.sweep("patrol")
    (marker,) = markers.outages(Slurm(lab.model).reservations())
    assert (marker.nodes, marker.rail) == ("n[1-3]", "0")
    text = lab.report("--job", "77")
    assert "A switch's outage: leaf-a0 took down n[1-3] rail 0" in text and "Reseat" not in text

    time.sleep(max(marker.until + 1 - time.time(), 0))  # until the outage is over by its marker
    for node in ("n1", "n4", "n4"):
        with lab.tree(node).running(seconds=0):
            faults.bump(lab.tree(node), RAIL, "link_downed")
    assert list(lab.drained()) == ["n4"]


def test_a_repaired_node_with_swapped_cables_waits_until_they_are_swapped_back(lab):
    lab.drain_by_fault("n1")
    lab.cable("n1", "leaf-a1", "leaf-a0")
    swap = "swap the cables at leaf-a1 port 1 and leaf-a0 port 1"
    result, why = lab.sweep("drained")["n1"]
    assert (result, swap in why, swap in lab.report("n1")) == ("untested", True, True)
    lab.cable("n1", "leaf-a0", "leaf-a1")
    assert lab.sweep("drained")["n1"][0] == "resumed"


def test_one_mistake_on_most_of_a_leafs_nodes_does_not_become_the_rule(lab):
    for node in ("n1", "n2"):
        lab.drain_by_fault(node)
        lab.cable(node, "leaf-a1", "leaf-a0")
    assert results(lab.sweep("drained")) == {"n1": "untested", "n2": "untested"}


def test_a_rack_that_boots_is_no_outage(lab):
    with ExitStack() as stack:
        for node in LEAF:
            faults.reboot(lab.tree(node), seconds_ago=20)
            stack.enter_context(faults.port_down(lab.tree(node), RAIL))
        assert "outage" not in lab.report().lower()


def test_a_node_that_an_outage_alone_has_drained_brings_in_its_neighbours_records(lab):
    lab.configure("hold_drains = 2")
    lab.drain_by_fault("n1")
    lab.sweep("drained")
    for node, times in zip(LEAF, (3, 2, 2)):
        with lab.tree(node).running():
            faults.bump(lab.tree(node), RAIL, "link_downed", times)
    assert lab.sweep("drained")["n1"][0] == "resumed"


@pytest.mark.parametrize("switch", ["storage", "leaf-b0"])
@pytest.mark.parametrize(("old_leaf_stands", "result"), [(True, "untested"), (False, "resumed")])
def test_a_cable_on_a_strange_switch_is_wrong_only_if_its_own_leaf_is_still_there(
    lab, switch, old_leaf_stands, result
):
    lab.drain_by_fault("n1")
    lab.cable("n1", switch, "leaf-a1")
    if old_leaf_stands:
        lab.cable("n2", "leaf-a0", "leaf-a1")
    assert lab.sweep("drained")["n1"][0] == result


def test_cables_that_were_crossed_before_the_drain_keep_nobody_drained(lab):
    lab.cable("n1", "leaf-a1", "leaf-a0", ago=600)
    lab.drain_by_fault("n1")
    assert lab.sweep("drained")["n1"][0] == "resumed"


def test_diff_shows_the_ends_that_the_cables_had(lab):
    lab.configure(capture_days=7)
    lab.report("--refresh")
    lab.cable("n1", "leaf-b0", "leaf-a1")
    (found,) = json.loads(gate("diff", "n1", "--json", *lab.flags).out)["differences"]
    assert (found["name"], found["good"], found["suspect"]) == ("rail 0", "leaf-a0 port 1", "leaf-b0 port 1")
