"""Measures gate-report --nccl-log on large and on hostile logs: python -m tests.bench.nccl_log [MEGABYTES]"""

import os
import subprocess
import sys
import tempfile
from itertools import count, cycle
from pathlib import Path

from tests.lab.nccl_logs import CLOSED, MEMLOCK, RETRIES, JobLog

JOB = JobLog(nodes=512, name="gpu{:03}")
CALL = (
    "AllReduce: opCount {:x} sendbuff 0x7f1fd2c00000 recvbuff 0x7f1fd2c00000 count 256 datatype 7 op 0 root 0"
)
LETTERS = str.maketrans("0123456789", "ghijklmnop")
REPORT = "import sys; from gate.cli.report import main; sys.exit(main())"
# What follows the start of 4,096 ranks, until the file is full.
FILLINGS = {
    "collectives and the program's output": lambda: (
        JOB.info(n % JOB.size, CALL.format(n)) + f"step {n}: loss 2.31\n" for n in count()
    ),
    "one line without an end": lambda: cycle(["x" * 2**20]),
    "all-to-all's channels": lambda: (
        JOB.info(
            n % JOB.size,
            f"Channel 00/1 : {n % JOB.size}[0] -> {n // JOB.size}[0] [send] via NET/IB/{n % 8}/GDRDMA",
        )
        for n in count()
    ),
    "warnings that all differ": lambda: (
        JOB.warn(n % JOB.size, RETRIES if n % 2 else f"Odd {str(n).translate(LETTERS)}", n % 50_001)
        for n in count()
    ),
}


def measure(title, folder):
    files = list(folder.iterdir())
    command = [sys.executable, "-c", REPORT, "--state-dir", folder / "none", "--nccl-log", folder]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    size, seconds = sum(path.stat().st_size for path in files) / 1e6, usage.ru_utime + usage.ru_stime
    print(f"{title}: {size:.0f} MB, {seconds:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)
    for path in files:
        path.unlink()


def main(megabytes=1000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rank in range(JOB.size):
            ending = JOB.warn(rank, MEMLOCK if rank == 77 else CLOSED, peer=9)
            (folder / f"{rank}.log").write_text(JOB.start(rank) + ending)
        measure("a file for each of 4,096 ranks", folder)
        for title, filling in FILLINGS.items():
            with open(folder / "job.out", "w") as file:
                size, pieces = file.write(JOB.text()), filling()
                while size < megabytes * 1e6:
                    size += file.write(next(pieces))
            measure(title, folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
