"""One node as Slurm and the database know it: whose drain it is, for what, and what comes next."""

from __future__ import annotations

from gate.model.catalogue import describe
from gate.model.cluster import NodeState
from gate.model.finding import Finding
from gate.model.reason import Reason, decode, without_additions
from gate.policy.ownership import failed_hook, our_reason, reason_replaced
from gate.report.page import Document
from gate.report.sources import Sources
from gate.report.views.recovery import horizon
from gate.store.fleet import drains

FAULT_KEYS = ("check", "device", "name", "hop", "rail", "observed", "expected")
_BUSY = ("allocated", "mixed")
_OUT = ("down", "fail")


def fault_fields(sources: Sources, node: str, finding: Finding | None) -> Document:
    fields: Document = {key: (finding and getattr(finding, key)) or None for key in FAULT_KEYS}
    on_the_wire = finding and finding.check.startswith("link.")
    return {**fields, "cable": sources.cable(node, fields["rail"]) if on_the_wire else None}


def waits_for_subnet_manager(fault: Document) -> bool:
    return bool(fault["check"] == "link.state" and fault["observed"] in ("INIT/LinkUp", "ARMED/LinkUp"))


def repair_steps(fault: Document) -> list[str]:
    if waits_for_subnet_manager(fault):
        return ["Check the subnet manager: the cable is up, and the port waits to be configured"]
    return [step.rstrip(".") for step in describe(fault["check"]).repair]


def _drain(sources: Sources, state: NodeState) -> tuple[Reason | None, float | None]:
    """Each write resets Slurm's time, and after a failed hook its reason does not name the gate."""
    reason = our_reason(state) or decode(sources.ask(lambda database: drains.gates_reason(database, state)))
    if not reason and not failed_hook(state):
        return None, state.since
    query = "SELECT id, reason, since FROM drains WHERE node = ? AND ended IS NULL ORDER BY since DESC"
    known = sources.first(query, state.name)
    if known and reason and known["id"] == reason.fields.get("id"):
        return reason, min(known["since"], state.since or known["since"])
    if known and not reason:
        failed = "SELECT 1 FROM records WHERE node = ? AND time = ? AND action = 'failed-hook'"
        if sources.first(failed, state.name, known["since"]):
            return decode(known["reason"]), known["since"]
    return reason, state.since


def _repeats(sources: Sources, node: str, reason: Reason | None) -> int | None:
    if not sources.database:
        return None
    query = "SELECT id FROM drains WHERE node = ? AND since BETWEEN ? AND ?"
    ids = {row["id"] for row in sources.rows(query, node, sources.recent, horizon(sources))}
    return len(ids | {reason.fields.get("id", "")} if reason else ids)


def _last_sweep(sources: Sources, node: str) -> Document | None:
    row = sources.first("SELECT * FROM outcomes WHERE node = ? ORDER BY sweep DESC", node)
    return {"result": row["result"], "why": row["why"], **sources.dated(row["time"], "time")} if row else None


def _obstacle(sources: Sources, node: str) -> str | None:
    """What kept the last sweep from testing the node, if the site has to lift that."""
    row = sources.first(
        """SELECT text FROM remarks WHERE node = ?1 AND kind = 'obstacle'
        AND sweep = (SELECT max(sweep) FROM outcomes WHERE node = ?1)""",
        node,
    )
    return str(row["text"]) if row else None


def _slurms_doing(sources: Sources, state: NodeState, ours: bool) -> str | None:
    if not reason_replaced(state):
        return None
    if ours:
        return f"Slurm has replaced the gate's reason with: {state.reason}"
    seen = sources.ask(lambda database: drains.last_seen(database, state.name))
    before = (
        f"the last that the gate saw was: {seen}"
        if seen and seen != without_additions(state.reason)
        else "the gate saw none of its own before"
    )
    return (
        f"Slurm wrote this reason over any other, and {before}."
        " Test it with gate-sweep --nodes, and resume it by hand"
    )


def _next_step(entry: Document) -> str | None:
    if entry["owner"] != "gate":
        return None
    if entry["obstacle"]:
        return f"Let the sweep test it: {entry['obstacle']}"
    step = repair_steps(entry)[0]
    return f"{step}; then gate-sweep release {entry['node']}" if entry["held"] else step


def node_entry(sources: Sources, node: str) -> Document:
    state = sources.fleet.nodes.get(node)
    # A resumed node can still show its old reason.
    out = state if state and (state.drained or not {state.base, *state.flags}.isdisjoint(_OUT)) else None
    reason, since = _drain(sources, out) if out else (None, None)
    profile = sources.config.profile_for(node)
    gpus = len(profile.gpus) if profile else sources.fleet.gpus(node)
    lost = (sources.now - since) / 3600 * gpus if out and since and out.base not in _BUSY else 0
    hold = (
        sources.first("SELECT why FROM holds WHERE node = ? AND released IS NULL", node) if reason else None
    )
    entry = {
        "node": node,
        "state": state and state.state,
        "owner": "gate" if reason else out and "other",
        "reason": out and out.reason,
        **sources.dated(since),
        **fault_fields(sources, node, reason.finding() if reason else None),
        "user": out and out.user,
        "partitions": list(state.partitions) if state else [],
        "job": reason and reason.fields.get("job"),
        "record": reason and reason.fields.get("id"),
        "more": int(more) if reason and (more := reason.fields.get("more", "")[:9]).isdecimal() else 0,
        "held": hold and hold["why"],
        "obstacle": _obstacle(sources, node) if reason else None,
        "replaced": out and _slurms_doing(sources, out, bool(reason)),
        "last_sweep": _last_sweep(sources, node),
        "repeats": _repeats(sources, node, reason),
        "gpu_hours": round(max(lost, 0), 1) if gpus else None,
    }
    return {**entry, "next": _next_step(entry)}
