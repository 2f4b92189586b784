"""gate explain"""

from __future__ import annotations

import argparse
import shlex
import textwrap

from gate.config.setup import Setup
from gate.model.catalogue import CHECKS, FABRIC, JOB, SITE_PREFIX, Check, describe
from gate.model.errors import GateError
from gate.model.reason import decode
from gate.model.text import printable
from gate.report.terminal import print_columns

_LEVELS = {
    "fail": "drains the node and refuses the job",
    "drain": "drains the node, but lets the job run",
    "warn": "is recorded, and leaves the node in service",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "check", nargs="?", metavar="CHECK", help="a check's id, or a drain reason (default: list them)"
    )


def _wrapped(text: str, indent: str = "") -> str:
    """Names and commands stay whole, so that they can be copied."""
    return textwrap.fill(
        printable(text), 79, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _as_configured(id: str, check: Check, setup: Setup) -> Check:
    """A site's check with its command and its own repair steps."""
    own = setup.load().defaults.site_check(id)
    if not own:
        return check._replace(meaning=f"{check.meaning} The config on this host does not have it.")
    meaning = f"{check.meaning} It runs {shlex.join(own['command'])}."
    return check._replace(meaning=meaning, repair=tuple(own.get("repair") or check.repair))


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.config.values import likely

    if not arguments.check:
        rows = [(id, check.level, check.action) for id, check in CHECKS.items()]
        print_columns(["CHECK", "DEFAULT", "FIRST STEP"], rows)
        return 0
    id = arguments.check.strip().removeprefix("gate:").partition(" ")[0].lower()
    if id not in CHECKS and not id.startswith(SITE_PREFIX):
        raise GateError(f'there is no check "{id}"{likely(id, CHECKS) or "; gate explain lists them"}')
    check = describe(id)
    if id.startswith(SITE_PREFIX):
        check = _as_configured(id, check, setup)
    effect = "It drains no node" if check.reads in (FABRIC, JOB) else f"By default it {_LEVELS[check.level]}"
    print(_wrapped(f"{id}: {check.meaning} {effect}."), end="\n\n")
    if (reason := decode(arguments.check.strip())) and (found := reason.finding()).observed:
        print(_wrapped(f"This reason says: {found.account()}."), end="\n\n")
    for number, step in enumerate(check.repair, 1):
        print(_wrapped(f"{number}. {step.rstrip('.')}.", indent="   "))
    return 0
