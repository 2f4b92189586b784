"""What the tests of one profile share."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence

from gate.blame.peers import Peers, samples_of
from gate.config.cluster import Config
from gate.fleet import cables
from gate.model.catalogue import site_check_id
from gate.model.nodeset import unfold
from gate.model.reason import decode
from gate.policy.proof import Case, long_checks_needed
from gate.policy.trials import Trial
from gate.probes.host import Run
from gate.store.fleet import samples
from gate.store.fleet.cables import leaves, note, switch_name
from gate.store.fleet.outcomes import Conclusion, RailVerdict, fleet_levels
from gate.store.fleet.sweeps import last_test
from gate.testbed.availability import not_available
from gate.testbed.ladder import LadderRun
from gate.testbed.protocol import Lease, Testbed


class ProfileContext:
    def __init__(
        self,
        testbed: Testbed,
        config: Config,
        name: str,
        concluded: Callable[[Conclusion], None],
        apart: Collection[str] = (),
    ) -> None:
        """The nodes that are apart count as no members, so that they are not their own peers."""
        self.testbed, self.config, self.profile = testbed, config, config.profiles[name]
        self.members = [node for node in unfold(self.profile.nodes) if node not in apart]
        self._concluded = concluded
        self.routine = False  # a timer's sweep, which runs a site's long check only where it is due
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

    def long_checks_due(self, node: str) -> list[str]:
        """The site's long checks that a node in service has not passed within their intervals."""
        checks, now = self.config.settings_for(node).long_checks, time.time()
        since = {site_check_id(check): now - check.get("interval", 0) for check in checks}
        if not since or not self.routine:
            return list(since)
        with self.testbed.history.database() as database:
            tests = {id: last_test(database, node, id) for id in since}
        return [
            id for id, last in tests.items() if not (last and last["passed"] and last["time"] > since[id])
        ]

    def long_checks_for(self, lease: Lease) -> list[str] | None:
        """Those to run on the node now. None is all of them."""
        if not self.routine:
            return None
        reason = decode(lease.fence.reason) if lease.fence else None
        needed = long_checks_needed(Case(lease.node, lease.reading.passive, reason, lease.reading.faults))
        return needed if lease.fence else needed + self.long_checks_due(lease.node)

    def test_alone(self, lease: Lease, long_checks: bool = True) -> list[Trial]:
        """Does all that needs no partner, on a node that has passed its passive checks."""
        self.note_cables(lease)
        return self.new_ladder(lease).alone(self.long_checks_for(lease) if long_checks else ())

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
