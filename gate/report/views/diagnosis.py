"""From the counters of a job's rails to the odd one out, and to where the trouble lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median_low

from gate.checks.window import idle_among, passes
from gate.model import counters
from gate.model.catalogue import BANDWIDTH, DATA_PATH, describe
from gate.model.causes import CAUSES
from gate.model.finding import Finding
from gate.model.nodeset import fold
from gate.model.path import OnPath, PathJson
from gate.model.record import LoggedJson
from gate.model.settings import Settings
from gate.report.documents import Conclusion, Measure, NodeFinding, PortCell
from gate.report.page import compact, counted

Logged = Sequence[tuple[str, LoggedJson]]  # the windows' kernel messages, each with its node
CONGESTION = counters.CONGESTION
MEASURES: tuple[Measure, ...] = ("traffic", "errors", "retries", "congestion")
_SHORTEST_SECONDS = 60
_ODD_FACTOR = 4
_NAMED = 3


def _congested(counter: str, rise: int, seconds: float, rates: dict[str, float]) -> bool:
    kind = "wait_ticks" if counter == "port_xmit_wait" else "discards" if "discards" in counter else "notices"
    least = rates[kind] * max(seconds, _SHORTEST_SECONDS)
    # A narrow counter stops at its ceiling, however long the job.
    return rise >= min(least, counters.CEILINGS.get(counter, 2 * least) / 2)


def over_thresholds(
    cell: PortCell, seconds: float, thresholds: dict[str, tuple[int, int]], rates: dict[str, float]
) -> list[Measure]:
    rises = cell["deltas"].items()
    errors = any(passes(rise, thresholds[name], seconds) for name, rise in rises if name in counters.PHYSICAL)
    over: list[Measure] = ["errors"] if errors or cell["links_lost"] else []
    if passes(cell["retries"], thresholds["retries"], seconds):
        over.append("retries")
    if any(_congested(name, rise, seconds, rates) for name, rise in rises if name in CONGESTION):
        over.append("congestion")
    return over


def flag_idle(cells: list[PortCell], settings: Settings) -> None:
    """Flags the rails that the epilog's rule finds idle, on nodes that a multi-node job had to itself."""
    nodes: dict[str, list[PortCell]] = {}
    for cell in cells:
        if cell["rail"] and cell["traffic"] is not None:
            nodes.setdefault(cell["node"], []).append(cell)
    for rails in nodes.values():
        for place in idle_among([cell["traffic"] or 0 for cell in rails], settings):
            rails[place]["marks"].append("traffic")


def flag_odd(cells: list[PortCell]) -> None:
    """Flags what is over its threshold, and far from what the job's other rails show."""
    for measure in MEASURES[1:]:
        usual = median_low([cell[measure] or 0 for cell in cells if cell["rail"] or cell[measure]] or [0])
        for cell in cells:
            if measure in cell["marks"] and (cell[measure] or 0) >= usual * _ODD_FACTOR:
                cell["odd"].append(measure)
    for cell in cells:
        if "traffic" in cell["marks"]:
            cell["odd"].append("traffic")


def _port(cell: PortCell) -> str:
    return f"rail {cell['rail']}" if cell["rail"] else str(cell["name"])


def _largest(cell: PortCell, names: tuple[str, ...]) -> str:
    name = max(names, key=lambda name: cell["deltas"].get(name, 0))
    return f"{name} +{compact(cell['deltas'][name])}"


def _conclusion(kind: str, places: Sequence[PortCell | NodeFinding], text: str) -> Conclusion:
    at = [PortCell(node=place["node"], rail=place["rail"], name=place["name"]) for place in places]
    return {"kind": kind, "text": text, "at": at}


def _where(cells: list[PortCell]) -> str:
    ports: dict[str, list[str]] = {}
    for cell in cells:
        ports.setdefault(_port(cell), []).append(cell["node"])
    alike: dict[str, list[str]] = {}
    for port, nodes in ports.items():
        alike.setdefault(fold(nodes), []).append(port)
    places = [f"{nodes} {', '.join(ports)}".replace(", rail ", ",") for nodes, ports in alike.items()]
    return "; ".join(places) if len(places) <= _NAMED else counted(len(cells), "port")


def _named_port(cell: PortCell) -> str:
    return f"{cell['node']} {_port(cell)}" + f" ({cell['name']})" * bool(cell["rail"])


def _from_the_kernel(cells: list[PortCell], logged: Logged) -> Iterator[Conclusion]:
    """The causes that the kernel has named, the likeliest first. Those on no port have no place."""
    ports = {(cell["node"], cell["device"]): cell for cell in reversed(cells)}
    for kind, cause in CAUSES.items():
        for node, message in (each for each in logged if each[1]["kind"] == kind):
            cell = ports.get((node, message["device"]))
            where = _named_port(cell) if cell else f"{node} ({message['device'] or 'nvidia'})"
            times = f" ({counted(message['count'], 'message')})" * (message["count"] > 1)
            step = f" {cause.repair[0]}." if cause.repair else ""
            text = f'The kernel logged: {where}, "{message.get("words")}"{times}.{step}'
            yield _conclusion("kernel", [cell] if cell else [], text)


def _links(cells: list[PortCell], findings: list[NodeFinding], logged: Logged) -> Iterator[Conclusion]:
    steps = {kind for kind, cause in CAUSES.items() if cause.repair}
    # A cause that was logged before the job is known only from the findings.
    earlier = {(each["node"], each["device"]): each for each in findings if each.get("cause") in steps}
    told = {(node, message["device"]) for node, message in logged if message["kind"] in steps}
    for switch in dict.fromkeys(cell["outage"] for cell in cells if "outage" in cell):
        lost = [cell for cell in cells if cell.get("outage") == switch]
        yield _conclusion(
            "switch", lost, f"A switch's outage: {switch} took down {_where(lost)}. Check that switch."
        )
    own = (cell for cell in cells if "errors" in cell["marks"] and "outage" not in cell)
    for cell in sorted(own, key=lambda cell: -cell["errors"]):
        seen = [_largest(cell, counters.PHYSICAL)] if cell["errors"] > cell["links_lost"] else []
        seen += [f"went down {counted(cell['links_lost'], 'time')}"] * bool(cell["links_lost"])
        far = f" to {cell['cable']['switch']} port {cell['cable']['port']}" if cell["cable"] else ""
        at, step = (cell["node"], cell["device"]), f" Reseat or replace its cable{far}."
        if at in told:
            step = ""
        elif at in earlier:
            cause = Finding.from_json(earlier[at])
            step = f' The kernel had logged "{cause.logged}". {cause.repair[0]}.'
        text = f"This link: {_named_port(cell)}, {', '.join(seen)}.{step}"
        yield _conclusion("link", [cell], text)
    through_switch = {(cell["node"], cell["rail"]) for cell in cells if "outage" in cell}
    for finding in (each for each in findings if (each["node"], each["rail"]) not in through_switch):
        # A fault of the link that lasts slows it down, and leaves its counters quiet.
        if (check := describe(finding["check"])).reads == DATA_PATH and check.proof == (BANDWIDTH,):
            text = f"This link: {finding['node']} {Finding.from_json(finding).line()}."
            yield _conclusion("link", [finding], text)


def _lead(beyond: Sequence[OnPath], kind: str, otherwise: str) -> str:
    """What the switches showed of this kind, else where to look."""
    return next((f"{each['text']}." for each in beyond if each["kind"] == kind), otherwise)


def _in_the_network(
    cells: list[PortCell], findings: list[NodeFinding], logged: Logged, beyond: Sequence[OnPath]
) -> Iterator[Conclusion]:
    links = list(_links(cells, findings, logged))
    yield from links
    # A bad link makes every node on its rail resend and wait.
    explained = {_port(place) for link in links for place in link["at"]}
    rest = [cell for cell in cells if _port(cell) not in explained]
    faulty = [each for each in beyond if each["check"] == "fabric.errors"]
    if resent := [cell for cell in rest if "retries" in cell["marks"]]:
        most = max(resent, key=lambda cell: cell["retries"])
        text = (
            f"The path beyond the link: {_where(resent)} had to resend ({_largest(most, counters.RETRIES)}), "
            "over a clean cable. "
        )
        text += _lead(faulty, "errors", "Look at the links between the switches, or for a rank that died.")
        yield _conclusion("path", resent, text)
    elif faulty and not links:
        yield _conclusion("path", [], f"The path beyond the link: {faulty[0]['text']}.")
    if waited := [cell for cell in rest if "congestion" in cell["marks"]]:
        most = max(waited, key=lambda cell: cell["congestion"])
        text = (
            f"Congestion downstream: {_where(waited)} had to wait ({_largest(most, CONGESTION)}), "
            "over a clean cable. "
        )
        text += _lead(beyond, "waiting", "Look at routing, at other jobs' traffic, or for a slow receiver.")
        yield _conclusion("congestion", waited, text)
    if idle := [cell for cell in rest if "traffic" in cell["marks"]]:
        text = f"An idle rail: {_where(idle)} carried far less than the other rails. Check NCCL_IB_HCA."
        yield _conclusion("idle", idle, text)


def conclusions(
    cells: list[PortCell],
    findings: list[NodeFinding],
    seen: bool,
    partly: bool,
    logged: Logged = (),
    path: PathJson | None = None,
) -> list[Conclusion]:
    """Says where the job's trouble lies, the likeliest cause first."""
    named = list(_from_the_kernel(cells, logged))
    beyond = path["found"] if path else []
    found = [*(each for each in named if each["at"]), *_in_the_network(cells, findings, logged, beyond)]
    if not found and not seen:
        found = [_conclusion("unknown", [], "No conclusion: there is no window of this job to read.")]
    elif not found:
        limit = ", as far as it could be seen" if partly else ""
        text = f"Nothing in the network{limit}: no errors, retries or congestion over the thresholds."
        found = [_conclusion("nothing", [], text)]
    found += [each for each in named if not each["at"]]
    for finding in findings:
        told = finding["observed"] == finding.get("cause") and named  # it is the message itself
        if finding["check"].startswith(("pcie.", "gpu.", "device.", "topo.")) and not told:
            text = f"Inside the node: {finding['node']} {Finding.from_json(finding).line()}."
            found.append(_conclusion("node", [finding], text))
    return found
