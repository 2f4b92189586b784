"""Under another root, facts that are not files come from a recording and never from this machine."""

from __future__ import annotations

import json

from gate.node.source import Source
from gate.typed import Any

RECORDED = "recorded"
_LIMIT = 1 << 20


def recorded(source: Source, name: str) -> dict[str, Any] | None:
    try:
        content = json.loads(source.data(f"{RECORDED}/{name}.json", _LIMIT) or b"")
    except ValueError:
        return None
    return content if isinstance(content, dict) else None
