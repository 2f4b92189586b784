"""The config's [report] table."""

from __future__ import annotations

from voluptuous import Optional

from gate.config.values import number, seconds, table

REPORT = table(
    {
        Optional("event_nodes", default=3): number(2, whole=True),
        Optional("event_window", default=900): seconds(1),
    }
)
