"""The config's [sweep] table."""

from __future__ import annotations

from gate.config.values import table

SWEEP = table({})
