"""From the counters of a job's rails to the odd one out, and to where the trouble lies."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median_low

from gate.checks.window import passes
from gate.model import counters
from gate.model.finding import Finding
from gate.model.nodeset import fold
from gate.model.settings import Settings
from gate.report.page import Document, compact, counted

CONGESTION = counters.CONGESTION
MEASURES = ("traffic", "errors", "retries", "congestion")
_SHORTEST_SECONDS = 60
_ODD_FACTOR = 4
_NAMED = 3
# Findings that slow a link down, and leave its counters quiet.
_OF_THE_LINK = ("link.state", "link.rate", "roce.gid", "roce.mtu")


def _congested(counter: str, rise: int, seconds: float, rates: dict[str, float]) -> bool:
    kind = "wait_ticks" if counter == "port_xmit_wait" else "discards" if "discards" in counter else "notices"
    least = rates[kind] * max(seconds, _SHORTEST_SECONDS)
    # A narrow counter stops at its ceiling, however long the job.
    return rise >= min(least, counters.CEILINGS.get(counter, 2 * least) / 2)


def marks(
    cell: Document, seconds: float, thresholds: dict[str, tuple[int, int]], rates: dict[str, float]
) -> list[str]:
    """The measures that are over their thresholds."""
    rises = cell["deltas"].items()
    over = {
        "errors": cell["links_lost"]
        or any(passes(rise, thresholds[name], seconds) for name, rise in rises if name in counters.PHYSICAL),
        "retries": passes(cell["retries"], thresholds["retries"], seconds),
        "congestion": any(
            _congested(name, rise, seconds, rates) for name, rise in rises if name in CONGESTION
        ),
    }
    return [measure for measure, is_over in over.items() if is_over]


def mark_idle(cells: list[Document], settings: Settings) -> None:
    """For the nodes that a multi-node job had to itself, where it should load all rails alike."""
    nodes: dict[str, list[Document]] = {}
    for cell in cells:
        if cell["rail"] and cell["traffic"] is not None:
            nodes.setdefault(cell["node"], []).append(cell)
    for rails in nodes.values():
        for cell in rails:
            usual = median_low([other["traffic"] for other in rails if other is not cell] or [0])
            if usual >= settings.idle_min_bytes and cell["traffic"] < usual * settings.idle_share:
                cell["marks"].append("traffic")


def mark_odd(cells: list[Document]) -> None:
    """Odd is what is over its threshold, and far from what the job's other rails show."""
    for measure in MEASURES[1:]:
        usual = median_low([cell[measure] for cell in cells if cell["rail"] or cell[measure]] or [0])
        for cell in cells:
            if measure in cell["marks"] and cell[measure] >= usual * _ODD_FACTOR:
                cell["odd"].append(measure)
    for cell in cells:
        cell["odd"] += ["traffic"] * ("traffic" in cell["marks"])


def _port(cell: Document) -> str:
    return f"rail {cell['rail']}" if cell["rail"] else str(cell["name"])


def _largest(cell: Document, names: tuple[str, ...]) -> str:
    name = max(names, key=lambda name: cell["deltas"].get(name, 0))
    return f"{name} +{compact(cell['deltas'][name])}"


def _conclusion(kind: str, cells: list[Document], text: str) -> Document:
    return {
        "kind": kind,
        "text": text,
        "at": [{key: c[key] for key in ("node", "rail", "name")} for c in cells],
    }


def _where(cells: list[Document]) -> str:
    ports: dict[str, list[str]] = {}
    for cell in cells:
        ports.setdefault(_port(cell), []).append(cell["node"])
    alike: dict[str, list[str]] = {}
    for port, nodes in ports.items():
        alike.setdefault(fold(nodes), []).append(port)
    places = [f"{nodes} {', '.join(ports)}".replace(", rail ", ",") for nodes, ports in alike.items()]
    return "; ".join(places) if len(places) <= _NAMED else counted(len(cells), "port")


def _links(cells: list[Document], findings: list[Document]) -> Iterator[Document]:
    for cell in sorted((cell for cell in cells if "errors" in cell["marks"]), key=lambda c: -c["errors"]):
        seen = [_largest(cell, counters.PHYSICAL)] if cell["errors"] > cell["links_lost"] else []
        seen += [f"went down {counted(cell['links_lost'], 'time')}"] * bool(cell["links_lost"])
        far = f" to {cell['cable']['switch']} port {cell['cable']['port']}" if cell["cable"] else ""
        where = f"{cell['node']} {_port(cell)}" + f" ({cell['name']})" * bool(cell["rail"])
        text = f"This link: {where}, {', '.join(seen)}. Reseat or replace its cable{far}."
        yield _conclusion("link", [cell], text)
    for finding in findings:
        if finding["check"] in _OF_THE_LINK:
            yield _conclusion(
                "link", [finding], f"This link: {finding['node']} {Finding.from_json(finding).line()}."
            )


def _in_the_network(cells: list[Document], findings: list[Document]) -> Iterator[Document]:
    links = list(_links(cells, findings))
    yield from links
    # A bad link makes every node on its rail resend and wait.
    explained = {_port(place) for link in links for place in link["at"]}
    rest = [cell for cell in cells if _port(cell) not in explained]
    if resent := [cell for cell in rest if "retries" in cell["marks"]]:
        most = max(resent, key=lambda cell: cell["retries"])
        text = (
            f"The path beyond the link: {_where(resent)} had to resend ({_largest(most, counters.RETRIES)}), "
            "over a clean cable. Look at the links between the switches, or for a rank that died."
        )
        yield _conclusion("path", resent, text)
    if waited := [cell for cell in rest if "congestion" in cell["marks"]]:
        most = max(waited, key=lambda cell: cell["congestion"])
        text = (
            f"Congestion downstream: {_where(waited)} had to wait ({_largest(most, CONGESTION)}), "
            "over a clean cable. Look at routing, at other jobs' traffic, or for a slow receiver."
        )
        yield _conclusion("congestion", waited, text)
    if idle := [cell for cell in rest if "traffic" in cell["marks"]]:
        text = f"An idle rail: {_where(idle)} carried far less than the other rails. Check NCCL_IB_HCA."
        yield _conclusion("idle", idle, text)


def conclusions(cells: list[Document], findings: list[Document], seen: bool, partly: bool) -> list[Document]:
    """The likeliest cause first."""
    found = list(_in_the_network(cells, findings))
    if not found and not seen:
        found = [_conclusion("unknown", [], "No conclusion: there is no window of this job to read.")]
    elif not found:
        limit = ", as far as it could be seen" if partly else ""
        text = f"Nothing in the network{limit}: no errors, retries or congestion over the thresholds."
        found = [_conclusion("nothing", [], text)]
    for finding in findings:
        if finding["check"].startswith(("pcie.", "gpu.", "device.", "topo.")):
            text = f"Inside the node: {finding['node']} {Finding.from_json(finding).line()}."
            found.append(_conclusion("node", [finding], text))
    return found
