"""A GPU that waits for peer traffic to end comes right by itself, unless it goes on waiting with no traffic left."""

from __future__ import annotations

from gate.model.facts import Facts
from gate.model.finding import Finding
from gate.model.health import P2P_WAIT_IDLE
from gate.model.ledger import Ledger
from gate.model.settings import Settings


def with_lasting(ledger: Ledger, findings: list[Finding], facts: Facts, settings: Settings) -> list[Finding]:
    """Gives such a warning its check's level once every reading for link_grace has shown it. Updates the ledger."""
    earlier, ledger.waiting_since = ledger.waiting_since, {}
    judged = []
    for finding in findings:
        if (finding.check, finding.observed) == ("gpu.recovery", P2P_WAIT_IDLE) and facts.uptime:
            key = f"{facts.boot} {finding.key}"
            since = ledger.waiting_since[key] = earlier.get(key, facts.uptime)
            level = settings.level(finding.check)
            if key in earlier and facts.uptime - since >= settings.link_grace and level != "off":
                finding = finding._replace(severity=level)
        judged.append(finding)
    return judged
