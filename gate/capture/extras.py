"""What no check reads, and a capture holds for gate diff and for a vendor: versions, settings and serials."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from gate.config.roles import gpus_of
from gate.model.facts import Facts
from gate.node.guest import DMI
from gate.node.pci import DEVICES, NVIDIA_GPUS
from gate.node.rdma import INFINIBAND
from gate.node.source import Source, recorded

SLOTS = "sys/bus/pci/slots"
NVIDIA_PARAMETERS = "proc/driver/nvidia/params"
COMMAND_LINE = "proc/cmdline"
SERIALS = ("product_serial", "board_serial", "chassis_serial")
FIRMWARE = {"vendor": f"{DMI}/sys_vendor", "model": f"{DMI}/product_name", "BIOS": f"{DMI}/bios_version"}
VERSIONS = {"kernel": "proc/sys/kernel/osrelease", "mlx5_core": "sys/module/mlx5_core/version"}
_SYSCTLS = (
    *("kernel.numa_balancing", "vm.zone_reclaim_mode", "vm.max_map_count"),
    *(f"net.ipv4.conf.all.{key}" for key in ("arp_ignore", "arp_announce", "arp_filter", "rp_filter")),
)
TUNABLES = {
    "transparent_hugepage": "sys/kernel/mm/transparent_hugepage/enabled",
    "cpufreq governor": "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
    "pcie_aspm policy": "sys/module/pcie_aspm/parameters/policy",
    **{name: "proc/sys/" + name.replace(".", "/") for name in _SYSCTLS},
}
# The others follow the amount of memory, which differs a little between like nodes.
_LIMITS = ("open files", "stack size", "address space", "data size")


def paths(source: Source, survey: Facts) -> Iterator[str]:
    yield from (COMMAND_LINE, NVIDIA_PARAMETERS, *FIRMWARE.values(), *VERSIONS.values(), *TUNABLES.values())
    yield from (f"{DMI}/{name}" for name in SERIALS)
    yield from (f"{SLOTS}/{slot}/address" for slot in source.names(SLOTS) or [])
    answering = {
        address
        for address, function in survey.functions.items()
        if not (function.asleep or function.dead or address in survey.hung or address in survey.late)
    }
    yield from (f"{DEVICES}/{address}/label" for address in answering)
    for gpu in (gpu for gpu in gpus_of(survey) if gpu.address in answering):
        yield f"{NVIDIA_GPUS}/{gpu.address}/information"
    for port in (port for port in survey.ports.values() if port.address in answering):
        yield from (f"{INFINIBAND}/{port.name}/{name}" for name in ("board_id", "node_guid"))


def slurmd_limits(source: Source) -> dict[str, object] | None:
    """The hard limits, which bound every job's."""
    if not source.live:
        return recorded(source, "limits")
    import psutil

    for process in psutil.process_iter(["name", "uids"]):
        if process.info["name"] == "slurmd" and process.info["uids"] and not process.info["uids"].real:
            table = source.text(os.path.join("proc", str(process.pid), "limits")) or ""
            return dict(re.findall(rf"^Max ({'|'.join(_LIMITS)}) +\S+ +(\S+)", table, re.MULTILINE))
    return None


def labelled(text: str | None) -> dict[str, str]:
    """The NVIDIA driver's lines of the form "Name: value"."""
    lines = (line.partition(":") for line in (text or "").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def kernel_parameters(line: str | None) -> list[str]:
    """Splits the kernel's command line. A quoted value may hold spaces; what follows "--" is init's."""
    return re.findall(r'(?:[^\s"]|"[^"]*")+', (line or "").partition(" -- ")[0])
