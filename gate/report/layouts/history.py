"""The view of a period."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from gate.model.nodeset import fold
from gate.model.text import counted
from gate.report.history_documents import HistoryView, Unreached, Week
from gate.report.layouts.parts import figure
from gate.report.page import Block, Cell, Heading, Row, Sheet, Table, Words, minute, more_with_all, span

_ROWS = 10
_BAR = 40
_ENDINGS = {
    "remedy": "after a remedy",
    "sweep": "by a sweep alone",
    "repair": "after a repair",
    "held": "after a hold",
    "person": "by hand",
}
# The columns of each CSV.
TABLES = {
    "drains": "node check since until gpu_hours owner cause part ending repair_seconds id reason",
    "summary": "since recorded_since gate_gpu_hours other_gpu_hours jobs_moved ended no_person"
    " median_repair ninetieth_repair longest_repair until",
    "causes": "owner cause drains gpu_hours median_repair",
    "weeks": "week gate other",
    "nodes": "node drains gpu_hours causes",
    "parts": "part profile drains nodes causes",
    "patrol": "node tested age state",
    "jobs": "node jobs failed expected users",
}


def hours(amount: float | None) -> str:
    """A loss is never shown as none."""
    return "<0.1" if amount and amount < 0.05 else "0" if amount == 0 else figure(amount)


def _section(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[Cell]], most: int
) -> Iterator[Block]:
    if rows:
        yield from (Heading(title), Table(columns, rows[:most]))
    yield from more_with_all(len(rows) - most)


def caveats(view: HistoryView) -> Iterator[str]:
    """Where the record does not cover the period."""
    begins, gaps = view["recorded_since"], view["gaps"]
    if not begins or begins > view["since"]:
        when = f"The record begins at {minute(begins)} UTC. Before that" if begins else "Without a record"
        yield (
            f"{when}, other people's drains that had ended are missing, and the gate's may be missing"
            " or count for too long."
        )
    if gaps:
        longest, total = max(gaps, key=lambda gap: gap["seconds"]), sum(gap["seconds"] for gap in gaps)
        yield (
            f"The record has {counted(len(gaps), 'gap')}, {span(total)} in all, the longest from"
            f" {minute(longest['since'])} to {minute(longest['until'])} UTC. Other people's drains within"
            " a gap are missing."
        )
    if doubtful := sum(gap["gpu_hours"] for gap in gaps):
        yield f"The total is up to {hours(doubtful)} GPU-hours too high, since drains ended unseen in a gap."


def _summary(view: HistoryView) -> Iterator[Block]:
    lost, drains, repairs = view["gpu_hours"], view["drains"], view["repairs"]
    ours, standing = (
        sum(each["owner"] == "gate" for each in drains),
        sum(not each["until"] for each in drains),
    )
    since, until = minute(view["since"]), minute(view["until"])
    period = f"Since {since}" if view["until"] == view["time"] else f"From {since} to {until}"
    yield Words(
        f"{period} UTC: {hours(lost['gate'] + lost['other'])} GPU-hours lost,"
        f" {hours(lost['gate'])} in {counted(ours, 'drain')} by the gate"
        f" and {hours(lost['other'])} in {len(drains) - ours} by others; {standing} still open.",
        "strong",
    )
    yield Words(f"{counted(view['jobs_moved'], 'job')} moved off a failing node before the start.")
    if repairs["ended"]:
        how = ", ".join(f"{count} {_ENDINGS[ending]}" for ending, count in repairs["endings"].items())
        ended = f"{repairs['no_person']} of the gate's {counted(repairs['ended'], 'ended drain')}"
        yield Words(f"{ended} needed no person. They ended: {how}.")
    if repairs["median"] is not None:
        times = f"{span(repairs['median'])} at the median, {span(repairs['ninetieth'])} for nine in ten"
        yield Words(f"Time to repair: {times}, and {span(repairs['longest'])} at most.")
    yield from (Words(text, "warn") for text in caveats(view))


def _costs(view: HistoryView, most: int) -> Iterator[Block]:
    for owner, title in (("gate", "The gate's drains, by cause"), ("other", "Other drains, by reason")):
        rows = [
            (each["cause"], each["drains"], hours(each["gpu_hours"]), span(each["median_repair"]))
            for each in view["causes"]
            if each["owner"] == owner
        ]
        yield from _section(title, ("*CAUSE", ">DRAINS", ">GPU-H", ">MEDIAN REPAIR"), rows, most)


def week_bars(view: HistoryView, width: int) -> list[tuple[Week, int, int]]:
    """Each week with the lengths of the gate's bar and the others'. Empty if nothing was lost."""
    top = max((week["gate"] + week["other"] for week in view["weeks"]), default=0)
    return [
        (week, round(week["gate"] / top * width), round(week["other"] / top * width))
        for week in view["weeks"]
        if top
    ]


def _weeks(view: HistoryView) -> Iterator[Block]:
    rows = [
        (week["week"], hours(week["gate"]), hours(week["other"]), "#" * gate + "=" * other)
        for week, gate, other in week_bars(view, _BAR)
    ]
    yield from _section("GPU-hours lost, by week", ("MONDAY", "># GATE", ">= OTHERS", ""), rows, len(rows))


def _repeats(view: HistoryView, most: int) -> Iterator[Block]:
    nodes = [
        (each["node"], each["drains"], hours(each["gpu_hours"]), ", ".join(each["causes"]))
        for each in view["repeat_nodes"]
    ]
    yield from _section("Repeat offenders, by node", ("NODE", ">DRAINS", ">GPU-H", "*CAUSES"), nodes, most)
    parts = [
        (each["part"], each["drains"], fold(each["nodes"]), ", ".join(each["causes"]))
        for each in view["repeat_parts"]
    ]
    yield from _section("Repeat offenders, by part", ("*PART", ">DRAINS", "*NODES", "*CAUSES"), parts, most)


def _unreached(view: HistoryView, most: int) -> Iterator[Block]:
    limit, days = span(view["patrol_days"] * 86400), dict[str, list[Unreached]]()
    for each in view["unreached"] or ():
        days.setdefault(each["tested"][:10] if each["tested"] else "not on record", []).append(each)
    rows = [
        (fold(each["node"] for each in group), day, span(group[0]["age"]), len(group))
        for day, group in days.items()
    ]
    title = f"Not reached by the patrol for {limit}"
    yield from _section(title, ("*NODES", "LAST TEST", ">AGE", ">COUNT"), rows, most)
    if not rows:
        young = f"The record of sweeps does not reach back {limit}, so no node counts as out of the patrol's reach."
        done = f"No node in service has gone without a test for {limit}."
        yield Heading("The patrol")
        yield Words(young, "faint") if view["unreached"] is None else Words(done, "good")


def _failing_jobs(view: HistoryView, most: int) -> Iterator[Block]:
    if not (jobs := view["accounting"]):
        return
    basis = f"{counted(jobs['jobs'], 'job')} of {counted(jobs['users'], 'user')}"
    title = "Nodes on which jobs fail far more often than on their peers"
    rows = [
        (each["node"], each["jobs"], each["failed"], figure(each["expected"]), each["users"])
        for each in jobs["nodes"]
    ]
    if rows:
        yield from _section(title, ("NODE", ">JOBS", ">FAILED", ">EXPECTED", ">USERS"), rows, most)
        yield Words(f"From {basis}. This drains nothing; test a node with gate-sweep --nodes.", "faint")
    else:
        yield from (Heading(title), Words(f"None stands out among {basis}."))


def _latest(view: HistoryView, most: int) -> Iterator[Block]:
    rows = [
        (
            each["node"],
            each["cause"],
            minute(each["since"]),
            span(each["repair_seconds"]),
            hours(each["gpu_hours"]),
            Words("open", "warn") if not each["until"] else each["ending"] or "ended",
        )
        for each in reversed(view["drains"])
    ]
    columns = ("NODE", "*CAUSE", "SINCE (UTC)", ">REPAIR", ">GPU-H", "END")
    yield from _section("Drains, the latest first", columns, rows, most)


def page_columns(view: HistoryView, everything: bool) -> tuple[list[Block], list[Block], list[Block]]:
    """The summary, the costs, and the lists for a person. The page draws the weeks itself."""
    most = sys.maxsize if everything else _ROWS
    lists = [*_repeats(view, most), *_unreached(view, most), *_failing_jobs(view, most)]
    return list(_summary(view)), list(_costs(view, most)), [*lists, *_latest(view, most)]


def blocks(view: HistoryView, everything: bool = False) -> list[Block]:
    summary, costs, lists = page_columns(view, everything)
    return [*summary, *costs, *_weeks(view), *lists]


def sheet(view: HistoryView, table: str = "drains") -> Sheet:
    lost, repairs = view["gpu_hours"], view["repairs"]
    summary = {
        **view,
        **{f"{owner}_gpu_hours": amount for owner, amount in lost.items()},
        **{f"{key}_repair": value for key, value in repairs.items()},
        **repairs,
    }
    rows: dict[str, Sequence[Row]] = {
        "drains": view["drains"],
        "summary": [summary],
        "causes": view["causes"],
        "weeks": view["weeks"],
        "nodes": view["repeat_nodes"],
        "parts": view["repeat_parts"],
        "patrol": view["unreached"] or [],
        "jobs": view["accounting"]["nodes"] if view["accounting"] else [],
    }
    return Sheet(TABLES[table].split(), rows[table])
