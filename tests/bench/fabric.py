"""The real planner and blame on a simulated fabric: python -m tests.bench.fabric [--seeds N] [SCENARIO...]

Exits 1 if a target is missed.
"""

import argparse
import cProfile
import pstats
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import mean
from typing import NamedTuple

from gate.blame import assess
from gate.blame.figures import parse_figures
from gate.blame.rounds import next_round
from tests.lab.fabric import LEAF_SIZE, Fabric


def leaf(seed):
    fabric = Fabric(seed)
    start = LEAF_SIZE * fabric.random.randrange(len(fabric.nodes) // LEAF_SIZE)
    fabric.slow_leaf(fabric.nodes[start : start + LEAF_SIZE])
    return fabric


def scattered_leaf(seed):
    """Names say nothing about the cabling."""
    fabric = Fabric(seed)
    fabric.slow_leaf(fabric.random.sample(fabric.nodes, LEAF_SIZE))
    return fabric


def mapped(seed, slow=0):
    """Names say nothing about the cabling, and a map gives the leaves."""
    fabric = Fabric(seed)
    order = fabric.random.sample(fabric.nodes, len(fabric.nodes))
    fabric.slow_leaf(order[:slow])
    leaf_of = {node: str(place // LEAF_SIZE) for place, node in enumerate(order)}
    fabric.leaves = dict.fromkeys(fabric.rails, leaf_of)
    return fabric


def spine(seed):
    fabric = Fabric(seed, bad=0)
    fabric.slow_spine()
    return fabric


def half_spine(seed):
    """Pairs read 385 Gb/s within leaves of 32 and 190 across, on every rail. Only 6 % of pairs share a leaf."""
    fabric = Fabric(seed, 512, bad=0)
    fabric.uplink = 190 / 385
    for rail in fabric.rails:
        fabric.slow_spine(rail)
    return fabric


# The fabric, the most tests for each node and rail, and the most rounds.
SCENARIOS = {
    "plain": (Fabric, 1.6, 12),
    "leaf": (leaf, 1.8, 22),
    "scattered-leaf": (scattered_leaf, 1.8, 24),  # names give the planner no hint
    "mapped": (mapped, 1.6, 14),
    "mapped-leaf": (partial(mapped, slow=LEAF_SIZE), 1.8, 24),
    "spine": (spine, 1.8, 22),
    "half-spine": (half_spine, 8, 30),  # a rail that is slow everywhere has several partners
}


class Night(NamedTuple):
    seed: int
    bad: int
    found: int
    wronged: int
    tests: float  # a test counts for both of its ends
    rounds: int
    fabric_reported: bool  # also from the same figures as a file, which has no pass mark


def night(scenario, seed):
    fabric = SCENARIOS[scenario][0](seed)
    measurements, rounds = fabric.sweep()
    result = assess(measurements, fabric.expected, fabric.leaves)
    blamed = {(node, rail) for node, rail, _ in result.blamed}
    both = [result, assess(measurements, None, fabric.leaves)] if fabric.behind else [result]
    accused = {(node, rail) for each in both for node, rail, _ in each.blamed}
    return Night(
        seed=seed,
        bad=len(fabric.bad),
        found=len(blamed & fabric.bad.keys()),
        wronged=len(accused - fabric.bad.keys()),
        tests=2 * len(measurements) / (len(fabric.nodes) * len(fabric.rails)),
        rounds=len(rounds),
        fabric_reported=all(each.groups or each.slow_rails for each in both),
    )


def misses(scenario, nights):
    _, tests, rounds = SCENARIOS[scenario]
    targets = {
        "bad rails blamed": sum(n.found for n in nights) >= 0.999 * sum(n.bad for n in nights),
        "no healthy rail blamed": not any(n.wronged for n in nights),
        "slow fabric reported": scenario in ("plain", "mapped") or all(n.fabric_reported for n in nights),
        "tests": max(n.tests for n in nights) <= tests,
        "rounds": max(n.rounds for n in nights) <= rounds,
    }
    return [name for name, met in targets.items() if not met]


def report(scenario, nights):
    tests, rounds = [n.tests for n in nights], [n.rounds for n in nights]
    for one in nights:
        if misses(scenario, [one]):
            print(f"{scenario}: {one}")
    print(
        f"{scenario}: {sum(n.found for n in nights)} of {sum(n.bad for n in nights)} bad rails blamed, "
        f"{sum(n.wronged for n in nights)} healthy; tests mean {mean(tests):.2f}, most {max(tests):.2f}; "
        f"rounds mean {mean(rounds):.1f}, most {max(rounds)}; "
        f"fabric reported on {sum(n.fabric_reported for n in nights)} of {len(nights)} nights; "
        f"missed: {', '.join(misses(scenario, nights)) or 'nothing'}",
        flush=True,
    )


def cost(work, *arguments):
    start = time.process_time()
    work(*arguments)
    seconds = time.process_time() - start
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    profile = cProfile.Profile()  # calls, unlike seconds, do not depend on the processor's caches
    profile.runcall(work, *arguments)
    return f"{seconds:.2f} s of CPU, {pstats.Stats(profile).total_calls} calls, {peak / 2**20:.0f} MiB"


def scale():
    for nodes in (1000, 10000):
        fabric = Fabric(0, nodes)
        measurements, rounds = fabric.sweep()
        before_the_last = measurements[: rounds[-2]]
        table = "a,b,rail,value\n" + "".join(f"{a},{b},{rail},{v:.4f}\n" for a, b, rail, v in measurements)
        print(f"{nodes} nodes: {len(rounds)} rounds, {len(measurements)} tests")
        print(
            "  planning the last round:",
            cost(next_round, fabric.nodes, fabric.rails, before_the_last, fabric.expected, 0),
        )
        print("  blame:", cost(assess, measurements, fabric.expected))
        print("  reading them as CSV:", cost(parse_figures, table), flush=True)


def small(seeds):
    """All pairs of a few nodes on one rail, a fifth of them unlucky, and no pass mark given."""
    for nodes in (6, 7, 8, 10, 12, 20):
        wronged = found = 0
        for seed in seeds:
            wronged += bool(assess(Fabric(seed, nodes, 1, bad=0, unlucky=0.2).all_pairs()).blamed)
            fabric = Fabric(seed, nodes, 1, bad=1 / nodes, unlucky=0.2)
            blamed = {(node, rail) for node, rail, _ in assess(fabric.all_pairs()).blamed}
            wronged += bool(blamed - fabric.bad.keys())
            found += bool(blamed & fabric.bad.keys())
        print(
            f"{nodes} nodes: the bad node blamed in {found} of {len(seeds)} tables; "
            f"a healthy one in {wronged} of {2 * len(seeds)}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scale", action="store_true", help="time and memory against the number of nodes")
    parser.add_argument("--small", action="store_true", help="accuracy on small tables")
    options = parser.parse_args()
    if options.scale:
        return scale()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.small:
        return small(seeds)
    missed = []
    with ProcessPoolExecutor() as pool:
        for scenario in options.scenarios or SCENARIOS:
            nights = list(pool.map(partial(night, scenario), seeds))
            report(scenario, nights)
            missed += misses(scenario, nights)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
