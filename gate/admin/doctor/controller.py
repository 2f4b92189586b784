"""Slurm as a whole: whether it answers, its flags, and its nodes against the config's."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from gate.admin.doctor import power
from gate.admin.doctor.host import PROBLEM, UNKNOWN, WARN, Advice, Host
from gate.model.nodeset import fold
from gate.scheduler.commands import USUAL_PLACES
from gate.scheduler.slurm import SlurmConfig

_OLDEST_RELEASE = "22.05"
_RUNS_EVERY_PROLOG = "23.02"


def check_reach(host: Host) -> Iterator[Advice]:
    path, folder = host.setup.config, host.settings.slurm_bin
    for line in host.config_error.splitlines():
        yield Advice(PROBLEM, "config.valid", f"no hook checks anything: {line}", f"correct {path}")
    # slurmd gives a hook no PATH.
    if not shutil.which("scontrol", path=folder or USUAL_PLACES):
        on_path = shutil.which("scontrol")
        has_slurmd = host.processes and "slurmd" in host.processes.services
        fix = f'in {path}: slurm_bin = "{os.path.dirname(on_path) if on_path else "FOLDER_OF_SCONTROL"}"'
        if on_path or has_slurmd:
            what = "a hook would not find scontrol, and could drain nothing"
            yield Advice(PROBLEM, "slurm.commands", what, fix)
    if host.slurm_error:
        what = f"Slurm's settings, hooks and nodes are unchecked: {host.slurm_error}"
        yield Advice(UNKNOWN, "slurm.reach", what, "run gate doctor where scontrol show config works")


def _release(slurm: SlurmConfig) -> Iterator[Advice]:
    version = slurm.text("SLURM_VERSION")
    if slurm.release < _OLDEST_RELEASE:
        what = f"Slurm {version} cannot hold a batch script until all prologs have ended"
        yield Advice(PROBLEM, "slurm.release", what, f"upgrade to Slurm {_OLDEST_RELEASE} or later")
    elif slurm.release < _RUNS_EVERY_PROLOG:
        what = (
            f"Slurm {version} can skip the prologs of a requeued job on a node of its first run, "
            "and the job then starts there unchecked (Slurm bug 15656)"
        )
        yield Advice(WARN, "slurm.skipped_prologs", what, f"upgrade to Slurm {_RUNS_EVERY_PROLOG} or later")


def _prolog_flags(slurm: SlurmConfig) -> Iterator[Advice]:
    present = slurm.words("PrologFlags")
    missing = [flag for flag in ("Alloc", "DeferBatch") if flag not in present]
    faults = [f"lacks {' and '.join(missing)}"] if missing else []
    if "NoHold" in present:
        faults.append("has NoHold, which switches DeferBatch off")
    if faults:
        what = f"PrologFlags {' and '.join(faults)}, so a job can start beside a bad node"
        wanted = [flag for flag in present + missing if flag != "NoHold"]
        yield Advice(PROBLEM, "slurm.prolog_flags", what, f"in slurm.conf: PrologFlags={','.join(wanted)}")


def _locked_memory(slurm: SlurmConfig) -> Iterator[Advice]:
    """Slurm takes either a list of the limits that a job inherits, or a list of those that it does not."""

    def limits(key: str) -> list[str]:
        return slurm.text(key).replace(",", " ").replace("RLIMIT_", "").split()

    if kept := limits("PropagateResourceLimitsExcept"):
        if not {"ALL", "MEMLOCK"}.isdisjoint(kept):
            return
        line = f"PropagateResourceLimitsExcept={','.join([*(k for k in kept if k != 'NONE'), 'MEMLOCK'])}"
    elif "MEMLOCK" in (passed := limits("PropagateResourceLimits")):
        line = f"PropagateResourceLimits={','.join(each for each in passed if each != 'MEMLOCK') or 'NONE'}"
    elif passed == ["ALL"]:
        line = "PropagateResourceLimitsExcept=MEMLOCK"
    else:
        return
    what = (
        "under PropagateResourceLimits a job inherits its submitter's limit on locked memory, "
        "and with a low one it cannot register RDMA buffers"
    )
    yield Advice(WARN, "slurm.memlock", what, f"in slurm.conf: {line}")


def check_flags(host: Host) -> Iterator[Advice]:
    slurm = host.slurm_config
    if not slurm:
        return
    yield from _release(slurm)
    yield from _prolog_flags(slurm)
    if any(profile.rdma_rails for profile in host.config.profiles.values()):
        yield from _locked_memory(slurm)
    yield from power.power_settings(host, slurm)
    present = slurm.words("SchedulerParameters")
    if "nohold_on_prolog_fail" not in map(str.lower, present):
        line = f"SchedulerParameters={','.join([*present, 'nohold_on_prolog_fail'])}"
        what = "if the gate's own requeue fails, Slurm holds the refused job"
        yield Advice(WARN, "slurm.hold", what, f"in slurm.conf: {line}")
    if slurm.text("JobRequeue").lower() in ("0", "no"):
        what = "a refused job fails, unless it was submitted with --requeue"
        yield Advice(WARN, "slurm.requeue", what, "in slurm.conf: JobRequeue=1")


def check_profiles(host: Host) -> Iterator[Advice]:
    config, fleet, path = host.config, host.fleet, host.setup.config
    if host.config_error:
        return
    bare = [node for node in fleet.nodes if not config.profile_for(node)]
    with_gpus = [node for node in bare if fleet.gpus(node)]
    if not config.profiles:
        fix = f"on a good node: gate init --nodes '{fold(with_gpus or bare) or 'NODESET'}' > {path}"
        yield Advice(PROBLEM, "config.profiles", "no node is in a profile, so the hooks only record", fix)
        return
    others = set(bare).difference(with_gpus)
    for severity, kind, nodes in ((PROBLEM, "nodes with GPUs", with_gpus), (WARN, "nodes", others)):
        if nodes:
            fix = f"on a good one: gate init --profile-only --name NAME --nodes '{fold(nodes)}' >> {path}"
            what = f"{kind} in no profile are never drained: {fold(nodes)}"
            yield Advice(severity, "config.profiles", what, fix)
    for name, fields in config.document["profiles"].items() if fleet.nodes else ():
        if strangers := [node for node in fields["nodes"] if node not in fleet.nodes]:
            what = f"profile {name} names nodes that are in no partition: {fold(strangers)}"
            yield Advice(WARN, "config.nodes", what, f"in {path}: take them out of profiles.{name}.nodes")
