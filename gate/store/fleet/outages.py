"""The tables link_losses and outages: when rails lost their links, and which did so through their switch."""

from __future__ import annotations

from typing import NamedTuple

from gate.fabric.outages import LostLink, find_outages
from gate.model.catalogue import describe
from gate.model.reason import Reason
from gate.store.fleet.cables import switch_name
from gate.store.fleet.rows import Database, column, first, horizon, insert, select, value

_MOST_LOSSES = 2000  # of one switch, for one search
_JUDGED_WITHIN = 86400  # a job's lost links are judged only at its end
_OF_LINK = "node = ?1 AND rail = ?2"


class SwitchOutage(NamedTuple):
    switch: str  # its id
    name: str
    since: float
    until: float
    ended: float | None


class Link(NamedTuple):
    node: str
    rail: str


def _add(database: Database, link: LostLink) -> None:
    """A link whose far end is unknown can be part of no outage."""
    far_end = f"SELECT switch_guid FROM cables WHERE {_OF_LINK}"
    if link.latest < horizon() and (switch := value(database, far_end, link.node, link.rail)):
        insert(database, "link_losses", switch=switch, **link._asdict())


def note_down(database: Database, node: str, rail: str, earliest: float, seen: float) -> None:
    """The link was seen down, and was last known to be up at earliest. Sights may come in any order."""
    same = f"{_OF_LINK} AND times = 1 AND earliest <= ?3 AND (back IS NULL OR back > ?3)"
    narrow = f"""UPDATE OR REPLACE link_losses SET judged = 0, latest = min(latest, ?3), last_down = max(last_down, ?3),
        earliest = CASE WHEN ?4 <= latest THEN max(earliest, ?4) ELSE earliest END WHERE {same} AND ?3 < ?5"""
    if not database.execute(narrow, (node, rail, seen, earliest, horizon())).rowcount:
        _add(database, LostLink(node, rail, earliest, seen, seen))


def note_up(database: Database, node: str, rail: str, seen: float) -> None:
    back = f"UPDATE link_losses SET judged = 0, back = ?3 WHERE {_OF_LINK} AND last_down < ?3"
    database.execute(f"{back} AND (back IS NULL OR back > ?3)", (node, rail, seen))


def note_counted(database: Database, node: str, rail: str, start: float, end: float, times: int) -> None:
    """A job's window has counted so many losses. Those that are known already are not added again."""
    known = f"SELECT total(times) FROM link_losses WHERE {_OF_LINK} AND latest >= ?3 AND earliest <= ?4"
    if (times := times - int(value(database, known, node, rail, start, end))) > 0:
        _add(database, LostLink(node, rail, start, end, start, end, times))


def down_links(database: Database, node: str | None = None) -> list[Link]:
    """Those that have not been seen up again: every node's, or one's."""
    if node:
        return select(database, Link, "link_losses WHERE back IS NULL AND node = ?", node)
    return select(database, Link, "link_losses WHERE back IS NULL")


def _judge(database: Database, switch: str, least: int, window: float) -> None:
    lost = select(
        database, LostLink, "link_losses WHERE switch = ? ORDER BY latest DESC LIMIT ?", switch, _MOST_LOSSES
    )
    size, name = len({link.node for link in cabled_to(database, switch)}), switch_name(database, switch)
    database.execute("UPDATE link_losses SET judged = 1, since = NULL WHERE switch = ?", (switch,))
    database.execute("DELETE FROM outages WHERE switch = ?", (switch,))
    # A switch that has been replaced has no cables left.
    for since, until, ended, links in find_outages(
        lost, size or len({link.node for link in lost}), least, window
    ):
        insert(database, "outages", **SwitchOutage(switch, name, since, until, ended)._asdict())
        database.executemany(
            f"UPDATE link_losses SET since = ?5 WHERE {_OF_LINK} AND earliest = ?3 AND latest = ?4",
            [(*link[:4], since) for link in links],
        )


def judge(database: Database, least: int, window: float) -> None:
    """Looks again for outages of each switch whose losses have changed, and commits."""
    with database:
        for switch in column(database, "SELECT DISTINCT switch FROM link_losses WHERE NOT judged"):
            _judge(database, switch, least, window)


def recent(database: Database, after: float) -> list[SwitchOutage]:
    """Those that go on, or ended after that time. The latest comes first."""
    return select(
        database, SwitchOutage, "outages WHERE ended IS NULL OR ended > ? ORDER BY since DESC", after
    )


def links_of(database: Database, outage: SwitchOutage) -> list[Link]:
    """The links that it is known to have taken down."""
    return select(database, Link, "link_losses WHERE switch = ? AND since = ?", outage.switch, outage.since)


def cabled_to(database: Database, switch: str) -> list[Link]:
    return select(database, Link, "cables WHERE switch_guid = ?", switch)


def _behind(database: Database, losses: str, *values: object) -> SwitchOutage | None:
    """The outage of the first of these losses."""
    key = database.execute(f"SELECT switch, since FROM link_losses WHERE {losses} LIMIT 1", values).fetchone()
    return first(database, SwitchOutage, "outages WHERE switch = ? AND since = ?", *key) if key else None


def behind_last_loss(database: Database, node: str, rail: str) -> SwitchOutage | None:
    """The outage in which the link was last lost. None if it was lost alone, or never."""
    return _behind(database, f"{_OF_LINK} ORDER BY latest DESC, times DESC", node, rail)


def explains(database: Database, node: str, reason: Reason | None, when: float) -> bool:
    """Whether the node's drain at that time, for that reason, was for a link that an outage took down."""
    if not reason or not (check := describe(reason.check)).lost_link:
        return False
    last = f"""SELECT since FROM link_losses WHERE {_OF_LINK} AND earliest <= ?3 + 1
        AND (back IS NULL OR back >= ?4 - 1) ORDER BY latest DESC, times DESC"""
    back = when - _JUDGED_WITHIN * check.is_event
    return value(database, last, node, reason.finding().rail, when, back) is not None


def of_window(database: Database, node: str, rail: str, start: float, end: float) -> SwitchOutage | None:
    """The first outage, if each loss of the link in that time was part of one."""
    # A loss of its own has no since, and so comes first.
    return _behind(
        database, f"{_OF_LINK} AND latest >= ?3 AND earliest <= ?4 ORDER BY since", node, rail, start, end
    )


def last_end(database: Database, node: str) -> float:
    """When an outage of one of the node's switches last ended; 0 if none has."""
    query = "SELECT max(ended) FROM outages WHERE switch IN (SELECT switch_guid FROM cables WHERE node = ?)"
    return value(database, query, node) or 0


def worth_asking(database: Database, after: float) -> set[str]:
    """The nodes whose links are down, and the others on a switch with a new loss that no outage explains."""
    alone = "SELECT switch FROM link_losses WHERE since IS NULL AND latest > ?"
    neighbours = column(database, f"SELECT node FROM cables WHERE switch_guid IN ({alone})", after)
    return {*neighbours, *(link.node for link in down_links(database))}
