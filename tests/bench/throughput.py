"""200 short jobs on real Slurm: the gate's entries against hooks that do nothing."""

import tempfile
import time
from pathlib import Path

from tests.bench.installed import install
from tests.lab.captures import unpack
from tests.lab.gated import ENTRIES, SLURM, GatedCluster
from tests.lab.slurm import wait_for, write_script

JOBS = 200
ROUNDS = 1


def dell(path, host):
    path.parent.mkdir(parents=True)
    (unpack("nodes/dell-hgx-h100.tar.gz", path.parent) / "dell-hgx-h100").rename(path)


def seconds_for_jobs(lab):
    start = time.monotonic()
    job = lab.submit("true", f"--array=1-{JOBS}", "--output=/dev/null")
    wait_for(lambda: time.sleep(0.4) or not lab.run("squeue", "-h").stdout, "the jobs", timeout=900)
    seconds = time.monotonic() - start
    assert lab.job(job).split() == ["COMPLETED"] * JOBS
    return seconds


def main(folder):
    bin = install(folder)
    with GatedCluster(machine=dell) as lab:
        lab.set_defaults(GATE_BIN=bin)
        seconds = {"empty hooks": 0, "the gate": 0}
        for _ in range(ROUNDS):
            for kind in seconds:
                for entry in (ENTRIES["prolog"], ENTRIES["epilog"]):
                    gated = f"GATE_DEFAULTS={lab.folder}/defaults exec {SLURM / entry}"
                    write_script(lab.folder / "etc" / entry, gated if kind == "the gate" else "")
                seconds[kind] += seconds_for_jobs(lab) / ROUNDS
        windows = sum(bool(record["window"]) for node in lab.nodes for record in lab.history(node))
        for kind, each in seconds.items():
            print(f"{kind:12} {each:5.1f} s for {JOBS} jobs, {JOBS / each:.1f} a second")
        print(f"throughput with the gate: {seconds['empty hooks'] / seconds['the gate']:.0%}")
        print(f"{windows} windows recorded, {len(lab.calls())} calls to Slurm from the hooks")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
