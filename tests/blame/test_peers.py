"""The marks that follow from what a profile's nodes in service reach."""

import pytest

from gate.blame.peers import Peers, samples_of
from gate.policy.trials import Figure, Trial

APART, STAR, TRIANGLE = ["ab", "cd", "gh", "ij"], ["ab", "ac", "ad"], ["ab", "ac", "bc"]


def trial(pair, value, mark=360, **more):
    return Trial("step", *pair, "ok", figures=(Figure("rail 0", value, mark, "Gb/s", **more),))


def peers(pairs, *values, in_service=50, **more):
    values = values * len(pairs) if len(values) == 1 else values
    return Peers(samples_of(trial(pair, value, **more) for pair, value in zip(pairs, values)), in_service)


def passes(known, value, pair="xy", **more):
    return known.judge(trial(pair, value, **more)).passed


def test_a_mark_that_no_peer_reaches_gives_way_to_their_level():
    known = peers(APART, 210)
    assert (passes(known, 200), passes(known, 150)) == (True, False)
    ((_, figure, nodes),) = known.out_of_reach([trial("xy", 200), trial("xz", 205)])
    assert (figure.value, figure.mark, nodes) == (210, 360, set("abcdghij"))


def test_one_pair_at_the_mark_shows_that_it_is_sound():
    assert not passes(peers([*APART, "ef"], 190, 190, 190, 190, 385), 190)


def test_peers_that_differ_are_not_equally_under():
    assert not passes(peers([*APART, "ef"], 100, 100, 100, 100, 300), 100)


def test_the_sites_own_mark_is_not_lowered():
    assert not passes(peers(APART, 210), 210, from_site=True)


@pytest.mark.parametrize(
    ("pairs", "in_service", "lowered"),
    [
        (STAR, 50, False),
        (APART[:3], 50, False),
        (APART[:2], 4, False),
        (["ab", "ac"], 3, False),
        (TRIANGLE, 3, True),
        (["ab"], 2, True),
    ],
)
def test_a_few_bad_nodes_must_not_explain_the_level(pairs, in_service, lowered):
    assert passes(peers(pairs, 190, in_service=in_service), 190) == lowered


def test_a_pair_does_not_vouch_for_itself():
    assert not passes(peers(["ab"], 190, in_service=2), 190, "ab")


def test_a_hair_under_the_mark_passes_beside_peers_that_are_a_hair_over():
    assert (passes(peers(APART, 362), 359), passes(peers(APART, 390), 359)) == (True, False)


@pytest.mark.parametrize("mark", [None, 10])
def test_without_a_sound_mark_a_fifth_of_the_peers_figure_fails(mark):
    known = peers(["ab"], 180)
    assert passes(known, 160, mark=mark)
    assert known.judge(trial("xy", 36, mark)).why.startswith("36 Gb/s, expected 144, going by")


def test_a_latency_limit_is_lifted_for_slow_peers_and_never_tightened():
    latency = {"mark": 12, "at_most": True}
    assert [passes(peers(APART, 17, **latency), us, **latency) for us in (18, 30)] == [True, False]
    assert passes(peers(APART, 2, **latency), 11, **latency)


def test_a_node_counts_with_its_best_partner_in_the_worse_direction():
    runs = [trial("ab", 390), trial("ba", 100), trial("ac", 300), trial("ca", 310)]
    assert {each.node: each.value for each in samples_of(runs)} == {"a": 300, "b": 100, "c": 300}
