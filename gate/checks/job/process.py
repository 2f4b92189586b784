"""What the process itself has: device files, locked memory and CPUs."""

from __future__ import annotations

from collections.abc import Iterator

from ClusterShell.RangeSet import RangeSet

from gate.checks.job.usage import Usage, found, listed
from gate.model.facts import Function
from gate.model.finding import Finding, Unknown
from gate.model.task import DENIED, MISSING
from gate.model.topology import NVIDIA

# Far above the kernel's defaults of 64 KiB and 8 MiB, and below a limit that someone chose for RDMA.
ENOUGH_LOCKED = 1 << 30


def _hidden(observed: str, expected: str, fix: str) -> Finding:
    return found("job.devices", observed, expected, fix=fix)


def _check_gpus(usage: Usage) -> Iterator[Finding]:
    task, placement, selection = usage.task, usage.placement, usage.selection
    if not task.gpus or usage.cpu_only:
        return
    nvidia = any((gpu.function.id or "").startswith(NVIDIA) for gpu in task.gpus)
    flag, docker = ("--nv", "--gpus=all") if nvidia else ("--rocm", "--device=/dev/kfd --device=/dev/dri")
    fix = f"apptainer exec {flag}  # or docker run {docker}"
    # MIG instances and AMD's partitions and UUIDs are not functions on the bus.
    countable = placement.gpu_count <= len(task.gpus) and all(
        name.isdecimal() or (name.startswith("GPU-") and all(gpu.uuid for gpu in usage.reachable))
        for name in usage.selected
    )
    wanted = len(usage.selected) or (0 if placement.gpus_bound or selection else placement.gpu_count)
    if not usage.reachable or task.lacking:
        what = ", ".join(task.lacking) if usage.reachable else "the device file of any GPU"
        yield _hidden(f"this process cannot open {what}", "the job's GPUs", fix)
    elif countable and len(usage.reachable) < min(wanted, placement.gpu_count or wanted):
        confined = not placement.gpu_count and any(gpu.file == DENIED for gpu in task.gpus)
        observed = f"this process can open {len(usage.reachable)} of the node's GPUs"
        fix = f"sbatch --gpus-per-node={wanted}" if confined else fix
        yield _hidden(observed, f"{wanted}", fix)
    elif selection and (not usage.selected or (countable and len(usage.gpus) < wanted)):
        # Slurm's own list, as this process numbers the GPUs.
        own = 0 < len(placement.gpus) < len(usage.reachable)
        numbers = ",".join(map(str, placement.gpus if own else range(len(usage.reachable))))
        observed = f"{selection} leaves {len(usage.gpus)} of the {len(usage.reachable)} GPUs in reach"
        yield _hidden(observed, f"{wanted or placement.gpu_count}", f"export {selection.name}={numbers}")


def check_visible(usage: Usage) -> Iterator[Finding | Unknown]:
    task = usage.task
    for path in (*usage.facts.hung.values(), *usage.facts.late.values()):
        yield Unknown("job.devices", None, f"/{path} does not answer")
    yield from _check_gpus(usage)
    for path in (path for path in task.hidden if usage.uses_fabric or not path.endswith("infiniband")):
        lost = "RDMA adapters" if path.endswith("infiniband") else "devices and their layout"
        yield _hidden(
            f"{path} is empty",
            f"the node's {lost}",
            "apptainer exec --bind /sys  # or docker run -v /sys:/sys:ro",
        )
    if not usage.uses_fabric:
        return
    # A job that has only some GPUs may be confined to their adapters.
    ports = usage.used or [rail for rail in usage.rails if rail.rdma]
    shut = [port for port in ports if task.verbs.get(port.name) in (DENIED, MISSING)]
    groups = [usage.nearest(gpu, ports) for gpu in usage.own_gpus] or [ports]
    cut_off = [bool(near) and set(near) <= set(shut) for near in groups]
    whole_node = 0 < len(usage.gpus) == len(task.gpus)
    if shut and (whole_node or (any(cut_off) if usage.takes_all else all(cut_off))):
        fix = "apptainer exec --bind /dev/infiniband  # or docker run --device=/dev/infiniband"
        if any(task.verbs[port.name] == DENIED for port in shut):
            fix = "ls -l /dev/infiniband  # if the modes allow it, Slurm confines the job: ask for adapters with --gres"
        yield _hidden(f"this process cannot open the verbs device of {listed(shut)}", "access", fix)
    if task.layout_error and not usage.cpu_only:
        named = usage.setting("NCCL_TOPO_FILE")
        fix = (
            f"apptainer exec --bind {named.value}  # or correct the file"
            if named.value
            else "repair that file"
        )
        yield _hidden(task.layout_error, "the node's topology", fix)


def locked(limit: int | None) -> str:
    if limit is None:
        return "unlimited"
    return f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"


def check_memlock(usage: Usage) -> Iterator[Finding]:
    soft, hard = usage.task.memlock
    pins = any(rail.rdma for rail in usage.rails) and usage.uses_fabric
    if not pins or soft is None or soft >= ENOUGH_LOCKED or usage.task.locks_any:
        return
    if hard is None or hard >= ENOUGH_LOCKED:
        fix = f"ulimit -l {'unlimited' if hard is None else hard >> 10}"
        if usage.placement.job:
            fix += "  # or srun --propagate=NONE, if it comes from a login node"
    elif usage.placement.job:
        fix = "drop any ulimit -l that lowers it, or have the admins set LimitMEMLOCK=infinity for slurmd"
    else:
        fix = "docker run --ulimit memlock=-1  # outside a container, the admins must raise the hard limit"
    yield found("job.memlock", f"this process may lock {locked(soft)}", "unlimited", fix=fix)


def _near_cpus(usage: Usage, gpu: Function) -> tuple[list[Function], list[str]]:
    """The GPU and its rails, as far as their CPUs are known, and those rails' names."""
    rails = usage.nearest(gpu, [rail for rail in usage.rails if rail.address in usage.facts.functions])
    ends = [gpu, *(usage.facts.functions[str(rail.address)] for rail in rails)]
    # A guest's sysfs is wrong where the cloud's topology file differs from it.
    trusted = all(usage.task.layout.get(end.address, end).numa == end.numa for end in ends)
    return [end for end in ends if trusted and end.cpus and end.numa != -1], [rail.name for rail in rails]


def check_affinity(usage: Usage) -> Iterator[Finding]:
    """Where a GPU and its rail are on different NUMA nodes, either will do."""
    cpus = usage.task.cpus
    if cpus is None or (usage.placement.job and not usage.given):
        return
    far, rails, nodes = [], list[str](), set[str]()
    for gpu in usage.own_gpus:
        ends, names = _near_cpus(usage, gpu)
        if ends and all(cpus.isdisjoint(RangeSet(end.cpus).intiter()) for end in ends):
            far.append(usage.name(gpu))
            rails += names
            nodes.add(f"{ends[0].cpus} (NUMA node {ends[0].numa})")
    if not far or not ((usage.takes_all and usage.given) or len(far) == len(usage.own_gpus)):
        return
    numa = [str(max(gpu.numa or 0, 0)) for gpu in usage.gpus]
    if usage.by_rank:
        fix = f"srun --cpu-bind=map_ldom:{','.join(numa)}"
    else:
        near = RangeSet.fromlist(end.cpus for gpu in usage.own_gpus for end in _near_cpus(usage, gpu)[0][:1])
        fix = f"taskset -c {near} PROGRAM"
        if (usage.placement.local_tasks or 1) > 1:  # the others may have other GPUs
            fix += "  # for this task; srun --cpu-bind=none frees all"
    devices = ", ".join(far) + (f" and {', '.join(dict.fromkeys(rails))}" if rails else "")
    yield found(
        "job.affinity",
        f"this task runs on CPUs {RangeSet.fromlist(map(str, cpus))}, far from {devices}",
        f"some of CPUs {' and '.join(sorted(nodes))}",
        fix=f"{fix}{';' if '#' in fix else '  #'} on a shared node: sbatch --gres-flags=enforce-binding",
    )
