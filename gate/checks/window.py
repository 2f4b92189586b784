"""Judges what the counters did during a job. Congestion, and what a job can cause, is never judged."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.counters import LINK_LOSS, PHYSICAL, RETRIES
from gate.model.facts import Facts, LogEvent
from gate.model.finding import Finding, Unknown
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.model.window import Window


def passes(count: int, threshold: tuple[int, int], seconds: float) -> bool:
    least, per_hour = threshold
    return count >= max(least, 1) and count * 3600 >= per_hour * seconds


def check_port_counters(
    window: Window, facts: Facts, profile: Profile, settings: Settings
) -> Iterator[Finding | Unknown]:
    thresholds = settings.thresholds
    for device in profile.ports:
        moved = window.moved.get(device.key)
        if not moved:
            continue
        name = facts.name(device, profile)
        over = [c for c in PHYSICAL if passes(moved.deltas.get(c, 0), thresholds[c], window.seconds)]
        if over:
            observed, expected = f"{over[0]}+{moved.deltas[over[0]]}", f"under-{thresholds[over[0]][0]}"
            finding = device.finding("link.errors", name, observed, expected)
            # A link that goes down, as when its switch reboots, counts errors on the way.
            yield finding._replace(severity="warn", suspect=True) if moved.links_lost else finding
        retries = moved.total(RETRIES)
        if passes(retries, thresholds["retries"], window.seconds):
            expected = f"under-{thresholds['retries'][0]}"
            yield device.finding("link.retries", name, f"+{retries}", expected, suspect=True)
        if moved.reloaded:
            yield device.unknown("link.errors", f"the driver of {name} was loaded again during the job")
        for counters, trouble in ((moved.blind, "at the ceiling"), (moved.unreadable, "unreadable")):
            if judged := [counter for counter in counters if counter in PHYSICAL or counter in LINK_LOSS]:
                yield device.unknown("link.errors", f"{name} is blind: {', '.join(judged)} {trouble}")


def check_aer(
    window: Window, events: list[LogEvent], facts: Facts, profile: Profile, settings: Settings
) -> Iterator[Finding]:
    """The log counts too: after a fatal error the kernel cannot always reach the device to book it."""
    logged = [event.address for event in events if event.kind == "aer"]
    judged = set()
    for device in profile.devices:
        endpoint = facts.functions.get(device.address or "")
        for hop in reversed(endpoint.chain if endpoint and device.gates else ()):
            booked = window.moved[hop].deltas.get("aer_fatal", 0) if hop in window.moved else 0
            count = max(booked, logged.count(hop))
            if hop not in judged and passes(count, settings.thresholds["aer_fatal"], window.seconds):
                yield device.finding(
                    "pcie.aer", facts.name(device, profile), f"fatal+{count}", "none", hop=hop
                )
            judged.add(hop)


def idle_among(traffic: list[int], settings: Settings) -> dict[int, int]:
    """Of one node's rails, the place of each that carried far less than its siblings, with what they carried."""
    idle = {}
    for place, carried in enumerate(traffic):
        siblings = sorted(traffic[:place] + traffic[place + 1 :])
        usual = siblings[(len(siblings) - 1) // 2] if siblings else 0
        if usual >= settings.idle_min_bytes and carried < usual * settings.idle_share:
            idle[place] = usual
    return idle


def check_idle_rails(window: Window, facts: Facts, profile: Profile, settings: Settings) -> Iterator[Finding]:
    """Only for a multi-node job that had the whole node, which should load all rails alike."""
    traffic = {}
    for rail in profile.rails:
        moved = window.moved.get(rail.key)
        if moved and moved.sent is not None and moved.received is not None:
            traffic[rail] = moved.sent + moved.received
    for place, usual in idle_among(list(traffic.values()), settings).items():
        rail = list(traffic)[place]
        observed, expected = f"{traffic[rail] / 1e9:.1f}GB", f"{usual / 1e9:.1f}GB"
        yield rail.finding("link.idle", facts.name(rail, profile), observed, expected, suspect=True)
