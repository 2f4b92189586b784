"""What a node keeps of each of the site's checks: its last result, and the processes of it that would not die."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from gate import files
from gate.model.finding import Finding, Unknown
from gate.model.record import SiteCheck


class SiteState:
    """It holds for one boot. A file that cannot be read or written only makes a check run again."""

    def __init__(self, state_dir: str, boot: str | None) -> None:
        self.folder, self.boot = os.path.join(state_dir, "site-checks"), boot

    def _read(self, name: str) -> dict[str, object]:
        stored = files.read_json(os.path.join(self.folder, name)) or {}
        return stored if stored.get("boot") == self.boot else {}

    def _write(self, name: str, **content: object) -> None:
        with suppress(OSError):
            files.write_json(os.path.join(self.folder, name), {"version": 1, "boot": self.boot, **content})

    def last(self, check: SiteCheck) -> tuple[float, list[Finding | Unknown]] | None:
        """The uptime at its last run and what that gave, unless the config has since changed the check."""
        stored = self._read(f"{check['name']}.json")
        uptime, findings, unknown = (stored.get(key) for key in ("uptime", "findings", "unknown"))
        if stored.get("check") == check and isinstance(findings, list) and isinstance(unknown, list):
            with suppress(TypeError, ValueError):
                return float(str(uptime)), [
                    *map(Finding.from_json, findings),
                    *(Unknown(*u) for u in unknown),
                ]
        return None

    def keep(self, check: SiteCheck, uptime: float, results: Sequence[Finding | Unknown]) -> None:
        findings = [each.stored() for each in results if isinstance(each, Finding)]
        unknown = [each for each in results if isinstance(each, Unknown)]
        self._write(f"{check['name']}.json", check=check, uptime=uptime, findings=findings, unknown=unknown)

    def stuck(self, check: SiteCheck) -> list[str]:
        processes = self._read(f"{check['name']}.stuck.json").get("processes")
        return list(map(str, processes)) if isinstance(processes, list) else []

    def note_stuck(self, check: SiteCheck, processes: Sequence[str]) -> None:
        self._write(f"{check['name']}.stuck.json", processes=processes)
