"""gate job"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterable, Iterator

from gate.checks.job.process import locked
from gate.checks.job.usage import Usage
from gate.cli.once import OncePerNode
from gate.cli.options import print_json
from gate.config.setup import Setup
from gate.examine import Examination, Scope, examine
from gate.model.catalogue import JOB, checks_reading
from gate.model.errors import GateError
from gate.model.finding import verdict
from gate.model.settings import Settings
from gate.model.task import Placement
from gate.model.text import plural, printable

_DEADLINE = 3
_TASK_LINE = re.compile(r"(?: *[0-9]+: )?([\w.-]+) task [0-9]+: ((?:WARN|INFO|UNKNOWN) .*)")
_FOUND_BY_TASKS = re.compile(r"srun: error: \S+: tasks? [0-9,-]+: Exited with exit code 1")
_SUMMARY = re.compile(r"(?: *[0-9]+: )?[\w.-]+( task 0)?: pass")
_LINE_LIMIT = 1 << 14


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON")
    add(
        "--fold",
        action="store_true",
        help="read what srun gate job printed, and join like lines across nodes",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=checks_reading(JOB),
        metavar="CHECK",
        help="leave out a check, such as job.debug; may be repeated",
    )


def _summary(node: str, seen: Examination, usage: Usage) -> str:
    task, count = usage.task, sum(each.severity != "info" for each in seen.findings)
    if count:
        result = f"{count} {plural('finding', count)}"
    else:
        result = "pass, but not all was read" if seen.unknown else "pass"
    looked = [
        f"GPUs: {len(usage.gpus)} of {len(task.gpus)}",
        f"rails: {len(usage.rails)}",
        "a job without GPUs"
        if usage.cpu_only
        else f"NCCL settings: {sum(name.startswith('NCCL_') for name in task.settings)}",
        f"locked memory: {locked(None if task.locks_any else task.memlock[0])}",
        f"CPUs: {len(task.cpus) if task.cpus else 'all'}",
    ]
    if usage.placement.tasks == 1:
        return f"{node}: {result} ({', '.join(looked)})"
    rest = (
        f"each of the {usage.placement.tasks} tasks checks itself, and the others print only what they find"
    )
    return f"{node} task 0: {result} ({', '.join(looked)}); {rest}"


def _lines(seen: Examination) -> Iterator[tuple[str, str, str | None]]:
    """Each result's line and its fix, after what makes it the same as another task's."""
    for each in seen.findings:
        # Each task has other CPUs, and may have other GPUs and rails, to name.
        same = f"{each.check} {each.repair[0]} {each.observed.partition(' ')[0]}"
        yield same, f"{each.severity.upper():<7} {each.line()}", each.repair[0]
    for unknown in seen.unknown:
        yield unknown.why, f"UNKNOWN {unknown.check}: {unknown.why}", None


def _once_per_node(node: str, placement: Placement) -> OncePerNode:
    step = [os.environ.get(f"SLURM_{name}", "") for name in ("JOB_ID", "STEP_ID", "SRUN_COMM_PORT")]
    return OncePerNode(" ".join([node, *step]), placement.local_rank, placement.local_tasks or 0)


def _print_as_task(node: str, seen: Examination, usage: Usage, once: OncePerNode) -> None:
    """One line a finding, since srun mixes the tasks' lines, and each only once on a node."""
    rank = usage.placement.rank
    lines = [
        f"{node} task {rank}: {line}" + (f"; fix: {fix}" if fix else "")
        for same, line, fix in _lines(seen)
        if once.should_print(same)
    ]
    _print(lines if rank else [*lines, _summary(node, seen, usage)])
    sys.stdout.flush()  # srun may kill this task once another has exited with 1
    once.wait_for_others()


def _print(lines: Iterable[str]) -> None:
    sys.stdout.write("".join(f"{printable(line)}\n" for line in lines))


def _print_with_fix(line: str, fix: str | None) -> None:
    _print([line, f"        fix: {fix}"] if fix else [line])


def _fold() -> int:
    from gate.model.nodeset import fold

    if sys.stdin.isatty():
        raise GateError("--fold reads a pipe: srun gate job | gate job --fold")
    nodes: dict[str, list[str]] = {}
    others = []
    while data := sys.stdin.buffer.readline(_LINE_LIMIT):
        line = data.decode(errors="replace").rstrip()
        if match := _TASK_LINE.fullmatch(line):
            nodes.setdefault(match[2], []).append(match[1])
        elif line:
            others.append(line)
    for line, names in sorted(nodes.items()):
        finding, _, fix = line.partition("; fix: ")
        _print_with_fix(f"{fold(names)}: {finding}", fix)
    found = any(line.startswith("WARN") for line in (*nodes, *others))
    _print(line for line in others if not (found and _FOUND_BY_TASKS.fullmatch(line)))
    if not found and not any(_SUMMARY.match(line) for line in others):
        raise GateError("no task has finished gate job")
    if not found and any(line.startswith("srun: error") for line in others):
        raise GateError("not every task has finished gate job")
    return int(found)


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    if arguments.fold:
        return _fold()
    if not os.path.isdir("/proc/self"):
        raise GateError("/proc is not mounted here, so this process cannot be judged")
    if not any(os.path.isdir(os.path.join(setup.root, name)) for name in ("proc", "dev")):
        setup.require_root()  # a container that lacks only sysfs is a finding
    placement = Placement.of(os.environ)
    once = _once_per_node(setup.node, placement) if placement.tasks > 1 and not arguments.json else None
    settings = Settings(levels=dict.fromkeys(arguments.ignore, "off"), deadline=_DEADLINE)
    seen = examine(setup, settings, Scope(job=True))
    assert seen.usage
    usage = seen.usage
    if arguments.json:
        print_json(
            {
                "node": setup.node,
                "verdict": verdict(seen.findings, seen.unknown),
                "profile": None,
                "mode": "observe",
                "job": placement.job,
                "task": placement.rank,
                "checked": {"gpus": len(usage.gpus), "rails": len(usage.rails), "ports": len(usage.chosen)},
                "findings": [finding.as_json() for finding in seen.findings],
                "unknown": [each.as_json() for each in seen.unknown],
            }
        )
    elif once:
        _print_as_task(setup.node, seen, usage, once)
    else:
        for _, line, fix in _lines(seen):
            _print_with_fix(line, fix)
        _print([_summary(setup.node, seen, usage)])
    return int(any(finding.severity != "info" for finding in seen.findings))
