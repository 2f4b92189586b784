"""What the tests of one profile share."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from gate.config.cluster import Config
from gate.fleet import cables
from gate.scheduler.jobs import unfold
from gate.store.fleet.cables import note
from gate.store.fleet.outcomes import Conclusion, RailVerdict, fleet_levels
from gate.sweep.bench import Bench, Seat
from gate.sweep.ladder import Ladder
from gate.sweep.probes.host import Run


class Team:
    def __init__(
        self, bench: Bench, config: Config, name: str, concluded: Callable[[Conclusion], None]
    ) -> None:
        self.bench, self.config, self.profile = bench, config, config.profiles[name]
        self.members = unfold(self.profile.nodes)
        self._concluded = concluded
        with bench.history.database() as database:
            self._fleet = fleet_levels(database, self.members, time.time())

    def ladder(self, a: Seat, b: Seat) -> Ladder:
        return Ladder(self.bench, a, b, self.config.defaults.thresholds["retries"][0], self._fleet)

    def note_cables(self, seat: Seat) -> None:
        """Only while a link is up can its far end be asked who it is."""

        def run(argv: Sequence[str], seconds: float) -> str:
            return Run(seat.agent, argv, seconds).wait().output

        ends = {
            label: seat.look.end(label)
            for label, rail in seat.look.rails.items()
            if rail.link_layer == "InfiniBand"
        }
        if found := cables.trace(run, {label: (end.device, end.port) for label, end in ends.items()}):
            with self.bench.history.database() as database:
                note(database, seat.node, found, time.time())

    def conclude(self, conclusions: Sequence[Conclusion], rails: Sequence[RailVerdict] = ()) -> None:
        self.bench.history.conclude(conclusions, rails)
        for conclusion in conclusions:
            self._concluded(conclusion)
