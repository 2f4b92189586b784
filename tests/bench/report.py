"""Time and memory of gate-report against a real slurmctld: python -m tests.bench.report (as root).

A fifth of the declared nodes are drained: most by the gate, scattered and at eight rails, and a quarter by
people, each with a reason of its own. Each report alternates with the one Slurm query that it needs, and the
medians are compared. The filled database has 14 nights of 8 rails, and 10 job windows, for every node,
and a reading of a fabric of three tiers.
Exits 1 if the default report takes more than 1.5 times the query plus 0.5 s, if any view takes 200 MB, or if
the page takes 185 MB to write, has 9 MB, or takes 3 s to open in Chromium.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from gate.model.nodeset import fold
from gate.model.reason import encode, reason_for
from tests.lab.browser import opening
from tests.lab.sample_fabric import faulty_pods, store_reading
from tests.lab.sample_fleet import DAY, HOUR, RAILS, SampleFleet, on_rail, window
from tests.lab.slurm import Cluster, program

REPORT = Path(sys.executable).with_name("gate-report")
QUERY = ["-h", "-a", "-N", "-O", "nodelist:|,statecomplete:|,user:|,timestamp:|,reason:"]
FAULTS = [
    ("pcie.width", "x8", "x16"),
    ("link.state", "DOWN/Polling", "ACTIVE/LinkUp"),
    ("link.rate", "200", "400"),
]
# Each is run once. ALL stands for all the nodes.
VIEWS = [
    *("d6", "ALL", "ALL --all", "ALL --json", "ALL --csv", "--job 1"),
    *("--rails", "--rails --json", "--rails --csv", "--since 30d", "--since 30d --json"),
]
MOST_MB, PAGE_MB, PAGE_FILE_MB, PAGE_SECONDS = 200, 185, 9, 3
# A small process starts the command, since a child's peak memory begins at its parent's.
MEASURE = """
import os, resource, sys, time
start = time.monotonic()
status = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6, file=sys.stderr)
sys.exit(status)"""


class DrainedCluster(Cluster):
    """The drains are declared in slurm.conf: 2,000 calls of scontrol would take many minutes."""

    def __init__(self, nodes, reasons):
        super().__init__(nodes=0)
        self.declared_nodes, self.reasons = nodes, reasons

    def prepare(self):
        super().prepare()
        port = f"Port={self._free_port()}"  # nothing listens there
        working = [node for node in self.declared_nodes if node not in self.reasons]
        addresses = ",".join(["127.0.0.1"] * len(working))
        self.conf += ["SlurmdTimeout=0", f"NodeName={fold(working)} NodeAddr={addresses} {port}"]
        for node, reason in self.reasons.items():
            self.conf.append(f'NodeName={node} NodeAddr=127.0.0.1 {port} State=DRAIN Reason="{reason}"')

    def shorten_conf(self):
        """Every command reads slurm.conf. With a line for each drain it would be slower than on a real cluster."""
        path = self.folder / "slurm.conf"
        lines = [line for line in path.read_text().splitlines() if not line.startswith("NodeName=")]
        short = path.with_name("commands.conf")
        short.write_text("\n".join([f"NodeName={fold(self.declared_nodes)}", *lines, ""]))
        self.env["SLURM_CONF"] = str(short)


def findings_for(place):
    check, observed, expected = FAULTS[place % len(FAULTS)]
    return [on_rail(check, place % RAILS, observed, expected)]


def reasons_for(nodes):
    return {
        node: encode(reason_for(findings_for(place)[0], "prolog", str(place + 1), 0, "5c1e", f"{place:06x}"))
        if place % 4
        else f"ticket {4000 + place}: replace the fan"
        for place, node in enumerate(nodes[::5])
    }


def fill(sample):
    for night in range(10):
        for index, node in enumerate(sample.nodes):
            ago = night * DAY + HOUR
            doubt = [on_rail("link.retries", 1, "+900", "under-100", "warn", suspect=True)] * (
                index % 97 == night
            )
            job = str(1 + night * 1000 + index // 64)
            sample.record(node, ago, "epilog", doubt, job=job, window=window(sample.now - ago))
        sample.save()
    for place, node in enumerate(sample.nodes[::5]):
        sample.drain(node, 3 * DAY, findings_for(place), lasted=HOUR)
    sample.patrol(14)
    store_reading(sample.save(), faulty_pods(len(sample.nodes)))


def measure(cluster, argv, env, output=subprocess.PIPE):
    command = [sys.executable, "-S", "-c", MEASURE, *map(str, argv)]
    done = subprocess.run(
        command, env={**cluster.env, **env}, stdout=output, stderr=subprocess.PIPE, text=True
    )
    assert done.returncode == 0, done.stderr
    return [float(figure) for figure in done.stderr.split()[-3:]], done.stdout


def compare(cluster, views, env, runs, drained):
    """The median seconds, CPU seconds and MB of the query and of each view."""
    figures = defaultdict(list)
    for _ in range(runs):
        figures["sinfo"].append(measure(cluster, [program("sinfo"), *QUERY], env)[0])
        for view in views:
            taken, shown = measure(cluster, [REPORT, *view.split()], env)
            assert view or f"\n{drained} of " in f"\n{shown}", shown[:500]
            figures[view].append(taken)
    return {name: [median(column) for column in zip(*rows)] for name, rows in figures.items()}


def line(count, state, name, figures, verdict=""):
    seconds, cpu, megabytes = figures
    memory = "" if megabytes is None else f"{megabytes:.0f}"
    print(f"{count:>6} {state:<8} {name:<36} {seconds:7.2f} {cpu:7.2f} {memory:>6}  {verdict}", flush=True)


def judged(count, state, name, figures, within, limits):
    line(count, state, name, figures, f"{'within' if within else 'OVER'} {limits}")
    return within


def show(count, state, figures):
    """Whether the default report kept its limits."""
    line(count, state, "sinfo", figures["sinfo"])
    limit, kept = 1.5 * figures.pop("sinfo")[0] + 0.5, True
    for view, taken in figures.items():
        within = taken[0] <= limit and taken[2] < MOST_MB
        kept &= judged(count, state, f"gate-report {view}", taken, within, f"{limit:.2f} s and {MOST_MB} MB")
    return kept


def other_views(cluster, env, count):
    """Whether each kept its limit."""
    kept = True
    for view in VIEWS:
        argv = [REPORT, *view.replace("ALL", f"d[1-{count}]").split()]
        taken, _ = measure(cluster, argv, env, subprocess.DEVNULL)
        kept &= judged(count, "filled", f"gate-report {view}", taken, taken[2] < MOST_MB, f"{MOST_MB} MB")
    return kept


def the_page(cluster, env, count):
    """Whether it kept its limits."""
    page = cluster.work / "page.html"
    taken, _ = measure(cluster, [REPORT, "--html", page], env)
    size = page.stat().st_size / 1e6
    within, limits = (
        taken[2] < PAGE_MB and size < PAGE_FILE_MB,
        f"{PAGE_MB} MB, and {PAGE_FILE_MB} MB on disk",
    )
    kept = judged(count, "filled", f"gate-report --html ({size:.1f} MB)", taken, within, limits)
    if not shutil.which("chromium"):
        print("Chromium is not installed, so the page was not opened.")
        return False
    seconds, cpu = map(median, zip(*(opening(page) for _ in range(3))))
    within = seconds < PAGE_SECONDS
    return (
        judged(count, "filled", "the page in Chromium", (seconds, cpu, None), within, f"{PAGE_SECONDS} s")
        and kept
    )


def run(count, runs):
    nodes = [f"d{number}" for number in range(1, count + 1)]
    reasons = reasons_for(nodes)
    with DrainedCluster(nodes, reasons) as cluster:
        cluster.shorten_conf()
        sample = SampleFleet(cluster.work, nodes, int(time.time()))
        sample.configure(f'slurm_timeout = 100\nslurm_bin = "{os.path.dirname(program("sinfo"))}"')
        env = {"GATE_CONFIG": str(sample.config), "GATE_STATE_DIR": str(sample.database.parent)}
        kept = show(count, "none", compare(cluster, ["", "--json"], env, runs, len(reasons)))
        fill(sample)
        kept &= show(count, "filled", compare(cluster, ["", "--json"], env, runs, len(reasons)))
        kept &= the_page(cluster, env, count)
        kept &= other_views(cluster, env, count)
    return kept


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    print(f"{'NODES':>6} {'DATABASE':<8} {'COMMAND':<36} {'WALL S':>7} {'CPU S':>7} {'MB':>6}")
    kept = [run(count, arguments.runs) for count in arguments.nodes]
    return int(not all(kept))


if __name__ == "__main__":
    sys.exit(main())
