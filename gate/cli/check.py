"""gate check"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.fleet.status import check_with
from gate.model.finding import Finding
from gate.model.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--full", action="store_true", help="add the health check's: NVML, processes, the site's own"
    )


def check_node(setup: Setup, full: bool = False) -> dict[str, Any]:
    return check_with(setup, setup.settings(), full)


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
