"""A repaired rail on a full cluster, proven against the node's other rails."""

import json
from pathlib import Path

import pytest

from tests.lab.testbed import FakeCluster


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """n1 has four rails and a repaired rail 0, and no partner can be had."""
    lab = FakeCluster(tmp_path, monkeypatch, size=2, gpus=4)
    lab.drain_by_fault("n1")
    lab.drain("n2", "maintenance")
    lab.behave("n1", routed=True)
    return lab


def runs(lab):
    """Each run's step, and the devices that sent and received."""
    rows = lab.query("SELECT step, body FROM tests WHERE step != 'passive' ORDER BY time")
    return [(row["step"], *(end["device"] for end in json.loads(row["body"])["ends"])) for row in rows]


def test_another_rail_stands_in_for_the_partner(alone):
    assert alone.sweep("drained")["n1"] == ("resumed", "pcie.width proven gone, tested with its own rail 1")
    assert runs(alone) == [
        ("latency", "mlx5_0", "mlx5_1"),
        ("bandwidth", "mlx5_0", "mlx5_1"),
        ("bandwidth", "mlx5_1", "mlx5_0"),
    ]
    assert (list(alone.drained()), alone.leftovers()) == (["n2"], [])


def test_an_idle_partner_comes_first(alone):
    alone.resume("n2")
    assert alone.sweep("drained")["n1"] == ("resumed", "pcie.width proven gone, tested with n2")


def test_rails_that_are_kept_apart_cost_two_small_tests_and_are_no_failure(alone):
    alone.behave("n1", routed=False)
    result, why = alone.sweep("drained")["n1"]
    assert (result, "its own rails gave no answer" in why) == ("untested", True)
    assert runs(alone) == [("latency", "mlx5_0", "mlx5_1"), ("latency", "mlx5_0", "mlx5_2")]


@pytest.mark.parametrize("slow", ["mlx5_0", "mlx5_1"])
def test_a_slow_figure_proves_nothing_and_accuses_nobody(alone, slow):
    alone.behave("n1", routed=True, devices={slow: {"gbps": 190}})
    result, why = alone.sweep("drained")["n1"]
    assert (result, "n1" in alone.drained()) == ("untested", True)
    assert "rail 0 with its own rail 1: bandwidth 190 Gb/s, expected 360" in why


def test_a_port_of_the_same_card_or_of_an_unknown_one_is_passed_over(alone):
    devices = Path(alone.tree("n1"), "sys/class/infiniband")
    (devices / "mlx5_1/sys_image_guid").write_text((devices / "mlx5_0/sys_image_guid").read_text())
    (devices / "mlx5_2/sys_image_guid").unlink()
    assert alone.sweep("drained")["n1"] == ("resumed", "pcie.width proven gone, tested with its own rail 3")


def test_a_blamed_rail_needs_three_of_them_and_no_slow_one(alone):
    alone.drain("n1", alone.drained()["n1"].replace("pcie.width", "link.bandwidth"))
    alone.behave("n1", routed=True, devices={"mlx5_3": {"gbps": 190}})
    result, why = alone.sweep("nodes", "n1")["n1"]
    assert (result, why.startswith("bandwidth on rail 0: not tested")) == ("untested", True)
    alone.behave("n1", routed=True)
    result, why = alone.sweep("nodes", "n1")["n1"]
    assert (result, why.count("its own rail")) == ("resumed", 3)


def test_a_site_can_switch_it_off(alone):
    alone.configure("[sweep]\nown_rails = false")
    assert (alone.sweep("drained")["n1"][0], runs(alone)) == ("untested", [])
