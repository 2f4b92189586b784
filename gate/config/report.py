"""The config's [report] table."""

from __future__ import annotations

from gate.config.values import table

REPORT = table({})
