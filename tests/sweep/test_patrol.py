"""What the patrol makes of its figures."""

import json
import math
import time

import pytest

from gate.model.reason import decode
from gate.model.record import Record
from tests.sweep.simulated import SimulatedPatrol


def slow_nodes(*nodes):
    return lambda a, b, rail: 150 if rail == "1" and {a, b} & set(nodes) else 390


def swept(size, gbps, **how):
    patrol = SimulatedPatrol(size, gbps, **how)
    patrol.patrol(patrol.nodes, time.monotonic() + 3600)
    patrol.fabric = patrol.conclude()
    return patrol


@pytest.mark.parametrize("width", [2, 8, 64])
def test_the_slow_end_is_drained_and_its_partners_pass(width):
    patrol = swept(21, slow_nodes("n2"), width=width)
    assert patrol.with_result("passed") == set(patrol.nodes) - {"n2"}
    assert list(patrol.slurm.drained()) == ["n2"]


def test_the_cap_holds():
    patrol = swept(40, slow_nodes("n2", "n17", "n33"), settings='mode = "enforce"\nmax_drained = 2')
    (spared,) = patrol.with_result("suspect")
    assert len(patrol.slurm.drained()) == 2
    assert "not drained: the gate has drained 2 of 40" in patrol.concluded[spared].why


@pytest.mark.parametrize("settings", ["", 'mode = "enforce"\nlevels = { "link.bandwidth" = "warn" }'])
def test_observe_mode_and_a_lower_level_drain_nobody(settings):
    patrol = swept(16, slow_nodes("n2"), settings=settings)
    assert (patrol.with_result("suspect"), patrol.slurm.calls) == ({"n2"}, [])


def test_a_persons_drain_is_kept():
    patrol = SimulatedPatrol(16, slow_nodes("n2"))
    patrol.patrol(patrol.nodes, time.monotonic() + 3600)
    patrol.slurm.drain("n2", "mine")
    patrol.conclude()
    assert patrol.slurm.drained() == {"n2": "mine"}


def test_a_rail_that_is_slow_everywhere_is_reported_and_drains_nobody():
    patrol = swept(32, lambda a, b, rail: 200 if rail == "1" else 390)
    assert ([each["rail"] for each in patrol.fabric["slow_rails"]], patrol.slurm.calls) == (["1"], [])
    assert patrol.with_result("undecided") == set(patrol.nodes)


def test_a_suspect_draws_in_only_the_partners_that_it_takes():
    for gbps, result, most in ((slow_nodes(), "passed", 2), (slow_nodes("n1"), "drained", 12)):
        patrol = SimulatedPatrol(100, gbps)
        patrol.examine(["n1"], patrol.nodes[1:], math.inf)
        patrol.conclude()
        assert (patrol.concluded["n1"].result, len(patrol.concluded) <= most) == (result, True)


def test_the_budget_ends_the_patrol_with_the_first_of_the_list(monkeypatch):
    clock = [0]

    def a_minute(*_):
        clock[0] += 60
        return 390

    monkeypatch.setattr("gate.sweep.patrol.time.monotonic", lambda: clock[0])
    patrol = SimulatedPatrol(100, a_minute, width=2, rails=1)
    patrol.patrol(patrol.nodes, 600)
    patrol.conclude()
    assert list(patrol.concluded) == patrol.nodes[:16]


def test_the_site_hears_of_a_drain(tmp_path):
    swept(16, slow_nodes("n2"), settings=f'mode = "enforce"\non_drain = ["/usr/bin/tee", "{tmp_path}/heard"]')
    heard = json.loads((tmp_path / "heard").read_text())
    assert (heard["node"], heard["findings"][0]["check"]) == ("n2", "link.bandwidth")
    assert heard.keys() == {"schema", *Record.__annotations__}


def test_the_reason_has_the_figure_of_the_slow_direction():
    class BothWays(SimulatedPatrol):
        def _test(self, pairing, deadline):
            super()._test(pairing, deadline)
            super()._test(pairing._replace(a=pairing.b, b=pairing.a), deadline)

    patrol = BothWays(16, lambda a, b, rail: 13 if (a, rail) == ("n2", "1") else 392)
    patrol.patrol(patrol.nodes, time.monotonic() + 3600)
    patrol.conclude()
    assert decode(patrol.slurm.drained()["n2"]).fields["got"] == "13Gb/s"
