"""The view of a job: what each node's rails did in its window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable, cast

from gate.model.counters import PHYSICAL, RETRIES
from gate.model.finding import CAUSE_KEYS
from gate.model.nodeset import fold, unfold
from gate.model.path import PathJson
from gate.model.record import FindingJson, PortJson, Record, WindowJson
from gate.model.text import iso_time, name_order
from gate.model.window import Movement
from gate.report.causes import traffic
from gate.report.causes.ranking import no_conclusion, weigh, without_cause
from gate.report.causes.records import Evidence, JobRun, LikelyCause
from gate.report.causes.registry import SOURCES
from gate.report.documents import NodeFinding
from gate.report.job_documents import Conclusion, JobView, NcclLog, PortCell, Refusal
from gate.report.sources import Sources
from gate.report.views import against, diagnosis
from gate.report.views.entry import FAULT_KEYS
from gate.scheduler import lookup
from gate.scheduler.commands import SlurmError
from gate.store.fleet import outages
from gate.store.fleet.records import nodes_of_job, of_job

# Slurm uses a job's number again. The windows of one run overlap, but for the nodes' clocks.
_CLOCK_SECONDS = 3600
NO_DATABASE = (
    "the nodes' evidence is in the fleet's database, which this user cannot read on this host. Ask an admin "
    "to run this report, or check the job's own settings with gate job, inside the job"
)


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
        sent, seconds = cell["sent"], window["seconds"]
        cell["gbps"] = round(sent * 8 / seconds / 1e9, 3) if sent is not None and seconds else None
        cells.append({**cell, "marks": over, "odd": [], "blind": blind, "cable": cable})
    return cells


def _why_absent(sources: Sources, run: JobRun, node: str) -> str:
    if not run.running:
        return "no record of the job's end"
    status = sources.status(node)
    if "check" in status and "running" not in status:
        return "slurm-gate is older there, and reports a job only after its end"
    return "no reading since the job's start"


def _note_gaps(sources: Sources, run: JobRun) -> bool:
    """Notes what of the job's network was out of sight, and returns whether anything was."""
    gaps: dict[str, list[str]] = {}
    windows = {record["node"]: _window(record) for record in run.records}
    for node in run.nodes if sources.database else ():
        if why := windows[node]["missing"] if node in windows else _why_absent(sources, run, node):
            gaps.setdefault(f"the window of {{}}: {why}", []).append(node)
    for cell in (cell for cell in run.cells if cell["blind"]):
        what = f"{', '.join(cell['blind'])} of {cell['name']}"
        gaps.setdefault(f"{what} on {{}}: at the ceiling, unreadable or reloaded", []).append(cell["node"])
    sources.unseen += [text.replace("{}", fold(names), 1) for text, names in gaps.items()]
    return bool(gaps)


def _node_finding(node: str, finding: FindingJson) -> NodeFinding:
    keys = (*FAULT_KEYS, "severity", *(key for key in CAUSE_KEYS if key in finding))
    return cast(NodeFinding, {"node": node, **{key: finding.get(key) for key in keys}})


def _path(sources: Sources, run: JobRun, trace_seconds: float) -> PathJson | None:
    """None for one node, and without a map."""
    if len(run.nodes) < 2 or not run.start or not (fabric := sources.fabric_map(run.start)):
        return None
    from gate.fleet.paths import path_beyond

    span = run.start, run.end or sources.now
    path = sources.ask(
        path_beyond, sources.config, sources.setup, run.nodes, None, *span, trace_seconds, fabric
    )
    return path.as_json() if path else None


def _so_far(sources: Sources, id: str, nodes: list[str]) -> Iterator[Record]:
    """What each node said of a running job at the last fetch, in the form of an epilog's record."""
    for node in nodes:
        status = sources.status(node)
        for each in (each for each in status.get("running", ()) if each["job"] == id):
            time = (each["window"]["start"] or 0) + (each["window"]["seconds"] or 0)
            where = {"node": node, "time": time, "hook": "", "action": "none", "boot": status["boot"]}
            yield cast(Record, {"profile": None, **status["check"], **each, **where})


def _records(sources: Sources, id: str, state: lookup.JobState | None) -> list[Record]:
    """A snapshot may outlive its job, so only Slurm can say that the job still runs."""
    records = sources.ask(of_job, id) or []
    if state and state.state in lookup.RUNNING:
        records = sorted(
            [*records, *_so_far(sources, id, unfold(state.nodes))], key=lambda each: each["time"]
        )
    return records


def _slurms_times(sources: Sources, id: str) -> tuple[float | None, float | None]:
    try:
        return lookup.job_times(sources.slurm, id) or (None, None)
    except SlurmError as error:
        sources.unseen.append(f"the times of job {id} in Slurm: {error}")
        return None, None


def _read(
    sources: Sources, id: str, state: lookup.JobState | None, run: list[Record], last: bool, trace: float
) -> JobRun:
    listed = unfold(state.nodes) if state and last else []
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
    start = min((window["start"] for window in windows.values() if window["start"]), default=None)
    end = max((record["time"] for record in run), default=None)
    if listed and not start:
        start, end = _slurms_times(sources, id)
    still = bool(listed and state and state.state in lookup.RUNNING)
    running = still and not (run and all(record["hook"] for record in run))
    found = JobRun(id, nodes, start, end, running, run, windows, cells, findings)
    return found._replace(path=_path(sources, found, trace))


def read_run(sources: Sources, id: str, state: lookup.JobState | None) -> JobRun:
    """The job's last run."""
    return _read(sources, id, state, _run(_records(sources, id, state), None), True, 0)


def _evidence(sources: Sources, run: JobRun) -> list[Evidence]:
    """Without the database there is only a log to go by."""
    found = [each for source in SOURCES for each in source(sources, run)]
    return found if sources.database else [each for each in found if isinstance(each, LikelyCause)]


def _mark_light(cells: Sequence[PortCell], conclusions: list[Conclusion]) -> None:
    light = (each for each in conclusions if each["kind"] in traffic.UNEVEN)
    ports = {(at["node"], at["rail"]) for each in light for at in each["at"]}
    for cell in cells:
        if (cell["node"], cell["rail"]) in ports and "traffic" not in cell["odd"]:
            cell["odd"].append("traffic")


def job_view(
    sources: Sources,
    id: str,
    state: lookup.JobState | None,
    restart: int | None = None,
    trace_seconds: float = 0,
    follow_log: Callable[[list[PortCell]], NcclLog] | None = None,
    good: JobRun | None = None,
) -> JobView:
    """follow_log reads the job's NCCL log, given the ports of its windows. good is the run to compare with."""
    records = _records(sources, id, state)
    run = _read(sources, id, state, _run(records, restart), restart is None, trace_seconds)
    partly = _note_gaps(sources, run)
    run = run._replace(nccl=follow_log(list(run.cells)) if follow_log else None)
    if good and sources.database:
        run = against.with_leaves(sources, run)._replace(good=against.with_leaves(sources, good))
    evidence = _evidence(sources, run)
    if run.good:
        evidence = against.set_apart(run, evidence, run.good, _evidence(sources, run.good))
    conclusions, looked_at, not_looked_at = weigh(evidence)
    _mark_light(run.cells, conclusions)
    if not sources.database:
        conclusions = conclusions or [no_conclusion(NO_DATABASE)]
    document = sources.document(
        "job",
        job=id,
        **{key: state and getattr(state, key) for key in ("state", "user", "name")},
        restart=(run.records[0]["restart"] or 0) if run.records else None,
        restarts=sorted({record["restart"] or 0 for record in records if record["window"]}),
        start=run.start and iso_time(run.start),
        seconds=run.seconds,
        running=run.running,
        nodeset=fold(run.nodes),
        shared=fold(node for node, window in run.windows.items() if window.get("shared")),
        refused=[
            Refusal(node=each["node"], time=iso_time(each["time"]), check=each["findings"][0]["check"])
            for each in records
            if each["hook"] == "prolog" and each["action"] in ("drained", "held") and each["findings"]
        ],
        conclusions=conclusions or [without_cause(bool(run.windows), partly)],
        looked_at=looked_at,
        not_looked_at=not_looked_at,
        against=against.comparison(run, run.good, evidence) if run.good else None,
        path=run.path,
        cells=run.cells,
        findings=run.findings,
        gpus={node: window["gpus"] for node, window in run.windows.items() if "gpus" in window},
        nccl=run.nccl,
    )
    return cast(JobView, document)
