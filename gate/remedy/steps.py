"""Takes the steps for one drained node: commands and resets in the sweep's job, and a reboot after it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from functools import partial

from gate.config.cluster import Config
from gate.model.catalogue import needs_reset
from gate.model.cluster import NodeState
from gate.model.errors import GateError
from gate.model.finding import Finding
from gate.model.reason import Reason
from gate.model.remedy import COMMAND, PERSON, REBOOT, RESET, Attempt, AttemptResult, steps_of
from gate.policy import proof, remedy
from gate.policy.ownership import hands_off, our_reason
from gate.policy.proof import Case
from gate.policy.remedy import Next, Situation
from gate.probes.host import Run
from gate.remedy import reboot
from gate.remedy.outlook import FleetRemedies
from gate.store.fleet import Database, attempts
from gate.store.fleet.attempts import FailedTest
from gate.testbed.availability import reservation_of
from gate.testbed.protocol import Lease, Testbed

# An agent gives its tools no input, and it may be of an older release.
_WITH_INPUT = ("/bin/sh", "-c", 'printf "%s\\n" "$GATE_FAULT" | "$@"', "sh")


class Remedy:
    """The remedy of one drain of ours, during one sweep."""

    def __init__(self, testbed: Testbed, config: Config, node: str, reason: Reason, by_hand: bool) -> None:
        self.testbed, self.config, self.rules = testbed, config, testbed.rules
        self.node, self.reason, self.drain, self.by_hand = node, reason, reason.id, by_hand
        self.remarks: list[str] = []
        self.reset: set[str] = set()  # the occurrences of the faults whose GPUs have been reset

    def _begin(
        self, choose: Callable[[Situation], Next | None], kinds: Sequence[str]
    ) -> tuple[Next, Attempt] | None:
        """Chooses a step by what Slurm shows now, and stores it, if it is of these kinds and may be taken."""
        reservations, states = self.testbed.reservations(), self.testbed.nodes()
        state, fleet = states.get(self.node), FleetRemedies(self.config, states, reservations, time.time())
        if not state or not self._still_ours(state):
            return None
        reserved = reservation_of(reservations, fleet.now + self.rules.job_time).get(self.node)
        with self.testbed.history.database() as database:
            attempts.take_turn(database)
            situation = fleet.situation(database, state, self.reason)._replace(by_hand=self.by_hand)
            chosen = choose(situation)
            if not chosen or chosen.step.kind not in kinds:
                return None
            if chosen.step.kind == REBOOT and (reserved or state.base != "idle"):
                chosen = chosen._replace(
                    waits=f"it is in reservation {reserved}" if reserved else "it has a job"
                )
            if chosen.waits:
                self.remarks.append(f"{chosen.step.words} comes next, but {chosen.waits}")
                return None
            return chosen, attempts.add(database, chosen.attempt(self.node, situation))

    def _still_ours(self, state: NodeState) -> bool:
        reason = our_reason(state)
        return bool(reason and reason.id == self.drain and not hands_off(state))

    def _input(self, chosen: Next, findings: Sequence[Finding], gpus: list[str]) -> str:
        own = sorted(
            {each.key: each for each in findings}.values(), key=lambda each: each.check != chosen.check
        )
        faults = [each.as_json() for each in own]
        where = {"node": self.node, "drain": self.drain, "step": chosen.step.kind}
        return json.dumps({"schema": 1, **where, **faults[0], "faults": faults, "gpus": gpus})

    def _run(
        self, lease: Lease, case: Case, findings: Sequence[Finding], chosen: Next, attempt: Attempt
    ) -> None:
        step, remedies = chosen.step, self.rules.remedies
        own = [each for each in findings if step in steps_of(remedies.get(each.check, ()))]
        gpus = remedy.gpus_to_reset(own, case.passive.profile)
        argv = [*self.rules.reset_command, "-i", ",".join(gpus)] if step.kind == RESET else step.command
        self.testbed.tell(f"{self.node}: running {argv[0]}")
        env = {"GATE_FAULT": self._input(chosen, findings, gpus)}
        try:
            end = Run(lease.agent, [*_WITH_INPUT, *argv], self.rules.remedy_time, env).wait()
        except GateError as error:
            reboot.finish(self.testbed, attempt, "failed", f"the remedy {' '.join(argv)} broke off: {error}")
            raise
        last_words = "no end in time" if end.timed_out else end.last_line
        failure = f"failed with exit status {end.exit_status}: {last_words}" if end.exit_status else "ran"
        self.remarks.append(f"the remedy {' '.join(argv)} {failure}")
        faults = [] if end.exit_status else proof.open_faults(case)
        with self.testbed.history.database() as database:
            result: AttemptResult = "failed" if end.exit_status else "done"
            attempts.finish(database, attempt, result, self.remarks[-1], time.time())
            if step.kind == RESET:
                covered = (fault for fault in faults if not remedy.beyond_a_reset(fault.finding))
                self.reset |= {fault.occurrence for fault in covered if fault.finding.device in gpus}
                attempts.note_reset(database, self.node, self.testbed.history.id, self.drain, self.reset)
            elif step.repeats and any(needs_reset(each.check) for each in own):
                self.reset |= {fault.occurrence for fault in faults}  # the site has named it as the cure

    def _not_evident(self, database: Database, case: Case) -> list[Finding]:
        """The faults that need a step though no check shows them: past events, then what a test has shown."""
        tried = [each for each in attempts.of_node(database, self.node) if each.drain == self.drain]
        failed = attempts.last_failed_test(database, self.node, self.drain)
        last = (tried[-1].ended or tried[-1].time) if tried else 0
        if failed and failed.time >= last and not (failed.evident or failed.broke_down):
            return failed.findings
        return [] if tried else remedy.past_events(case)

    def before_test(self, lease: Lease, current: Callable[[], Case]) -> bool:
        """Runs commands and resets for as long as a fault is evident. Returns whether any has run."""

        def case() -> Case:
            return current()._replace(reset={*current().reset, *self.reset})

        def take(findings: Sequence[Finding], choose: Callable[[Situation], Next | None]) -> bool:
            if begun := self._begin(choose, (COMMAND, RESET)):
                self._run(lease, case(), findings, *begun)
            return bool(begun)

        with self.testbed.history.database() as database:
            self.reset = attempts.reset_faults(database, self.node, self.drain)
            events = self._not_evident(database, case())
        every = [*(fault.finding for fault in proof.open_faults(case())), *case().passive.failing]
        ran = False
        for each in remedy.repeating_steps(every, self.rules):
            ran |= take(every, partial(remedy.next_repeat, each))
        if ran:
            lease.examine()
        while (due := [*remedy.evident(case()), *events]) and take(due, partial(remedy.next_step, due)):
            ran, events = True, []
            lease.examine()
        return ran

    def has_reset_or_rebooted(self) -> bool:
        with self.testbed.history.database() as database:
            tried = attempts.of_node(database, self.node)
        return any(
            each.drain == self.drain and each.step in (RESET, REBOOT) and each.result == "done"
            for each in tried
        )

    def after_failure(self, case: Case | None) -> str | None:
        """Reboots the node or hands it to a person, once the sweep has given it back. Returns that in words.

        There is no case if the sweep's job broke down.
        """
        history, self.remarks = self.testbed.history, []
        of_reason = [] if self.reason.is_repeat else [self.reason.finding()]
        findings = remedy.after_failed_test(case) if case else of_reason
        test = FailedTest(time.time(), findings, bool(case and remedy.evident(case)), not case)
        with history.database() as database:
            attempts.note_failed_test(database, self.node, history.id, self.drain, test)

        def choose(situation: Situation) -> Next | None:
            return remedy.next_step(findings, situation._replace(without_job=test.broke_down))

        with reboot.locked(self.testbed, self.node) as ours:
            if not (begun := self._begin(choose, (REBOOT, PERSON)) if ours else None):
                return next(iter(self.remarks), None)
            chosen, attempt = begun
            return reboot.request(self.testbed, attempt) if chosen.step.kind == REBOOT else attempt.text
