"""gate-sweep --every: whether a sweep is worth its cost now."""

from __future__ import annotations

import os
import time

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.model.cluster import NodeState
from gate.model.remedy import REBOOT
from gate.policy import markers
from gate.policy.ownership import is_rebooting, lost_its_flag, our_reason
from gate.remedy.outlook import FleetRemedies
from gate.remedy.reboot import is_away
from gate.scheduler.slurm import Slurm, connect
from gate.store.fleet import Database, attempts, holds, open_database, outcomes
from gate.store.fleet.damage import DamagedDatabase
from gate.store.fleet.sweeps import last_start
from gate.testbed.availability import not_empty

# A timer that starts it each minute is not exact.
_EARLY_SECONDS = 30


def _wants_a_test(database: Database, fleet: FleetRemedies, state: NodeState) -> bool:
    reason = our_reason(state)
    if not reason or not_empty(state) or not fleet.config.profile_for(state.name):
        return False
    last = next(iter(outcomes.latest(database, state.name, 1)), None)
    outlook = fleet.outlook(database, state, reason)
    if (
        not last
        or last.time < holds.drained_since(database, state, reason, fleet.now)
        or last.result == "resumed"
    ):
        # Only a fetch or a test tells what the other faults of a new drain are.
        return outlook.urgent or (
            "more" in reason.fields and (state.since or 0) > last_start(database, "drained")
        )
    # After any other result, something is in the way that a minute does not lift.
    return last.result == "failed" and outlook.urgent


def remedy_is_due(database: Database, config: Config, slurm: Slurm, now: float) -> bool:
    reservations, states = slurm.reservations(), slurm.nodes()
    fleet = FleetRemedies(config, states, reservations, now)
    reboots = [each for each in attempts.under_way(database) if each.step == REBOOT]
    for attempt in reboots:
        state = states.get(attempt.node)
        away = state and is_away(state) and not lost_its_flag(state)
        called_off = state and "reboot_requested" in state.flags and not our_reason(state)
        if not away or called_off or now - attempt.time > fleet.rules.reboot_time:
            return True
    guarded = (states.get(guard.node) for guard in markers.reboots(reservations))
    if any(state and not is_rebooting(state) for state in guarded):
        return True
    return any(_wants_a_test(database, fleet, state) for state in states.values())


def sweep_is_due(setup: Setup, kind: str, period: float) -> bool:
    """Whether the period has passed since the last sweep of this kind began, or a remedy needs one."""
    config, now = setup.load(), time.time()
    path = config.database(setup.state_dir)
    if not os.path.exists(path):
        return True
    try:
        with open_database(path) as database:
            if not 0 <= now - last_start(database, kind) < period - _EARLY_SECONDS:
                return True
            return bool(config.sweep_settings.remedies) and remedy_is_due(
                database, config, connect(config.defaults), now
            )
    except DamagedDatabase:
        return True  # the sweep sets it aside
