"""200 faults at once in Selene's cabling, for each seed: python -m tests.bench.planted [SEED...]

Exits 1 if under 99 % are named to the port, or if anything else is named.
"""

import sys
from collections import Counter

from tests.lab.cabling import read_dump
from tests.lab.captures import CAPTURES
from tests.lab.planted import score

SELENE = CAPTURES / "fabric/ibnetdiscover/selene.compute.txt"
FAULTS = 200


def main():
    if not SELENE.exists():
        return print("../shared/captures is absent")
    planted, missed, false = Counter(), Counter(), 0
    for seed in map(int, sys.argv[1:]) if sys.argv[1:] else range(7300, 7320):
        kinds, unnamed, others = score(read_dump(SELENE.read_text()), 8, FAULTS, seed)
        print(
            f"seed {seed}: {FAULTS - len(unnamed)} of {FAULTS} named, {len(others)} other findings",
            flush=True,
        )
        for line in (*map(str, unnamed), *(finding.line() for finding in others)):
            print(f"    {line}")
        planted += kinds
        missed.update(fault.kind for fault in unnamed)
        false += len(others)
    for kind, count in planted.items():
        print(f"{kind:<24}{count - missed[kind]:>5} of {count}")
    return int(false > 0 or 100 * sum(missed.values()) > sum(planted.values()))


if __name__ == "__main__":
    sys.exit(main())
