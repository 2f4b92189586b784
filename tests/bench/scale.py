"""The search of gate-sweep scale on a model with 3 % noise: python -m tests.bench.scale [FIRST_SEED [SEEDS [WORD]]]

Prints, for each case with that word in its name, in how many seeds it was right, within its rounds, and blamed a
healthy node. Exits 1 if a case with a limit on its rounds is right within it in under 99 % of the seeds.
"""

import math
import sys
from functools import partial
from statistics import median
from typing import NamedTuple

from tests.lab.scale_model import Fabric


class Case(NamedTuple):
    plant: object  # breaks a fabric, and returns the losses to find: what each follows, and its nodes
    known: str = "map"
    rounds: float = 0  # the limit of a case that has to hold
    fabric: dict = {}  # noqa: RUF012
    only_blame: bool = False  # other losses are real, and may be reported


def healthy(fabric):
    return []


def nodes(count, share, fabric, one_rail=True, from_size=2):
    slow = fabric.random.sample(fabric.nodes, count)
    for node in slow:
        fabric.slow([node], share, fabric.random.choice(fabric.rails) if one_rail else None, from_size)
    return [("node", [node]) for node in slow]


def leaf(share, fabric, follows="leaf", uplinks=False):
    number, rail = (
        fabric.random.randrange(fabric.count // fabric.leaf_size),
        fabric.random.choice(fabric.rails),
    )
    if uplinks:
        fabric.slow_uplinks({number}, share, rail)
    else:
        fabric.slow(fabric.members(number), share, rail)
    return [(follows, fabric.members(number))]


def leaf_and_node(fabric):
    [(_, members)] = found = leaf(0.5, fabric, uplinks=True)
    node = fabric.random.choice([node for node in fabric.nodes if node not in members])
    fabric.slow([node], 0.5)
    return [*found, ("node", [node])]


def everywhere(follows, share, from_size, fabric):
    fabric.slow(
        fabric.nodes, share, fabric.random.choice(fabric.rails) if follows == "rail" else None, from_size
    )
    return [(follows, [])]


def together(fabric):
    fabric.together = {None: 0.5, "NCCL_CROSS_NIC=0": 1}
    return [("size", [])]


def spine(fabric):
    fabric.slow_uplinks(set(fabric.leaf.values()), 0.5)
    return [("spine", [])]


def _cases():
    always = math.inf
    yield "healthy", Case(healthy, rounds=always)
    yield "healthy, no map", Case(healthy, "none", always)
    for loss in (100, 50, 30, 20, 15, 10):
        share, strong = 1 - loss / 100, loss >= 20
        what = "hung" if loss == 100 else f"{loss} % slow"
        yield f"one node, a rail {what}", Case(partial(nodes, 1, share), rounds=12 * strong)
        yield (
            f"one node, all rails {what}",
            Case(partial(nodes, 1, share, one_rail=False), rounds=12 * strong),
        )
        yield f"three nodes {what}", Case(partial(nodes, 3, share), rounds=24 * strong)
        yield f"a leaf {what}", Case(partial(leaf, share), rounds=always if strong else 0)
        yield (
            f"a leaf's uplinks {what}",
            Case(partial(leaf, share, uplinks=True), rounds=always if loss > 20 else 0),
        )
    yield "one node, no map", Case(partial(nodes, 1, 0.5), "none", 12)
    yield "three nodes, no map", Case(partial(nodes, 3, 0.5), "none", 24)
    for known, follows, source in (("slurm", "leaf", "Slurm's topology"), ("none", "group", "no map")):
        yield f"a leaf, {source}", Case(partial(leaf, 0.5, follows=follows), known, always)
        yield (
            f"a leaf's uplinks, {source}",
            Case(partial(leaf, 0.5, follows=follows, uplinks=True), known, always),
        )
        uneven = partial(leaf, 0.5, follows=follows, uplinks=True)
        yield f"uplinks of a leaf of 19, {source}", Case(uneven, known, fabric={"leaf_size": 19})
    yield "a leaf's uplinks and a node", Case(leaf_and_node)
    yield "a node that hangs from 64 nodes on", Case(partial(nodes, 1, 0, from_size=64))
    yield "a rail 50 % slow everywhere", Case(partial(everywhere, "rail", 0.5, 2))
    yield "all groups 40 % slow from 48 nodes on", Case(partial(everywhere, "size", 0.6, 48))
    yield "all groups hang from 200 nodes on", Case(partial(everywhere, "size", 0, 200))
    yield "rails 50 % slow together only", Case(together)
    yield "the spine 50 % slow", Case(spine)
    yield "one node, uplinks for half the nodes", Case(partial(nodes, 1, 0.5), fabric={"uplinks": 0.5})
    unlucky = {"unlucky": 0.2, "leaf_size": 1}
    yield "healthy, a fifth of all routes slow", Case(healthy, "none", fabric=unlucky, only_blame=True)
    yield "one node, a fifth of all routes slow", Case(partial(nodes, 1, 0.5), "none", 0, unlucky, True)
    for count in (3, 6, 13):
        small = {"count": count, "leaf_size": 4}
        yield f"{count} nodes, healthy", Case(healthy, "none", fabric=small)
        yield f"{count} nodes, one 50 % slow", Case(partial(nodes, 1, 0.5), "none", fabric=small)
    yield "13 nodes, uplinks of a leaf of 4", Case(partial(leaf, 0.5, uplinks=True), fabric=small)


CASES = dict(_cases())


def attempt(case, seed):
    """Whether the search was right, whether it blamed a healthy node, and all its rounds."""
    fabric = Fabric(seed=seed, **case.fabric)
    planted = case.plant(fabric)
    search = fabric.search(case.known)
    found = [(loss.follows, list(loss.nodes)) for loss in search.losses]
    blamed = [each for each in found if each[0] == "node"]
    right = sorted(blamed if case.only_blame else found) == sorted(planted)
    right &= not fabric.together or all(loss.together for loss in search.losses)
    return right, any(each not in planted for each in blamed), search.rounds.count


def main(first="70000", count="100", word=""):
    seeds, missed = range(int(first), int(first) + int(count)), False
    print(f"{'seeds ' + first + ' on':<44}right  in time  false  rounds (median, most)")
    for name, case in CASES.items():
        if word in name:
            right, false, rounds = zip(*(attempt(case, seed) for seed in seeds))
            in_time = sum(good and n <= (case.rounds or math.inf) for good, n in zip(right, rounds))
            missed |= bool(case.rounds) and in_time < 0.99 * len(seeds)
            print(
                f"{name:<44}{sum(right):>5}{in_time:>9}{sum(false):>7}{median(rounds):>8g}{max(rounds):>4}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
