"""gate check"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.inspection import grade, inspect, worst_first
from gate.model.finding import Finding, verdict
from gate.model.text import printable
from gate.node.reader import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--full", action="store_true", help="add the health check's: NVML, processes, the site's own"
    )


def check_node(setup: Setup, full: bool = False) -> dict[str, Any]:
    from gate.health import check_slow

    settings = setup.settings()
    setup.require_root()
    inspection = inspect(setup.root, settings, Request(None, firmware=full))
    site_checks = [check for check in settings.site_checks if full]
    slow = check_slow(setup, inspection, full, site_checks, None)
    findings, unknown = grade((result for results in slow.values() for result in results), settings)
    findings, unknown = worst_first(inspection.findings + findings), inspection.unknown + unknown
    profile = inspection.profile
    return {
        "node": setup.node,
        "verdict": verdict(findings, unknown),
        "profile": settings.profile and settings.profile.name,
        "mode": "enforce" if settings.enforcing else "observe",
        "checked": {
            "gpus": len(profile.gpus),
            "rails": len(profile.rails),
            "ports": len(profile.devices) - len(profile.gpus),
        },
        "findings": [finding.as_json() for finding in findings],
        "unknown": [each._asdict() for each in unknown],
    }


def check_lines(document: dict[str, Any]) -> Iterator[str]:
    for finding in document["findings"]:
        yield f"{finding['severity'].upper():<7} {Finding.from_json(finding).line()}"
        if finding["severity"] != "info":
            yield f"        next: {finding['action']} (gate explain {finding['check']})"
    for unknown in document["unknown"]:
        yield f"UNKNOWN {' '.join(filter(None, (unknown['check'], unknown['device'])))}: {unknown['why']}"
    counts = document["checked"]
    basis = (
        f"profile {document['profile']}, {document['mode']}"
        if document["profile"]
        else "no profile, so the hooks only record"
    )
    devices = (
        f"GPUs: {counts['gpus']}, rails: {counts['rails']}, other ports: {counts['ports'] - counts['rails']}"
    )
    yield f"{document['node']}: {document['verdict']} ({devices}; {basis})"


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    document = check_node(setup, arguments.full)
    if arguments.json:
        print_json(document)
    else:
        print("\n".join(map(printable, check_lines(document))))
    return int(document["verdict"] == "fail")
