"""Large and unreasonable inputs under a cap of 500 MB: python -m tests.bench.limits.

Exits 1 if a command ends in a traceback, or if gate history takes 200 MB.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.report import MEASURE
from tests.lab.sample_fleet import window

CAP = 500 * 10**6
BIN = Path(sys.executable).parent


def overrides(count):
    return "".join(f'[[overrides]]\nnodes = "r{number}n[1-199999]"\n' for number in range(count))


def pairs(count):
    rows = (f"gpu{row % 9973},gpu{row % 9967 + 10_000},{390 + row % 7}.5,{row % 8}\n" for row in range(count))
    return "a,b,value,rail\n" + "".join(rows)


CONFIGS = {
    "200 overrides of 199,999 nodes": lambda: overrides(200),
    "5 such overrides, the most that is allowed": lambda: overrides(5),
    "a key with 30,000 dots": lambda: "a." * 30_000 + "a = 1\n",
}
TABLES = {
    "60 MB of blank lines": lambda: "a,b,value\n" + "\n" * 60_000_000,
    "a million blank rows under a table": lambda: pairs(1000) + ",,,\n" * 1_000_000,
    "160,000 rows": lambda: pairs(160_000),
    "1,999,999 rows": lambda: pairs(1_999_999),
}


def measure(title, *argv):
    """Prints and returns the peak memory in MB, which is infinite after a traceback."""
    run = subprocess.run(
        [sys.executable, "-c", MEASURE, *map(str, argv)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
    )
    *said, figures = run.stderr.splitlines()
    _, cpu, memory = map(float, figures.split())
    print(f"{title}: exit {run.returncode}, {cpu:.1f} s of CPU, {memory:.0f} MB  {''.join(said[-1:])[-90:]}")
    return float("inf") if "Traceback" in run.stderr else memory


def fill_journal(folder, count):
    shelf, now = folder / "journal/clean", time.time()
    shelf.mkdir(parents=True)
    record = {"hook": "epilog", "verdict": "pass", "action": "none", "findings": [], "unknown": []}
    for number in range(count):
        own = {"id": f"{number:06x}", "time": now - number, "job": str(number), "first_seen": None}
        text = json.dumps({**record, **own, "window": window(now - number)})
        (shelf / f"{int(own['time'] * 1e6):017d}-{own['id']}.json").write_text(text)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name), []
        path = folder / "input"
        for title, text in CONFIGS.items():
            path.write_text(text())
            peaks.append(
                measure(f"config, {title}", BIN / "gate", "check", "--config", path, "--state-dir", folder)
            )
        for title, text in TABLES.items():
            path.write_text(text())
            peaks.append(measure(f"blame, {title}", BIN / "gate-sweep", "blame", path))
        fill_journal(folder, 100_000)
        history = [
            measure(
                f"history {' '.join(flags)}, 100,000 records",
                BIN / "gate",
                "history",
                "--state-dir",
                folder,
                *flags,
            )
            for flags in (["--json"], [])
        ]
    return int(max(peaks) == float("inf") or max(history) >= 200)


if __name__ == "__main__":
    sys.exit(main())
