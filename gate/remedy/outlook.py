"""Where a drained node's remedy stands, from Slurm and the database. It reads, and changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gate.config.cluster import Config
from gate.model.cluster import NodeState, Reservation
from gate.model.finding import Finding
from gate.model.nodeset import unfold
from gate.model.reason import Reason
from gate.model.remedy import REBOOT, Attempt
from gate.model.sweep import AttemptJson, RemedyJson
from gate.model.text import iso_time, name_order
from gate.policy import markers, remedy
from gate.policy.ownership import is_rebooting, our_reason, shows_a_reboot
from gate.policy.remedy import Next, Situation
from gate.store.fleet import Database, attempts, holds, nodes, outages


class Outlook(NamedTuple):
    tried: list[Attempt]  # in its present drain
    next: Next | None
    # A test is worth its while at once: a step is ready, or no test has failed since the last, or the node is booting.
    urgent: bool
    goes_on: bool = False  # the sweep will take the next step without a person's doing

    @property
    def rebooted(self) -> bool:
        return any((each.step, each.result) == (REBOOT, "done") for each in self.tried)

    def as_json(self, node: str) -> RemedyJson:
        tried = [
            AttemptJson(
                time=iso_time(each.time), check=each.check, step=each.step, result=each.result, text=each.text
            )
            for each in self.tried
        ]
        return {"node": node, "tried": tried, "next": self._next_words()}

    def _next_words(self) -> str | None:
        if not self.next:
            return None
        check, step, waits, _ = self.next
        when = "before each test" if step.repeats else "if the fault stays"
        return f"{step.words} for {check}, {when}" + (f"; not now, since {waits}" if waits else "")


class FleetRemedies:
    """Where the remedies of the fleet's nodes stand at one moment."""

    def __init__(
        self, config: Config, states: Mapping[str, NodeState], reservations: list[Reservation], now: float
    ) -> None:
        self.config, self.rules, self.states, self.now = config, config.sweep_settings, states, now
        pauses = (pause for pause in markers.pauses(reservations) if pause.until > now)
        self._paused = {node: pause.until for pause in pauses for node in unfold(pause.nodes)}
        self._rebooting = {node for node, each in states.items() if is_rebooting(each) and our_reason(each)}

    def _barred(self, database: Database, state: NodeState, reason: Reason) -> str | None:
        if not self.config.settings_for(state.name).enforcing:
            return "it is in observe mode"
        if until := self._paused.get(state.name):
            return f"it is paused until {iso_time(until)}"
        for link in outages.down_links(database, state.name):
            outage = outages.behind_last_loss(database, *link)
            if outage and self.now - (outage.ended or self.now) <= self.config.defaults.link_grace:
                return f"it has lost rail {link.rail} in an outage of switch {outage.name}"
        return "it is held" if holds.why_held(database, state, reason, self.rules, self.now) else None

    def situation(self, database: Database, state: NodeState, reason: Reason) -> Situation:
        stored = {each.node for each in attempts.under_way(database) if each.step == REBOOT}
        return Situation(
            self.rules,
            reason.id,
            self.now,
            attempts.of_node(database, state.name),
            self._barred(database, state, reason),
            shows_a_reboot(state),
            len((self._rebooting | stored) - {state.name}),
            self.config.defaults.link_grace,
        )

    def _reported(self, database: Database, node: str, reason: Reason) -> list[Finding]:
        """The faults that are known before a test."""
        last, said = nodes.last_fetch(database, node), nodes.status(database, node, self.now)
        listed = (
            [Finding.from_json(each["finding"]) for each in last.status.get("faults", ())]
            if last and said
            else []
        )
        first = [] if reason.is_repeat else [reason.finding()]
        return [*first, *listed, *(said.failing if said else ())]

    def outlook(self, database: Database, state: NodeState, reason: Reason) -> Outlook:
        if not self.rules.remedies:
            return Outlook([], None, False)
        situation = self.situation(database, state, reason)
        tried, failed = situation.tried, attempts.last_failed_test(database, state.name, situation.drain)
        findings = failed.findings if failed else self._reported(database, state.name, reason)
        step = remedy.next_step(findings, situation._replace(without_job=bool(failed and failed.broke_down)))
        ready = bool(step and not step.waits) or situation.booting
        ended = [each.ended or 0 for each in tried if each.step == REBOOT]
        untested = bool(ended and failed and failed.time < max(ended) <= self.now)
        if not step and (repeating := remedy.repeating_steps(findings, self.rules)):
            step = remedy.next_repeat(repeating[0], situation)
        return Outlook(tried, step, ready or untested, not situation.barred)

    def remedies(self, database: Database, named: Collection[str] = ()) -> list[RemedyJson]:
        """Of the gate's drains, all or those of the named nodes, the ones with a step behind or before them."""
        ours = (
            (state, our_reason(state)) for node, state in self.states.items() if not named or node in named
        )
        rows = (self.outlook(database, state, reason).as_json(state.name) for state, reason in ours if reason)
        return sorted(
            (row for row in rows if row["tried"] or row["next"]), key=lambda row: name_order(row["node"])
        )
