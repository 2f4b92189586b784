"""The marks that a healthy device reaches."""

import pytest

from gate.model.profile import Device
from gate.model.window import Movement
from gate.probes import expected

GEN4, GEN5 = ("a", 16, 16), ("b", 32, 16)


@pytest.mark.parametrize(
    ("rail", "links", "mark"),
    [
        (Device("rail", rate=400), [GEN5], 360),
        (Device("rail", rate=400), [GEN5, GEN4], 226.9),
        (Device("rail", rate=400), [("any", 0, 0)], 360),
        (Device("rail", rate=400, bandwidth=300), [GEN4], 300),
        (Device("rail"), [], 180),
    ],
)
def test_a_rail_reaches_nine_tenths_of_its_narrowest_part(rail, links, mark):
    assert expected.rail_mark(rail, 200, links) == pytest.approx(mark, abs=0.1)


def test_without_a_rate_nothing_is_expected():
    assert expected.rail_mark(Device("rail"), None, [GEN5]) is None


def test_siblings_and_the_fleet_raise_a_low_mark():
    assert expected.among_peers(100, [390, 390, 120], None) == 312
    assert expected.among_peers(100, [120], 390) == 312
    assert expected.among_peers(360, [390], 390) == 360


def test_rails_below_one_link_divide_it():
    marks = expected.together_marks(dict.fromkeys("012", 180), {"0": [GEN4], "1": [GEN4], "2": [GEN5]})
    assert marks == pytest.approx({"0": 90.8, "1": 90.8, "2": 144}, abs=0.1)


def test_half_the_lanes_cannot_pass_a_copy_and_healthy_figures_do():
    assert expected.capacity(32, 8) / 8 < expected.copy_mark([GEN5]) < 48
    assert expected.copy_mark([GEN4]) < 26
    assert expected.copy_mark([("c2c", 0, 0)]) is None


def test_congestion_is_quiet_and_one_error_is_not():
    moved = Movement({"port_xmit_wait": 10**9, "packet_seq_err": 99}, [], [], [])
    assert expected.own_errors(moved) == expected.path_errors(moved, 100) == []
    moved.deltas.update(symbol_error=1, local_ack_timeout_err=1)
    assert (expected.own_errors(moved), expected.path_errors(moved, 100)) == (
        ["symbol_error+1"],
        ["retries+100"],
    )
