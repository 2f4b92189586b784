"""What the tests of one profile share."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from gate.config.cluster import Config
from gate.fleet import cables
from gate.model.nodeset import unfold
from gate.policy.proof import Trial
from gate.probes.host import Run
from gate.store.fleet.cables import note
from gate.store.fleet.outcomes import Conclusion, RailVerdict, fleet_levels
from gate.sweep.ladder import LadderRun
from gate.testbed.protocol import Lease, Testbed


class ProfileContext:
    def __init__(
        self, testbed: Testbed, config: Config, name: str, concluded: Callable[[Conclusion], None]
    ) -> None:
        self.testbed, self.config, self.profile = testbed, config, config.profiles[name]
        self.members = unfold(self.profile.nodes)
        self._concluded = concluded
        with testbed.history.database() as database:
            self._fleet = fleet_levels(database, self.members, time.time())

    def new_ladder(self, *leases: Lease) -> LadderRun:
        return LadderRun(self.testbed, leases, self.config.defaults.thresholds["retries"][0], self._fleet)

    def test_alone(self, lease: Lease) -> list[Trial]:
        """Does all that needs no partner, on a node that has passed its passive checks."""
        self.note_cables(lease)
        return self.new_ladder(lease).alone()

    def note_cables(self, lease: Lease) -> None:
        """Records each cable's far end, which can be asked who it is only while the link is up."""

        def run(argv: Sequence[str], seconds: float) -> str:
            return Run(lease.agent, argv, seconds).wait().output

        rails = [label for label, rail in lease.reading.rails.items() if rail.link_layer == "InfiniBand"]
        if found := cables.trace(run, {label: lease.reading.end(label)[:2] for label in rails}):
            with self.testbed.history.database() as database:
                note(database, lease.node, found, time.time())

    def conclude(self, conclusions: Sequence[Conclusion], rails: Sequence[RailVerdict] = ()) -> None:
        self.testbed.history.conclude(conclusions, rails)
        for conclusion in conclusions:
            self._concluded(conclusion)
