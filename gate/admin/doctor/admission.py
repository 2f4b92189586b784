"""Whether Slurm lets the sweep's jobs onto the profiles' nodes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gate.admin.doctor.host import UNKNOWN, WARN, Advice, Host
from gate.model.nodeset import fold
from gate.scheduler.commands import SlurmError
from gate.scheduler.partitions import partitions
from gate.testbed.admission import Admission
from gate.testbed.terms import Obstacle


def _alike(host: Host, admission: Admission) -> list[list[str]]:
    """The nodes in groups that Slurm cannot tell apart, so that one trial does for each."""
    groups = defaultdict(list)
    for node, state in host.fleet.nodes.items():
        if host.config.profile_for(node) and node in admission.machines:
            groups[state.partitions, repr(admission.machines[node]._replace(address=""))].append(node)
    return list(groups.values())


def _of_group(host: Host, admission: Admission, nodes: Sequence[str]) -> Iterator[Advice]:
    submission, which = admission.for_nodes(nodes[:1], may_reserve=True), fold(nodes)
    if isinstance(submission, Obstacle):
        what = f"the sweep can test and resume none of {which}: {submission.what}"
        if submission.of_this_host and host.is_compute_node:
            what = f"{submission.what}, which must include the sweep's host"
            yield Advice(UNKNOWN, "sweep.refused", what, "run gate doctor on that host too")
        else:
            yield Advice(host.if_enforcing, "sweep.refused", what, submission.fix)
        return
    if risk := submission.needs_reservation:
        what = f"the patrol leaves {which} out, and no partner's job queues for them: {risk.what}"
        yield Advice(WARN, "sweep.preempts", what, risk.fix)
    if (terms := submission.terms).longest < admission.rules.job_time:
        what = f"{terms.time_limit} ends a test of {which} after {terms.longest / 60:g} min"
        fix = f"raise it to {admission.rules.job_time / 60:g} min, or under [sweep]: job_time = {terms.longest:g}"
        if host.config.defaults.long_checks:
            fix = (
                f"{fix.partition(',')[0]}, or lower job_time under [sweep] or the long site checks' deadlines"
            )
        yield Advice(WARN, "sweep.time", what, fix)


def check_jobs(host: Host) -> Iterator[Advice]:
    if not host.fleet.nodes or not host.config.profiles:
        return
    rules, is_root = host.config.sweep_settings, os.geteuid() == 0
    try:
        if not partitions(host.slurm.commands):
            return
        admission = Admission(host.slurm, rules, lambda: host.fleet.nodes, rehearse=is_root)
        for nodes in _alike(host, admission):
            yield from _of_group(host, admission, nodes)
    except SlurmError as error:
        what = f"whether Slurm takes the sweep's jobs is unchecked: {error}"
        yield Advice(UNKNOWN, "sweep.refused", what, "run gate doctor where srun --test-only works")
        return
    if not is_root:
        what = "whether Slurm takes the sweep's jobs is judged by its settings alone"
        yield Advice(UNKNOWN, "sweep.refused", what, "run gate doctor as root")
