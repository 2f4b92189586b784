"""Dates a node's lost links, and judges whether they came close enough together to be a flapping link."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from gate.model.counters import LINK_LOSS
from gate.model.facts import Facts
from gate.model.finding import Finding
from gate.model.ledger import Ledger, Loss
from gate.model.profile import Device, Profile
from gate.model.settings import Settings
from gate.model.window import Window
from gate.policy.memory import port_of
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.policy.markers import OutageMarker

_MOST_LOSSES = 100
# A loss that is dated this closely lies inside an outage. Of vaguer ones, an outage explains only one.
_CLOSELY_SECONDS = 900


class _Moment(NamedTuple):
    uptime: float  # 0 if it is unknown, or of another boot
    time: float

    def seconds_to(self, later: _Moment) -> float:
        """Where the clock and the uptime disagree, the longer counts, since that drains less."""
        return max(abs(later.time - self.time), later.uptime - self.uptime if self.uptime else 0)


def _date(ledger: Ledger, loss: Loss) -> tuple[_Moment, float]:
    """When the loss was seen, and how many seconds earlier it may have happened."""
    uptime, slack = ledger.loss_dates.get(loss.key, (0, 0))
    return _Moment(uptime, loss.time), slack


def _readings(window: Window, device: Device) -> list[str]:
    """A loss is known by the value that it took its counter to, so windows that overlap count it once."""
    moved = window.moved[device.key]
    counter = next(
        name for name, step in LINK_LOSS.items() if moved.total((name,)) // step == moved.links_lost
    )
    first = 0 if counter in moved.reset else (window.before[device.key][counter] or 0) // LINK_LOSS[counter]
    return [f"{counter} {first + step + 1}" for step in range(min(moved.links_lost, _MOST_LOSSES))]


def _seen_during(ledger: Ledger, loss: Loss, window: Window, now: _Moment) -> bool:
    seen = _date(ledger, loss)[0]
    return seen.time >= window.start or (0 < now.uptime - window.seconds < seen.uptime < now.uptime)


def _note(ledger: Ledger, window: Window, device: Device, port: str, now: _Moment) -> None:
    known = {
        loss.reading
        for loss in ledger.losses
        if loss.port == port and _seen_during(ledger, loss, window, now)
    }
    last_read = ledger.losses_read.get(port)
    slack = min(window.seconds, _Moment(*last_read).seconds_to(now)) if last_read else window.seconds
    for loss in (Loss(port, each, now.time) for each in _readings(window, device) if each not in known):
        ledger.losses.append(loss)
        ledger.loss_dates[loss.key] = [now.uptime, slack]


def _finding(device: Device, facts: Facts, profile: Profile, settings: Settings) -> Finding:
    return device.finding("link.flap", facts.name(device, profile), "", f"under-{settings.flap_count}")


def date_losses(ledger: Ledger, window: Window, facts: Facts, profile: Profile, settings: Settings) -> None:
    """Notes what a running job's window has lost so far, for its epilog to judge."""
    now = _Moment(facts.uptime or 0, time.time())
    for device in profile.ports:
        moved, port = window.moved.get(device.key), port_of(_finding(device, facts, profile, settings))
        if moved and moved.links_lost:
            _note(ledger, window, device, port, now)
        if moved and not moved.reloaded and LINK_LOSS.keys().isdisjoint(moved.unreadable):
            ledger.losses_read[port] = list(now)


def _most_within(dates: list[tuple[_Moment, float]], newest: int, seconds: float) -> int:
    """How many of the losses certainly fell into one such time, among them one of the newest."""
    most = 0
    for last in range(max(len(dates) - newest, 0), len(dates)) if seconds else ():
        for first, (seen, slack) in enumerate(dates[: last + 1]):
            periods = int((seen.seconds_to(dates[last][0]) + slack) // seconds) + 1
            most = max(most, (last - first) // periods + 1)
    return most


def _own_losses(ledger: Ledger, losses: list[Loss], outages: Sequence[OutageMarker]) -> list[Loss]:
    """Those that no outage of the port's switch explains."""
    slack = {loss: _date(ledger, loss)[1] for loss in losses}
    for outage in outages:
        during = [loss for loss in losses if outage.since <= loss.time <= outage.until + slack[loss]]
        explained = [loss for loss in during if slack[loss] <= _CLOSELY_SECONDS] or during[:1]
        losses = [loss for loss in losses if loss not in explained]
    return losses


def count_flaps(
    ledger: Ledger,
    window: Window,
    facts: Facts,
    profile: Profile,
    settings: Settings,
    across_drain: bool,
    shared: bool = False,
    outages: Sequence[OutageMarker] = (),
) -> Iterator[Finding]:
    """Judges a job's lost links together with earlier jobs'. shared says that another window may be open."""
    now, seconds = _Moment(facts.uptime or 0, time.time()), settings.flap_hours * 3600

    def counts(loss: Loss) -> bool:
        age = _date(ledger, loss)[0].seconds_to(now)
        return age < seconds + window.seconds or _seen_during(ledger, loss, window, now)

    for device in profile.ports:
        moved = window.moved.get(device.key)
        if not moved or not moved.links_lost:
            continue
        finding = _finding(device, facts, profile, settings)
        # Once the node has been drained, a lost link may be the admin changing the cable.
        if not across_drain:
            _note(ledger, window, device, port_of(finding), now)
        losses = [
            loss
            for loss in ledger.losses
            if loss.port == port_of(finding) and not loss.counted and counts(loss)
        ]
        own = _own_losses(ledger, losses, [outage for outage in outages if outage.rail == device.rail])
        together = _most_within([_date(ledger, loss) for loss in own], moved.links_lost, seconds)
        if together < settings.flap_count:
            observed = f"lost:{max(together, moved.links_lost)}"
            yield finding._replace(observed=observed, severity="warn", suspect=True)
            continue
        ledger.losses = [loss._replace(counted=True) if loss in losses else loss for loss in ledger.losses]
        yield finding._replace(observed=f"lost:{together}")
    # An open window would take a loss that is forgotten for a new one.
    kept = [loss for loss in ledger.losses if shared or _date(ledger, loss)[0].seconds_to(now) < seconds]
    ledger.losses = kept[-_MOST_LOSSES * len(profile.ports) :]
    keys = {loss.key for loss in ledger.losses}
    ledger.loss_dates = {key: date for key, date in ledger.loss_dates.items() if key in keys}
