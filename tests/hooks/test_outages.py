"""A link that was lost through its switch is no flap of the node's."""

import time

import pytest

from gate.policy.markers import OutageMarker
from gate.scheduler.slurm import Slurm
from tests.lab import faults
from tests.lab.hooked import RAIL


def lose_link(node, times=1, seconds=60):
    with node.running(seconds):
        faults.bump(node, RAIL, "link_downed", times)


def announce(node, nodes="n[1-4]", rail="0", ago=0):
    until = int(time.time()) - ago
    Slurm(node.fleet.slurm).mark(OutageMarker(nodes, rail, until - 60, until + 5).name, nodes)
    node.fleet.slurm.calls.clear()


def test_losses_in_an_outage_drain_nothing_and_slurm_is_asked_only_before_a_drain(node):
    announce(node)
    lose_link(node, 2)
    assert node.fleet.slurm.calls == []
    lose_link(node)
    assert (node.found, node.reason) == ([("link.flap", RAIL, "suspect")], None)
    assert len(node.fleet.slurm.calls) == 1


@pytest.mark.parametrize("other", [{"nodes": "n[2-4]"}, {"rail": "1"}, {"ago": 3600}])
def test_an_outage_of_other_links_or_at_another_time_explains_nothing(node, other):
    announce(node, **other)
    lose_link(node, 3)
    assert node.reason.check == "link.flap"


@pytest.mark.parametrize("losses, drained", [(3, None), (4, "lost:3")])
def test_an_outage_explains_one_of_the_losses_that_no_health_check_has_dated(node, losses, drained):
    announce(node, ago=3600)
    lose_link(node, losses, seconds=7200)
    assert (node.reason and node.reason.fields["got"]) == drained
