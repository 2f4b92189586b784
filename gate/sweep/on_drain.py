"""Tells the site's on_drain program of a drain by the patrol, in the form of a hook's record."""

from __future__ import annotations

import json
import time
from typing import Any

from gate.model.finding import Finding
from gate.model.reason import Reason, encode
from gate.model.settings import Settings
from gate.node.programs import run, site_environment

_SECONDS = 10


def drain_record(
    node: str, settings: Settings, boot: str | None, finding: Finding, reason: Reason
) -> dict[str, Any]:
    now, graded = time.time(), finding._replace(severity=settings.level(finding.check))
    return {
        "id": reason.fields["id"],
        "node": node,
        "time": now,
        "hook": "sweep",
        "job": None,
        "restart": None,
        "boot": boot,
        "profile": settings.profile and settings.profile.name,
        "mode": "enforce",
        "verdict": "fail",
        "action": "drained",
        "why": None,
        "reason": encode(reason),
        "first_seen": now,
        "findings": [graded.as_json()],
        "unknown": [],
        "window": None,
        "log_sequence": None,
    }


def tell_site(settings: Settings, record: dict[str, Any]) -> str | None:
    """Returns what went wrong, if anything did."""
    node = record["node"]
    result = run(settings.on_drain, _SECONDS, site_environment(node), json.dumps({"schema": 1, **record}))
    if result.status == 0:
        return None
    return f"on_drain failed for {node}: {result.errors.strip()[-200:] or f'exit status {result.status}'}"
