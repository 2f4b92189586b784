"""Readings of an Ethernet fabric, with the real lldpd."""

import pytest

from tests.lab.cabled import Cabled
from tests.lab.lldp import Switched

pytestmark = pytest.mark.system


def test_crossed_rails_a_dead_leaf_and_a_stopped_daemon(tmp_path, monkeypatch):
    lab = Cabled(tmp_path, monkeypatch, link_layer="Ethernet")
    lab.older.add("n2")
    assert "no node's lldpd knows a neighbour" in lab.read().news[0]
    assert lab.read().news == []
    with Switched(lab) as net:
        assert lab.findings(by_hand=True) == []
        assert lab.ends("n2") == {"0": ("leaf-a0", "swp2"), "1": ("leaf-a1", "swp2")}

        for rail in (0, 1):
            net.unplug("n3", rail)
        for rail in (0, 1):
            net.plug("n3", rail, f"leaf-a{1 - rail}", 3)
        net.wait()
        (crossed,) = lab.read(by_hand=True).judgement.findings
        assert (crossed.check, crossed.node) == ("fabric.crossed", "n3")
        assert set(map(str, crossed.places)) == {"leaf-a0 port swp3", "leaf-a1 port swp3"}

        for node in lab.nodes[4:]:
            lab.port_down(node, 1)
        assert lab.findings(by_hand=True)[1:] == [("fabric.rail", "n5 n6 n7 n8", "leaf-b1")]

        net.stop("n1")
        _, findings, unknown = lab.read(by_hand=True).judgement
    assert not any("n1" in each.nodes for each in findings)
    assert [each.why for each in unknown] == ["n1: the far end of rail 0 and 1 could not be read"]
