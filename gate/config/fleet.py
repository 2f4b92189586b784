"""The config's [fleet] table: the database, and how evidence is fetched into it."""

from __future__ import annotations

from gate.config.values import absolute_path, table

FLEET = table({"database": absolute_path})
