"""After each job: record and judge what the counters did during it, and check the data path again."""

from __future__ import annotations

from gate.checks.window import check_aer, check_idle_rails, check_port_counters
from gate.hooks import runner
from gate.hooks.visit import Visit
from gate.model.ledger import EVENT, Ledger
from gate.model.window import Window, between, describe, no_window, snapshot
from gate.policy.flaps import count_flaps
from gate.policy.memory import link_in_grace, note_new_job
from gate.store.snapshots import Snapshots
from gate.typed import Any


def _judge(visit: Visit, window: Window, start: dict[str, Any], ledger: Ledger) -> None:
    facts, profile, settings = visit.inspection.facts, visit.inspection.profile, visit.settings
    during = (
        [event for event in facts.log.events if event.sequence > start["sequence"]]
        if facts.log and start["sequence"] is not None
        else []
    )
    gpus = visit.job and visit.job.gpus
    whole_node = not start["shared"] and (not gpus or gpus >= len(profile.gpus))
    multi_node = bool(start.get("multi_node") or (visit.job and visit.job.multi_node))
    visit.give_grace(ledger, link_in_grace)
    visit.across_drain = start.get("drained_at", 0) != ledger.drained_at
    visit.add(EVENT, check_port_counters(window, facts, profile, settings))
    visit.add(EVENT, check_aer(window, during, facts, profile, settings))
    visit.add(
        EVENT, count_flaps(ledger, window, facts, profile, settings, visit.across_drain, start["shared"])
    )
    if whole_node and multi_node:
        visit.add(EVENT, check_idle_rails(window, facts, profile, settings))
    wrapped = bool(facts.log and start["sequence"] is not None and facts.log.first > start["sequence"] + 1)
    visit.window = describe(window, facts, profile, during)
    visit.window.update(
        shared=start["shared"], multi_node=multi_node, whole_node=whole_node, log_wrapped=wrapped
    )


def epilog(visit: Visit) -> bool:
    start = Snapshots(visit.setup.state_dir).take(visit.job) if visit.job else None
    visit.look(counters=start is not None, log_after=start["sequence"] if start else None)
    facts = visit.inspection.facts
    if start and visit.job:
        visit.job = visit.job._replace(restart=start["restart"])
    if start and facts.boot and start["boot"] == facts.boot:
        window = between(start, snapshot(facts))
        visit.remember(lambda ledger: _judge(visit, window, start, ledger))
        return runner.conclude(visit)
    if visit.job and visit.inspection.profile.devices:
        visit.window = no_window(
            "no snapshot" if not start else "rebooted" if facts.boot and start["boot"] else "unreadable"
        )

    def judge(ledger: Ledger) -> None:
        visit.give_grace(ledger, link_in_grace)
        if not start:  # another prolog may have failed before ours
            note_new_job(ledger, visit.time)

    visit.remember(judge)
    return runner.conclude(visit)
