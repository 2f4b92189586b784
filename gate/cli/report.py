"""gate-report"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence

from gate.cli.options import guarded, new_parser, print_json, setup_from
from gate.model.catalogue import describe
from gate.model.text import iso_time
from gate.policy import markers
from gate.policy.cap import ahead_of, cap_for
from gate.policy.ownership import our_reason
from gate.report.page import Block, Table, Words, fold, span, unfold
from gate.report.terminal import show
from gate.scheduler.slurm import connect


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser("gate-report", "Shows drained nodes, why, and what to do.")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _run(arguments: argparse.Namespace) -> int:
    config, now = setup_from(arguments).load(), time.time()
    slurm = connect(config.defaults)
    reservations, nodes = slurm.reservations(), slurm.nodes()
    blocks: list[Block] = []
    for profile in config.profiles.values():
        members = {name: nodes[name] for name in unfold(profile.nodes) if name in nodes}
        held = ahead_of("", "", members, reservations, now)
        cap = cap_for(config.settings_for(next(iter(members), "")).max_drained, len(members))
        if full := sorted({check for check in held.values() if not cap.has_room(held, check)}):
            blocks.append(Words(f"CAP REACHED for {', '.join(full)} in profile {profile.name}", "bad"))
    for pause in markers.pauses(reservations):
        if pause.until > now:
            blocks.append(Words(f"Paused: {pause.nodes}, until {iso_time(pause.until)}", "warn"))
    entries, rows = [], []
    for node in nodes.values():
        if node.drained:
            reason = our_reason(node)
            entries.append(
                {
                    "node": node.name,
                    "state": node.state,
                    "owner": "gate" if reason else "other",
                    "reason": node.reason,
                    "check": reason and reason.check,
                    "since": iso_time(node.since) if node.since else None,
                }
            )
            fault = reason.finding().line() if reason else f"not the gate's: {node.reason}"
            step = describe(reason.check).action if reason else None
            rows.append((fold([node.name]), fault, span(node.since and now - node.since), step))
    if arguments.json:
        print_json({"nodes": entries})
    else:
        table = Table(("NODES", "*FAULT", ">AGE", "*NEXT"), rows)
        show([*blocks, table if rows else Words("No node is drained.")])
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    return guarded("gate-report", lambda: _run(arguments))
