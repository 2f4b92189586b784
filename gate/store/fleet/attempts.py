"""The table attempts: each step of a remedy, stored before it is taken."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

from gate.model.finding import Finding
from gate.model.remedy import Attempt, AttemptResult
from gate.store.fleet.rows import Database, column, insert, select

# Kinds of remarks.
_UNPROVEN, _RESET = "unproven", "reset"


class FailedTest(NamedTuple):
    time: float
    findings: list[Finding]  # the faults that it left without their proof
    evident: bool  # they were there before the test; else only the test has shown them
    broke_down: bool  # the sweep's job did not run to its end there


def take_turn(database: Database) -> None:
    """No other writer comes between what this transaction reads and what it writes."""
    database.execute("BEGIN IMMEDIATE")


def add(database: Database, attempt: Attempt) -> Attempt:
    """Returns it with its id."""
    return attempt._replace(id=insert(database, "attempts", **attempt._asdict()))


def finish(database: Database, attempt: Attempt, result: AttemptResult, text: str, now: float) -> None:
    query = "UPDATE attempts SET result = ?, text = ?, ended = ? WHERE id = ?"
    database.execute(query, (result, text, now, attempt.id))


def of_node(database: Database, node: str) -> list[Attempt]:
    """The oldest first, as in the other lists."""
    return select(database, Attempt, "attempts WHERE node = ? ORDER BY id", node)


def since(database: Database, time: float) -> list[Attempt]:
    return select(database, Attempt, "attempts WHERE time >= ? ORDER BY id", time)


def under_way(database: Database) -> list[Attempt]:
    return select(database, Attempt, "attempts WHERE result = 'started' ORDER BY id")


def _remark(database: Database, node: str, sweep: int | None, kind: str, **body: object) -> None:
    insert(database, "remarks", node=node, sweep=sweep, kind=kind, text=json.dumps(body))


def _remarks(database: Database, node: str, kind: str) -> list[str]:
    return column(
        database, "SELECT text FROM remarks WHERE node = ? AND kind = ? ORDER BY sweep DESC", node, kind
    )


def note_failed_test(database: Database, node: str, sweep: int | None, drain: str, test: FailedTest) -> None:
    findings = [finding.stored() for finding in test.findings]
    _remark(database, node, sweep, _UNPROVEN, **{**test._asdict(), "findings": findings}, drain=drain)


def last_failed_test(database: Database, node: str, drain: str) -> FailedTest | None:
    for body in map(json.loads, _remarks(database, node, _UNPROVEN)[:1]):
        if body["drain"] == drain:
            findings = list(map(Finding.from_json, body["findings"]))
            return FailedTest(body["time"], findings, body["evident"], body["broke_down"])
    return None


def note_reset(database: Database, node: str, sweep: int | None, drain: str, faults: Iterable[str]) -> None:
    _remark(database, node, sweep, _RESET, drain=drain, faults=sorted(faults))


def reset_faults(database: Database, node: str, drain: str) -> set[str]:
    """The occurrences of the faults whose GPUs a step has reset in this drain."""
    bodies = map(json.loads, _remarks(database, node, _RESET))
    return {fault for body in bodies if body["drain"] == drain for fault in body["faults"]}
