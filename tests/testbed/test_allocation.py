"""Taking a node set as it is found, on the fake testbed. tests/slurm/test_accept.py has real daemons."""

import pytest

from gate.model.errors import GateError
from gate.testbed.allocation import allocate
from gate.testbed.protocol import Refused
from tests.lab.testbed import FakeCluster, FakeTestbed


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return FakeCluster(tmp_path, monkeypatch)


def test_drains_are_back_and_fences_gone_as_soon_as_the_job_runs(lab):
    lab.drain_by_fault("n1")
    lab.drain("n2", "new, ticket 7")
    before = lab.drained()
    with lab.testbed("accept") as testbed, allocate(testbed, lab.nodes, None, 600) as held:
        assert list(held.leases) == lab.nodes
        assert lab.drained() == before
        assert lab.leftovers() == ["gate-sweep-fake.1"]
        assert not lab.query("SELECT * FROM fences")
    assert (lab.drained(), lab.leftovers()) == (before, [])


def test_only_the_named_reservation_gives_up_its_nodes(lab):
    lab.reserve("burn-in", "n[1-2]")
    lab.reserve("course", "n3")
    lab.model.nodes["n4"].base = "allocated"
    with lab.testbed("accept") as testbed:
        with allocate(testbed, lab.nodes, "burn-in", 600) as held:
            assert list(held.leases) == ["n1", "n2"]
        with pytest.raises(GateError, match="Slurm has no reservation burnin"):
            allocate(testbed, lab.nodes, "burnin", 600).__enter__()
    why = {node: str(error) for node, error in held.missing.items()}
    assert why == {"n3": "it is in reservation course", "n4": "it is allocated"}
    assert lab.leftovers() == ["burn-in", "course"]


def refusing(monkeypatch, refused):
    start = FakeTestbed.start_shared

    def start_shared(self, stack, nodes, seconds, window):
        job = start(self, stack, nodes, seconds, window)
        if refused(nodes):
            raise Refused("no way")
        return job

    monkeypatch.setattr(FakeTestbed, "start_shared", start_shared)


def test_a_node_that_takes_no_job_does_not_keep_the_others_from_theirs(lab, monkeypatch):
    lab.drain("n[1-2]", "new")
    refusing(monkeypatch, lambda nodes: "n2" in nodes)
    with lab.testbed("accept") as testbed, allocate(testbed, lab.nodes, None, 600) as held:
        assert (list(held.leases), list(held.missing), held.apart) == (["n1", "n3", "n4"], ["n2"], None)
    assert (lab.drained(), lab.leftovers()) == ({"n1": "new", "n2": "new"}, [])


def test_nodes_that_cannot_have_one_job_each_get_their_own(lab, monkeypatch):
    refusing(monkeypatch, lambda nodes: len(nodes) > 1)
    with lab.testbed("accept") as testbed, allocate(testbed, lab.nodes, None, 600) as held:
        assert (list(held.leases), str(held.apart)) == (lab.nodes, "no way")
