"""The config's [report] table."""

from __future__ import annotations

from typing import Any, TypedDict

from voluptuous import Optional

from gate.config.values import number, seconds, table

# For each second of a job.
_CONGESTION = {"wait_ticks": 1_000_000, "notices": 1000, "discards": 1}
REPORT_KEYS: dict[Any, Any] = {
    Optional("refresh_deadline", default=5): seconds(1, 3600),
    Optional("recent_days", default=7): number(0.001, 36500),
    Optional("trend_days", default=30): number(1, 3650),
    Optional("trend_drop", default=0.05): number(0.001, 1),
    Optional("event_nodes", default=3): number(2, whole=True),
    Optional("event_window", default=900): seconds(1),
    Optional("patrol_days", default=14): number(0.001, 36500),
    Optional("sacct_deadline", default=60): seconds(1, 3600),
    Optional("congestion", default=dict): table(
        {Optional(kind, default=rate): number(0.001) for kind, rate in _CONGESTION.items()}
    ),
}
REPORT = table(REPORT_KEYS)


class ReportTable(TypedDict):
    refresh_deadline: float
    recent_days: float
    trend_days: float
    trend_drop: float
    event_nodes: int
    event_window: float
    patrol_days: float
    sacct_deadline: float
    congestion: dict[str, float]
