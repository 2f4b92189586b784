"""Between and during jobs: the prolog's checks, and those that are too slow for it."""

from __future__ import annotations

from gate.hooks import runner
from gate.hooks.visit import Visit
from gate.model.finding import DRAINING
from gate.model.ledger import HEALTH, PATH, Ledger
from gate.policy.memory import in_grace
from gate.store.journal import Journal
from gate.store.snapshots import Snapshots


def _give_grace(visit: Visit, ledger: Ledger) -> None:
    uptime, grace = visit.inspection.facts.uptime, visit.settings.link_grace
    for origin in visit.found.keys() & {PATH, HEALTH}:
        visit.found[origin] = [
            finding._replace(severity="warn")
            if finding.severity in DRAINING and in_grace(ledger, finding, uptime, visit.time, grace)
            else finding
            for finding in visit.found[origin]
        ]


def healthcheck(visit: Visit) -> bool:
    settings = visit.settings
    visit.look(counters=settings.textfile_dir is not None, health=True)
    visit.remember(lambda ledger: _give_grace(visit, ledger))
    runner.conclude(visit)
    Snapshots(visit.setup.state_dir).clean(visit.inspection.facts.boot)
    Journal(visit.setup.state_dir).prune(settings.journal_records, settings.journal_days)
    return False
