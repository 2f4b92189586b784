"""Takes a capture: runs the readers, and keeps all that they touched."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any

from gate.capture import extras
from gate.capture.copying import copy_paths
from gate.capture.manifest import MANIFEST, Manifest, portable
from gate.capture.tree import FILE, FOLDER, Entry, Tree, build
from gate.checks.gpu import DRIVER_ERRORS
from gate.config.setup import Setup
from gate.health import NVML_SECONDS, read_host
from gate.inspection import Inspection, inspect
from gate.model.errors import GateError
from gate.model.facts import Facts
from gate.model.finding import verdict
from gate.model.health import GpuHealth, NotStarted
from gate.model.topology import NVIDIA, is_gpu
from gate.node import net
from gate.node.ethtool import read_ethtool
from gate.node.host import read_drivers
from gate.node.isolation import NoAnswer, in_child
from gate.node.kmsg import KMSG
from gate.node.nccl_topology import DEFAULT_FILE, SIZE_LIMIT, find_topology_file
from gate.node.nvml import read_gpus
from gate.node.reader import Request, read_node
from gate.node.source import RECORDED, Source

_COPY_SECONDS = 20


def _json(content: Any) -> Entry:
    return Entry(FILE, json.dumps(content).encode() + b"\n")


def _wire_counters(root: str, facts: Facts) -> dict[str, object]:
    source = Source(root)
    ports = [port for port in facts.ports.values() if port.link_layer == "Ethernet"]
    return {wire: read_ethtool(source, wire) for port in ports for wire in net.wires(source, port)}


def _not_files(root: str, survey: Facts, counted: Facts, seconds: float) -> Iterator[tuple[str, Entry]]:
    """What could not be had is left out, and is then unknown in the replay as well."""
    nvidia = [f for f in survey.functions.values() if f.id and f.id.startswith(NVIDIA)]
    addresses = {f.address for f in nvidia if is_gpu(NVIDIA, f.class_code or 0)}
    gpus = read_gpus(root, sorted(addresses), NVML_SECONDS) if addresses else ""
    if isinstance(gpus, NotStarted) and gpus.error in DRIVER_ERRORS:
        gpus = dict.fromkeys(sorted(addresses), GpuHealth(lost=None, error=gpus.error))
    if not isinstance(gpus, str):
        yield f"{RECORDED}/nvml.json", _json({address: gpu.as_json() for address, gpu in gpus.items()})
    if processes := read_host(root)[0]:
        yield f"{RECORDED}/processes.json", _json(processes._asdict())
    try:
        if limits := in_child(lambda: extras.slurmd_limits(Source(root)), seconds):
            yield f"{RECORDED}/limits.json", _json(limits)
        counters = in_child(lambda: _wire_counters(root, counted), seconds)
    except NoAnswer:
        return
    yield from (
        (f"{RECORDED}/ethtool/{wire}.json", _json(found)) for wire, found in counters.items() if found
    )


def _published_layout(root: str) -> Iterator[tuple[str, Entry]]:
    """Wherever NCCL finds it here, it goes to the place where NCCL looks by default."""
    if path := find_topology_file(root):
        with open(path, "rb") as file:
            yield DEFAULT_FILE, Entry(FILE, file.read(SIZE_LIMIT + 1))


def _driver_paths() -> list[str]:
    nowhere = Source("/dev/null")  # where it finds nothing, the reader tries every place
    read_drivers(nowhere)
    return nowhere.trail


def _further_readings(root: str, inspection: Inspection, seconds: float) -> tuple[Facts, Facts]:
    """Those of gate init and gate topo, and those of the hooks."""
    survey = read_node(root, Request(None, trail=True), seconds)
    stuck = frozenset((*survey.hung, *survey.late, *inspection.facts.hung, *inspection.facts.late))
    request = Request(inspection.profile, counters=True, firmware=True, skip=stuck, trail=True)
    return survey, read_node(root, request, seconds)


def take_capture(setup: Setup) -> Tree:
    settings, root = setup.settings(), setup.root
    setup.require_root()
    inspection = inspect(root, settings, Request(None, trail=True))
    readings = survey, counted = _further_readings(root, inspection, settings.deadline)
    paths, hung = [KMSG, *_driver_paths(), *extras.paths(Source(root), survey)], []
    for facts in (inspection.facts, *readings):
        if facts.failure:
            raise GateError(f"the devices could not be read: {facts.failure}")
        paths += [path for path in facts.paths if not path.startswith(RECORDED)]
        hung += [*facts.hung.values(), *facts.late.values()]
    tree = copy_paths(root, paths, hung, _COPY_SECONDS)
    result = verdict(inspection.findings, inspection.unknown)
    tree[MANIFEST] = Manifest(setup.node, time.time(), result, False, portable(settings)).entry()
    tree.update([*_not_files(root, survey, counted, settings.deadline), *_published_layout(root)])
    return build({"sys": Entry(FOLDER), **tree}.items())
