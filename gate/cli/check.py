"""gate check"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from gate.cli.options import COULD_NOT_RUN, show
from gate.config.setup import Setup
from gate.fleet.status import CheckDocument, check_with
from gate.model.causes import CAUSES
from gate.model.finding import Finding

if TYPE_CHECKING:
    from gate.fleet.preview import Preview, WouldDrain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON")
    add("--full", action="store_true", help="add the health check's: NVML, processes, the site's own")
    add("--nodes", metavar="NODESET", help="try the config on these nodes over ssh, before it is rolled out")


def check_node(setup: Setup, full: bool = False) -> CheckDocument:
    return check_with(setup, setup.settings(), full)


def check_lines(document: CheckDocument) -> Iterator[str]:
    for finding in document["findings"]:
        yield f"{finding['severity'].upper():<7} {Finding.from_json(finding).line()}"
        if finding["severity"] != "info":
            cause = CAUSES.get(finding.get("cause", ""))
            topic = cause.check if cause and cause.repair else finding["check"]
            action = finding["action"].replace("NODE", document["node"])
            yield f"        next: {action} (gate explain {topic})"
    for unknown in document["unknown"]:
        yield f"UNKNOWN {' '.join(filter(None, (unknown['check'], unknown['device'])))}: {unknown['why']}"
    counts, profile = document["checked"], document["profile"]
    basis = f"profile {profile}, {document['mode']}" if profile else "no profile, so the hooks only record"
    others = counts["ports"] - counts["rails"]
    devices = f"GPUs: {counts['gpus']}, rails: {counts['rails']}, other ports: {others}"
    yield f"{document['node']}: {document['verdict']} ({devices}; {basis})"


def _drain_lines(drain: WouldDrain) -> Iterator[str]:
    cap, over = drain["cap"], drain["over_cap"]
    yield f"Would drain {drain['count']} of the {drain['size']} nodes of profile {drain['profile']}: {drain['nodes']}"
    limit = f"the cap of {cap['per_check']} for each check and {cap['in_all']} in all"
    yield f"  That is beyond {limit}: {over} would stay in service." if over else f"  That is within {limit}."
    if drain["observing"]:
        yield f"  Only observed until the mode is enforce: {drain['observing']}"


def _preview_lines(document: Preview) -> Iterator[str]:
    for group in document["groups"]:
        *details, headline = check_lines(cast(CheckDocument, {**group, "node": group["nodes"]}))
        yield from (headline, *(f"  {line}" for line in details))
    yield from (f"{each['nodes']}: not checked: {each['why']}" for each in document["unreachable"])
    for drain in document["drains"]:
        yield from _drain_lines(drain)
    if document["groups"] and not document["drains"]:
        nobody = "No node that answered" if document["unreachable"] else "No node"
        yield f"{nobody} would be drained."


def _preview(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.config.values import parse_nodes
    from gate.fleet.preview import preview

    document = preview(setup, list(parse_nodes(arguments.nodes)), arguments.full)
    show(document, _preview_lines(document), arguments.json)
    return int(document["verdict"] == "fail") if document["verdict"] else COULD_NOT_RUN


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    if arguments.nodes is not None:
        return _preview(arguments, setup)
    document = check_node(setup, arguments.full)
    show(document, check_lines(document), arguments.json)
    return int(document["verdict"] == "fail")
