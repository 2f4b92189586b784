"""What the tests of one profile share."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from gate.config.cluster import Config
from gate.scheduler.jobs import unfold
from gate.sweep import history
from gate.sweep.bench import Bench, Seat
from gate.sweep.history import Conclusion, RailVerdict
from gate.sweep.ladder import Ladder


class Team:
    def __init__(
        self, bench: Bench, config: Config, name: str, concluded: Callable[[Conclusion], None]
    ) -> None:
        self.bench, self.config, self.profile = bench, config, config.profiles[name]
        self.members = unfold(self.profile.nodes)
        self._concluded = concluded
        with bench.history.database() as database:
            self._fleet = history.fleet_levels(database, self.members, time.time())

    def ladder(self, a: Seat, b: Seat) -> Ladder:
        return Ladder(self.bench, a, b, self.config.defaults.thresholds["retries"][0], self._fleet)

    def conclude(self, conclusions: Sequence[Conclusion], rails: Sequence[RailVerdict] = ()) -> None:
        self.bench.history.conclude(conclusions, rails)
        for conclusion in conclusions:
            self._concluded(conclusion)
