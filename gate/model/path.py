"""The path beyond the hosts, as a sweep stores it and a report prints it."""

from __future__ import annotations

from typing import Literal, TypedDict

# routed: the forwarding tables lead over it, but adaptive routing may not. possible: it is on a shortest way.
Certainty = Literal["certain", "routed", "possible"]
PathKind = Literal["errors", "finding", "waiting"]


class OnPath(TypedDict):
    """One thing that the switches showed."""

    kind: PathKind
    check: str | None  # errors have one once they have reached their threshold
    switch: str | None
    port: int | str | None
    certainty: Certainty | None
    text: str


class PathJson(TypedDict):
    leaves: list[str]
    found: list[OnPath]
    caveats: list[str]


def path_lines(path: PathJson) -> list[str]:
    found = [f"{each['text']}." for each in path["found"]]
    return [*(found or ["The switches showed nothing on this path."]), *path["caveats"]]
