"""Whether a drained node can come back: the tools on the node, and the sweep on its host."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from gate.admin.doctor.host import PROBLEM, UNKNOWN, WARN, Advice, Host
from gate.model.errors import GateError
from gate.model.health import UNLIMITED
from gate.model.text import iso_time
from gate.node.programs import SYSTEM_PATH, run
from gate.probes.host import EXPIRED, Outcome
from gate.probes.perftest import WITH_CUDA
from gate.probes.registry import FIRST_USE, find_tools
from gate.store.fleet import open_database
from gate.store.fleet.damage import REMEDY, DamagedDatabase
from gate.store.fleet.events import backlog
from gate.store.fleet.sweeps import last_ends

# As in conf/alerts.yml.
_SWEEP_HOURS, _PATROL_DAYS = 6, 8
_START_SECONDS = 30
_TIMERS = "systemctl enable --now slurm-gate-sweep.timer slurm-gate-sweep-drained.timer"


class _LocalRunner:
    """Runs a probe's commands on this host. It is also the one process that the probe waits for."""

    name = address = "this node"

    def start(self, argv: Sequence[str], env: Mapping[str, str], seconds: float) -> _LocalRunner:
        # The sweep's jobs get the timer's PATH, not an admin's.
        self._result = run(argv, seconds, {**os.environ, "PATH": SYSTEM_PATH, **env})
        return self

    def done(self) -> bool:
        return True

    def stop(self) -> None:
        """Does nothing, since the process has ended."""

    def wait(self) -> Outcome:
        status, output, errors, _ = self._result
        return Outcome(EXPIRED if status is None else status, output + errors)


def check_tools(host: Host) -> Iterator[Advice]:
    profile, sweep = host.settings.profile, host.config.sweep_settings
    if not host.is_compute_node:
        what = "the sweep's tools and slurmd's limits are unchecked"
        yield Advice(UNKNOWN, "sweep.tools", what, "run gate doctor on a compute node too")
        return
    if not profile or not profile.devices:
        return
    try:
        toolkit = find_tools(_LocalRunner(), sweep.tools)
    except GateError as error:
        yield Advice(UNKNOWN, "sweep.tools", str(error), "run ib_write_bw --help, and see whether it ends")
        return
    for tool, step in FIRST_USE.items():
        devices = profile.gpus if step.needs_gpu else profile.rdma_rails
        if tool in toolkit.tools or step.name in sweep.skip or not devices:
            continue
        where = f'in {host.setup.config}, under [sweep.tools]: {tool} = "/PATH/{tool}"'
        level, loss = WARN, f"leaves out its {step.name} step"
        if step.required:
            level, loss = host.if_enforcing, "can prove no rail, and so resumes no node"
        fix = f"install {step.package}, or {where}"
        yield Advice(level, "sweep.tools", f"without {tool} the sweep {loss}", fix)
    perftest = toolkit.tools.get("ib_write_bw")
    has_cuda = ("ib_write_bw", WITH_CUDA) in toolkit.options
    if perftest and not has_cuda and profile.gpus and profile.rdma_rails and "gpu-memory" not in sweep.skip:
        what = f"{perftest} was built without CUDA, so the path from a GPU's memory to its rail goes untested"
        fix = "build perftest with: ./configure CUDA_H_PATH=/usr/local/cuda/include/cuda.h"
        yield Advice(WARN, "sweep.cuda", what, fix)


def check_python(host: Host) -> Iterator[Advice]:
    python = host.config.sweep_settings.python
    if (
        python
        and host.is_compute_node
        and run([python, "-c", "import gate.sweep.agent"], _START_SECONDS)[0] != 0
    ):
        what = f"{python} cannot run slurm-gate here, so the sweep tests and resumes no node"
        fix = f"in {host.setup.config}, set python under [sweep] to the interpreter that has slurm-gate"
        yield Advice(host.if_enforcing, "sweep.python", what, fix)


def check_memlock(host: Host) -> Iterator[Advice]:
    profile = host.settings.profile
    if not (host.is_compute_node and profile and profile.rdma_rails):
        return
    limit = host.processes.memlock if host.processes else None
    if limit is None:
        what = "slurmd's limit on locked memory could not be read"
        yield Advice(UNKNOWN, "host.memlock", what, "run gate doctor as root while slurmd runs")
    elif limit != UNLIMITED:
        what = f"slurmd may lock only {limit >> 10} KiB, so jobs and the sweep can fail to register buffers"
        fix = "systemctl edit slurmd, and under [Service]: LimitMEMLOCK=infinity; then restart slurmd"
        yield Advice(PROBLEM, "host.memlock", what, fix)


def check_last_sweeps(host: Host) -> Iterator[Advice]:
    path, ends = host.config.database(host.setup.state_dir), {}
    if os.path.exists(path):
        try:
            with open_database(path) as database:
                ends = last_ends(database)
        except DamagedDatabase as damage:
            yield Advice(PROBLEM, "state.database", damage.fact, REMEDY)
            return
        except GateError as error:
            yield Advice(UNKNOWN, "sweep.recent", str(error), "run gate doctor as root")
            return
    if not ends:
        if not host.is_compute_node:
            what = "no sweep has run on this host; without one, repaired nodes stay drained"
            yield Advice(WARN, "sweep.recent", what, f"on one host: {_TIMERS}")
    elif time.time() - (last := max(ends.values())) > _SWEEP_HOURS * 3600:
        what = f"the last sweep ended at {iso_time(last)}, so repaired nodes stay drained"
        yield Advice(host.if_enforcing, "sweep.recent", what, _TIMERS)
    elif time.time() - ends.get("patrol", time.time()) > _PATROL_DAYS * 86400:
        what = f"the last patrol ended at {iso_time(ends['patrol'])}, so slow rails go unnoticed"
        yield Advice(WARN, "sweep.recent", what, _TIMERS)


def check_events(host: Host) -> Iterator[Advice]:
    path, command = host.config.database(host.setup.state_dir), host.config.on_event
    if not command or (host.is_compute_node and not os.path.exists(path)):
        return
    if not shutil.which(command[0]):
        what = f"on_event names {command[0]}, which cannot be run on this host"
        yield Advice(PROBLEM, "sweep.events", what, "install it on the sweep's host, with mode 755")
    # The look at the last sweeps names a database that cannot be read.
    with suppress(GateError), open_database(path) as database:
        if stuck := backlog(database):
            fix = "mend the program; the next sweep gives it all that waits"
            yield Advice(PROBLEM, "sweep.events", str(stuck), fix)
