"""The tables nodes and captures: what the last fetch from each node gave, and its latest captures."""

from __future__ import annotations

import json
from typing import NamedTuple, TypedDict

from gate.model.catalogue import SITE_PREFIX
from gate.model.finding import DRAINING, Finding
from gate.model.record import FindingJson, UnknownJson, Verdict, WindowJson
from gate.store.fleet.rows import Database, column, horizon, insert, select, value

# What a node said at the last fetch counts as its present state for this long.
_STATUS_SECONDS = 900
_CAPTURES_KEPT = 4


class Hop(TypedDict):
    address: str
    kind: str
    speed: float | None
    width: int | None
    expected_speed: float | None
    expected_width: int | None
    acs: int | None
    faults: list[str]


class PciePath(TypedDict):
    role: str
    name: str | None
    device: str | None
    port: int | None
    rail: str | None
    numa: int | None
    hops: list[Hop]


class Checked(TypedDict):
    verdict: Verdict
    findings: list[FindingJson]
    unknown: list[UnknownJson]


class OpenFault(TypedDict):
    finding: FindingJson
    origin: str
    since: float
    hook: str
    job: str | None
    acted: bool


class RunningJob(TypedDict):
    job: str
    restart: int
    window: WindowJson  # up to the fetch
    unknown: list[UnknownJson]


class NodeStatus(TypedDict, total=False):
    """What a node says about itself. A report adds when it was fetched."""

    check: Checked
    site_findings: list[FindingJson]  # from the last run of each of the site's checks
    faults: list[OpenFault]
    account: dict[str, object]
    boot: str | None
    uptime: float | None
    paths: list[PciePath]
    ports: list[dict[str, object]]  # each a NodePort; the database has them in a table of their own
    running: list[RunningJob]
    versions: list[tuple[str, str]]  # each part with its version; these have a table of their own too
    fetched: float


class Attempt(NamedTuple):
    node: str
    fetched: float | None
    error: str | None


class Fetch(NamedTuple):
    """status is from the last fetch that worked, and error from the last that was tried."""

    fetched: float
    error: str | None
    status: NodeStatus


class Status(NamedTuple):
    failing: list[Finding]
    boot: str | None


def last_fetch(database: Database, node: str) -> Fetch | None:
    """The node's last status. None if it has never given one."""
    query = "SELECT fetched, error, status FROM nodes WHERE node = ? AND status IS NOT NULL"
    row = database.execute(query, (node,)).fetchone()
    return Fetch(row[0], row[1], json.loads(row[2])) if row else None


def status(database: Database, node: str, now: float) -> Status | None:
    """The node's present state, if it has just answered."""
    last = last_fetch(database, node)
    if not last or last.error is not None or not now - _STATUS_SECONDS <= last.fetched <= horizon(now):
        return None
    findings = map(Finding.from_json, last.status["check"]["findings"])
    return Status([finding for finding in findings if finding.severity in DRAINING], last.status.get("boot"))


def seems_healthy(database: Database, node: str) -> bool:
    """Whether its last fetch worked, its checks did not fail, and it has no open fault or drain."""
    last = last_fetch(database, node)
    if not last or last.error is not None:
        return False
    drained = value(database, "SELECT 1 FROM drains WHERE node = ? AND ended IS NULL", node)
    return not (last.status["check"]["verdict"] == "fail" or last.status["faults"] or drained)


def unknown_site_checks(database: Database) -> list[tuple[str, UnknownJson]]:
    """Each node's site checks that had given no result at its last fetch."""
    rows = database.execute("SELECT node, status FROM nodes WHERE instr(status, ?)", (f'"{SITE_PREFIX}',))
    unknown = ((node, each) for node, text in rows for each in json.loads(text)["check"]["unknown"])
    return [(node, each) for node, each in unknown if each["check"].startswith(SITE_PREFIX)]


def attempts(database: Database) -> dict[str, Attempt]:
    return {each.node: each for each in select(database, Attempt, "nodes")}


def cursor(database: Database, node: str) -> object:
    """How far the node's journal has been fetched, in the node's own terms."""
    return json.loads(value(database, "SELECT cursor FROM nodes WHERE node = ?", node) or "[]")


def update(database: Database, node: str, **columns: object) -> None:
    """Sets these columns, and adds the node if it is new. A list or a dict is stored as JSON."""
    insert(database, "nodes", "IGNORE", node=node)
    values = [json.dumps(each) if isinstance(each, (list, dict)) else each for each in columns.values()]
    database.execute(f"UPDATE nodes SET {' = ?, '.join(columns)} = ? WHERE node = ?", (*values, node))


def keep(database: Database, node: str, when: float, verdict: str, archive: bytes) -> None:
    """Adds a capture, drops the oldest beyond a few, and commits."""
    with database:
        insert(database, "captures", node=node, time=when, verdict=verdict, archive=archive)
        surplus = "SELECT rowid FROM captures WHERE node = ? ORDER BY time DESC LIMIT -1 OFFSET ?"
        database.execute(f"DELETE FROM captures WHERE rowid IN ({surplus})", (node, _CAPTURES_KEPT))


def healthy_archive(database: Database, node: str, before: float) -> bytes | None:
    query = "SELECT archive FROM captures WHERE node = ? AND time <= ? AND verdict != 'fail'"
    archive: bytes | None = value(database, f"{query} ORDER BY time DESC", node, before)
    return archive


def captured_nodes(database: Database, start: float, end: float) -> set[str]:
    return set(column(database, "SELECT node FROM captures WHERE time BETWEEN ? AND ?", start, end))
