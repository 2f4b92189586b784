"""The view of a job: what each node's rails did in its window."""

from __future__ import annotations

from typing import Callable, cast

from gate.model.counters import PHYSICAL, RETRIES
from gate.model.finding import CAUSE_KEYS
from gate.model.nodeset import fold, unfold
from gate.model.path import PathJson
from gate.model.record import FindingJson, PortJson, Record, WindowJson
from gate.model.text import iso_time, name_order
from gate.model.window import Movement
from gate.report.causes.ranking import weigh, without_cause
from gate.report.causes.records import JobRun
from gate.report.causes.registry import SOURCES
from gate.report.documents import JobView, NcclLog, NodeFinding, PortCell, Refusal
from gate.report.sources import Sources
from gate.report.views import diagnosis
from gate.report.views.entry import FAULT_KEYS
from gate.scheduler import lookup
from gate.scheduler.commands import SlurmError
from gate.store.fleet import maps, outages
from gate.store.fleet.records import nodes_of_job, of_job

# Slurm uses a job's number again. The windows of one run overlap, but for the nodes' clocks.
_CLOCK_SECONDS = 3600


def port_figures(port: PortJson) -> PortCell:
    moved = Movement(port["deltas"], port["reset"], port["blind"], port["unreadable"], port["reloaded"])
    sent, received = port["sent"], port["received"]
    return {
        **PortCell(rail=port["rail"], name=port["name"], device=port["device"], port=port["port"]),
        "sent": sent,
        "received": received,
        "traffic": None if sent is None or received is None else sent + received,
        "errors": moved.total(PHYSICAL) + moved.links_lost,
        "links_lost": moved.links_lost,
        "retries": moved.total(RETRIES),
        "congestion": moved.total(diagnosis.CONGESTION),
        "deltas": moved.deltas,
    }


def find_job(sources: Sources, id: str) -> lookup.JobState | None:
    try:
        return lookup.job(sources.slurm, id)
    except SlurmError as error:
        sources.unseen.append(f"job {id} in Slurm: {error}")
        return None


def recorded_nodes(sources: Sources, id: str) -> list[str]:
    return sources.ask(nodes_of_job, id) or []


def _window(record: Record) -> WindowJson:
    return record["window"] or {}


def _run(records: list[Record], restart: int | None) -> list[Record]:
    """The last epilog of each node, in the run that was asked for or else the last one."""
    ended = [each for each in records if each["window"] and restart in (None, each["restart"] or 0)]
    if not ended:
        return []
    last = ended[-1]
    began = (_window(last)["start"] or last["time"]) - _CLOCK_SECONDS
    restarts = last["restart"] or 0
    same = (each for each in ended if (each["restart"] or 0) == restarts and each["time"] > began)
    return sorted({each["node"]: each for each in same}.values(), key=lambda each: name_order(each["node"]))


def _cells(sources: Sources, record: Record) -> list[PortCell]:
    node, window = record["node"], _window(record)
    thresholds, rates = sources.config.defaults.thresholds, sources.options["congestion"]
    cells: list[PortCell] = []
    for port in window["ports"]:
        cell: PortCell = {"node": node, **port_figures(port)}
        over = diagnosis.over_thresholds(cell, window["seconds"] or 0, thresholds, rates)
        blind = sorted({*port["blind"], *port["unreadable"]} & {*PHYSICAL, *RETRIES, *diagnosis.CONGESTION})
        cable = sources.cable(node, cell["rail"]) if over else None
        blind = ["all counters"] if port["reloaded"] else blind
        rail, start = cell["rail"] if cell["links_lost"] else None, window["start"] or 0
        if rail and (outage := sources.ask(outages.of_window, node, rail, start, record["time"])):
            cell["outage"] = outage.name
        cells.append({**cell, "marks": over, "odd": [], "blind": blind, "cable": cable})
    return cells


def _note_gaps(sources: Sources, run: list[Record], nodes: list[str], cells: list[PortCell]) -> bool:
    """Notes what of the job's network was out of sight, and returns whether anything was."""
    gaps: dict[str, list[str]] = {}
    windows = {record["node"]: _window(record) for record in run}
    for node in nodes:
        if why := windows[node]["missing"] if node in windows else "no record of the job's end":
            gaps.setdefault(f"the window of {{}}: {why}", []).append(node)
    for cell in (cell for cell in cells if cell["blind"]):
        what = f"{', '.join(cell['blind'])} of {cell['name']}"
        gaps.setdefault(f"{what} on {{}}: at the ceiling, unreadable or reloaded", []).append(cell["node"])
    sources.unseen += [text.replace("{}", fold(names), 1) for text, names in gaps.items()]
    return bool(gaps)


def _node_finding(node: str, finding: FindingJson) -> NodeFinding:
    keys = (*FAULT_KEYS, "severity", *(key for key in CAUSE_KEYS if key in finding))
    return cast(NodeFinding, {"node": node, **{key: finding.get(key) for key in keys}})


def _path(sources: Sources, run: list[Record], start: float | None, trace_seconds: float) -> PathJson | None:
    """None for one node, and without a map."""
    if len(run) < 2 or not start or not sources.ask(maps.last_reading):
        return None
    from gate.fleet.paths import path_beyond

    nodes, end = [record["node"] for record in run], max(record["time"] for record in run)
    path = sources.ask(path_beyond, sources.config, sources.setup, nodes, None, start, end, trace_seconds)
    return path.as_json() if path else None


def job_view(
    sources: Sources,
    id: str,
    state: lookup.JobState | None,
    restart: int | None = None,
    trace_seconds: float = 0,
    follow_log: Callable[[list[PortCell]], NcclLog] | None = None,
) -> JobView:
    """follow_log reads the job's NCCL log, given the ports of its windows."""
    records = sources.ask(of_job, id) or []
    run = _run(records, restart)
    listed = unfold(state.nodes) if state and restart is None else []
    if run and not {record["node"] for record in run} <= set(listed):
        listed = []  # Slurm names the nodes of another run
    nodes = sorted({*listed, *(record["node"] for record in run)}, key=name_order)
    windows = {each["node"]: _window(each) for each in run if not _window(each)["missing"]}
    cells = [cell for record in run for cell in _cells(sources, record)]
    whole = {node for node, each in windows.items() if each.get("whole_node") and each.get("multi_node")}
    diagnosis.flag_idle([cell for cell in cells if cell["node"] in whole], sources.config.defaults)
    diagnosis.flag_odd(cells)
    findings = [
        _node_finding(record["node"], finding)
        for record in run
        for finding in record["findings"]
        if finding["severity"] != "info"
    ]
    partly = _note_gaps(sources, run, nodes, cells)
    start = min((window["start"] for window in windows.values() if window["start"]), default=None)
    path = _path(sources, run, start, trace_seconds)
    end = max((record["time"] for record in run), default=None)
    log = follow_log(cells) if follow_log else None
    evidence = JobRun(id, nodes, start, end, False, run, windows, cells, findings, path, log)
    weighed = weigh([each for source in SOURCES for each in source(sources, evidence)])
    sources.unseen += weighed.not_seen
    document = sources.document(
        "job",
        job=id,
        **{key: state and getattr(state, key) for key in ("state", "user", "name")},
        restart=(run[0]["restart"] or 0) if run else None,
        restarts=sorted({record["restart"] or 0 for record in records if record["window"]}),
        start=start and iso_time(start),
        seconds=max((window["seconds"] or 0 for window in windows.values()), default=None),
        nodeset=fold(nodes),
        shared=fold(node for node, window in windows.items() if window.get("shared")),
        refused=[
            Refusal(node=each["node"], time=iso_time(each["time"]), check=each["findings"][0]["check"])
            for each in records
            if each["hook"] == "prolog" and each["action"] in ("drained", "held") and each["findings"]
        ],
        conclusions=weighed.conclusions or [without_cause(bool(windows), partly)],
        looked_at=weighed.looked_at,
        path=path,
        cells=cells,
        findings=findings,
        nccl=log,
    )
    return cast(JobView, document)
