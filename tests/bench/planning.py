"""What the sweep's planning costs as the fleet grows: python -m tests.bench.planning [NODES...]

Each fleet has 8 rails, a month of outcomes, and 2 % drained nodes. Exits 1 if a cost grows much faster than the fleet.
"""

import sys
import tempfile
import time

from gate.blame import Measurement, assess
from gate.blame.rounds import next_round
from gate.model.cluster import NodeState
from gate.store.fleet import open_database
from gate.sweep import plan
from tests.sweep.simulated import MARK, config_for

NOW, DAY, RAILS = 1_800_000_000, 86400, 8
# A node may cost this many times more in the largest fleet than in the smallest.
ALLOWANCE = 2


def seconds(work):
    """The least of three, in CPU time."""
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def measure(size, folder):
    config, nodes = config_for(size, RAILS), [f"n{n}" for n in range(1, size + 1)]
    states = {node: NodeState(node, "idle") for node in nodes}
    for node in nodes[::50]:
        states[node] = NodeState(node, "idle", ("drain",), "gate:link.state id=1 v=1", since=NOW)
    rails = [str(rail) for rail in range(RAILS)]
    marks, bad = dict.fromkeys(rails, MARK), set(nodes[::100])
    figures = [
        Measurement(a, b, rail, 200 if rail == "0" and {a, b} & bad else 390)
        for a, b, _ in next_round(nodes, rails, [], marks, 0)
        for rail in rails
    ]
    with open_database(f"{folder}/{size}.db", write=True) as database:
        past = [(node, night, NOW - (30 - night) * DAY) for night in range(30) for node in nodes]
        database.executemany("INSERT INTO outcomes VALUES (?, ?, ?, 'passed', NULL)", past)
        return {
            "plan": seconds(lambda: plan.make_plan(database, config, states, [], plan.PATROL, (), NOW)),
            "a round of retests": seconds(lambda: next_round(nodes, rails, figures, marks, 0)),
            "verdicts": seconds(lambda: assess(figures, marks)),
        }


def main():
    sizes = sorted(map(int, sys.argv[1:])) or [1000, 10_000]
    with tempfile.TemporaryDirectory() as folder:
        costs = {size: measure(size, folder) for size in sizes}
    for size, cost in costs.items():
        print(f"{size:>7} nodes: " + ", ".join(f"{what} {taken:.2f} s" for what, taken in cost.items()))
    small, large = costs[sizes[0]], costs[sizes[-1]]
    return int(any(large[what] / sizes[-1] > ALLOWANCE * small[what] / sizes[0] for what in small))


if __name__ == "__main__":
    sys.exit(main())
