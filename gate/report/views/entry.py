"""One node as Slurm and the database know it: whose drain it is, for what, and what comes next."""

from __future__ import annotations

from typing import cast

from gate.checks.link import AWAITS_SUBNET_MANAGER
from gate.model.catalogue import describe
from gate.model.cluster import NodeState
from gate.model.finding import Finding
from gate.model.reason import Reason, decode, without_additions
from gate.policy import markers
from gate.policy.ownership import failed_hook, our_reason, reason_replaced
from gate.remedy.outlook import Outlook
from gate.report.documents import Entry, Fault, Latest, NodeFinding
from gate.report.sources import Sources
from gate.report.views import remedy
from gate.store.fleet import downtime, drains, holds, outages, outcomes
from gate.store.fleet.drains import Drain
from gate.store.fleet.records import with_action

FAULT_KEYS = ("check", "device", "name", "hop", "rail", "observed", "expected")


def fault_fields(sources: Sources, node: str, finding: Finding | None) -> Fault:
    fields = cast(Fault, {key: (finding and getattr(finding, key)) or None for key in FAULT_KEYS})
    if finding and finding.cause:
        fields["cause"] = finding.cause
    if steps := finding and sources.config.defaults.with_steps(finding).steps:
        fields["steps"] = list(steps)
    lost_rail = finding.rail if finding and describe(finding.check).lost_link else None
    if lost_rail and (outage := sources.ask(outages.behind_last_loss, node, lost_rail)):
        fields["outage"] = outage.name
    on_the_wire = finding and finding.check.startswith("link.")
    return {**fields, "cable": sources.cable(node, fields["rail"]) if on_the_wire else None}


def waits_for_subnet_manager(fault: Fault | NodeFinding) -> bool:
    return bool(fault["check"] == "link.state" and fault["observed"] in AWAITS_SUBNET_MANAGER)


def repair_steps(fault: Fault | NodeFinding) -> list[str]:
    if waits_for_subnet_manager(fault):
        return ["Check the subnet manager: the cable is up, and the port waits to be configured"]
    if switch := dict(fault).get("outage"):
        return [
            f"Check the switch {switch}, and leave the cable; the first sweep after its outage tests the node"
        ]
    return [step.rstrip(".") for step in Finding.from_json({**fault, "check": fault["check"] or ""}).repair]


def _drain(sources: Sources, state: NodeState, listed: list[Drain]) -> tuple[Reason | None, float | None]:
    """The gate's reason, and when the drain began. Each write resets Slurm's own time."""
    reason = our_reason(state) or decode(sources.ask(drains.gates_reason, state))
    known = next((drain for drain in listed if drain.ended is None), None)
    if known and reason and known.id == reason.fields.get("id"):
        return reason, min(known.since, state.since or known.since)
    # After a failed hook, Slurm's reason does not name the gate.
    if known and not reason and failed_hook(state):
        failed = sources.latest(state.name, with_action("failed-hook"))
        if any(record["time"] == known.since for record in failed):
            return decode(known.reason), known.since
    return reason, state.since


def _repeats(sources: Sources, listed: list[Drain], reason: Reason | None) -> int | None:
    ids = {drain.id for drain in listed if sources.recent <= drain.since <= sources.horizon}
    return len(ids | {reason.id} if reason else ids) if sources.database else None


def _last_sweep(sources: Sources, node: str) -> Latest | None:
    for last in sources.ask(outcomes.latest, node, 1) or ():
        return {"result": last.result, "why": last.why, **sources.timed(last.time)}
    return None


def _slurms_doing(sources: Sources, state: NodeState, ours: bool) -> str | None:
    if not reason_replaced(state):
        return None
    if ours:
        return f"Slurm has replaced the gate's reason with: {state.reason}"
    account = sources.ask(drains.fetched_account, state.name)
    for seen in (account.reason if account else None, sources.ask(drains.last_seen, state.name)):
        if seen and not decode(seen) and seen != without_additions(state.reason):
            return f"Slurm wrote this reason over a person's, which was: {seen}"
    return (
        "Slurm wrote this reason over any other, and the gate saw none of its own before."
        " If nobody else wants the node drained, test it with gate-sweep --nodes, and resume it by hand"
    )


def _next_step(entry: Entry, reason: Reason | None, outlook: Outlook | None) -> str | None:
    if entry["owner"] != "gate":
        return None
    if lost := remedy.lost_in_reboot(outlook, str(entry["state"])):
        return lost
    if outlook and outlook.tried and outlook.tried[-1].result == "started":
        return f"Wait for the sweep: {outlook.tried[-1].text}"
    if entry["obstacle"]:
        return f"Let the sweep test it: {entry['obstacle']}"
    if reason and reason.is_repeat:
        return "Wait for the next sweep: the fault has ended, and Slurm has drained the node again for the same job"
    last = entry["last_sweep"]
    if last and last["result"] == "held" and not entry["held"] and last["age"] <= (entry["age"] or 0):
        return "Wait for the next sweep: the node has passed, and has been released"
    own = remedy.untried(repair_steps(entry), bool(outlook and outlook.rebooted))[0]
    step = remedy.next_step(outlook) or own.replace("NODE", entry["node"])
    return f"{step}; then gate-sweep release {entry['node']}" if entry["held"] else step


def gpu_count(sources: Sources, node: str) -> int:
    profile = sources.config.profile_for(node)
    return len(profile.gpus) if profile else sources.fleet.gpus(node)


def is_fenced(sources: Sources, node: str) -> bool:
    return any(fence.node == node for fence in markers.fences(sources.reservations))


def is_busy(sources: Sources, node: str) -> bool:
    """Whether a user's job still runs on the drained node."""
    return sources.fleet.nodes[node].runs_jobs and not is_fenced(sources, node)


def node_entry(sources: Sources, node: str) -> Entry:
    state = sources.fleet.nodes.get(node)
    # A resumed node can still show its old reason.
    out = state if state and state.out_of_service else None
    listed = sources.ask(drains.of_node, node) or []
    reason, since = _drain(sources, out, listed) if out else (None, None)
    gpus, lost = gpu_count(sources, node), 0.0
    if since and not is_busy(sources, node):
        lost = (sources.now - max(since, sources.ask(downtime.last_busy, node) or 0)) / 3600 * gpus
    fields = reason.fields if reason else {}
    known = {
        "node": node,
        "state": state.state if state else None,
        "owner": "gate" if reason else "other" if out else None,
        "reason": out.reason if out else None,
        **sources.dated(since),
        **fault_fields(sources, node, reason.finding() if reason else None),
        "user": out.user if out else None,
        "partitions": list(state.partitions) if state else [],
        "job": fields.get("job"),
        "record": fields.get("id"),
        "more": int(more) if (more := fields.get("more", "")[:9]).isdecimal() else 0,
        "held": sources.ask(holds.standing, node) if reason else None,
        "obstacle": sources.ask(outcomes.obstacle, node) if reason else None,
        "replaced": _slurms_doing(sources, out, bool(reason)) if out else None,
        "last_sweep": _last_sweep(sources, node),
        "repeats": _repeats(sources, listed, reason),
        "gpu_hours": round(max(lost, 0), 1) if gpus else None,
    }
    entry = cast(Entry, known)
    outlook = sources.ask(sources.remedies.outlook, out, reason) if out and reason else None
    if outlook and (outlook.tried or outlook.next):
        entry["remedy"] = outlook.as_json(node)
    return {**entry, "next": _next_step(entry, reason, outlook)}
