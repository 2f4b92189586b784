"""What the site's own checks last gave. A node's status leaves them out of its verdict."""

from __future__ import annotations

from collections import defaultdict

from gate.model.catalogue import site_check_id
from gate.model.finding import Finding, Unknown, verdict
from gate.model.nodeset import fold
from gate.report.selection import Selection
from gate.report.sources import Sources
from gate.store.fleet import nodes, sweeps
from gate.store.fleet.nodes import Checked, NodeStatus


def with_site_checks(sources: Sources, node: str, status: NodeStatus) -> NodeStatus:
    """The status, with the last result of each short and long check as part of its check."""
    if not status:
        return status
    check = status["check"]
    findings, unknown = [*check["findings"], *status.get("site_findings", ())], list(check["unknown"])
    for each in sources.config.settings_for(node).long_checks:
        if test := sources.ask(sweeps.last_test, node, site_check_id(each)):
            findings += test.get("findings", ())
            unknown += test.get("unknown", ())
    found = verdict(list(map(Finding.from_json, findings)), [Unknown("", None, "")] * len(unknown))
    changed = len(findings) + len(unknown) > len(check["findings"]) + len(check["unknown"])
    whole: Checked = {"verdict": found, "findings": findings, "unknown": unknown}
    return {**status, "check": whole} if changed else status


def note_unknown(sources: Sources, selection: Selection) -> None:
    """Says on which nodes a short check gave no result, so that no all-clear covers it."""
    if not sources.config.defaults.site_checks:
        return
    by_check: dict[str, dict[str, str]] = defaultdict(dict)
    for node, each in sources.ask(nodes.unknown_site_checks) or ():
        if selection.has_node(node) and selection.has_check(each["check"]):
            by_check[each["check"]][node] = each["why"]
    for check, causes in sorted(by_check.items()):
        sources.unseen.append(f"{check} on {fold(causes)}, which is unknown: {causes[min(causes)]}")
