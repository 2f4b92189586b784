"""nccl-tests' all_reduce_perf among all GPUs of one node, over NVLink or PCIe."""

from __future__ import annotations

import re
import shlex
import time

from gate.model.sweep import Status
from gate.policy.trials import Figure, Trial
from gate.probes import nccl_tests
from gate.probes.host import HOST_SLACK, KILL_AFTER, Task, finished, with_deadline
from gate.probes.nccl_tests import DEFAULTS, TOOL, Member
from gate.probes.records import Invocation, Result, Verdict
from gate.probes.step import Assignment, Step

NCCL_INSIDE = "nccl-inside"
_VERSION = re.compile(r"NCCL version ([\w.+]{1,40})")


def _run(work: Assignment) -> tuple[Result, str | None]:
    """Also returns NCCL's version. It goes through the launcher, since a build with MPI may need one."""
    assert work.launch
    toolkit, size, clock = (
        work.nodes[0].toolkit,
        work.message_bytes or DEFAULTS.message_bytes,
        time.monotonic(),
    )
    variables = ["-u", "NCCL_DEBUG_FILE", "NCCL_DEBUG=VERSION", "CUDA_DEVICE_ORDER=PCI_BUS_ID"]
    variables.append(f"CUDA_VISIBLE_DEVICES={','.join(map(str, range(len(toolkit.gpus))))}")
    options = {"-b": size, "-e": size, "-g": len(toolkit.gpus), "-c": 1, "-n": DEFAULTS.iterations}
    test = [toolkit.tools[TOOL], *(str(word) for option in options.items() for word in option)]
    argv = with_deadline(["env", *variables, *test], DEFAULTS.seconds)
    outcome = work.launch([Task(toolkit.host, argv)], DEFAULTS.seconds + KILL_AFTER + HOST_SLACK)
    end = finished(toolkit.host.name, shlex.join(argv), outcome, time.monotonic() - clock >= DEFAULTS.seconds)
    verdict = nccl_tests.judge(end, [Member(toolkit, [])])
    # No adapter takes part, so the log has no path to prove.
    if verdict.status in (Status.OK, Status.UNPROVEN) and (row := nccl_tests.parse(end.output).largest):
        verdict = Verdict(Status.OK, figures={"bus_gbytes": row.bus_bandwidth})
    version = _VERSION.search(end.output)
    ends = [Invocation(end.node, end.command, end.exit_status)]
    return verdict.result(NCCL_INSIDE, ends, size, clock), version[1] if version else None


def _judge(work: Assignment, measured: tuple[Result, str | None]) -> list[Trial]:
    """The hardware gives no mark, since nothing shows how the NVLinks are wired."""
    result, version = measured
    figures = [Figure("all GPUs", value, None, "GB/s") for value in result.figures.values()]
    trial = work.trial_of(result, figures)
    return [trial._replace(body={**trial.body, "nccl": version})]


# Only an acceptance runs it, so the registry does not list it.
STEP = Step(
    NCCL_INSIDE,
    TOOL,
    "nccl-tests",
    _run,
    _judge,
    nodes=1,
    rails="none",
    needs_gpu=True,
    one_job=True,
    sizes=nccl_tests.SIZES,
)
