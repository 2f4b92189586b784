"""fabric.uplinks: a leaf has fewer uplinks than its siblings, or than it had."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from gate.fabric.design import Design, Leaf
from gate.fabric.finding import FabricFinding, Place
from gate.fabric.map import End, Port
from gate.fabric.vote import winner
from gate.model.finding import Unknown
from gate.model.text import counted, listed, name_order

CHECK = "fabric.uplinks"
_SIBLINGS_ASKED = 256


def check_uplinks(design: Design, earlier: Design | None) -> Iterator[FabricFinding | Unknown]:
    if not design.fabric.switch_links:
        return
    alone = []
    for id, leaf in design.leaves.items():
        had = earlier.leaves[id].uplinks if earlier and id in earlier.leaves else {}
        expected = leaf.expected_uplinks or 0
        if earlier and len(leaf.uplinks) < len(had) >= expected:
            gone = {
                port: earlier.labels.place(*far) for port, far in had.items() if _is_free(design, id, port)
            }
            if gone:
                yield _finding(design, id, f"{len(had)}, as it had", gone)
        elif len(leaf.uplinks) < expected:
            yield _finding(design, id, f"{expected}, as its siblings have", _unused(design, id, expected))
        elif leaf.uplinks and not expected and not had:
            alone.append(design.labels.name(id))
    if alone:
        yield Unknown(CHECK, None, f"{listed(sorted(alone, key=name_order))}: no like leaves to compare with")


def _is_free(design: Design, id: str, port: Port) -> bool:
    return End(id, port) not in design.cabled


def _unused(design: Design, id: str, expected: int) -> dict[Port, Place | None]:
    """The empty ports on which most siblings have an uplink, if they are as many as the leaf lacks."""
    leaf = design.leaves[id]
    siblings = [design.leaves[other] for other in leaf.siblings[:_SIBLINGS_ASKED] if other != id]
    uses = Counter(port for sibling in siblings for port in sibling.uplinks)
    ports = [port for port, count in uses.items() if 2 * count > len(siblings) and _is_free(design, id, port)]
    if len(ports) != expected - len(leaf.uplinks):
        return {}
    spines = _spines(leaf)
    beside = [
        sibling for sibling in siblings if 2 * len(spines.keys() & _spines(sibling).keys()) > len(spines)
    ]
    return {port: _far_end(design, leaf, port, beside) for port in ports}


def _spines(leaf: Leaf) -> Counter[str]:
    return Counter(far.switch for far in leaf.uplinks.values())


def _far_end(design: Design, leaf: Leaf, port: Port, beside: list[Leaf]) -> Place | None:
    """The spine that this port leads to on the leaves beside it, if this leaf has fewer links to it than they."""
    spine = winner((other.uplinks[port].switch for other in beside if port in other.uplinks), least=2)
    if spine is None or _spines(leaf)[spine] >= (winner(_spines(other)[spine] for other in beside) or 0):
        return None
    return design.labels.place(spine)


def _finding(design: Design, id: str, expected: str, gone: Mapping[Port, Place | None]) -> FabricFinding:
    ports = sorted(gone, key=lambda port: name_order(str(port)))
    places = tuple(design.labels.place(id, port) for port in ports)
    leaf = design.leaves[id]
    by_spine: dict[str, list[str]] = {}
    for port, place in zip(ports, places):
        by_spine.setdefault(f" (to {gone[port]})" if gone[port] else "", []).append(str(place.label))
    cables = listed([f"port {listed(labels)}{far}" for far, labels in by_spine.items()])
    return FabricFinding(
        CHECK,
        counted(len(leaf.uplinks), "uplink"),
        expected,
        f"Reseat or replace the cable at {cables}"
        if gone
        else "Find the ports that are down with iblinkinfo",
        places or (design.labels.place(id),),
        rail=leaf.rails[0] if len(leaf.rails) == 1 else None,
    )
