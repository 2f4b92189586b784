"""What the scenes can do to the cluster. Each act, and each look at Slurm, goes into the record."""

import subprocess
import time
from contextlib import ExitStack, contextmanager

from tests.bench.soak.cluster import MOST_HELD, script
from tests.bench.soak.record import STARTED_TWICE, Drain, Fault, Record, Span, without_suffixes
from tests.lab.slurm import USER, wait_for
from tests.lab.workload import UID

# slurmctld saves its state at most this often, with a margin for load.
UNSAVED_SECONDS = 15


class Site:
    def __init__(self, lab, chance):
        self.lab, self.chance, self.record = lab, chance, Record()
        self.states = lab.states()
        self.taken = set()  # nodes that a scene is breaking
        self.tickets = {}  # node: the admin's reason, and when it was written
        self.cleanup = ExitStack()
        self._drains = {}  # node: its present Drain
        self._held_for = {}  # node: a fault that stood while it was drained

    def in_service(self, node):
        return not {"drain", "down", "maintenance", "reserved"} & set(self.states[node].state.split("+"))

    def fenced(self, node):
        return any(
            name.startswith("gate-sweep-") and name.endswith(f"-{node}") for name in self.lab.reservations()
        )

    def fault_of(self, node):
        return next((f for f in self.record.faults if f.node == node and f.ended > time.time()), None)

    def spare_nodes(self, count):
        """Nodes to break, or none if that would reach the cap, which rightly lets jobs run."""
        free = [node for node in self.lab.nodes if self.in_service(node) and node not in self.taken]
        return self.chance.sample(free, count) if len(self.lab.nodes) - len(free) + count < MOST_HELD else []

    @contextmanager
    def broken(self, node, check, cause):
        """The fault stands until the block ends. `cause` makes it in a tree, and returns its repair."""
        began = time.time()
        repair = cause(self.lab.tree(node))
        fault = Fault(node, check, began, time.time())
        self.record.faults.append(fault)
        yield fault
        fault.mending = min(fault.mending, time.time())
        repair()
        fault.ended = time.time()

    def health_check(self, *nodes):
        began = time.time()
        self.lab.healthcheck(*nodes)
        self.look()
        for node in nodes:
            fault = self.fault_of(node)
            # The gate leaves a node alone that is rebooting, down or being tested.
            if fault and self.states[node].state in ("idle", "allocated", "mixed") and self._undrained(node):
                self.record.left_undrained.append((fault, Span(began, time.time())))

    def submit(self, *options, requeueable=True):
        options += ("--no-requeue",) * (not requeueable)
        return self.lab.submit(script(requeueable), "--exclusive", "--time=2", *options, user=USER)

    def srun(self, *options):
        argv = ["srun", "--exclusive", "--time=2", *options, "sh", "-c", script(requeueable=False)]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(argv, env=self.lab.env, cwd=self.lab.work, user=USER, **quiet)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)

    def queue(self, *options):
        return self.lab.run("squeue", "-h", "-u", UID, "-o%i", *options).stdout.split()

    def admin_drains(self, node, reason):
        began = time.time()
        self.lab.drain(node, reason)
        self.tickets[node] = (reason, Span(began, time.time()))

    def admin_resumes(self, node):
        if self.tickets.pop(node, None):
            self._undrain(node)

    def _undrain(self, node):
        """Slurm refuses that until a node has registered with a new controller."""
        undrain = ("scontrol", "update", f"nodename={node}", "state=undrain")
        wait_for(
            lambda: not self.lab.run(*undrain, check=False).returncode or not self.lab.node(node).drained,
            node,
        )

    def restart_controller(self, crash):
        outage = Span(time.time())
        (self.lab.kill_controller if crash else self.lab.stop_controller)()
        self.lab.start_controller()
        outage.ended = time.time()
        self.record.outages.append(outage)
        if crash:
            self.record.crashes.append(outage)
            self._held_for.clear()
            self._drains.clear()
            # It may have lost the end of these, and would keep their nodes until the time limit.
            self.lab.run("scancel", "-u", UID, "--state=running", "--name=queued", check=False)
            self._redo_unsaved(outage.began - UNSAVED_SECONDS)

    def _redo_unsaved(self, since):
        """A crash can lose the admin's last drains and resumes too, and the admin repeats them."""
        for node, reason in self.lab.drained().items():
            if reason.startswith("ticket") and node not in self.tickets:
                self._undrain(node)
        for node, (reason, written) in list(self.tickets.items()):
            if written.ended > since:
                self.admin_drains(node, reason)

    def _undrained(self, node):
        """Not merely for the moment in which a sweep starts its job."""
        return not self.fenced(node) and not self.lab.node(node).drained

    def _has_refused(self, node):
        return any(event.node == node for event in self.lab.events("prolog", "1"))

    def look(self):
        before = time.time()
        earlier, self.states = self.states, self.lab.states()
        for node, state in self.states.items():
            reason = without_suffixes(state.reason) if state.drained else None
            if reason == STARTED_TWICE and node not in self.tickets:
                self._lift_slurms_drain(node)
                continue
            if (
                reason
                and reason.startswith("ticket")
                and node not in self.tickets
                and self._has_refused(node)
            ):
                # Slurm 24.11 has kept the reason, and shows it for a repeated failure of a prolog.
                self.record.done["old reasons that the admin lifted again"] += 1
                self._undrain(node)
                continue
            self._note_drain(node, reason, before, fresh=not earlier[node].drained)
            self._note_resume(node, state)
            if node in self.tickets and reason != self.tickets[node][0]:
                self.record.overwritten.append((node, self.tickets.pop(node)[1], reason or "no drain"))

    def _lift_slurms_drain(self, node):
        if not self.fault_of(node):
            self.lab.run("scontrol", "update", f"nodename={node}", "state=undrain", check=False)
            self.record.done[f"drains for {STARTED_TWICE} that the admin lifted"] += 1

    def _note_drain(self, node, reason, before, fresh):
        if reason is None:
            self._drains.pop(node, None)
        elif node in self._drains and self._drains[node].reason == reason:
            self._drains[node].last = before
        else:
            self._drains[node] = Drain(node, reason, time.time(), before, fresh)
            self.record.drains.append(self._drains[node])

    def _note_resume(self, node, state):
        fault = self.fault_of(node)
        if state.drained:
            self._held_for[node] = fault
        elif fault and self._held_for.get(node) is fault and self.in_service(node) and self._undrained(node):
            self.record.resumed_broken.append(self._held_for.pop(node))
