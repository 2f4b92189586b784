"""Whose drain it is."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gate.model.cluster import NodeState
from gate.model.ledger import Account
from gate.model.reason import SLURMS_ADDITIONS, Reason, decode, encode, without_additions

# Slurm's own reasons after a hook has failed. Only the node itself can tell whose hook that was.
HOOK_FAILURES = ("Prolog error", "Epilog error")
# Why a slurmd's registration is invalid. Slurm joins several with commas.
_INVALID = "|".join(
    (
        r"gres/[\w:.-]+ count (?:reported lower than configured|too low|changed and jobs are using them)"
        r" \(\d+ (?:<|!=) \d+\)",
        r"gres/[\w:.-]+ type (?:\([\w.-]+\) reported but not configured|changed and jobs are using them)",
        r"Low RealMemory(?: \(reported:\d+ < [\d.]+% of configured:\d+\))?",
        r"Low (?:CPUs|TmpDisk|socket\*core\*thread count)|CoreSpec differ|Could not unpack gres data",
    )
)
_REPLACEMENT = re.compile("|".join((f"(?:(?:{_INVALID})(?:, )?)+", *SLURMS_ADDITIONS)))
_WORKING_STATES = ("idle", "allocated", "mixed", "completing")
_HARMLESS_FLAGS = frozenset(
    (
        *("drain", "completing", "maintenance", "reserved", "planned", "not_responding", "blocked"),
        *("cloud", "dynamic", "dynamic_norm", "dynamic_future", "powering_up", "perfctrs"),
    )
)
# Such a node goes on taking jobs until it happens to be idle.
_WAITING_FLAGS = frozenset(("reboot_requested", "power_down"))
# How soon after a hook's record Slurm drains for its failure. A controller that did not answer the hook is late.
_FAILURE_FOLLOWS = {"failed-hook": 3600, "drained": 120}
_CLOCK_SKEW = 60


def lost_its_flag(node: NodeState) -> bool:
    """Whether Slurm has cleared a drain of ours, as it does up to 23.02 when a reboot takes too long."""
    timed_out = node.base == "down" and (node.reason or "").endswith(" : reboot timed out")
    return timed_out and not node.drained and decode(node.reason) is not None


def our_reason(node: NodeState) -> Reason | None:
    """A resumed node can still show its old reason, so the DRAIN flag decides."""
    return decode(node.reason) if node.drained or lost_its_flag(node) else None


def failed_hook(node: NodeState) -> str | None:
    """The hook, prolog or epilog, for whose failure Slurm has drained the node."""
    reason = without_additions(node.reason)
    return reason.split()[0].lower() if node.drained and reason in HOOK_FAILURES else None


def reason_replaced(node: NodeState) -> bool:
    """Whether the node is drained with words that Slurm writes over any reason that was there."""
    return node.drained and bool(_REPLACEMENT.fullmatch(without_additions(node.reason)))


def in_slurms_words(node: NodeState) -> bool:
    return bool(failed_hook(node)) or reason_replaced(node)


def _as_repeat(reason: Reason) -> str:
    fields = {key: value for key, value in reason.fields.items() if key != "more"}
    return encode(reason._replace(fields={"repeat": "1", **fields}))


def repeated_reason(node: NodeState, account: Account) -> str | None:
    """For a drain that shows a reason of ours which the node knows to be over, that reason as a repeat.

    Slurm 24.11 can keep a reason after an undrain, and then does not write "Prolog error" over it.
    """
    reason = our_reason(node)
    return (
        _as_repeat(reason) if reason and not reason.is_repeat and reason == decode(account.lifted) else None
    )


def meant_reason(node: NodeState, account: Account, last_seen: str | None = None) -> str | None:
    """The gate's reason for a drain in Slurm's words, if it is the gate's.

    account is what the node's hooks know, and last_seen the reason that the sweep's host saw there last.
    """
    if reason_replaced(node):
        over = without_additions(last_seen) == without_additions(account.lifted)
        seen = [reason for reason in (None if over else last_seen, account.reason) if reason]
        return without_additions(seen[-1]) if seen and all(map(decode, seen)) else None
    failure = account.failure
    if not failure or failure.hook != failed_hook(node) or not (reason := decode(failure.reason)):
        return None
    if failure.hook == "epilog":
        return failure.reason
    return _as_repeat(reason)


def is_rebooting(node: NodeState) -> bool:
    return "reboot_requested" in node.flags or "reboot_issued" in node.flags


def shows_a_reboot(node: NodeState) -> bool:
    """Whether Slurm has rebooted the node since its reason was first written."""
    return " : reboot issued" in (node.reason or "")


def hands_off(node: NodeState) -> bool:
    """Down, failing, rebooting, powering down, or in a state that this release does not know."""
    return node.base not in _WORKING_STATES or not _HARMLESS_FLAGS.issuperset(node.flags)


def may_drain(node: NodeState) -> bool:
    """As not hands_off, but also true of a node that only waits for its reboot or power-down."""
    return not hands_off(node._replace(flags=tuple(set(node.flags) - _WAITING_FLAGS)))


def hook_failure(
    state: NodeState, records: Sequence[Mapping[str, Any]], resumed: float, claimed: bool = False
) -> str | None:
    """The reason that the gate meant, if its journal shows that Slurm's "Prolog error" is the gate's doing.

    claimed says that the hook's claim is still there.
    """
    if not (hook := failed_hook(state)) or state.since is None:
        return None
    added = claimed and state.reason != without_additions(state.reason)
    for record in reversed(records):
        follows = -_CLOCK_SKEW <= state.since - record["time"] <= _FAILURE_FOLLOWS.get(record["action"], -1e9)
        # An addition resets the time of the reason, and then only the node's last drain can be the one.
        follows |= added and record is records[-1] and record["action"] == "failed-hook"
        if follows and record["hook"] == hook and record["time"] > resumed and decode(record["reason"]):
            return str(record["reason"])
    return None
