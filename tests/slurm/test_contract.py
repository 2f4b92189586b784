"""What the gate relies on in Slurm: on a model of it, on real daemons, and on those through pyslurm."""

import time
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.model.reason import decode, encode
from gate.policy import markers
from gate.policy.ownership import hands_off, our_reason
from gate.scheduler import lookup
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.library import LibrarySlurm
from gate.scheduler.slurm import Slurm
from tests.lab.slurm import Cluster, wait_for
from tests.lab.slurm_model import ModelCommands
from tests.model.test_reason import EXAMPLE, reasons


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=4, conf=["PartitionName=hidden Nodes=n[1-2] Hidden=YES"]) as cluster:
        yield cluster


REAL = pytest.param("real", marks=pytest.mark.slurm)
PYSLURM = pytest.param(
    "pyslurm",
    marks=[
        pytest.mark.slurm,
        pytest.mark.skipif(not find_spec("pyslurm"), reason="pyslurm is not installed"),
    ],
)


@pytest.fixture(params=["model", REAL, PYSLURM])
def slurm(request, monkeypatch):
    if request.param == "model":
        yield Slurm(ModelCommands(["n1", "n2", "n3", "n4"]))
        return
    cluster = request.getfixturevalue("cluster")
    cluster.reset()
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    monkeypatch.setenv("SINFO_PARTITION", "an admin's own setting")
    slurm = (LibrarySlurm if request.param == "pyslurm" else Slurm)(Commands(None, 60))
    yield slurm
    assert request.param == "real" or slurm.uses_pyslurm, "pyslurm is installed, and was not used"


def test_each_node_is_listed_once(slurm):
    nodes = slurm.nodes()
    assert [(name, node.base, node.drained, hands_off(node)) for name, node in sorted(nodes.items())] == [
        (name, "idle", False, False) for name in ("n1", "n2", "n3", "n4")
    ]


def test_a_drain_replaces_any_reason_and_undrain_lifts_it(slurm):
    slurm.drain("n2", "a | b\nn3|idle+drain|main|root|0|forged")
    assert slurm.nodes()["n2"].reason == "a | b\nn3|idle+drain|main|root|0|forged"
    slurm.drain("n2", EXAMPLE)
    node = slurm.nodes()["n2"]
    assert (node.state, node.user, our_reason(node).check) == ("idle+drain", "root", "pcie.width")
    assert abs(node.since - time.time()) < 300
    slurm.undrain("n2")
    assert [our_reason(node) or node.drained for node in slurm.nodes().values()] == [False] * 4


@settings(max_examples=20, deadline=None, suppress_health_check=list(HealthCheck))
@given(reasons(st.text(max_size=80)))
def test_any_reason_survives_the_trip(slurm, reason):
    slurm.drain("n1", encode(reason))
    assert our_reason(slurm.nodes()["n1"]) == decode(encode(reason)) is not None


def test_claims_are_listed_in_the_order_of_their_making_and_change_no_node(slurm):
    for node in ("n3", "n1", "n4", "n2"):
        slurm.mark(markers.claim_name("link.state", node), node)
    slurm.delete_reservation(markers.claim_name("link.state", "n1"))
    slurm.mark(markers.claim_name("site.a-b", "n1"), "n1")
    claims = markers.claims(slurm.reservations())
    assert [claim.node for claim in claims] == ["n3", "n4", "n2", "n1"]
    assert (claims[0].check, claims[-1].check) == ("link.state", "site.a-b")
    assert all(abs(claim.made - time.time()) < 300 for claim in claims)
    assert not any(node.drained or hands_off(node) for node in slurm.nodes().values())


def test_a_drained_node_can_be_marked(slurm):
    slurm.drain("n1", "an admin's")
    slurm.mark(markers.pause_name(1234), "n[1-3]")
    assert [pause[1:] for pause in markers.pauses(slurm.reservations())] == [("n[1-3]", 1234)]


def test_the_controller_says_when_it_started_and_how_long_it_knows_a_job(slurm):
    assert 0 <= time.time() - slurm.controller_started() < 2 * 86400
    assert slurm.ended_jobs_are_kept() == 300


def test_what_slurm_refuses_is_an_error(slurm):
    slurm.mark("taken", "n1")
    for refused in (
        lambda: slurm.mark("taken", "n2"),
        lambda: slurm.mark("other", "n9"),
        lambda: slurm.delete_reservation("absent"),
        lambda: slurm.drain("n9", "why"),
    ):
        with pytest.raises(SlurmError):
            refused()
    assert [reservation.name for reservation in slurm.reservations()] == ["taken"]


@pytest.mark.parametrize("slurm", [REAL, PYSLURM], indirect=True)
def test_a_read_keeps_its_deadline(slurm, cluster):
    slurm.nodes()
    slurm.commands.timeout = 0.5
    with cluster.stalled(), pytest.raises(SlurmError, match="answer within"):
        slurm.nodes()


@pytest.mark.parametrize("slurm", [PYSLURM], indirect=True)
def test_pyslurm_reads_what_sinfo_reads(slurm, monkeypatch):
    with Cluster(
        nodes=4,
        declared=1,
        conf=["PartitionName=hidden Nodes=n[1-2] Hidden=YES"],
        gres="gpu:h100:4,gpu:a100:2",
    ) as busy:
        monkeypatch.setenv("SLURM_CONF", busy.env["SLURM_CONF"])
        for node, cpus in (("n1", 1), ("n2", 4), ("n3", 1)):
            busy.wait_job(busy.submit("sleep 600", f"--nodelist={node}", f"--ntasks={cpus}"), ("RUNNING",))
        busy.drain("n3", EXAMPLE)
        busy.run("scontrol", "update", "nodename=d1", "state=down", "reason=no slurmd")
        busy.run(
            "scontrol",
            "create",
            "reservation",
            "starttime=now",
            "duration=9",
            "users=root",
            "nodes=n4",
            "flags=maint",
        )
        wait_for(lambda: "maint" in busy.node("n4").state, "the reservation to begin")
        through_library, through_sinfo = slurm.fleet(), lookup.fleet(slurm)

    def comparable(fleet):
        return {
            n: (node._replace(partitions=sorted(node.partitions)), fleet.gpus(n))
            for n, node in fleet.nodes.items()
        }

    assert comparable(through_library) == comparable(through_sinfo)
    assert len({node.state for node in through_library.nodes.values()}) == 5
    assert through_library.gpus("d1") == 6
