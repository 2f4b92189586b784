"""From an Xid 79 on an idle node to its next job, on real Slurm: python -m tests.bench.remedy, as root.

The health check, the timer and the remedies are the shipped ones. A stand-in reboot takes 5 minutes, and the stand-in
tools take the duration that they are asked for, and a second more. The Xid comes at the worst moment, just after a
health check. Exits 1 beyond the limit.
"""

import re
import sys
import threading
import time
from functools import partial

from tests.lab import faults, standins
from tests.lab.machines import gpu_node
from tests.lab.rebooting import PROJECT, SHIPPED_REMEDIES, RemediedCluster, attempts
from tests.lab.slurm import USER, wait_for

LIMIT, REBOOT = 900, 300
NODE = "n1"
UNIT = PROJECT / "packaging/systemd/slurm-gate-sweep-drained"


def shipped(path, key):
    return re.search(rf"^{key}=(.*)", path.read_text(), re.M)[1]


def timer(lab, stop):
    """As systemd would: at each full minute, unless the last run is still going."""
    assert shipped(UNIT.with_suffix(".timer"), "OnCalendar") == "minutely"
    flags = re.search(" sh gate-sweep (.*)", UNIT.with_suffix(".service").read_text())[1].split()
    while not stop.wait(60 - time.time() % 60):
        with lab.sweeping(*flags) as sweep:
            sweep.communicate()


def health_checks(lab):
    return sum(event.node == NODE for event in lab.events("healthcheck"))


def stages(lab):
    """Yields the name of each stage as it ends."""
    until = partial(wait_for, timeout=2 * LIMIT)
    until(lambda: NODE in lab.drained(), "the drain")
    job = lab.submit("echo started", f"--nodelist={NODE}", user=USER)
    yield "drained by the health check"
    until(lambda: lab.asked_to_reboot(NODE), "the reboot")
    lab.go_down(NODE)
    yield "tested, and RebootProgram run"
    time.sleep(REBOOT)
    lab.record_nvml(NODE)
    lab.boot(NODE)
    yield "booted"
    until(lambda: lab.query("SELECT 1 FROM attempts WHERE result = 'done'"), "a sweep")
    yield "found back by a sweep"
    until(lambda: lab.query("SELECT 1 FROM outcomes WHERE result = 'resumed'"), "the resume")
    yield "proven and resumed"
    until(lambda: lab.output(job), "the job")
    yield "the next job runs"


def main():
    conf = PROJECT / "slurm/slurm.conf"
    interval, cycle = int(shipped(conf, "HealthCheckInterval")), shipped(conf, "HealthCheckNodeState")
    machine, stop = partial(gpu_node, gpus=8), threading.Event()
    lines = [f"HealthCheckNodeState={cycle}"]
    with RemediedCluster(2, conf=lines, machine=machine, health_interval=interval) as lab:
        lab.configure(SHIPPED_REMEDIES)
        lab.install(*standins.PATHS)
        for node in lab.nodes:
            lab.behave(node, cuda=True, overhead=1)
            lab.record_nvml(node)
        ticking = threading.Thread(target=timer, args=(lab, stop))
        ticking.start()
        try:
            wait_for(lambda: health_checks(lab), "the health check that slurmd starts with", 2 * interval)
            faults.xid(lab.tree(NODE), lab.gpus[0], 79, "GPU has fallen off the bus.")
            lab.record_nvml(NODE, lost=True)
            began = time.monotonic()
            for stage in stages(lab):
                seconds = time.monotonic() - began
                print(f"{seconds:4.0f} s  {stage}", flush=True)
        finally:
            stop.set()
            ticking.join()
        print(f"steps: {attempts(lab, NODE)}; {lab.query('SELECT count(*) AS n FROM sweeps')[0]['n']} sweeps")
    return int(seconds > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
