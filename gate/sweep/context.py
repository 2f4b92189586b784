"""What the tests of one profile share."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterable, Sequence

from gate.blame.peers import Peers, samples_of
from gate.config.cluster import Config
from gate.fleet import cables
from gate.model.nodeset import unfold
from gate.policy.proof import Trial
from gate.probes.host import Run
from gate.store.fleet import samples
from gate.store.fleet.cables import leaves, note, switch_name
from gate.store.fleet.outcomes import Conclusion, RailVerdict, fleet_levels
from gate.testbed.availability import not_available
from gate.testbed.ladder import LadderRun
from gate.testbed.protocol import Lease, Testbed


class ProfileContext:
    def __init__(
        self, testbed: Testbed, config: Config, name: str, concluded: Callable[[Conclusion], None]
    ) -> None:
        self.testbed, self.config, self.profile = testbed, config, config.profiles[name]
        self.members = unfold(self.profile.nodes)
        self._concluded = concluded
        self.trials: list[Trial] = []  # all that this sweep has run, without their bodies
        states = testbed.nodes()
        self.in_service = {
            node for node in self.members if node in states and not not_available(states[node])
        }
        # Figures of other devices, or under other options, say nothing about these.
        self._rules = config.sweep_settings_for(name)
        layout = (name, self.profile.gpus, self.profile.ports, list(self._rules.perftest_options))
        self._layout = f"{zlib.crc32(repr(layout).encode()):08x}"
        with testbed.history.database() as database:
            self._fleet = fleet_levels(database, self.members, time.time())
            self.leaves = leaves(database, self.members)
            known = samples.recent(database, self._layout, self.in_service, time.time())
        self.peers = Peers(known, len(self.in_service))

    def new_ladder(self, *leases: Lease) -> LadderRun:
        most_retries = self.config.defaults.thresholds["retries"][0]
        return LadderRun(self.testbed, leases, most_retries, self._fleet, self.peers, self._rules)

    def note(self, trials: Iterable[Trial]) -> None:
        self.trials += [trial._replace(body={}) for trial in trials]

    def learn(self, trials: Iterable[Trial]) -> None:
        """Takes these trials of nodes in service as what the profile's nodes reach, from now on."""
        new = samples_of(trials)
        self.peers = self.peers.including(new)
        with self.testbed.history.database() as database:
            samples.keep(database, self._layout, new, time.time())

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

    def switch_name(self, id: str) -> str:
        with self.testbed.history.database() as database:
            return switch_name(database, id)

    def conclude(self, conclusions: Sequence[Conclusion], rails: Sequence[RailVerdict] = ()) -> None:
        self.testbed.history.conclude(conclusions, rails)
        for conclusion in conclusions:
            self._concluded(conclusion)
