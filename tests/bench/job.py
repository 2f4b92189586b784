"""Time of gate job as a whole process, on the largest recorded trees. The commands take turns."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.cpu_time import adopt_orphans, cpu_seconds
from tests.bench.installed import install
from tests.lab import formats
from tests.lab.captures import unpack
from tests.lab.job_node import with_device_files

ROUNDS = 30
GID_TABLE = 256  # entries, on mlx5
GPUS = {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0,1,2,3,4,5,6,7"}
FAULTY = {"NCCL_IB_HCA": "mlx5", "NCCL_IB_GID_INDEX": "1", "NCCL_DEBUG": "TRACE"}
ONE_OF_MANY = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1024", "SLURM_STEP_TASKS_PER_NODE": "8(x128)"}


def tree(folder, name):
    root = with_device_files(unpack(f"nodes/{name}.tar.gz", folder) / name)
    for table in root.glob("sys/class/infiniband/*/ports/*/gids"):
        for slot in set(map(str, range(GID_TABLE))) - set(os.listdir(table)):
            (table / slot).write_text(formats.NO_GID)
    return root


def timed(command, env):
    """Milliseconds on the clock and on the CPU."""
    start, used = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command, env=env, capture_output=True)
    assert done.returncode in (0, 1) and not done.stderr, done
    return 1000 * (time.perf_counter() - start), 1000 * (cpu_seconds() - used)


def main():
    adopt_orphans()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bin = install(folder)
        dell, p5 = (
            [bin / "gate", "job", "--root", tree(folder, each)] for each in ("dell-hgx-h100", "aws-p5")
        )
        cases = {
            "python -c pass": ([bin / "python", "-c", "pass"], {}),
            "HGX H100, clean": (dell, GPUS),
            "HGX H100, a wrong GID, one task of many": (dell, {**GPUS, **FAULTY, **ONE_OF_MANY}),
            "AWS p5 with 32 adapters, clean": (p5, GPUS),
        }
        rounds = [[timed(*case) for case in cases.values()] for _ in range(ROUNDS)]
        for label, runs in zip(cases, zip(*rounds)):
            clock, cpu = zip(*runs)
            print(
                f"{label:42} median {median(clock):4.0f} ms, least {min(clock):4.0f} ms, CPU {median(cpu):4.0f} ms"
            )


if __name__ == "__main__":
    main()
