"""The tables sweeps and tests, and the writer of one sweep's history."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypedDict

from gate.model.catalogue import BANDWIDTH
from gate.model.record import FindingJson, UnknownJson
from gate.model.sweep import FabricJson, NoticeJson, SlowPath
from gate.policy.trials import Trial
from gate.store.fleet.connection import open_database
from gate.store.fleet.outcomes import OBSTACLE, Conclusion, RailVerdict
from gate.store.fleet.rows import Database, column, first, horizon, insert, select, value

_TRIAL_COLUMNS = ("time", "step", "a", "b", "rail", "gpu", "status", "passed", "value", "expected", "unit")
_MEASURED = "EXISTS (SELECT 1 FROM rails WHERE sweep = id)"


class Sweep(NamedTuple):
    id: int
    kind: str
    started: float


class Patrol(NamedTuple):
    started: float
    night: int
    slow: list[FabricJson]
    paths: Sequence[SlowPath] = ()


class SlowPair(NamedTuple):
    a: str
    b: str
    rail: str
    first: float  # when its tests that did not pass began
    last: float


class Test(TypedDict, total=False):
    """A row of tests, with the keys of its body beside its columns."""

    time: float
    step: str
    a: str
    b: str | None
    rail: str | None
    gpu: str | None
    status: str
    passed: int
    value: float | None
    expected: float | None
    unit: str | None
    why: str
    deltas: dict[str, dict[str, int]]  # by node
    ends: list[dict[str, str]]  # each one's node and command
    findings: list[FindingJson]  # of the passive checks, or of a site's long check
    unknown: list[UnknownJson]


def last_patrol(database: Database) -> Patrol | None:
    """The last patrol that ran to its end."""
    query = "SELECT started, body FROM sweeps WHERE kind = 'patrol' AND body IS NOT NULL ORDER BY id DESC"
    for started, text in database.execute(query):
        body = json.loads(text)
        slow = [*body.get("groups", ()), *body.get("slow_rails", ())]
        return Patrol(started, body.get("night", 0), slow, body.get("paths", ()))
    return None


def notices(database: Database, since: float) -> list[NoticeJson]:
    """Those of the last patrol and of the sweeps after it, the latest of each kind for each profile and step."""
    query = """SELECT body FROM sweeps WHERE started >= ? AND body IS NOT NULL AND id >=
        (SELECT coalesce(max(id), 0) FROM sweeps WHERE kind = 'patrol' AND body IS NOT NULL) ORDER BY id"""
    found = (each for body in column(database, query, since) for each in json.loads(body).get("notices", ()))
    return list({(each["kind"], each["profile"], each["step"]): each for each in found}.values())


def next_night(database: Database) -> int:
    """Counts the patrols, which makes partners rotate."""
    return last.night + 1 if (last := last_patrol(database)) else 0


def last_measuring(database: Database) -> Sweep | None:
    """The last patrol that measured a rail, else the last other sweep that did."""
    return first(database, Sweep, f"sweeps WHERE {_MEASURED} ORDER BY kind = 'patrol' DESC, id DESC")


def measuring_since(database: Database, since: float) -> list[Sweep]:
    return select(database, Sweep, f"sweeps WHERE started >= ? AND {_MEASURED}", since)


def first_start(database: Database) -> float | None:
    """When the oldest sweep on record began."""
    return value(database, "SELECT min(started) FROM sweeps") or None


def any_unfinished(database: Database, after: float) -> bool:
    return bool(value(database, "SELECT 1 FROM sweeps WHERE ended IS NULL AND started > ?", after))


def tests_of(database: Database, node: str, sweeps: int) -> list[Test]:
    """The node's tests in that many of its latest sweeps, the oldest first."""
    latest = "SELECT DISTINCT sweep FROM tests WHERE a = ?1 OR b = ?1 ORDER BY sweep DESC LIMIT ?2"
    query = f"SELECT * FROM tests WHERE (a = ?1 OR b = ?1) AND sweep IN ({latest}) ORDER BY time"
    rows = map(dict, database.execute(query, (node, sweeps)))
    return [json.loads(row.pop("body")) | row for row in rows]


def last_test(database: Database, node: str, step: str) -> Test | None:
    """The node's last run of a step that takes one node."""
    query = "SELECT * FROM tests WHERE a = ? AND step = ? AND time < ? ORDER BY time DESC LIMIT 1"
    rows = map(dict, database.execute(query, (node, step, horizon())))
    return next((json.loads(row.pop("body")) | row for row in rows), None)


def slow_pairs(database: Database, sweep: int | None) -> list[SlowPair]:
    """Those with a bandwidth test that did not pass, the slowest first."""
    query = """SELECT min(a, b), max(a, b), rail, min(time), max(time) FROM tests
        WHERE sweep = ? AND step = ? AND NOT passed AND b IS NOT NULL AND rail IS NOT NULL
        GROUP BY 1, 2, 3 ORDER BY min(value)"""
    return list(map(SlowPair._make, database.execute(query, (sweep, BANDWIDTH))))


def paths_of(database: Database, sweep: int) -> list[SlowPath]:
    body = value(database, "SELECT body FROM sweeps WHERE id = ?", sweep)
    return list(json.loads(body or "{}").get("paths", ()))


def last_ends(database: Database, now: float | None = None) -> dict[str, float]:
    """When the last sweep of each kind ended. One dated in the future would hide that none has followed."""
    workflows = "kind IN ('accept', 'scale')"  # which resume nobody, and so stand for no sweep
    query = f"SELECT kind, max(ended) FROM sweeps WHERE ended < ? AND NOT {workflows} GROUP BY kind"
    return dict(database.execute(query, (horizon(now),)))


def last_start(database: Database, kind: str) -> float:
    """When the last sweep of this kind began, or 0."""
    return float(value(database, "SELECT started FROM sweeps WHERE kind = ? ORDER BY id DESC", kind) or 0)


class History:
    """One sweep's record. Any thread may use it, since each use has a connection of its own."""

    def __init__(self, path: str, kind: str) -> None:
        self.path = path
        with self.database() as database:
            self.id = insert(database, "sweeps", kind=kind, started=time.time())

    @contextmanager
    def database(self) -> Iterator[Database]:
        with open_database(self.path, write=True) as database, database:
            yield database

    def note_job(self, job: str) -> None:
        with self.database() as database:
            insert(database, "sweep_jobs", job=job, time=time.time())

    def add_trials(self, trials: Iterable[Trial]) -> None:
        with self.database() as database:
            for trial in trials:
                others = {"others": trial.others} if trial.others else {}
                body = json.dumps({**trial.body, "why": trial.why, "noise": dict(trial.noise), **others})
                columns = {name: getattr(trial, name) for name in _TRIAL_COLUMNS}
                insert(database, "tests", sweep=self.id, body=body, **columns)

    def conclude(self, conclusions: Iterable[Conclusion], rails: Iterable[RailVerdict] = ()) -> None:
        now = time.time()
        with self.database() as database:
            for each in conclusions:
                insert(database, "outcomes", sweep=self.id, **each._replace(time=each.time or now)._asdict())
            for rail in rails:
                insert(database, "rails", sweep=self.id, time=now, **rail._asdict())

    def remark(self, node: str, kind: str, text: str | None = None) -> None:
        """Adds to this sweep's outcome for the node."""
        with self.database() as database:
            insert(database, "remarks", node=node, sweep=self.id, kind=kind, text=text)

    def note_skipped(self, skipped: Iterable[Conclusion], obstacles: Collection[str] = ()) -> None:
        """Stores the outcomes that are new, since a timer skips the same nodes every ten minutes.

        obstacles are the nodes that the site keeps the sweep from testing.
        """
        news = []
        with self.database() as database:
            for each in skipped:
                last = first(database, Conclusion, "outcomes WHERE node = ? ORDER BY sweep DESC", each.node)
                if not last or (last.result, last.why) != (each.result, each.why):
                    news.append(each)
        self.conclude(news)
        for each in (each for each in news if each.node in obstacles):
            self.remark(each.node, OBSTACLE, each.why)

    def end(self, body: Mapping[str, object]) -> None:
        with self.database() as database:
            ended = "UPDATE sweeps SET ended = ?, body = ? WHERE id = ?"
            database.execute(ended, (time.time(), json.dumps(body), self.id))
