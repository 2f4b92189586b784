"""nvbandwidth on one node: copies between the host and each GPU, and between GPUs."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import median_high
from typing import Any, NamedTuple

from gate.blame.marks import PEER_SHARE
from gate.model.catalogue import GPU_COPY
from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.policy.trials import Figure, Trial
from gate.probes.cuda import gpu_failure
from gate.probes.expected import copy_mark
from gate.probes.host import Finished, Run
from gate.probes.records import MAX_TOOL_OUTPUT, Invocation, Result, Verdict, refuse_oversize
from gate.probes.step import Assignment, Step
from gate.probes.toolkit import Toolkit

TOOL = "nvbandwidth"
TO_GPU = "host_to_device_memcpy_ce"
TO_HOST = "device_to_host_memcpy_ce"
BETWEEN_GPUS = "device_to_device_memcpy_write_ce"  # Copies from the row's GPU to the column's.

_DEVICE = re.compile(r"([0-9]{1,4}): .{0,200}?\(([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\)")
_FIGURE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,20})?(e[-+][0-9]{1,2})?")
_RUNNING = re.compile(r"Running (\w+)\.")
_CAUSE = re.compile(r"(\[?(CUDA|NVML)_ERROR|Invalid value when|error while loading|ERROR: ).{0,160}")


class Case(NamedTuple):
    status: str  # Passed means only that it ran. Waived is no failure.
    matrix: list[list[float | None]]  # GB/s, with a column for each GPU.


class Report(NamedTuple):
    gpus: dict[int, str]  # CUDA ordinal to PCI address; empty in early versions.
    cases: dict[str, Case]


def copy_bandwidth(
    toolkit: Toolkit,
    *,
    buffer_mib: int = 512,
    samples: int = 3,
    seconds: float = 180,
    meanwhile: Callable[[], object] | None = None,
) -> Result:
    """The figures are GB/s, named "host>GPU", "GPU>host" and "GPU>GPU", where GPU is a PCI address.

    meanwhile is called again and again while the copies run: a GPU's link is at full speed only under load.
    """
    clock, node = time.monotonic(), toolkit.host.name
    if TOOL in toolkit.tools:
        argv = [toolkit.tools[TOOL], "-b", str(buffer_mib)]
        if (TOOL, "--json") in toolkit.options:
            argv += ["-j", "-i", str(samples)]
        argv += ["-t", TO_GPU, TO_HOST, BETWEEN_GPUS]
        end = _watch(Run(toolkit.host, argv, seconds, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}), meanwhile)
        verdict, invocation = judge(end, toolkit.gpus), Invocation(node, end.command, end.exit_status)
    else:
        verdict = Verdict(Status.MISSING, f"{node}: nvbandwidth is not installed", failed_on=(node,))
        invocation = Invocation(node, "", None)
    return verdict.result(TOOL, [invocation], buffer_mib * 2**20, clock)


def _watch(run: Run, meanwhile: Callable[[], object] | None) -> Finished:
    try:
        while meanwhile and not run.ends_within(0.5):
            meanwhile()
    except BaseException:
        run.stop()
        raise
    return run.wait()


def judge(end: Finished, gpus: Sequence[str]) -> Verdict:
    if words := gpu_failure(end.output):
        return end.gpu_failure(words)
    if end.exit_status:
        return end.breakdown(_CAUSE)
    try:
        report = parse(end.output)
    except GateError as error:
        return end.crash(str(error))
    # A case that fails leaves the exit status 0.
    broken = [name for name, case in report.cases.items() if case.status not in ("Passed", "Waived")]
    broken += [name for name in (TO_GPU, TO_HOST) if not any(report.cases.get(name, Case("", [])).matrix)]
    if broken:
        return end.crash(f"{broken[0]} gave no figures")
    return Verdict(Status.OK, figures=figures(report, gpus))


def figures(report: Report, gpus: Sequence[str] = ()) -> dict[str, float]:
    """Where the output names no address, gpus does if it is as long as a row; else a GPU is "cuda0"."""
    found = {}
    for name, label in ((TO_GPU, "host>{1}"), (TO_HOST, "{1}>host"), (BETWEEN_GPUS, "{0}>{1}")):
        for row, cells in enumerate(report.cases.get(name, Case("", [])).matrix):
            known = report.gpus or (dict(enumerate(gpus)) if len(gpus) == len(cells) else {})
            for column, value in enumerate(cells):
                if value is not None:
                    found[label.format(*(known.get(n, f"cuda{n}") for n in (row, column)))] = value
    return found


def parse(output: str) -> Report:
    """Read the JSON of -j, or the text of a version that lacks it."""
    refuse_oversize(output, MAX_TOOL_OUTPUT, "nvbandwidth's output")
    opening = re.search(r"^\{", output, re.MULTILINE)
    if not opening:
        return _from_text(output.splitlines())
    try:
        return _from_json(json.JSONDecoder().raw_decode(output, opening.start())[0]["nvbandwidth"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise GateError(f"nvbandwidth's JSON cannot be read: {error!r}") from error


def _from_json(document: Any) -> Report:
    cases = {
        str(case["name"]): Case(str(case["status"]), [_row(r) for r in case.get("bandwidth_matrix", [])])
        for case in document.get("testcases", [])
    }
    return Report(_addresses(document.get("GPU Device list") or []), cases)


def _from_text(lines: list[str]) -> Report:
    cases: dict[str, Case] = {}
    matrix: list[list[float | None]] = []
    name, in_matrix = "", False
    for line in lines:
        cells = line.split()
        if running := _RUNNING.match(line):
            name, matrix, in_matrix = running[1], [], False
            cases[name] = Case("Running", [])
        elif name and cells[:2] == ["SUM", name]:
            cases[name] = Case("Passed", matrix)
            name = ""
        elif name and cells and cells[0].isdecimal():
            if in_matrix:  # The first such line numbers the columns.
                matrix.append(_row(cells[1:]))
            in_matrix = True
    return Report(_addresses(line[7:] for line in lines if line.startswith("Device ")), cases)


def _row(cells: Iterable[str]) -> list[float | None]:
    return [float(cell) if _FIGURE.fullmatch(cell) else None for cell in cells]


def _addresses(devices: Iterable[str]) -> dict[int, str]:
    found = filter(None, map(_DEVICE.match, devices))
    return {int(d[1]): f"{int(d[2], 16):04x}:{d[3]}:{d[4]}.0" for d in found}


def _run_step(work: Assignment) -> tuple[Result, Mapping[str, float]]:
    """Also returns the highest GT/s that each link has shown meanwhile."""
    node, speeds = work.nodes[0], dict[str, float]()

    def read_speeds() -> None:
        for address, speed in node.link_speeds().items():
            speeds[address] = max(speed or 0, speeds.get(address, 0))

    result = copy_bandwidth(node.toolkit, meanwhile=read_speeds)
    read_speeds()
    return result, speeds


def _to_best_peer(found: Mapping[str, float], gpu: str) -> float:
    copies = (value for name, value in found.items() if name.startswith(f"{gpu}>") and "host" not in name)
    return max(copies, default=0)


def _judge_step(work: Assignment, measured: tuple[Result, Mapping[str, float]]) -> Iterator[Trial]:
    """One trial for each GPU."""
    (result, speeds), reading = measured, work.nodes[0].reading
    best = {gpu.address: _to_best_peer(result.figures, str(gpu.address)) for gpu in reading.profile.gpus}
    between = PEER_SHARE * median_high(best.values())
    for number, gpu in enumerate(reading.profile.gpus):
        address, links, place = str(gpu.address), reading.links(gpu), f"GPU {number}"
        copies = [result.figures.get(name) for name in (f"host>{address}", f"{address}>host")]
        speed, found = speeds.get(address, 0), []
        if None not in copies:
            # Where the profile does not judge the link to the CPU, as on Grace, the copies take another way.
            mark = copy_mark(reading.sound_links(gpu)) if links and links[-1][2] else None
            found.append(Figure(place, min(copy or 0 for copy in copies), mark, "GB/s"))
        if found and best[address]:
            found.append(Figure(place, best[address], between or None, "GB/s to its best peer"))
        trial = work.trial_of(result, found)._replace(gpu=address)
        if result.status is Status.OK and not found:
            trial = trial._replace(status=Status.UNPROVEN, why="nvbandwidth gave no figure for this GPU")
        elif found and links and speed < links[0][1]:
            why = f"its link ran at {speed:g}GT/s under load, expected {links[0][1]:g}GT/s"
            trial = trial._replace(why=why, figures=())
        yield trial._replace(body={**trial.body, "link_speed": speeds.get(address)})


STEPS = [
    Step(
        GPU_COPY,
        TOOL,
        TOOL,
        _run_step,
        _judge_step,
        nodes=1,
        rails="none",
        needs_gpu=True,
        options=("--json",),
    )
]
