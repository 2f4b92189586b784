"""What a check says about a fabric."""

from __future__ import annotations

from typing import NamedTuple, TypedDict

from gate.fabric.map import Port


class Place(NamedTuple):
    """A switch, or one of its ports, for a program and for a technician."""

    switch_id: str
    switch: str  # the description
    name: str  # the switch as a person finds it
    port: Port | None = None
    label: str | None = None  # the port as it is printed on the switch

    def __str__(self) -> str:
        if self.port is None:
            return self.name
        number = "" if self.label == str(self.port) else f" (number {self.port})"
        return f"{self.name} port {self.label}{number}"


class PlaceJson(TypedDict):
    switch_id: str | None
    switch: str | None
    port: Port | None
    label: str | None


class FabricFindingJson(PlaceJson):
    check: str
    node: str | None
    rail: str | None
    observed: str
    expected: str
    action: str
    nodes: list[str]
    places: list[PlaceJson]


class FabricFinding(NamedTuple):
    check: str
    observed: str
    expected: str
    action: str
    # Where to go, the chief place first: both cables of a crossed pair, both ends of a link. An absent leaf has none.
    places: tuple[Place, ...] = ()
    nodes: tuple[str, ...] = ()  # those whose own cables it is about
    rail: str | None = None

    @property
    def node(self) -> str | None:
        """The node, if it is about one alone."""
        return self.nodes[0] if len(self.nodes) == 1 else None

    @property
    def place(self) -> Place | None:
        return self.places[0] if self.places else None

    @property
    def subject(self) -> str:
        """The node or the switch that it is about, with the port if it is about one link."""
        if self.place is None or self.node:
            return self.node or ""
        return self.place.name if self.check == "fabric.uplinks" else str(self.place)

    def line(self) -> str:
        return f"{self.check} {self.subject}".strip() + f": {self.observed}, expected {self.expected}"

    def as_json(self) -> FabricFindingJson:
        return {
            "check": self.check,
            "node": self.node,
            **_place_json(self.place),
            "rail": self.rail,
            "observed": self.observed,
            "expected": self.expected,
            "action": self.action,
            "nodes": list(self.nodes),
            "places": [_place_json(place) for place in self.places],
        }


def _place_json(place: Place | None) -> PlaceJson:
    if place is None:
        return {"switch_id": None, "switch": None, "port": None, "label": None}
    return {"switch_id": place.switch_id, "switch": place.switch, "port": place.port, "label": place.label}
