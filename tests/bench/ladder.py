"""How long steps 1 to 3 take for a pair with 8 rails, on real Slurm: python -m tests.bench.ladder, as root.

The stand-ins take the duration that they are asked for, and a second more. Exits 1 beyond the limit.
"""

import sys
import time
from functools import partial

from tests.lab.machines import gpu_node
from tests.lab.swept import SweptCluster

LIMIT = 180


def main():
    with SweptCluster(nodes=2, machine=partial(gpu_node, gpus=8)) as lab:
        for node in lab.nodes:
            lab.behave(node, overhead=1)
        lab.drain_by_fault("n1")
        began = time.monotonic()
        result, why = lab.sweep("--drained")["n1"]
        seconds = time.monotonic() - began
        runs = lab.query("SELECT step, count(*) AS runs FROM tests GROUP BY step")
    print(f"{result} after {seconds:.0f} s, from the command's start to its end: {why}")
    print(", ".join(f"{row['runs']} {row['step']}" for row in runs))
    return int(result != "resumed" or seconds > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
