"""Each way in which a step of the ladder fails, from the tool's output to the verdict."""

import json

import pytest

from gate.model.sweep import Status, SweepSettings
from gate.policy import proof
from gate.probes.records import Invocation, Verdict
from gate.probes.registry import OPTIONAL_STEPS
from gate.probes.step import Assignment
from gate.store.fleet.sweeps import History
from tests.lab import standins
from tests.lab.hooked import GPU
from tests.lab.testbed import FakeCluster


def verdict(lab, step, partner=(), **behaviour):
    """Of a drained node with one partner, and with no higher step but this one."""
    lab.install(*standins.PATHS)
    lab.configure(f"[sweep]\nskip = {json.dumps([each for each in OPTIONAL_STEPS if each != step])}")
    reason = lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    lab.behave("n1", cuda=True, **behaviour)
    lab.behave("n2", cuda=True, **dict(partner))
    result, why = lab.sweep("drained")["n1"]
    assert (result, lab.drained()["n1"], lab.leftovers()) == ("failed", reason, [])
    return why


def on(device, **behaviour):
    return {"devices": {device: behaviour}}


@pytest.mark.parametrize(
    ("step", "behaviour", "words"),
    [
        (
            "latency",
            on("mlx5_1", latency_us=20, p99_us=25),
            "latency on rail 1: typical 20 us, expected at most 12",
        ),
        ("latency", on("mlx5_0", p99_us=80), "latency on rail 0: 99 % 80 us, expected at most 30"),
        (
            "all-rails",
            on("mlx5_1", long_run_gbps=200),
            "all-rails on rail 1: 200 Gb/s, expected 288; good alone",
        ),
        ("gpu-memory", on("mlx5_0", gpu_gbps=90), "gpu-memory on rail 0: 90 Gb/s, expected 360 (with n2)"),
        ("nccl", {"tools": {"all_reduce_perf": {"gbps": 100}}}, "nccl on rail 0: "),
        ("nccl", {"tools": {"all_reduce_perf": {"fault": "wire"}}}, "nccl on rail 0: failed: "),
    ],
)
def test_a_bad_step_keeps_the_node_drained_and_is_named(lab, step, behaviour, words):
    assert verdict(lab, step, **behaviour).startswith(words)


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ({"copy_gbytes": 12}, "12 GB/s, expected 42.01"),
        ({"peer_gbytes": 20}, "20 GB/s to its best peer, expected 296"),
    ],
)
def test_a_gpu_with_slow_copies_is_named_and_takes_no_partner(tmp_path, monkeypatch, behaviour, words):
    lab = FakeCluster(tmp_path, monkeypatch, gpus=4)
    why = verdict(lab, "gpu-copy", **on(GPU, **behaviour))
    assert why == f"bandwidth on rail 0: not tested; gpu-copy of GPU {GPU}: {words}"


def test_a_rail_far_below_its_siblings_is_slow_though_it_meets_its_mark(lab):
    why = verdict(lab, None, partner={"gbps": 600}, **on("mlx5_0", gbps=600))
    assert why.startswith("bandwidth on rail 1: 390 Gb/s, expected 480, going by its siblings and the fleet")


def test_only_a_rail_that_is_good_alone_goes_on(lab):
    verdict(lab, "latency", **on("mlx5_0", gbps=190))
    assert lab.query("SELECT rail FROM tests WHERE step = 'latency' AND b NOT NULL") == [{"rail": "1"}]


def test_the_patrol_holds_a_broken_tool_against_its_own_node(tmp_path, monkeypatch):
    lab = FakeCluster(tmp_path, monkeypatch, size=2)
    lab.behave("n2", tools={"ib_write_bw": {"fault": "crash"}})
    assert {node: result for node, (result, _) in lab.sweep("patrol").items()} == {
        "n1": "untested",
        "n2": "suspect",
    }


def test_a_trial_keeps_all_of_its_nodes(lab):
    result = Verdict(Status.OK).result("nccl", [Invocation(node, "", 0) for node in lab.nodes], 0, 0)
    trial = Assignment("nccl", [], [], False, SweepSettings(), 0, None).trial(result, 10, 30, "GB/s")
    assert [gap.why for gap in proof.doubts("n4", [trial], {})] == [
        "nccl on all: 10 GB/s, expected 30 (with n1, n2, n3)"
    ]
    History(str(lab.database), "nodes").add_trials([trial])
    (row,) = lab.query("SELECT a, b, body FROM tests")
    assert (row["a"], row["b"], json.loads(row["body"])["others"]) == ("n1", "n2", ["n3", "n4"])
