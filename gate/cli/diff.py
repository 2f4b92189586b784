"""gate diff"""

from __future__ import annotations

import argparse
from typing import Any

from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.model.text import printable
from gate.report.terminal import print_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("good", metavar="GOOD", help="a capture, a folder or a node; a node alone: then and now")
    add("suspect", metavar="SUSPECT", nargs="?", help="a capture, a folder or a node")
    add("--ago", metavar="TIME", help="with one node: go back at least this far, such as 14d")
    add("--json", action="store_true", help="print JSON")


def _print(document: dict[str, Any], one_node: bool) -> None:
    from gate.capture.compare import Difference

    names = {side: document[side]["name"] for side in ("good", "suspect")}
    if one_node:
        names = {"good": document["good"]["time"], "suspect": "now"}
    if differences := [Difference(**fields) for fields in document["differences"]]:
        rows = ((each.area, each.place, each.what, each.good, each.suspect) for each in differences)
        print_columns(["AREA", "WHERE", "WHAT", *names.values()], rows)
    for side, name in names.items():
        if unread := [each["what"] for each in document["not_compared"] if each[side] is None]:
            print(printable(f"Not compared, since {name} lacks it: {', '.join(dict.fromkeys(unread))}"))


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.diff import diff_document
    from gate.config.values import parse_duration

    if arguments.ago and arguments.suspect:
        raise GateError("--ago is for one node, then and now")
    document = diff_document(setup, arguments.good, arguments.suspect, parse_duration(arguments.ago or "0s"))
    if arguments.json:
        print_json(document)
    else:
        _print(document, arguments.suspect is None)
    return int(bool(document["differences"]))
