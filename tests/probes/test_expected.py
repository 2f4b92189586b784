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
        (Device("rail", rate=400), [GEN5, GEN4], 191),
        (Device("rail", rate=400), [("any", 0, 0)], 360),
        (Device("rail", rate=400, bandwidth=300), [GEN4], 300),
        (Device("rail"), [], 180),
    ],
)
def test_a_rail_reaches_nine_tenths_of_its_narrowest_part(rail, links, mark):
    assert expected.rail_mark(rail, 200, links) == pytest.approx(mark, abs=0.1)


def port(rate, layer="InfiniBand", **more):
    return Device("rail", rate=rate, link_layer=layer, **more)


@pytest.mark.parametrize(
    ("rail", "link", "healthy"),
    [
        (port(200, "Ethernet", mtu=9000), (32, 4), 109.1),  # published for a ConnectX-7
        # The same share of the raw figure: 400G on Gen4, a half of Socket Direct, and 800G on Gen5.
        (port(400), (16, 16), 218),
        (port(400), (32, 8), 218),
        (port(800), (32, 16), 436),
        (port(400, "Ethernet", mtu=1500), (32, 16), 362.5),  # what packets of 1,024 bytes leave
        (port(400, "Ethernet"), (32, 16), 362.5),
        (port(400, "Ethernet", mtu=4096), (32, 16), 380.3),  # too small for packets of 4,096 bytes
        (port(40), (8, 8), 31.8),  # QDR's rate includes its line code
        (port(400), (2.5, 1), 390),  # an invented link
    ],
)
def test_a_healthy_figure_clears_its_mark_and_four_fifths_of_it_do_not(rail, link, healthy):
    assert 0.8 * healthy < expected.rail_mark(rail, None, [("hop", *link)]) < 0.95 * healthy


def test_the_functions_of_one_card_share_its_link():
    links = {"0": [("0000:41:00.0", 16, 16)], "1": [("0000:41:00.1", 16, 16)]}
    assert sum(expected.together_marks(dict.fromkeys("01", 180), links).values()) == pytest.approx(
        152.8, 0.01
    )


def test_without_a_rate_nothing_is_expected():
    assert expected.rail_mark(Device("rail"), None, [GEN5]) is None


def test_siblings_and_the_fleet_raise_a_low_mark():
    assert expected.among_peers(100, [390, 390, 120], None) == 312
    assert expected.among_peers(100, [120], 390) == 312
    assert expected.among_peers(360, [390], 390) == 360


def test_rails_below_one_link_divide_it():
    marks = expected.together_marks(dict.fromkeys("012", 180), {"0": [GEN4], "1": [GEN4], "2": [GEN5]})
    assert marks == pytest.approx({"0": 76.4, "1": 76.4, "2": 144}, abs=0.1)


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
