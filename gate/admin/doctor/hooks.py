"""Whether Slurm runs the gate's hooks, and in a way that cannot drain a healthy node."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from glob import glob, has_magic
from importlib.util import find_spec

from gate.admin.doctor import scripts, traces
from gate.admin.doctor.entries import Wiring, saved_on_windows
from gate.admin.doctor.host import PROBLEM, UNKNOWN, WARN, Advice, Host
from gate.admin.shipped import SHIPPED, commands_folder
from gate.config.setup import DEFAULT_CONFIG

_WRITE_OUT = "gate files /etc/slurm"


def _how_to_wire(wired: Wiring) -> str:
    if wired.hook == "healthcheck":
        if any("nhc" in os.path.basename(pattern) for pattern in wired.patterns):
            return f"{_WRITE_OUT}; in slurm.conf: HealthCheckProgram=/etc/slurm/healthcheck-nhc"
        entry = line = "/etc/slurm/healthcheck"
    else:
        entry, line = f"/etc/slurm/{wired.hook}.d/50-slurm-gate", f"/etc/slurm/{wired.hook}.d/*"
    if not wired.patterns:
        return f"{_WRITE_OUT}; in slurm.conf: {wired.key}={line}"
    pattern = wired.patterns[0]
    folder = os.path.dirname(pattern)
    if pattern == line or pattern.endswith(f"/{wired.hook}.d/*"):
        return f"gate files {os.path.dirname(folder) if has_magic(pattern) else folder}"
    if has_magic(pattern):
        name = os.path.basename(pattern).replace("*", "50-slurm-gate", 1)
        return f"{_WRITE_OUT}; cp {entry} {folder}/{name}"
    return f"{_WRITE_OUT}; in {pattern}: {entry} || exit 1"


def _unwired(host: Host, wired: Wiring) -> Advice:
    severity = WARN if wired.hook == "healthcheck" else PROBLEM
    if not wired.patterns:
        what = f"slurm.conf has no {wired.key}, so gate-{wired.hook} never runs"
    elif host.is_compute_node:
        what = f"{wired.key}={','.join(wired.patterns)} does not lead to gate-{wired.hook}"
    else:
        what = f"{host.setup.node} is not one of Slurm's nodes, so the hooks' entries are unchecked"
        fix = "run gate doctor on a compute node, with --node if Slurm has another name for it"
        return Advice(UNKNOWN, "hooks.wired", what, fix)
    return Advice(severity, "hooks.wired", what, _how_to_wire(wired))


def _drains_at_every_job(wired: Wiring) -> Iterator[Advice]:
    for pattern in (pattern for pattern in wired.patterns if not glob(pattern)):
        what = f"{wired.key}={pattern} matches nothing, so Slurm drains this node at its next job"
        yield Advice(PROBLEM, "hooks.runnable", what, _how_to_wire(wired._replace(patterns=[pattern])))
    for script in wired.scripts:
        if not os.path.isfile(script) or not os.stat(script).st_mode & 0o111:
            fix = f"chmod +x {script}" if os.path.isfile(script) else f"move {script} out of its folder"
            what = f"Slurm cannot run {script}, and drains this node for it"
            yield Advice(PROBLEM, "hooks.runnable", what, fix)


def _entry(host: Host, wired: Wiring) -> Iterator[Advice]:
    entry, defaults = wired.route[-1], host.defaults_path
    if not wired.guarded:
        if wired.hook != "healthcheck":
            what = (
                f"{entry} starts the hook without the gate's entry, so a broken Python would drain the node"
            )
            fix = f"{_WRITE_OUT}; run /etc/slurm/{wired.hook}.d/50-slurm-gate in its place"
            yield Advice(WARN, "hooks.entry", what, fix)
        return
    if not wired.command:
        what = f"{entry} finds no gate-{wired.hook} in {wired.variables.get('GATE_BIN')}"
        yield Advice(PROBLEM, "hooks.entry", what, f"in {defaults}: GATE_BIN={commands_folder()}")
    if os.path.realpath(entry).startswith(f"{SHIPPED.resolve()}/") and wired.hook != "healthcheck":
        what = f"{entry} goes when slurm-gate is removed, and Slurm then drains the node"
        yield Advice(WARN, "hooks.entry", what, "use a copy: gate files --force /etc/slurm")
    config = wired.variables.get("GATE_CONFIG", DEFAULT_CONFIG).replace("%n", host.setup.node)
    if os.path.realpath(config) != os.path.realpath(host.setup.config):
        what = f"the hooks read {config}, and this run has examined {host.setup.config}"
        yield Advice(WARN, "hooks.config", what, f"gate doctor --config {config}")


def check_wiring(host: Host) -> Iterator[Advice]:
    if saved_on_windows(path := host.defaults_path):
        what = f"{path} has Windows line ends or a byte order mark, so the entries misread it"
        yield Advice(PROBLEM, "hooks.entry", what, f"dos2unix {path}")
    for wired in host.wirings:
        if host.is_compute_node and wired.hook != "healthcheck":
            yield from _drains_at_every_job(wired)
        if wired.route:
            yield from _entry(host, wired)
            yield from scripts.dead_ends(wired)
        else:
            yield _unwired(host, wired)
    yield from traces.recent_jobs(host)
    slurm = host.slurm_config
    if slurm and slurm.text("HealthCheckProgram") and not slurm.number("HealthCheckInterval"):
        what = "the health check runs only when slurmd starts"
        yield Advice(WARN, "hooks.interval", what, "in slurm.conf: HealthCheckInterval=300")


def check_nvml(host: Host) -> Iterator[Advice]:
    gpus = host.settings.profile.gpus if host.settings.profile else ()
    if any(gpu.may_be_nvidia for gpu in gpus) and not find_spec("pynvml"):
        fix = f"{sys.executable} -m pip install nvidia-ml-py"
        if sys.prefix == sys.base_prefix:
            fix = f"install python3-pynvml, or: pip install --target {SHIPPED.parents[1]} nvidia-ml-py"
        yield Advice(WARN, "hooks.nvml", "without NVML, the GPUs' memory and NVLinks go unchecked", fix)
