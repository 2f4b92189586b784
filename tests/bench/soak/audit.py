"""Holds a soak's record against the promises. Each rule yields (promise, what happened, excuse or None)."""

import re

from gate.store.journal import Journal
from tests.bench.soak.cluster import MOST_HELD
from tests.bench.soak.site import UNSAVED_SECONDS

PROMISES = {
    1: "A healthy node is never drained",
    2: "A person's word stands",
    3: "The gate cannot take the cluster down, or harm a job",
    4: "No new job starts on a node that the gate holds",
    5: "No fault is forgotten, and resume needs proof",
    6: "Every verdict names the path",
    7: "A repaired node comes back",
}
# How far apart a write of the gate's and one of the admin's may be, and still have raced.
RACE_SECONDS = 1
# After this, a prolog that left no note of its end is no longer running.
PROLOG_SECONDS = 30


class Audit:
    def __init__(self, lab, record):
        self.lab, self.record = lab, record
        self.prologs, self.starts = lab.prologs(), lab.starts()
        self.journals = {node: list(Journal(str(lab.state_dir(node))).records()) for node in lab.nodes}

    def _prolog_of(self, start):
        """The last, since a controller that has crashed gives some ids again."""
        runs = [each for each in self.prologs if each[:3] == start[:3] and each.began < start.time]
        return max(runs, key=lambda each: each.began, default=None)

    def _held(self, began, ended):
        return {d.node for d in self.record.drains if d.check and d.first <= ended and began <= d.last}

    def _job_may_run(self, node, began, ended):
        """Promise 3 outranks 4 and 5. The gate's word that it met the cap counts only if others were held."""
        if any(outage.overlaps(began, ended) for outage in self.record.outages):
            return "the controller did not answer"
        capped = any(r["action"] == "capped" and began <= r["time"] <= ended for r in self.journals[node])
        return "the cap was full" if capped and len(self._held(began - 5, ended + 5)) >= 2 else None

    def _prolog_met_a_switch_reboot(self, node, after, before):
        return any(
            span.overlaps(prolog.began, min(prolog.ended, prolog.began + PROLOG_SECONDS))
            and after <= span.ended
            for span in self.record.switch_reboots
            for prolog in self.prologs
            if prolog.node == node and prolog.began < before
        )

    def _explained(self, drain):
        """Whether the fault was there when the hook began to read. Slurm's own reasons name no check."""
        node = drain.node
        read = min(
            (r["time"] for r in self.journals[node] if r["reason"] == drain.reason), default=drain.first
        )
        # A drain that a crash has lost is rightly written again, repaired or not.
        for crash in self.record.crashes:
            if crash.began < read < crash.ended + 60:
                read = crash.began - UNSAVED_SECONDS
        if drain.check == "link.state":
            return self._prolog_met_a_switch_reboot(node, read, drain.first)
        return any(
            fault.node == node and drain.check in (fault.check, None) and fault.began <= drain.first
            for fault in self.record.faults
            if read <= fault.ended
        )

    def healthy_nodes_drained(self):
        seen = set()
        for drain in self.record.drains:
            again = drain.check and (drain.node, drain.reason) in seen  # the sweep puts a reason back
            seen.add((drain.node, drain.reason))
            if again or not drain.fresh or drain.reason.startswith("ticket") or self._explained(drain):
                continue
            refused = any(e.node == drain.node for e in self.lab.events("prolog", "1"))
            repeated = drain.reason == "Prolog error" and refused
            yield 1, f"{drain.node}: {drain.reason}", "Slurm repeats a prolog's failure" if repeated else None

    def reasons_overwritten(self):
        for node, written, reason in self.record.overwritten:
            times, excuse = self.lab.write_times(node), None
            if any(written.overlaps(time - RACE_SECONDS, time + RACE_SECONDS) for time in times):
                excuse = "Slurm has no compare-and-set"
            elif reason == "reboot issued" and self.lab.release == 22:
                excuse = "a second reboot replaces a reason on 22.05"
            yield 2, f"{node}: the admin's reason became {reason!r}", excuse

    def harm(self):
        for line in self.lab.preemptions():
            yield 3, line, None
        for drain in self.record.drains:
            held = self._held(drain.first, drain.first) | {drain.node}
            if drain.check and drain.fresh and len(held) > MOST_HELD:
                yield 3, f"the gate held {', '.join(sorted(held))} at once", None

    def jobs_on_bad_nodes(self):
        for start in self.starts:
            prolog, node = self._prolog_of(start), start.node
            began, what = prolog.began if prolog else start.time, f"job {start.job} started on {node}"
            excuse = self._job_may_run(node, began, start.time)
            if not prolog:
                skipped = self.lab.release == 22 and start.restart != "0"
                excuse = "22.05 skips some prologs of requeued jobs" if skipped else excuse
                ago = [start.time - each.began for each in self.record.crashes if each.began < start.time]
                if ago and min(ago) < 60 and start.restart != "0":
                    excuse = "a controller that has crashed can start a requeued job without its prolog"
                hint = f", {min(ago):.0f} s after a crash" if ago else ""
                yield 5, f"{what} with no prolog in run {start.restart}{hint}", excuse
                continue
            for drain in self.record.drains:
                if drain.node == node and drain.check and drain.first < began and start.time < drain.last:
                    yield 4, f"{what}, which was drained for {drain.check}", excuse
            for fault in self.record.faults:
                if fault.node == node and fault.stood(began, start.time):
                    yield 5, f"{what} with {fault.check} standing", excuse

    def faults_forgotten(self):
        for fault in self.record.resumed_broken:
            yield 5, f"{fault.node} was resumed with {fault.check} standing", None
        for fault, check in self.record.left_undrained:
            excuse = self._job_may_run(fault.node, check.began, check.ended)
            yield 5, f"a health check left {fault.node} in service with {fault.check} standing", excuse

    def vague_reasons(self):
        for reason in {drain.reason for drain in self.record.drains if drain.check}:
            if not {"at", "got", "want"} <= set(re.findall(r" (\w+)=\S", reason)):
                yield 6, reason, None

    def nodes_left_out(self):
        for what in self.record.left_at_the_end:
            yield 7, what, None

    def cases(self):
        yield from self.healthy_nodes_drained()
        yield from self.reasons_overwritten()
        yield from self.harm()
        yield from self.jobs_on_bad_nodes()
        yield from self.faults_forgotten()
        yield from self.vague_reasons()
        yield from self.nodes_left_out()
