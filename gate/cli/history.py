"""gate history"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from itertools import chain

from gate.cli.options import print_json, warn
from gate.config.setup import Setup
from gate.model.finding import Finding
from gate.model.record import MovedJson, Record, WindowJson
from gate.model.text import iso_time, printable, size
from gate.report.page import rises
from gate.store.journal import Journal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--job", metavar="ID", type=int, help="only this job, with its windows in full")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _movement(moved: MovedJson) -> list[str]:
    troubles = {"reset": moved["reset"], "blind": moved["blind"], "unreadable": moved["unreadable"]}
    words = [f"{kind}: {' '.join(names)}" for kind, names in troubles.items() if names]
    return rises(moved["deltas"]) + words + ["driver reloaded"] * moved["reloaded"]


def _window_lines(window: WindowJson, in_full: bool) -> Iterator[str]:
    if window["missing"]:
        yield f"no window: {window['missing']}"
        return
    remarks = ["shared with another job"] * window["shared"]
    remarks += ["the kernel log wrapped"] * window["log_wrapped"]
    yield ", ".join([f"window of {window['seconds']:.0f} s", *remarks])
    for port in window["ports"]:
        words = _movement(port)
        if words or in_full:
            traffic = f"sent {size(port['sent'])}, received {size(port['received'])}"
            yield f"  {port['name']}{' rail ' + port['rail'] if port['rail'] else ''}: {', '.join([traffic, *words])}"
    yield from (f"  {function['device']}: {', '.join(_movement(function))}" for function in window["pcie"])
    for event in window["log"]:
        names = {"xid": f"Xid {event['code']}", "sxid": f"SXid {event['code']}", "aer": "fatal AER"}
        what = names.get(event["kind"], f'"{event.get("words")}"')
        yield f"  {event['device'] or 'nvidia'}: {what} x{event['count']}"


def _lines(record: Record, in_full: bool) -> Iterator[str]:
    restart = f" (restart {record['restart']})" if record.get("restart") else ""
    job = f" job {record['job']}{restart}" if record["job"] else ""
    why = f": {record['why']}" if record.get("why") else ""
    action = "" if record["action"] == "none" else f", {record['action']}{why}"
    yield f"{iso_time(record['time'])} {record['id']} {record['hook']}{job}: {record['verdict']}{action}"
    for finding in record["findings"]:
        yield f"  {'suspect' if finding['suspect'] else finding['severity']}: {Finding.from_json(finding).line()}"
    reasons: dict[str, list[str]] = {}
    for unknown in record["unknown"]:
        reasons.setdefault(unknown["why"], []).append(unknown["check"])
    yield from (f"  unknown: {', '.join(dict.fromkeys(checks))}: {why}" for why, checks in reasons.items())
    if record["window"]:
        yield from (f"  {line}" for line in _window_lines(record["window"], in_full))


def _with_iso_times(record: Record) -> dict[str, object]:
    seen, window = record["first_seen"], record["window"]
    shown = window and {**window, "start": window["start"] and iso_time(window["start"])}
    times = {"time": iso_time(record["time"]), "first_seen": seen and iso_time(seen)}
    return {**record, **times, "window": shown}


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    journal, damaged = Journal(setup.state_dir), list[str]()
    job = None if arguments.job is None else str(arguments.job)
    records = (record for record in journal.records(damaged) if job in (None, record["job"]))
    if arguments.json:
        print_json({"node": setup.node, "records": map(_with_iso_times, records)})
    elif first := next(records, None):
        for record in chain([first], records):
            print("\n".join(map(printable, _lines(record, job is not None))))
    else:
        print(f"No records{f' of job {job}' if job else ''} in {journal.folder}.")
    warn("\n".join(f"gate: {path} is damaged, and was passed over" for path in damaged))
    return 0
