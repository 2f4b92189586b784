"""The texts of a bundle, for a reader who does not know the gate."""

from __future__ import annotations

from collections.abc import Iterator

from gate.capture.inventory import PRESENT, Part
from gate.model.finding import Finding
from gate.model.text import iso_time
from gate.model.topology import path_class
from gate.report.bundle.gather import Evidence
from gate.report.layouts.nodes import headline, link_figure, one_node
from gate.report.page import Block, Cell, Heading, Table, Words, rises
from gate.store.fleet.nodes import PciePath
from gate.store.fleet.sweeps import Test


def summary(found: Evidence, files: dict[str, str]) -> Iterator[Block]:
    yield Heading(f"Escalation package for {found.node}, {iso_time(found.time)}")
    host = found.inventory.parts["", None].identity if found.inventory else {}
    yield Words(f"Machine: {host.get('model') or 'unknown'}, serial number {host.get('serial') or 'unknown'}")
    if found.is_current:
        check = found.status["check"]
        yield Words(f"Its checks now: {check['verdict']}")
        for finding in (finding for finding in check["findings"] if finding["severity"] != "info"):
            yield Words(f"- {Finding.from_json(finding).line()}{_which(found, finding['device'])}")
    if found.report:
        yield Heading(headline(found.report))
        yield from one_node(found.report)
    yield Heading("In this package")
    yield Table(("FILE", "*HOLDS"), list(files.items()))
    if found.gaps:
        yield Heading("Not included")
        yield from (Words(f"- {gap}") for gap in found.gaps)


def _parts(found: Evidence) -> list[Part]:
    return [part for key, part in found.inventory.parts.items() if key[0]] if found.inventory else []


def _which(found: Evidence, address: str | None) -> str:
    identity = next((part.identity for part in _parts(found) if part.address == address), {})
    words = [f"{key} {identity[key]}" for key in ("slot", "serial") if identity.get(key)]
    return f" ({', '.join(words)})" if words else ""


def _passive(found: Evidence, path: PciePath) -> Iterator[list[Cell]]:
    if not path["hops"] and path["device"]:
        yield ["on the PCIe bus", "present", "absent", "FAULT"]
    for hop in (hop for hop in path["hops"] if hop["width"] or hop["expected_width"]):
        slow = any(fault in ("pcie.width", "pcie.speed") for fault in hop["faults"])
        expected = link_figure(hop["expected_speed"], hop["expected_width"])
        observed = link_figure(hop["speed"], hop["width"])
        yield [f"PCIe link above {hop['address']}", expected, observed, "FAULT" * slow]
    ports = found.inventory.survey.ports.values() if found.inventory and found.is_current else ()
    port = next((each for each in ports if (each.name, each.number) == (path["name"], path["port"])), None)
    if port:
        rails = found.profile.rails if found.profile else ()
        rail = next((each for each in rails if each.rail == path["rail"]), None)
        expected = f"ACTIVE {rail.rate:g}Gb/s" if rail and rail.rate else "ACTIVE"
        yield ["port", expected, f"{port.state} {port.rate:g}Gb/s" if port.rate else port.state, ""]
    for finding in found.status["check"]["findings"]:
        own = finding["device"] == path["device"] and finding["port"] in (None, path["port"])
        if own and finding["severity"] != "info" and finding["check"] not in ("pcie.width", "pcie.speed"):
            result = "warning" if finding["severity"] == "warn" else "FAULT"
            what = f"{finding['check']} {finding['hop'] or ''}"
            yield [what, "", Finding.from_json(finding).words(), result]


def _figure(value: float | None, unit: str | None) -> str | None:
    return None if value is None else f"{value:.4g} {unit}"


def _title(test: Test) -> str:
    return f"{test['step']}, {test['a']}" + (f" to {test['b']}" if test["b"] else "")


def _test_row(test: Test) -> list[Cell]:
    row: list[Cell] = [_title(test), _figure(test["expected"], test["unit"])]
    row += [_figure(test["value"], test["unit"]) or test["status"], "" if test["passed"] else "FAULT"]
    row.append(" ".join(filter(None, (iso_time(test["time"]), test.get("why")))))
    for node, deltas in test.get("deltas", {}).items():
        row.append(f"counters on {node}: {', '.join(rises(deltas)) or 'none rose'}")
    return row


def _far_end(found: Evidence, rail: str) -> Iterator[Block]:
    if cable := found.cables.get(rail):
        switch = f"{cable.switch_name or 'switch'} ({cable.switch_guid})"
        yield Words(f"Far end: {switch} port {cable.switch_port}")
    if end := found.far_ends.get(rail):
        counts = ", ".join(f"{name} {count}" for name, count in end.counters.items() if count) or "all zero"
        state = end.state or "in an unknown state"
        yield Words(f"That port is {state}, read through {end.through}: {counts}")


def results(found: Evidence) -> Iterator[Block]:
    columns, shown = ("WHAT", "EXPECTED", "OBSERVED", ""), []
    if found.status and not found.is_current:
        fetched = iso_time(found.status["fetched"])
        yield Words(f"The node did not answer. Links are as they were at {fetched}.")
    for path in found.status.get("paths", ()):
        is_rail = path["role"] == "rail"
        if is_rail:
            tests = [test for test in found.tests if test["rail"] == path["rail"]]
        else:
            tests = [test for test in found.tests if test["gpu"] == path["device"] and not test["rail"]]
        shown += tests
        title = (f"Rail {path['rail']}:" * is_rail, path["name"], path["device"])
        yield Heading(" ".join(filter(None, title)))
        yield Table(columns, [*_passive(found, path), *map(_test_row, tests)])
        yield from _far_end(found, str(path["rail"])) if is_rail else ()
    if others := [test for test in found.tests if test not in shown]:
        yield Heading("Other tests")
        yield Table(columns, list(map(_test_row, others)))


def reproducer(found: Evidence) -> Iterator[str]:
    """The tests' commands, the failed ones first. No line is wrapped, so that each can be pasted."""
    yield "# The checks, on any machine with slurm-gate:"
    yield from (f"gate check --root captures/{name}.tar.gz" for name in found.captures)
    newest_first = [test for test in found.tests[::-1] if test.get("ends")]
    seen = set()
    for test in sorted(newest_first, key=lambda test: test["passed"]):
        ends = ((end["node"], end["command"]) for end in test["ends"] if end["command"])
        commands = tuple(dict.fromkeys(ends))
        if commands and commands not in seen:
            seen.add(commands)
            outcome = "passed" if test["passed"] else f"FAILED: {test.get('why') or test['status']}"
            yield from ("", f"# {_title(test)}{', rail ' + test['rail'] if test['rail'] else ''}: {outcome}")
            for node, command in reversed(commands):  # the receiver listens before the sender starts
                yield from (f"# on {node}:", command)


def machine_map(found: Evidence) -> Iterator[Block]:
    if not found.inventory:
        return
    if not found.is_current:
        yield Words("The node did not answer. This is from its last healthy capture.")
    functions, parts = found.inventory.survey.functions, _parts(found)
    rows: list[list[Cell]] = []
    for part in parts:
        told = {each.what: each.value for each in part.properties}
        details = {**part.identity, "slot": None, "firmware": told.get("firmware") or told.get("VBIOS")}
        slot, state = part.identity["slot"], "" if part.state == PRESENT else part.state
        note = ", ".join(f"{key} {value}" for key, value in details.items() if value)
        numa = told.get("NUMA node")
        rows.append([part.name, part.address, None if numa in (None, -1) else str(numa), slot, state, note])
    yield Heading("Devices")
    yield Table(("NAME", "PCI ADDRESS", "NUMA", "SLOT", ""), rows)
    placed = {str(part.name): functions[part.address] for part in parts if part.address in functions}
    gpus = {name: placed[name] for part in parts if not part.port and (name := str(part.name)) in placed}
    yield Heading("PCIe paths, from the CPU down")
    yield Table(("NAME", "*PATH"), [(name, " > ".join((at.host, *at.chain))) for name, at in placed.items()])
    if gpus:
        yield Heading("Distances, as nvidia-smi topo -m names them")
        distances = [
            [name, *("X" if at is gpu else path_class(gpu, at) for gpu in gpus.values())]
            for name, at in placed.items()
        ]
        yield Table(("", *gpus), distances)
    yield Heading("Host")
    host = found.inventory.parts["", None].properties
    versions = [each for each in host if each.area in ("firmware", "driver") and each.value]
    yield Table(("WHAT", "*VALUE"), [(each.what, str(each.value)) for each in versions])


def differences(found: Evidence) -> Iterator[Block]:
    for name, comparison in found.comparisons.items():
        yield Heading(f"Against {name}")
        rows = [(each.place, each.what, each.good, each.suspect) for each in comparison.differences]
        yield Table(("WHERE", "WHAT", "*GOOD", "*SUSPECT"), rows) if rows else Words("Nothing differs.")
