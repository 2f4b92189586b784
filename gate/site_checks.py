"""Runs the site's short checks on this node: side by side, at their intervals, and never beside a stuck run."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from gate.checks.host import judge_site_check
from gate.config.setup import Setup
from gate.inspection import draining_keys
from gate.model.finding import Finding, Unknown
from gate.model.health import Result
from gate.model.record import SiteCheck
from gate.model.settings import Settings
from gate.node import launcher
from gate.node.programs import Started, site_environment
from gate.node.source import Source
from gate.node.stuck import still_there, survivors
from gate.store.site_checks import SiteState


class SiteChecks:
    def __init__(self, setup: Setup, settings: Settings) -> None:
        source = Source(setup.root)
        self.node, self.settings = setup.node, settings
        self.state = SiteState(setup.state_dir, source.text("proc/sys/kernel/random/boot_id"))
        self.uptime = float((source.text("proc/uptime") or "0").split()[0])

    def within_interval(self, check: SiteCheck) -> list[Finding | Unknown] | None:
        """Its last result while that still stands. A failure or an unknown never does."""
        last = self.state.last(check) if "interval" in check else None
        if not last or not self.uptime or not 0 <= self.uptime - last[0] < check["interval"]:
            return None
        unsettled = draining_keys(last[1], self.settings) or any(
            isinstance(each, Unknown) for each in last[1]
        )
        return None if unsettled else last[1]

    def start(self, check: SiteCheck) -> Started | Result:
        """While an earlier run is stuck, the check counts as timed out at once."""
        if stuck := still_there(self.state.stuck(check)):
            name, pid = os.path.basename(check["command"][0]), stuck[0].partition(":")[0]
            return Result(None, "", f"{name}: process {pid} of an earlier run is still stuck", True)
        argv = [sys.executable, "-I", "-S", launcher.__file__, *check["command"]]
        return Started(argv, check["deadline"], site_environment(self.node))

    def finish(
        self, check: SiteCheck, run: Started | Result, names: Mapping[str, str | None]
    ) -> list[Finding | Unknown]:
        if isinstance(run, Result):
            return judge_site_check(check, run)
        result = run.wait()
        if result.timed_out:
            name = os.path.basename(check["command"][0])
            result = result._replace(errors=f"{name}: no answer within {check['deadline']:g} s")
            if stuck := survivors(run.pid):
                self.state.note_stuck(check, stuck)
        elif why := launcher.why_not_started(result.status, result.errors):
            result = Result(None, "", why)
        return judge_site_check(check, result, names)

    def keep(self, check: SiteCheck, results: Sequence[Finding | Unknown]) -> None:
        last = self.state.last(check)
        if "interval" in check or not last or last[1] != results:
            self.state.keep(check, self.uptime, results)

    def last_results(self) -> list[Finding | Unknown]:
        """Of all this node's checks that have run since it booted."""
        return [each for last in map(self.state.last, self.settings.short_checks) if last for each in last[1]]
