"""The switch port at the far end of each rail's cable, when it was last seen, and the ends that it had before."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gate.fabric.map import End, Port
from gate.store.fleet.rows import Database, column, horizon, insert, value


class Cable(NamedTuple):
    switch_guid: str  # the switch's id in the map, which from LLDP is its chassis id
    switch_name: str | None
    switch_lid: int | None
    switch_port: Port

    @property
    def end(self) -> End:
        return End(self.switch_guid, self.switch_port)


class Seen(NamedTuple):
    """A far end, and when the cable was last seen there."""

    node: str
    rail: str
    cable: Cable
    seen: float
    replaced: float | None = None  # when another end was first seen


_CABLE = ", ".join(Cable._fields)


def _seen(database: Database, source: str, replaced: str, *values: object) -> list[Seen]:
    rows = database.execute(f"SELECT node, rail, seen, {replaced}, {_CABLE} FROM {source}", values)
    return [Seen(node, rail, Cable(*fields), seen, until) for node, rail, seen, until, *fields in rows]


def all_ends(database: Database) -> dict[str, dict[str, Seen]]:
    """The last known far ends, by node and rail."""
    ends: dict[str, dict[str, Seen]] = {}
    for each in _seen(database, "cables", "NULL"):
        ends.setdefault(each.node, {})[each.rail] = each
    return ends


def former_ends(database: Database, node: str) -> list[Seen]:
    """The ends that the node's cables had before their present ones, the latest first."""
    return _seen(database, "former_cables WHERE node = ? ORDER BY replaced DESC, rail", "replaced", node)


def moved_nodes(database: Database, since: float) -> set[str]:
    return set(column(database, "SELECT node FROM former_cables WHERE replaced >= ?", since))


def note_ends(database: Database, ends: Iterable[Seen]) -> None:
    """Stores the far ends, keeps those that they replace, and commits. An older sight replaces no newer one."""
    keep_former = f"""INSERT OR REPLACE INTO former_cables SELECT node, rail, seen, ?3, {_CABLE} FROM cables
        WHERE node = ?1 AND rail = ?2 AND (switch_guid != ?4 OR switch_port != ?5)"""
    newer, latest = "SELECT 1 FROM cables WHERE node = ? AND rail = ? AND seen > ? AND seen <= ?", horizon()
    with database:
        for node, rail, cable, seen, _ in ends:
            if not column(database, newer, node, rail, seen, latest):
                database.execute(keep_former, (node, rail, seen, *cable.end))
                insert(database, "cables", node=node, rail=rail, seen=seen, **cable._asdict())


def expire(database: Database, oldest: float) -> None:
    """A cable's last former end stays, however old."""
    later = """SELECT max(replaced) FROM former_cables f
        WHERE f.node = former_cables.node AND f.rail = former_cables.rail"""
    with database:
        database.execute(f"DELETE FROM former_cables WHERE replaced < ? AND replaced < ({later})", (oldest,))


def note(database: Database, node: str, cables: Mapping[str, Cable], now: float) -> None:
    """Stores the far ends, and commits. A rail that is not given keeps its last, as a dead link must."""
    note_ends(database, (Seen(node, rail, cable, now) for rail, cable in cables.items()))


def noted(database: Database, node: str) -> dict[str, Cable]:
    rows = database.execute(f"SELECT rail, {_CABLE} FROM cables WHERE node = ?", (node,))
    return {rail: Cable(*fields) for rail, *fields in rows}


def last_seen(database: Database, node: str, rail: str) -> tuple[Cable, float] | None:
    query = f"SELECT seen, {_CABLE} FROM cables WHERE node = ? AND rail = ?"
    return next(((Cable(*fields), seen) for seen, *fields in database.execute(query, (node, rail))), None)


def neighbours(database: Database, node: str, cable: Cable, most: int) -> list[str]:
    """Other nodes on that switch that answered their last fetch."""
    query = """SELECT DISTINCT node FROM cables JOIN nodes USING (node)
        WHERE switch_guid = ? AND node != ? AND error IS NULL ORDER BY seen DESC LIMIT ?"""
    return column(database, query, cable.switch_guid, node, most)


def leaves(database: Database, nodes: Iterable[str] | None = None) -> dict[str | None, dict[str, str]]:
    """By rail and node, the id of the switch: of these nodes, or of all."""
    wanted = None if nodes is None else set(nodes)
    found: dict[str | None, dict[str, str]] = {}
    for rail, node, switch in database.execute("SELECT rail, node, switch_guid FROM cables ORDER BY rail"):
        if wanted is None or node in wanted:
            found.setdefault(rail, {})[node] = switch
    return found


def switch_name(database: Database, id: str) -> str:
    """Its id if it has none. A switch that has been replaced is known only from the former ends."""
    query = "SELECT max(switch_name) FROM {} WHERE switch_guid = ?"
    names = (value(database, query.format(table), id) for table in ("cables", "former_cables"))
    return str(next(filter(None, names), id))
