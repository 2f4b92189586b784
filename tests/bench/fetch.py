"""What a fetch costs the sweep's host: python -m tests.bench.fetch [NODES] [RECORDS]

The nodes are constructed, have 8 rails, and are all behind one sshd on loopback. The figures are the
processor time of the fetching process alone, since here the nodes share its cores.
"""

import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from gate.store.journal import Journal
from tests.lab import faults, machines
from tests.lab.fleet import Fleet
from tests.lab.sshd import Sshd
from tests.lab.subject import gate


def prepare(fleet, count, records):
    root = machines.gpu_node(fleet.folder / "large", gpus=8).root
    os.environ["GATE_ROOT"] = str(root)
    fleet.nodes = [f"n{number}" for number in range(1, count + 1)]
    fleet.learned = gate("init", "--nodes", f"n[1-{count}]").out
    fleet.configure("deadline = 600")
    fleet.setup = fleet.setup._replace(root=str(root))
    fleet.hook("prolog", "n1")
    faults.bump(root, "0000:14:00.0", "port_xmit_data", 10**9)
    fleet.hook("epilog", "n1")
    journal = Journal(str(fleet.state("n1")))
    (record,) = journal.records()
    for number in range(1, records):
        journal.write({**record, "time": record["time"] - number, "job": str(number)}, records, 90)
    for node in fleet.nodes[1:]:
        shutil.copytree(journal.folder, fleet.state(node) / "journal", copy_function=os.link)


def main(count=16, records=1000):
    with tempfile.TemporaryDirectory() as folder, Sshd(Path(folder, "sshd")) as sshd:
        fleet = Fleet(folder, sshd, pytest.MonkeyPatch(), 1)
        prepare(fleet, count, records)
        for what in (f"{records} new records", "nothing new"):
            started = time.process_time()
            assert fleet.fetch() == {}
            print(f"{what}: {(time.process_time() - started) / count * 1000:.1f} ms a node")
        assert fleet.rows("SELECT count(*) FROM records") == [(count * records,)]
        print(
            f"database: {(fleet.state('head') / 'fleet.db').stat().st_size / count / records:.0f} bytes a record"
        )
        print(f"memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
