"""What a killed sweep has left in Slurm. Reads only, so the report can ask too."""

from __future__ import annotations

import os
import zlib
from typing import NamedTuple

from gate.model.cluster import Reservation
from gate.model.job import FENCE_PREFIX
from gate.model.nodeset import unfold
from gate.policy import markers
from gate.scheduler.jobs import SweepJob, sweep_jobs
from gate.scheduler.slurm import Slurm
from gate.testbed.locks import in_test


class Leftovers(NamedTuple):
    reservations: list[Reservation]
    jobs: list[SweepJob]


def _home(database_path: str) -> str:
    return f"{FENCE_PREFIX}{zlib.crc32(f'{os.uname().nodename} {database_path}'.encode()):08x}"


def new_name(database_path: str) -> str:
    """For one sweep's jobs. The sweep holds the lock of this name while it runs."""
    return _home(database_path) + os.urandom(3).hex()


def find_leftovers(slurm: Slurm, database_path: str) -> Leftovers:
    """Another host's sweep holds no lock here, so it counts as running for as long as it has a job."""
    reservations = [each for each in slurm.reservations() if each.name.startswith(FENCE_PREFIX)]
    jobs = sweep_jobs(slurm.commands)
    foreign = [job for job in jobs if not job.name.startswith(_home(database_path))]
    elsewhere = {node for job in foreign for node in unfold(job.nodes)}
    fenced = {fence.name: fence.node for fence in markers.fences(reservations)}

    def is_left(each: Reservation) -> bool:
        # A pair's reservation is named after its sweep, with a dot and a number.
        lock = fenced.get(each.name) or each.name.partition(".")[0]
        return not in_test(database_path, lock) and elsewhere.isdisjoint(unfold(each.nodes))

    dead = [job for job in jobs if job not in foreign and not in_test(database_path, job.name)]
    return Leftovers(list(filter(is_left, reservations)), dead)
