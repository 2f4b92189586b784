"""Between and during jobs: the prolog's checks, and those that are too slow for it."""

from __future__ import annotations

from gate.hooks import runner
from gate.hooks.visit import Visit
from gate.model.ledger import Ledger
from gate.model.window import between, snapshot
from gate.policy.flaps import date_losses
from gate.policy.memory import in_grace
from gate.store.journal import Journal
from gate.store.snapshots import Snapshots
from gate.typed import Any


def _judge(visit: Visit, starts: list[dict[str, Any]], ledger: Ledger) -> None:
    facts = visit.inspection.facts
    visit.give_grace(ledger, in_grace)
    # In a window across a drain, a lost link may be the admin changing the cable.
    running = [s for s in starts if s["boot"] == facts.boot and s.get("drained_at", 0) == ledger.drained_at]
    if running and facts.boot:
        window = between(
            min(running, key=lambda start: (start["uptime"] or 0, start["time"])), snapshot(facts)
        )
        date_losses(ledger, window, facts, visit.inspection.profile, visit.settings)


def healthcheck(visit: Visit) -> bool:
    snapshots = Snapshots(visit.setup.state_dir)
    starts = snapshots.of_running_jobs()
    visit.look(counters=bool(starts) or visit.settings.textfile_dir is not None, health=True)
    visit.remember(lambda ledger: _judge(visit, starts, ledger))
    runner.conclude(visit)
    snapshots.clean(visit.inspection.facts.boot, visit.clock_lead)
    Journal(visit.setup.state_dir).prune(visit.settings.journal_records, visit.journal_days)
    return False
