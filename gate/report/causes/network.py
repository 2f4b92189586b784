"""The causes that a job's windows show in the network: the kernel's lines, its links, and the path beyond them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gate.model import counters
from gate.model.catalogue import BANDWIDTH, DATA_PATH, describe
from gate.model.causes import CAUSES
from gate.model.finding import DRAINING, Finding
from gate.model.path import OnPath, PathJson
from gate.model.record import LoggedJson
from gate.model.text import counted
from gate.report.causes import roles
from gate.report.causes.ranking import named, ranked, without_cause
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.documents import NodeFinding
from gate.report.job_documents import Conclusion, PortCell
from gate.report.layouts.parts import far_end
from gate.report.page import compact
from gate.report.sources import Sources

Logged = Sequence[tuple[str, LoggedJson]]  # the windows' kernel messages, each with its node
COUNTERS, KERNEL, CHECKS = "the ports' counters", "the kernel's log", "the checks of the data path"
SWITCHES = "the switches' counters"
IN_THE_NODE = ("pcie.", "gpu.", "device.", "topo.")
_NAMED = 3


def _port(cell: PortCell | NodeFinding) -> str:
    return f"rail {cell['rail']}" if cell["rail"] else str(cell["name"])


def _largest(cell: PortCell, names: tuple[str, ...]) -> str:
    name = max(names, key=lambda name: cell["deltas"].get(name, 0))
    return f"{name} +{compact(cell['deltas'][name])}"


def _nodes(cells: Sequence[PortCell]) -> set[str]:
    return {cell["node"] for cell in cells}


def where(cells: Sequence[PortCell]) -> str:
    ports: dict[str, list[str]] = {}
    for cell in cells:
        ports.setdefault(_port(cell), []).append(cell["node"])
    alike: dict[frozenset[str], list[str]] = {}
    for port, nodes in ports.items():
        alike.setdefault(frozenset(nodes), []).append(port)
    places = [f"{named(nodes)} {', '.join(ports)}".replace(", rail ", ",") for nodes, ports in alike.items()]
    return (
        "; ".join(places)
        if len(places) <= _NAMED
        else f"{counted(len(cells), 'port')} of {named(_nodes(cells))}"
    )


def _named_port(cell: PortCell) -> str:
    return f"{cell['node']} {_port(cell)}" + (f" ({cell['name']})" if cell["rail"] else "")


def _from_the_kernel(cells: Sequence[PortCell], logged: Logged) -> Iterator[LikelyCause]:
    """The causes that the kernel has named, the likeliest first."""
    ports = {(cell["node"], cell["device"]): cell for cell in reversed(cells)}
    for kind, cause in CAUSES.items():
        for node, message in (each for each in logged if each[1]["kind"] == kind):
            cell, words = ports.get((node, message["device"])), message.get("words")
            place = _named_port(cell) if cell else f"{node} ({message['device'] or 'nvidia'})"
            times = f" ({counted(message['count'], 'message')})" if message["count"] > 1 else ""
            yield LikelyCause(
                "kernel",
                Weight.STRONG if cell else Weight.LIKELY,
                [node],
                f'The kernel logged: {place}, "{words}"{times}.',
                KERNEL,
                f"{cause.repair[0]}." if cause.repair else "",
                f'The kernel logged: {{nodes}}, "{words}".',
                [cell] if cell else [],
            )


def _of_a_link(finding: NodeFinding) -> bool:
    """A fault of the link that lasts slows it down, and leaves its counters quiet."""
    check = describe(finding["check"])
    return check.reads == DATA_PATH and check.proof == (BANDWIDTH,)


def is_told(finding: NodeFinding) -> bool:
    """Whether this file makes a cause of an epilog's finding."""
    return _of_a_link(finding) or finding["check"].startswith(IN_THE_NODE)


def _of_finding(kind: str, finding: NodeFinding, text: str, folded: str) -> LikelyCause:
    weight = Weight.STRONG if finding["severity"] in DRAINING else Weight.LIKELY
    action = f"{Finding.from_json(finding).repair[0]}."
    return LikelyCause(kind, weight, [finding["node"]], text, CHECKS, action, folded, [finding])


def _links(
    cells: Sequence[PortCell], findings: Sequence[NodeFinding], logged: Logged
) -> Iterator[LikelyCause]:
    steps = {kind for kind, cause in CAUSES.items() if cause.repair}
    # A cause that was logged before the job is known only from the findings.
    earlier = {(each["node"], each["device"]): each for each in findings if each.get("cause") in steps}
    told = {(node, message["device"]) for node, message in logged if message["kind"] in steps}
    for switch in dict.fromkeys(cell["outage"] for cell in cells if "outage" in cell):
        lost = [cell for cell in cells if cell.get("outage") == switch]
        text, basis = f"A switch's outage: {switch} took down {where(lost)}.", "links that were lost together"
        yield LikelyCause("switch", Weight.STRONG, _nodes(lost), text, basis, "Check that switch.", at=lost)
    own = (cell for cell in cells if "errors" in cell["marks"] and "outage" not in cell)
    down = {(each["node"], each["device"]) for each in findings if each["check"] == "link.state"}
    for cell in sorted(own, key=lambda cell: -cell["errors"]):
        seen = [_largest(cell, counters.PHYSICAL)] if cell["errors"] > cell["links_lost"] else []
        if cell["links_lost"]:
            seen.append(f"went down {counted(cell['links_lost'], 'time')}")
        far = f" to {far_end(cell)}" if cell["cable"] else ""
        at, step = (cell["node"], cell["device"]), f"Reseat or replace its cable{far}."
        seen += ["and was not up at the job's end"] * (at in down and bool(cell["links_lost"]))
        text = f"This link: {_named_port(cell)}, {', '.join(seen)}."
        if at in told:
            step = ""
        elif at in earlier:
            cause = Finding.from_json(earlier[at])
            text, step = f'{text} The kernel had logged "{cause.logged}".', f"{cause.repair[0]}."
        folded = f"On each of {{nodes}}, the link of {_port(cell)} had errors or went down."
        yield LikelyCause("link", Weight.STRONG, [cell["node"]], text, COUNTERS, step, folded, [cell])
    fell = {
        (cell["node"], cell["device"]) for cell in cells if cell["links_lost"] and "errors" in cell["marks"]
    }
    through_switch = {(cell["node"], cell["rail"]) for cell in cells if "outage" in cell}
    for each in (each for each in findings if (each["node"], each["rail"]) not in through_switch):
        if _of_a_link(each) and not (
            each["check"] == "link.state" and (each["node"], each["device"]) in fell
        ):
            text = f"This link: {each['node']} {Finding.from_json(each).line()}."
            folded = f"On each of {{nodes}}, the link of {_port(each)} failed {each['check']}."
            yield _of_finding("link", each, text, folded)


def _lead(beyond: Sequence[OnPath], kind: str) -> str:
    """What the switches showed of this kind."""
    return next((f"{each['text']}." for each in beyond if each["kind"] == kind), "")


def _symptom(kind: str, cells: Sequence[PortCell], text: str, lead: str, otherwise: str) -> LikelyCause:
    basis, action = (f"{COUNTERS} and {SWITCHES}", "") if lead else (COUNTERS, otherwise)
    return LikelyCause(kind, Weight.LIKELY, _nodes(cells), f"{text} {lead}".strip(), basis, action, at=cells)


def _in_the_network(
    cells: Sequence[PortCell],
    findings: Sequence[NodeFinding],
    logged: Logged,
    path: PathJson | None,
    uneven: Collection[str] = (),
) -> Iterator[LikelyCause]:
    """uneven are the nodes on which an idle rail is no cause."""
    yield from _from_the_kernel(cells, logged)
    links, beyond = list(_links(cells, findings, logged)), path["found"] if path else []
    yield from links
    # A bad link makes every node on its rail resend and wait.
    explained = {_port(place) for link in links for place in link.at}
    rest = [cell for cell in cells if _port(cell) not in explained]
    faulty = [each for each in beyond if each["check"] == "fabric.errors"]
    if resent := [cell for cell in rest if "retries" in cell["marks"]]:
        most = _largest(max(resent, key=lambda cell: cell["retries"]), counters.RETRIES)
        text = f"The path beyond the link: {where(resent)} had to resend ({most}), over a clean cable."
        look = "Look at the links between the switches, or for a rank that died."
        yield _symptom("path", resent, text, _lead(faulty, "errors"), look)
    elif faulty and not links:
        yield LikelyCause(
            "path", Weight.LIKELY, [], f"The path beyond the link: {faulty[0]['text']}.", SWITCHES
        )
    if waited := [cell for cell in rest if "congestion" in cell["marks"]]:
        most = _largest(max(waited, key=lambda cell: cell["congestion"]), counters.CONGESTION)
        text = f"Congestion downstream: {where(waited)} had to wait ({most}), over a clean cable."
        look = "Look at routing, at other jobs' traffic, or for a slow receiver."
        yield _symptom("congestion", waited, text, _lead(beyond, "waiting"), look)
    if idle := [cell for cell in rest if "traffic" in cell["marks"] and cell["node"] not in uneven]:
        text = f"An idle rail: {where(idle)} carried far less than the other rails."
        yield _symptom("idle", idle, text, "", "Check NCCL_IB_HCA.")


def _in_the_nodes(findings: Sequence[NodeFinding], logged: Logged) -> Iterator[LikelyCause]:
    for each in findings:
        told = each["observed"] == each.get("cause") and logged  # it is the message itself
        if each["check"].startswith(IN_THE_NODE) and not told:
            text = f"Inside the node: {each['node']} {Finding.from_json(each).line()}."
            folded = f"Inside the nodes: {{nodes}} failed {each['check']}."
            yield _of_finding("node", each, text, folded)


def _logged(run: JobRun) -> Logged:
    return [(node, each) for node, window in run.windows.items() for each in window["log"]]


def _coverage(run: JobRun) -> Iterator[LookedAt | NotSeen]:
    if counted_on := _nodes(run.cells):
        yield LookedAt(f"{COUNTERS} of errors, retries and congestion", counted_on)
    for record in run.records:
        yield LookedAt(CHECKS, [record["node"]])
        # The counters' gaps are among what the view could not see, and the log's are below.
        for check in {each["check"] for each in record["unknown"]} - {"link.errors", "gpu.xid"}:
            yield NotSeen(f"the check {check}", "it could not read what it needs", [record["node"]])
    for node, window in run.windows.items():
        if not window.get("log_read", True):
            yield NotSeen(KERNEL, "it could not be read", [node])
        elif window.get("log_wrapped"):
            yield NotSeen(f"the start of {KERNEL}", "it has wrapped", [node])
        else:
            yield LookedAt(KERNEL, [node])
        for port in window["ports"]:
            if {*port["reset"]} & {*counters.PHYSICAL, *counters.RETRIES, *counters.CONGESTION}:
                yield NotSeen(f"all of {COUNTERS}", "some were reset during the job", [node])


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    yield from _coverage(run)
    uneven = roles.of_job(sources, run).without_nccl
    for cause in _in_the_network(run.cells, run.findings, _logged(run), run.path, uneven):
        yield run.tempered(cause, in_network=cause.kind != "kernel" or bool(cause.at))


def inside_the_nodes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    for record in run.records:
        if record["window"] and record["window"]["missing"] == "rebooted":
            text, folded = (
                f"Inside the node: {each} rebooted during the job." for each in (record["node"], "{nodes}")
            )
            action = "Read its last boot's log (journalctl -b -1) and its BMC's."
            yield LikelyCause("node", Weight.STRONG, [record["node"]], text, "the boot's id", action, folded)
    yield from map(run.tempered, _in_the_nodes(run.findings, _logged(run)))


def conclusions(
    cells: list[PortCell],
    findings: list[NodeFinding],
    seen: bool,
    partly: bool,
    logged: Logged = (),
    path: PathJson | None = None,
) -> list[Conclusion]:
    """What the windows alone say, the likeliest cause first."""
    found = [*_in_the_network(cells, findings, logged, path), *_in_the_nodes(findings, logged)]
    return ranked(found) or [without_cause(seen, partly)]
