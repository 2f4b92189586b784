"""Whether the steps of the config's remedies can work."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from gate.admin.doctor.host import PROBLEM, WARN, Advice, Host
from gate.model.remedy import REBOOT, RESET, steps_of
from gate.node.programs import SYSTEM_PATH
from gate.scheduler.slurm import SlurmConfig

_ENDS_THE_JOB = ("reboot", "shutdown", "poweroff")


def _reboots(host: Host, slurm: SlurmConfig) -> Iterator[Advice]:
    if not slurm.text("RebootProgram"):
        what = "a remedy has a reboot, and Slurm has no RebootProgram"
        yield Advice(PROBLEM, "remedy.reboot", what, "in slurm.conf: RebootProgram=/sbin/reboot")
        return
    limit, patience = slurm.number("ResumeTimeout") or 0, host.config.sweep_settings.reboot_time
    if slurm.number("ReturnToService") != 2 and limit < patience:
        what = (
            f"a node whose reboot takes over {limit} s stays DOWN, and needs a person though it has come back"
        )
        fix = f"in slurm.conf: ReturnToService=2, or ResumeTimeout={patience:.0f}"
        yield Advice(WARN, "remedy.return", what, fix)


def check_remedies(host: Host) -> Iterator[Advice]:
    rules, profile = host.config.sweep_settings, host.settings.profile
    steps = {step: check for check, remedy in rules.remedies.items() for step in steps_of(remedy)}
    for step, check in steps.items():
        program = rules.reset_command[0] if step.kind == RESET else next(iter(step.command), None)
        runs_here = profile and (profile.gpus or not check.startswith("gpu."))
        if step.kind == REBOOT and host.slurm_config:
            yield from _reboots(host, host.slurm_config)
        elif any(os.path.basename(word) in _ENDS_THE_JOB for word in step.command[:2]):
            what = f"the remedy for {check} would end the job in which it runs"
            yield Advice(WARN, "remedy.command", what, f'in {host.setup.config}: "{check}" = ["reboot"]')
        elif program and runs_here and not shutil.which(program, path=SYSTEM_PATH):
            what = f"the remedy for {check} runs {program}, which this node lacks"
            yield Advice(WARN, "remedy.command", what, f"install it, or correct {host.setup.config}")
