"""An unprivileged user who keeps the queue full, and what became of that user's jobs."""

import pwd
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.lab.slurm import USER, wait_for

SCRIPT = "echo $SLURM_JOB_ID $SLURMD_NODENAME >>starts; sleep 4"
WHOLE_NODE = ("--gres=gpu:8,nic:8", "--cpus-per-task=4", "--mem-per-cpu=2000", "--time=5")
WAITING = 2
# To squeue and scancel of 26.05, the name "nobody" means uid 99.
UID = pwd.getpwnam(USER).pw_uid


class Workload:
    def __init__(self, lab):
        self.lab, self.jobs = lab, []
        self._starts = lab.work / "starts"
        self._starts.touch()
        self._starts.chmod(0o666)

    def submit(self, script=SCRIPT, *options):
        self.jobs.append(self.lab.submit(script, *WHOLE_NODE, *options, user=USER))
        return self.jobs[-1]

    def _queue(self):
        return self.lab.run("squeue", "-h", "-u", UID, "-o%T").stdout.split()

    def _feed(self, stop):
        while not stop.wait(0.5):
            for _ in range(WAITING - self._queue().count("PENDING")):
                self.submit()

    @contextmanager
    def busy(self):
        """Jobs wait for every node as long as the block lasts. At its end the queue runs empty."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            feeder = pool.submit(self._feed, stop)
            try:
                wait_for(lambda: all(map(self.starts_on, self.lab.nodes)), "a job on every node")
                yield
            finally:
                stop.set()
                feeder.result()
        wait_for(lambda: not self._queue(), "the queue to empty")

    def _runs(self):
        return [line.split() for line in self._starts.read_text().splitlines()]

    def starts_on(self, node):
        return sum(where == node for _, where in self._runs())

    def harm(self):
        """A line for each job that did not start once, run undisturbed and complete."""
        starts, found = Counter(job for job, _ in self._runs()), self.lab.preemptions()
        listing = self.lab.run("scontrol", "--oneliner", "show", "job").stdout.splitlines()
        rows = (dict(word.split("=", 1) for word in line.split() if "=" in word) for line in listing)
        known = {row["JobId"]: row for row in rows}
        for job in self.jobs:
            state, suspended = known[job]["JobState"], known[job]["SuspendTime"]
            if (state, starts[job], suspended) != ("COMPLETED", 1, "None"):
                found.append(f"job {job} is {state} after {starts[job]} starts, SuspendTime={suspended}")
        return found
