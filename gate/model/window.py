"""What moved on a node between two readings of its counters."""

from __future__ import annotations

import time

from gate.model.counters import CEILINGS, RECEIVED, SENT, links_lost
from gate.model.facts import Facts, LogEvent
from gate.model.profile import Profile
from gate.typed import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from gate.model.record import LoggedJson, MovedJson, PortJson, Snapshot, WindowJson

SNAPSHOT_VERSION = 1
# Why a window is missing, if no prolog of ours has opened it.
NO_SNAPSHOT = "no snapshot"


def snapshot(facts: Facts) -> Snapshot:
    return {
        "version": SNAPSHOT_VERSION,
        "time": time.time(),
        "boot": facts.boot,
        "uptime": facts.uptime,
        "sequence": facts.log.last if facts.log else None,
        "counters": facts.counters,
        "instances": facts.instances,
    }


class Movement(NamedTuple):
    """One port's or PCI function's counters over a window."""

    deltas: dict[str, int]  # those that rose
    reset: list[str]  # cleared on the way: the delta is a lower bound
    blind: list[str]  # at their ceiling: no rise can be seen
    unreadable: list[str]
    reloaded: bool = False  # its driver was loaded again, so nothing can be compared

    def total(self, names: tuple[str, ...]) -> int:
        return sum(self.deltas.get(name, 0) for name in names)

    @property
    def links_lost(self) -> int:
        return links_lost(self.deltas)

    def _bytes(self, units: dict[str, int]) -> int | None:
        if self.reloaded or not units.keys().isdisjoint(self.reset + self.blind + self.unreadable):
            return None
        return max(self.deltas.get(name, 0) * unit for name, unit in units.items())

    @property
    def sent(self) -> int | None:
        return self._bytes(SENT)

    @property
    def received(self) -> int | None:
        return self._bytes(RECEIVED)


class Window(NamedTuple):
    start: float
    seconds: float
    moved: dict[str, Movement]  # by port key or PCI address
    before: dict[str, dict[str, int | None]]


def _movement(before: dict[str, int | None], after: dict[str, int | None]) -> Movement:
    moved = Movement({}, [], [], [])
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old is None or new is None:
            moved.unreadable.append(name)
            continue
        if new < old:
            moved.reset.append(name)
            old = 0
        if new > old:
            moved.deltas[name] = new - old
        if new == CEILINGS.get(name):
            moved.blind.append(name)
    return moved


def between(start: Snapshot, end: Snapshot) -> Window:
    """Compares two snapshots of one boot."""
    moved = {}
    for key in {**start["counters"], **end["counters"]}:
        movement = _movement(start["counters"].get(key, {}), end["counters"].get(key, {}))
        was, now = start["instances"].get(key), end["instances"].get(key)
        # Nothing but a new netdev sets its carrier count back.
        if (was and now and was != now) or "carrier_changes" in movement.reset:
            movement = Movement({}, [], [], [], reloaded=True)
        moved[key] = movement
    # Uptime is proof against a clock that jumps.
    seconds = end["uptime"] - start["uptime"] if start["uptime"] and end["uptime"] else 0
    return Window(
        start["time"],
        seconds if seconds > 0 else max(end["time"] - start["time"], 0),
        moved,
        start["counters"],
    )


def no_window(why: str) -> WindowJson:
    """A window's part of a journal record, where nothing could be compared."""
    return {"missing": why, "start": None, "seconds": None, "ports": [], "pcie": [], "log": []}


def describe(window: Window, facts: Facts, profile: Profile, events: list[LogEvent]) -> WindowJson:
    """A window's part of a journal record. Of the PCI functions it lists those where something moved."""
    ports: list[PortJson] = []
    for device in profile.ports:
        if moved := window.moved.get(device.key):
            where = {"device": device.address, "port": device.port, "name": facts.name(device, profile)}
            counted = not SENT.keys().isdisjoint(window.before.get(device.key, ()))  # not on Soft-RoCE
            sent, received = (moved.sent, moved.received) if counted else (None, None)
            traffic = {"rail": device.rail, "sent": sent, "received": received}
            ports.append(cast("PortJson", {**where, **traffic, **moved._asdict()}))
    pcie = [
        cast("MovedJson", {"device": address, **moved._asdict()})
        for address, moved in window.moved.items()
        if "/" not in address and any(moved)
    ]
    log: dict[tuple[str, str, int], LoggedJson] = {}
    for event in events:
        entry: LoggedJson = {"kind": event.kind, "device": event.address, "code": event.code, "count": 0}
        if event.words:
            entry["words"] = event.words
        log.setdefault((event.kind, event.address, event.code), entry)["count"] += 1
    seconds = round(window.seconds, 2)
    rails = (facts.ports.get(rail.key) for rail in profile.rails)
    firmware = ",".join(sorted({port.firmware for port in rails if port and port.firmware}))
    return {
        "missing": None,
        "start": window.start,
        "seconds": seconds,
        "ports": ports,
        "pcie": pcie,
        "log": list(log.values()),
        "pcie_read": any("/" not in address and counters for address, counters in window.before.items()),
        "versions": {**facts.versions, "firmware": firmware} if firmware else facts.versions,
    }
