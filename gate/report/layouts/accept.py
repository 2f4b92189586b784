"""An acceptance, for the terminal and for the vendor's page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from gate.blame.batch import LEAST_BATCH
from gate.model.acceptance import AT_SIZE, AcceptedJson, AcceptJson, AgainstJson, FigureChangeJson, FigureJson
from gate.model.nodeset import fold
from gate.model.scale import ScaleJson
from gate.model.text import counted
from gate.report.layouts.parts import precise
from gate.report.page import Block, Cell, Heading, Table, Words, minute, span

_TONES = {"passed": "good", "failed": "bad", "untested": "warn"}
# A step's heading in the table, and the label and unit of the figure that stands for it.
_COLUMNS = {
    ("bandwidth", "", "Gb/s"): "RAIL",
    ("latency", "typical", "us"): "LAT",
    ("all-rails", "", "Gb/s"): "ALL",
    ("gpu-memory", "", "Gb/s"): "GDR",
    ("gpu-copy", "", "GB/s"): "COPY",
    ("nccl-inside", "", "GB/s"): "INSIDE",
    ("nccl", "", "GB/s"): "NCCL",
}
# Smaller changes between two runs are within their noise.
_NOTABLE = 0.05
_NOTES_SHOWN = 6

Section = tuple[str, list[Block]]


def _test(figure: FigureJson | FigureChangeJson) -> str:
    return f"{figure['step']} {figure['label']}".strip()


def _alike(rows: Iterable[tuple[str, tuple[Cell, ...]]]) -> list[list[Cell]]:
    """One row for all the nodes that have the same cells."""
    nodes = defaultdict(list)
    for node, cells in rows:
        nodes[cells].append(node)
    return [[fold(each), *cells] for cells, each in nodes.items()]


def _worst(row: AcceptedJson, column: tuple[str, str, str]) -> Cell:
    figures = [f for f in row["figures"] if (f["step"], f["label"], f["unit"]) == column]
    if not figures:
        return None
    if column[0] == "nccl":  # on all rails, unless one alone is bad
        figures = [f for f in figures if f["verdict"] == "bad"] or [max(figures, key=lambda f: f["value"])]
    worst = min(
        figures, key=lambda f: (f["verdict"] != "bad", -f["value"] if f["lower_is_better"] else f["value"])
    )
    bad = worst["verdict"] == "bad"
    return Words("*" * bad + precise(worst["value"]), "bad" * bad)


def _remarks(row: AcceptedJson) -> list[Words]:
    toned = ((row["failures"], "bad"), (row["doubts"], "warn"))
    return [Words(text, tone) for texts, tone in toned for text in texts]


def headline(run: AcceptJson) -> Words:
    results: Counter[str] = Counter(row["result"] for row in run["nodes"])
    tally = ", ".join(f"{results[result]} {result}" for result in _TONES if results[result])
    load = f", {span(run['load_seconds'])} of load" if run["load_seconds"] else ""
    when = f"{minute(run['started'])} UTC, {span(run['seconds'])}{load}" + (
        ", not finished" if not run["finished"] else ""
    )
    return Words(f"Acceptance {run['sweep']} ({when}): {tally}.", "strong")


def _slow_as_a_whole(run: AcceptJson) -> Iterator[Block]:
    """For each profile, the first test in which all of its nodes fall short at the same place."""
    figures: dict[tuple[str | None, str, str], dict[str, bool]] = defaultdict(dict)
    for row in run["nodes"]:
        for f in row["figures"]:
            bad = figures[row["profile"], f["step"], f["place"]]
            bad[row["node"]] = bad.get(row["node"]) or f["verdict"] == "bad"
    shared: dict[str | None, str] = {}
    for (profile, step, _), bad in figures.items():
        if len(bad) >= LEAST_BATCH and all(bad.values()):
            shared.setdefault(profile, f"All of {fold(bad)} fall short in {step}.")
    advice = "Look first at what they share: firmware, BIOS settings, the kind of cable, or a switch."
    yield from (Words(f"{text} {advice}", "warn") for text in shared.values())


def _table(run: AcceptJson) -> Iterator[Block]:
    columns = [column for column in _COLUMNS if any(_worst(row, column) for row in run["nodes"])]
    rows: list[list[Cell]] = []
    for row in run["nodes"]:
        notes = _remarks(row)
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [Words(f"and {len(notes) - _NOTES_SHOWN} more", "faint")]
        figures = (_worst(row, column) for column in columns)
        rows.append([row["node"], Words(row["result"], _TONES[row["result"]]), *figures, *notes])
    yield Table(("NODE", "RESULT", *(f">{_COLUMNS[column]}" for column in columns)), rows)
    if columns:
        key = ", ".join(f"{_COLUMNS[step, label, unit]} {step} in {unit}" for step, label, unit in columns)
        yield Words(f"Each node's worst rail or GPU; * is too slow. {key}.", "faint")
    yield from _slow_as_a_whole(run)
    passed = [row for row in run["nodes"] if row["result"] == "passed"]
    if drained := [row["node"] for row in passed if "drain" in (row["state"] or "").split("+")]:
        yield Words(f"Passed, and left drained: {fold(drained)}. An acceptance resumes nobody.", "faint")


def _scale(scale: ScaleJson, earlier: Sequence[ScaleJson]) -> Iterator[Block]:
    same = (each for each in earlier if not set(each["tested"]).isdisjoint(scale["tested"]))
    then = {size["nodes"]: size["busbw"] for each in same for size in each["sizes"]}
    rows: list[list[Cell]] = [
        [
            size["nodes"],
            size["groups"],
            *map(precise, (size["busbw"], size["slowest"], then.get(size["nodes"]))),
        ]
        for size in scale["sizes"]
    ]
    columns = (">NODES", ">GROUPS", ">BUSBW GB/S", ">SLOWEST", ">BEFORE")[: 5 if then else 4]
    first = scale["first_slow"]
    said = [f"it falls off first at {first} nodes"] if first else []
    said += [f"the search did not finish: {scale['stopped']}"] if scale["stopped"] else []
    yield Words(f"{fold(scale['tested'])}: {'; '.join(said) or 'no size falls off'}.")
    yield Table(columns, [row[: len(columns)] for row in rows])
    for loss in scale["losses"]:
        yield Words(f"{loss['why']}. {loss['action']}", "bad")
        yield Words(loss["srun"], "faint")
    yield from (Words(note, "faint") for note in scale["notes"])


def _versions(run: AcceptJson, only_mixed: bool) -> Iterator[Block]:
    """One row for each value. Those of a node's like parts are taken together."""
    found: dict[tuple[str | None, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in run["nodes"]:
        own: dict[str, set[str]] = defaultdict(set)
        for what, value in (item for part in row["parts"] for item in part["versions"].items()):
            own[what].add(value)
        for what, values in own.items():
            found[row["profile"], what][", ".join(sorted(values))].append(row["node"])
    rows = _alike(
        (node, (what, value))
        for (_, what), values in found.items()
        if len(values) > 1 or not only_mixed
        for value, nodes in values.items()
        for node in nodes
    )
    if rows:
        yield Table(("WHAT", "*VERSION", "*NODES"), [[what, value, nodes] for nodes, what, value in rows])


def _gain(gain: float) -> Words:
    notable = abs(gain) >= _NOTABLE
    word = (" better" if gain > 0 else " worse") if round(gain * 100) else ""
    return Words(f"{abs(gain):.0%}{word}", ("good" if gain > 0 else "bad") if notable else "")


def _comparison(against: AgainstJson, everything: bool) -> Iterator[Block]:
    by_test = defaultdict(list)
    for change in against["figures"]:
        by_test[_test(change), change["unit"]].append(change)
    rows: list[list[Cell]] = []
    for (test, unit), changes in by_test.items():
        usual = median(change["gain"] for change in changes)
        apart = sorted((c for c in changes if abs(c["gain"] - usual) >= _NOTABLE), key=lambda c: c["gain"])
        notes = [
            Words(
                f"{c['node']} {c['place']}: {precise(c['before'])} to {precise(c['after'])}, {_gain(c['gain']).text}"
            )
            for c in apart[:_NOTES_SHOWN]
        ]
        if len(apart) > len(notes):
            notes.append(Words(f"and {len(apart) - len(notes)} more", "faint"))
        before, after = median(c["before"] for c in changes), median(c["after"] for c in changes)
        if everything or notes or abs(usual) >= _NOTABLE or AT_SIZE not in test:
            rows.append([test, precise(before), precise(after), unit, _gain(usual), *notes])
    if rows:
        yield Table(("TEST", ">BEFORE", ">NOW", "UNIT", "CHANGE"), rows)
        yield Words(
            "Medians over the nodes' rails or GPUs. Those that went another way stand below their test.",
            "faint",
        )
    parts = defaultdict(list)
    for each in against["changes"]:
        parts[each["node"], each["what"], each["before"], each["after"]].append(each["part"])
    changed = _alike(
        (node, (f"{fold(filter(None, names))} {what}".strip(), before, after))
        for (node, what, before, after), names in parts.items()
    )
    yield (
        Table(("*NODES", "*WHAT", "*BEFORE", "*NOW"), changed)
        if changed
        else Words("No version or setting differs.")
    )
    if against["new_nodes"]:
        yield Words(f"That run has no figure of {fold(against['new_nodes'])}.", "faint")


def _left_out(row: AcceptedJson) -> dict[str, list[str]]:
    """The tests, by why they were left out."""
    whats = defaultdict(list)
    for each in row["not_tested"]:
        whats[each["why"]].append(each["what"])
    return whats


def _not_tested(run: AcceptJson) -> Iterator[Block]:
    whats = {}
    for row in run["nodes"]:
        whats.update({(row["node"], why): own for why, own in _left_out(row).items()})
        unjudged = dict.fromkeys(f["step"] for f in row["figures"] if f["verdict"] == "unjudged")
        steps = [step for step in unjudged if AT_SIZE not in step]
        if steps := steps + (["smaller messages"] if len(steps) < len(unjudged) else []):
            whats[row["node"], "measured, but there is no mark, batch or fleet to judge by"] = steps
    if rows := _alike((node, (", ".join(own), why)) for (node, why), own in whats.items()):
        yield Table(("*NODES", "*WHAT", "*WHY"), rows)


def sections(run: AcceptJson, on_page: bool) -> list[Section]:
    against = run["against"]
    warnings = _alike((row["node"], (text,)) for row in run["nodes"] for text in row["warnings"])
    found: dict[str, Iterable[Block]] = {
        "Results": _table(run),
        "Warnings": [Table(("*NODES", "*WARNING"), warnings)] if warnings else [],
        "All-reduce at scale": (
            b for each in run["scale"] for b in _scale(each, against["scale"] if against else ())
        ),
        "Versions" if on_page else "Versions that differ": _versions(run, only_mixed=not on_page),
        "Not tested": _not_tested(run),
        "Notes": map(Words, run["notes"]),
    }
    if against:
        found[f"Beside acceptance {against['sweep']} of {minute(against['started'])} UTC"] = _comparison(
            against, on_page
        )
    return [(title, blocks) for title, each in found.items() if (blocks := list(each))]


def blocks(run: AcceptJson) -> Iterator[Block]:
    for number, (title, own) in enumerate(sections(run, on_page=False)):
        yield from [Heading(title), *own] if number else own
    yield headline(run)


def one_node(run: AcceptJson, row: AcceptedJson) -> Iterator[Block]:
    """All that the run has of the node."""
    yield from _remarks(row)
    yield from (Words(text, "warn") for text in row["warnings"])
    facts = {
        "Profile": row["profile"],
        "State before the run": row["state"],
        "Partners": ", ".join(row["partners"]),
        "Under load": row["load_rounds"] and counted(row["load_rounds"], "round"),
        "Passed": ", ".join(row["passed"]),
    }
    yield from (Words(f"{name}: {value}") for name, value in facts.items() if value)
    yield from (Words(f"Not tested, {', '.join(own)}: {why}", "faint") for why, own in _left_out(row).items())
    changes = run["against"]["figures"] if run["against"] else ()
    before = {(_test(c), c["place"], c["unit"]): c["before"] for c in changes if c["node"] == row["node"]}
    rows: list[list[Cell]] = []
    for f in row["figures"]:
        value = Words(precise(f["value"]), "bad" if f["verdict"] == "bad" else "strong")
        others = [
            f["mark"],
            f["batch"],
            f["fleet"],
            f["under_load"],
            before.get((_test(f), f["place"], f["unit"])),
        ]
        rows.append([_test(f), f["place"], value, f["unit"], *map(precise, others), f["verdict"]])
    if rows:
        yield Heading("Figures")
        held_against = (">MARK", ">BATCH", ">FLEET", ">WORST UNDER LOAD", ">BEFORE")
        yield Table(("TEST", "WHERE", ">FIGURE", "UNIT", *held_against, "VERDICT"), rows)
    if row["parts"]:
        yield Heading("Parts")
        parts: list[list[Cell]] = []
        for part in row["parts"]:
            texts = (", ".join(map(" ".join, each.items())) for each in (part["versions"], part["settings"]))
            cells = (part["name"], part["address"], part["model"], part["serial"], part["slot"])
            parts.append([*cells, *(Words(text, "faint") for text in texts if text)])
        yield Table(("PART", "ADDRESS", "MODEL", "SERIAL", "SLOT"), parts)
