"""The view of named nodes."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.catalogue import describe
from gate.model.facts import ACS_REDIRECT
from gate.model.finding import DRAINING, Finding
from gate.model.nodeset import fold
from gate.model.text import counted, size
from gate.report.documents import Entry, NodeFinding, Overview, SweepResult, Window
from gate.report.layouts import fabric
from gate.report.layouts.notices import notices
from gate.report.layouts.parts import far_end, figure
from gate.report.page import Block, Cell, Heading, Row, Sheet, Table, Words, minute, span
from gate.store.fleet.nodes import Hop

_COLUMNS = ("node", "kind", "time", "result", "check", "device", "hop", "rail", "job", "detail")


def headline(entry: Entry) -> str:
    state = entry["state"] or "not seen in Slurm"
    if not entry["owner"]:
        return f"{entry['node']}: {state}"
    who = "the gate" if entry["owner"] == "gate" else f"{entry['user'] or 'someone else'}, not the gate"
    since = f" for {span(entry['age'])}" if entry["since"] else ""
    return f"{entry['node']}: {state}{since}, by {who}"


def _standing(entry: Entry) -> Iterator[Block]:
    if entry["reason"]:
        yield Words(f"Reason: {entry['reason']}")
    if entry["replaced"]:
        yield Words(f"{entry['replaced']}.", "warn")
    figures = [f"{counted(entry['repeats'], 'recent drain')}"] if entry["repeats"] else []
    figures += [f"{figure(entry['gpu_hours'])} GPU-hours lost in this drain"] if entry["gpu_hours"] else []
    if checked := entry["checked"]:
        unread = ", ".join(dict.fromkeys(each["check"] for each in entry["unknown"]))
        but = f", with {unread} unknown" if unread else ""
        figures.append(f"last checked {span(checked['age'])} ago: {checked['verdict']}{but}")
    if figures:
        text = "; ".join(figures)
        yield Words(f"{text[0].upper()}{text[1:]}.")
    if entry["held"]:
        yield Words(f"Held for a person: {entry['held']}", "warn")


def _finding_row(finding: NodeFinding, checked: bool) -> list[Cell]:
    level = "suspect" if finding["suspect"] else finding["severity"]
    job = f" in job {finding['job']}" if finding["job"] else ""
    by = "last check" if finding["by"] == "check" else finding["by"] or "hooks"
    seen = f"Found by the {by}{job}, {minute(finding['since'])} UTC"
    if finding["present"] and finding["by"] != "check" and checked:
        seen += "; the last check showed it too"
    row: list[Cell] = [
        Words(level, "bad" if level in DRAINING else "warn"),
        Words(Finding.from_json(finding).line(), "strong"),
        describe(finding["check"]).meaning,
        f"{seen}.",
    ]
    if finding["cable"]:
        row.append(f"Far end of the cable: {far_end(finding)} ({finding['cable']['guid']})")
    if end := finding.get("far_end"):
        counts = ", ".join(f"{name} {count}" for name, count in end["counters"].items() if count)
        row.append(f"That port now: {end['state'] or 'state unknown'}; {counts or 'all counters 0'}")
    return row


def link_figure(speed: float | None, width: int | None) -> str:
    return f"{f'{speed:g}GT/s' if speed else ''} {f'x{width}' if width else ''}".strip()


def _hop_row(hop: Hop, depth: int, name: str | None) -> list[Cell]:
    acs = "" if hop["acs"] is None or hop["acs"] < 0 else "on" if hop["acs"] & ACS_REDIRECT else "off"
    tone = "bad" if hop["faults"] else ""
    cells = (
        f"{' ' * depth}{hop['address']}",
        (name or "endpoint") if hop["kind"] == "endpoint" else hop["kind"],
        link_figure(hop["speed"], hop["width"]),
        link_figure(hop["expected_speed"], hop["expected_width"]),
        acs,
        f"<== {' '.join(hop['faults'])}" if hop["faults"] else "",
    )
    return [Words(text, tone) for text in cells]


def _paths(entry: Entry, everything: bool) -> Iterator[Block]:
    """One bad hop above several devices is drawn once."""
    named = {each["hop"] or each["device"]: each["device"] for each in reversed(entry["findings"])}
    for path in (path for path in entry["paths"] if everything or path["device"] in named.values()):
        yield Heading(f"PCIe path of {path['name'] or path['device']}, from the CPU down")
        rows = [_hop_row(hop, depth, path["name"]) for depth, hop in enumerate(path["hops"])]
        columns = ("ADDRESS", "WHAT", "LINK ABOVE", "EXPECTED", "ACS", "*")
        yield Table(columns, rows) if rows else Words("It is not on the PCIe bus.", "bad")


def _window_news(window: Window) -> str:
    return f"no window: {window['missing']}" if window["missing"] else " ".join(window["checks"])


def _window_row(each: Window) -> list[Cell]:
    moved = (None,) * 3 if each["missing"] else (size(each["traffic"]), each["errors"], each["retries"])
    news = Words(_window_news(each), "warn")
    return [minute(each["time"]), each["job"], span(each["seconds"]), *moved, news]


def _sweep_news(sweep: SweepResult) -> str:
    news = [sweep["why"]]
    for rail in sweep["rails"]:
        measured = f" at {figure(rail['value'])} of {figure(rail['expected'])} Gb/s"
        news.append(f"rail {rail['rail']} {rail['verdict']}{'' if rail['value'] is None else measured}")
    return "; ".join(filter(None, news))


def _history(entry: Entry) -> Iterator[Block]:
    if drains := entry["drains"]:
        yield Heading("Drains")
        rows = [(minute(d["since"]), d["check"], span(d["seconds"]), minute(d["ended"])) for d in drains]
        yield Table(("SINCE (UTC)", "CHECK", ">LASTED", "ENDED"), rows)
    if entry["windows"]:
        yield Heading("Job windows")
        columns = ("ENDED (UTC)", "JOB", ">RAN", ">TRAFFIC", ">ERRORS", ">RETRIES", "*FINDINGS")
        yield Table(columns, list(map(_window_row, entry["windows"])))
    if sweeps := [(minute(each["time"]), each["result"], _sweep_news(each)) for each in entry["sweeps"]]:
        yield from (Heading("Sweeps"), Table(("TIME (UTC)", "RESULT", "*WHY"), sweeps))


def one_node(entry: Entry, everything: bool = False) -> Iterator[Block]:
    yield from _standing(entry)
    rows = [_finding_row(finding, bool(entry["checked"])) for finding in entry["findings"]]
    for unknown in entry["unknown"]:
        place = f"{unknown['check']} {unknown['device'] or ''}".strip()
        rows.append(["unknown", f"{place}: {unknown['why']}"])
    if rows:
        yield Table(("LEVEL", "*FINDING"), rows)
    yield from _paths(entry, everything)
    if found := entry.get("fabric"):
        yield Heading("Its cables and leaves")
        yield from fabric.findings_table(found, everything)
    yield from _history(entry)
    for sweep in entry["sweeps"][:1]:
        yield from fabric.slow_paths(sweep.get("paths", ()), everything)
    if remedy := entry.get("remedy"):
        yield Heading("Remedies in this drain")
        if tried := [
            (minute(each["time"]), each["step"], each["result"], each["text"]) for each in remedy["tried"]
        ]:
            yield Table(("TIME (UTC)", "STEP", "RESULT", "*WHAT"), tried)
        if remedy["next"]:
            yield Words(f"Next: {remedy['next']}.")
    if entry["repair"]:
        yield Heading("Repair, in this order")
        yield from (Words(f"{number}. {step}") for number, step in enumerate(entry["repair"], 1))


def blocks(document: Overview, everything: bool) -> Iterator[Block]:
    yield from notices(document, everything)
    entries, quiet = document["nodes"], []
    for entry in entries:
        miscabled = any(each["nodes"] for each in entry.get("fabric", ()))
        troubled = entry["owner"] or entry["findings"] or entry["unknown"] or miscabled
        if everything or len(entries) == 1 or troubled:
            yield Heading(headline(entry))
            yield from one_node(entry, everything)
        else:
            quiet.append(entry["node"])
    if quiet:
        yield Heading(f"Not drained, and no finding known: {fold(quiet)}")
    if not entries:
        yield Words("None of these nodes matches the filters.")


def _rows(entry: Entry) -> Iterator[Row]:
    state, reason = entry["state"], entry["reason"]
    yield {**entry, "kind": "state", "time": entry["since"], "result": state, "detail": reason}
    for each in entry["findings"]:
        detail = f"{each['observed']}, expected {each['expected']}"
        yield {**each, "kind": "finding", "time": each["since"], "result": each["severity"], "detail": detail}
    yield from ({**each, "kind": "fabric", "detail": each["text"]} for each in entry.get("fabric", ()))
    yield from ({**each, "kind": "unknown", "detail": each["why"]} for each in entry["unknown"])
    for drain in entry["drains"]:
        result = "ended" if drain["ended"] else "open"
        yield {**drain, "kind": "drain", "time": drain["since"], "result": result, "detail": drain["reason"]}
    for window in entry["windows"]:
        yield {**window, "kind": "window", "result": window["verdict"], "detail": _window_news(window)}
    yield from ({**each, "kind": "sweep", "detail": _sweep_news(each)} for each in entry["sweeps"])
    for attempt in entry["remedy"]["tried"] if "remedy" in entry else ():
        yield {**attempt, "kind": "remedy", "detail": attempt["text"]}
    yield from ({"kind": "repair", "detail": step} for step in entry["repair"])


def sheet(document: Overview) -> Sheet:
    return Sheet(_COLUMNS, ({**row, "node": e["node"]} for e in document["nodes"] for row in _rows(e)))
