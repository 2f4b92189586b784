"""Which partner a drained node gets."""

from types import SimpleNamespace

from gate.policy.trials import Trial
from gate.sweep.verify import match


def candidate(node, slow_with=()):
    paired = [Trial("bandwidth", node, other, "ok", "slow") for other in slow_with]
    return SimpleNamespace(node=node, met=set(slow_with), missed=set(), paired=paired)


def pairs(candidates, idle):
    return [(a.node, getattr(b, "node", b)) for a, b in match(candidates, idle)]


def test_drained_nodes_meet_each_other_and_the_odd_one_an_idle_node():
    assert pairs(list(map(candidate, "abc")), ["x", "y"]) == [("a", "b"), ("c", "x")]


def test_after_a_slow_result_each_gets_a_healthy_partner_that_it_has_not_met():
    assert pairs([candidate("a", "bx"), candidate("b", "a")], ["x", "y"]) == [("a", "y"), ("b", "x")]


def test_on_a_full_cluster_they_change_partners_among_themselves():
    four = [candidate(node, other) for node, other in ("ab", "ba", "cd", "dc")]
    assert pairs(four, []) == [("a", "c"), ("b", "d")]
    assert pairs(four[:2], []) == []
