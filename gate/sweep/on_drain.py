"""Tells the site's on_drain program of a drain by the patrol, in the form of a hook's record."""

from __future__ import annotations

import time

from gate.inspection import grade
from gate.model.finding import Finding
from gate.model.reason import Reason, encode
from gate.model.record import Record
from gate.model.settings import Settings


def drain_record(node: str, settings: Settings, boot: str | None, finding: Finding, reason: Reason) -> Record:
    now, graded = time.time(), grade([finding], settings)[0][0]
    return {
        "id": reason.fields["id"],
        "node": node,
        "time": now,
        "hook": "sweep",
        "job": None,
        "restart": None,
        "boot": boot,
        "profile": settings.profile.name if settings.profile else None,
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
