"""From the counters of a job's rails to those that are over their thresholds, and the odd one out."""

from __future__ import annotations

from statistics import median_low

from gate.checks.window import idle_among, passes
from gate.model import counters
from gate.model.settings import Settings
from gate.report.job_documents import Measure, PortCell

CONGESTION = counters.CONGESTION
MEASURES: tuple[Measure, ...] = ("traffic", "errors", "retries", "congestion")
_SHORTEST_SECONDS = 60
_ODD_FACTOR = 4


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
