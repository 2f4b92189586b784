"""The tables drains, other_drains and sightings, which are kept in step with the journals and with Slurm."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from gate.model.cluster import NodeState
from gate.model.ledger import Account
from gate.model.reason import decode, without_additions
from gate.model.text import printable
from gate.policy.ownership import failed_hook, in_slurms_words, meant_reason, our_reason
from gate.store.fleet import downtime
from gate.store.fleet.nodes import last_fetch
from gate.store.fleet.rows import Database, column, insert, select, value

_UNFENCED = "node NOT IN (SELECT node FROM fences)"


class Drain(NamedTuple):
    id: str
    check: str
    reason: str
    since: float
    ended: float | None


def public_id(node: str, id: str) -> str:
    """A reason's id is short, and tells only one node's drains apart."""
    return printable(f"{node}-{id}")


def of_node(database: Database, node: str) -> list[Drain]:
    """The node's drains, the newest first."""
    return select(database, Drain, "drains WHERE node = ? ORDER BY since DESC", node)


def keys(database: Database) -> set[tuple[str, str]]:
    """Each drain's node and id."""
    return {(node, id) for node, id in database.execute("SELECT node, id FROM drains")}


def _add(database: Database, node: str, id: str, check: str, reason: str | None, since: float) -> None:
    insert(database, "drains", "IGNORE", node=node, id=id, check=check, reason=reason, since=since)


def note_recorded_drain(database: Database, record: Mapping[str, Any]) -> None:
    """Lists the drain of a journal record. After a failed hook, Slurm made it on the gate's behalf."""
    reason = decode(record["reason"]) if record["action"] in ("drained", "failed-hook") else None
    if reason:
        id = reason.fields.get("id", record["id"])
        _add(database, record["node"], id, reason.check, record["reason"], record["time"])


def _end(database: Database, node: str, since: float, now: float) -> float:
    """Nobody may have been watching: it was over by the next drain, or the start of the next job."""
    later = value(database, "SELECT min(since) FROM drains WHERE node = ? AND since > ?", node, since)
    ends = min(now, later or now)
    epilogs = "SELECT body FROM records WHERE node = ? AND time > ? AND hook = 'epilog' ORDER BY time"
    for (body,) in database.execute(epilogs, (node, since)):
        start = (json.loads(body).get("window") or {}).get("start") or 0
        if start > since:
            ends = min(ends, start)
            break
    return float(max(since, ends))


def last_seen(database: Database, node: str) -> str | None:
    """The reason that the node showed last in its present drain."""
    seen: str | None = value(database, "SELECT reason FROM sightings WHERE node = ?", node)
    return seen


def note_seen(database: Database, node: str, reason: str | None) -> None:
    if last_seen(database, node) != (text := without_additions(reason)):
        insert(database, "sightings", node=node, reason=text)


def note_not_ours(database: Database, state: NodeState, account: Account) -> None:
    """The node has been asked, and its drain in Slurm's words is not the gate's. A person's reason is kept."""
    seen = (last_seen(database, state.name), account.reason)
    persons = [reason for reason in seen if reason and not decode(reason) and not failed_hook(state)]
    note_seen(database, state.name, persons[0] if persons else state.reason)


def last_end(database: Database, node: str) -> float | None:
    """When the node's latest drain was found to be over."""
    ended: float | None = value(database, "SELECT max(ended) FROM drains WHERE node = ?", node)
    return ended


def fetched_account(database: Database, node: str) -> Account | None:
    """What the node said of its drain at the last fetch, if it answered then."""
    last = last_fetch(database, node)
    return Account.from_json(last.status.get("account", {})) if last and last.error is None else None


def gates_reason(database: Database, state: NodeState, account: Account | None = None) -> str | None:
    """For a drain in Slurm's words, the gate's reason, if its own or the node's account shows it to be the gate's."""
    if not in_slurms_words(state):
        return None
    seen = last_seen(database, state.name)
    if seen == without_additions(state.reason):  # which says only that the node has been asked
        seen = None
    return meant_reason(state, account or fetched_account(database, state.name) or Account(), seen)


def _standing(database: Database, state: NodeState, now: float) -> str | None:
    """The id of the drain of ours that Slurm shows, which is then on the list and open."""
    if reason := our_reason(state):
        id = reason.id
        _add(database, state.name, id, reason.check, state.reason, state.since or now)
        reopen = "UPDATE drains SET ended = NULL WHERE node = ? AND id = ? AND ended IS NOT NULL"
        database.execute(reopen, (state.name, id))
        return id
    if meant := decode(gates_reason(database, state)):
        return meant.id
    if failed_hook(state):
        last = "SELECT id FROM records WHERE node = ? AND action = 'failed-hook' ORDER BY time DESC"
        return value(database, last, state.name) or None
    return None


def _note_sightings(database: Database, node_states: Mapping[str, NodeState]) -> None:
    for node in column(database, f"SELECT node FROM sightings WHERE {_UNFENCED}"):
        if node in node_states and not node_states[node].drained:
            database.execute("DELETE FROM sightings WHERE node = ?", (node,))
    for state in node_states.values():
        if state.drained and not in_slurms_words(state):
            note_seen(database, state.name, state.reason)


def _note_others(database: Database, others: Mapping[str, NodeState], now: float) -> None:
    """others are the nodes that the gate does not hold."""
    for node, since in database.execute(
        f"SELECT node, since FROM other_drains WHERE ended IS NULL AND {_UNFENCED}"
    ).fetchall():
        if node not in others or not others[node].out_of_service:
            ended = "UPDATE other_drains SET ended = ? WHERE node = ? AND since = ?"
            database.execute(ended, (_end(database, node, since, now), node, since))
    for state in others.values():
        if state.out_of_service:
            downtime.note_other(database, state, now)


def _taken_over(state: NodeState, since: float, now: float) -> float:
    """When a person put their own reason in place of the gate's; now if nobody has."""
    theirs = state.drained and not in_slurms_words(state) and not our_reason(state)
    return min(state.since, now) if theirs and state.since and state.since > since else now


def note_drains(database: Database, node_states: Mapping[str, NodeState], now: float) -> None:
    """Opens and ends drains as Slurm shows them, and commits. Fenced nodes' drains stay open."""
    if not node_states:
        return
    with database:
        _note_sightings(database, node_states)
        standing = {name: _standing(database, state, now) for name, state in node_states.items()}
        unfenced = f"SELECT node, id, since FROM drains WHERE ended IS NULL AND {_UNFENCED}"
        for node, id, since in database.execute(unfenced).fetchall():
            if standing.get(node, id) != id:
                ended = _end(database, node, since, _taken_over(node_states[node], since, now))
                database.execute("UPDATE drains SET ended = ? WHERE node = ? AND id = ?", (ended, node, id))
        _note_others(database, {name: s for name, s in node_states.items() if standing[name] is None}, now)
        downtime.note_reading(database, node_states, now)
