"""What differs between two machines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gate.capture.inventory import ABSENT, PRESENT, UNSET, Inventory, Part
from gate.checks.stale import follow_devices
from gate.config.learn import learn

AREAS = ("devices", "links", "acs", "locality", "rates", "gids", "firmware", "driver", "kernel", "limits")


class Difference(NamedTuple):
    area: str
    name: str | None
    device: str | None
    port: int | None
    hop: str | None
    what: str
    good: str | None  # None: it could not be read there
    suspect: str | None

    @property
    def place(self) -> str:
        port = f":{self.port}" if self.port and self.port > 1 else ""
        return " ".join(filter(None, (self.name and self.name + port, self.hop or self.device))) or "host"


class Comparison(NamedTuple):
    differences: list[Difference]
    not_compared: list[Difference]  # known on one side only


def _new_addresses(good: Inventory, suspect: Inventory) -> dict[str, str]:
    """Another BIOS may number the same tree differently."""
    profile = learn(good.survey)[0]
    addresses = {device.address for device in (*profile.gpus, *profile.ports)}
    changes = follow_devices(suspect.survey, profile)[1]
    moved = {getattr(change, "expected", ""): change.device for change in changes if change.device}
    return {old: new for old, new in moved.items() if old and old in addresses}


def _between(good: Part, suspect: Part) -> Iterator[Difference]:
    values = [{(each.area, each.what): each for each in part.properties} for part in (good, suspect)]
    whole_lines = all(
        side["kernel", "command line"].value for side in values if ("kernel", "command line") in side
    )
    for (area, what), either in {**values[0], **values[1]}.items():
        if not all((area, what) in side for side in values) and not (area == "parameters" and whole_lines):
            continue  # it follows from another difference, as a rate does from a port that is down
        found = (side[area, what].value if (area, what) in side else UNSET for side in values)
        was, now = (None if value is None else str(value) for value in found)
        if was != now:
            area = "kernel" if area == "parameters" else area
            what = re.sub(r" \d+ up$", "", what)  # the hop's address says it better
            yield Difference(area, suspect.name, suspect.address, suspect.port, either.hop, what, was, now)


def _differences(good: Inventory, suspect: Inventory) -> Iterator[Difference]:
    moves = _new_addresses(good, suspect)
    goods = {(moves.get(adapter, adapter), port): part for (adapter, port), part in good.parts.items()}
    for key, part in {**goods, **suspect.parts}.items():
        where = (part.name, part.address, part.port, None)
        was, now = (side[key].state if key in side else ABSENT for side in (goods, suspect.parts))
        if was != now:
            yield Difference("devices", *where, "device", was, now)
        elif now == PRESENT:
            if goods[key].address != part.address:
                yield Difference("devices", *where, "PCI address", goods[key].address, part.address)
            yield from _between(goods[key], part)


def compare(good: Inventory, suspect: Inventory) -> Comparison:
    """Lists the differences by area. A bridge above several devices is listed once."""
    unique: dict[object, Difference] = {}
    for each in _differences(good, suspect):
        unique.setdefault((each.hop, each.what) if each.hop else each, each)
    found = sorted(unique.values(), key=lambda each: AREAS.index(each.area))
    known = [each for each in found if None not in (each.good, each.suspect)]
    return Comparison(known, [each for each in found if each not in known])
