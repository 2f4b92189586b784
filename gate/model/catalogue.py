"""Every check, and all that the gate knows about it. Where several fail, the first here is the reason."""

from __future__ import annotations

from collections.abc import Mapping

from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import Level, SiteCheck

# What a check reads. Every hook reads the first two, and only the health check the next two.
DATA_PATH, KERNEL_LOG, NVML, HOST = "data path", "kernel log", "nvml", "host"
WINDOW, FIGURES, PROGRAM = "window", "figures", "program"  # a job's counters, the sweep's, a site's own check
FABRIC = "fabric"  # the map of switches and cables; no level makes such a check drain a node
JOB = "job"  # a job's own process, which only gate job judges

# The sweep's steps.
PASSIVE, BANDWIDTH, LATENCY, ALL_RAILS = "passive", "bandwidth", "latency", "all-rails"
GPU_MEMORY, GPU_COPY, NCCL = "gpu-memory", "gpu-copy", "nccl"
# What else a proof can need, beside clean NVML.
COUNTERS = "counters"  # the port's error counters can be read, and can still rise
PARTNERS = "partners"  # BANDWIDTH with several partners
RESET = "reset"  # of the GPU, or a reboot
LINK_FIGURES = "link figures"  # the widths and speeds on its PCIe path can be read

# When the health check waits: after the node's boot, or also for a switch's.
BOOT, SWITCH = "boot", "switch"
# What a finding observes or expects, where that changes its repair.
REDIRECT_ON, RECOVER_IMEX = "redirect-on", "recover-IMEX"
OFF_THE_BUS, WANTS_A_REBOOT = "Xid79", ("reboot", "system-reboot")
NO_VERBS, NO_DEVICE_FILE = "no-verbs-device", "no-verbs-file"
# It keeps the drain on every release, which its forms with ASAP, nextstate or a reason do not.
REBOOT_COMMAND = "scontrol reboot NODE"


class Check(NamedTuple):
    level: Level
    meaning: str
    repair: tuple[str, ...]
    reads: str = DATA_PATH
    # Beside its own check, which must be readable and clean. BANDWIDTH applies where the device is a rail,
    # GPU_COPY where it is a GPU, and GPU_MEMORY to both; the last two only where their tool is installed.
    proof: tuple[str, ...] = ()
    grace: str | None = None
    far_end: bool = False  # the switch at the other end of the cable can cause it
    lost_link: bool = False  # it is what an outage of that switch gives
    hides_device: bool = False  # no other check can read a device that fails this one
    unusable: bool = False  # no job can use the device, so even its warning keeps a drained node drained
    instead: Mapping[str, tuple[str, ...]] = {}  # other repair steps, by what a finding observes or expects

    @property
    def action(self) -> str:
        return self.repair[0]

    def steps(self, observed: str | None, expected: str | None) -> tuple[str, ...]:
        return self.instead.get(observed or "") or self.instead.get(expected or "", self.repair)

    @property
    def is_event(self) -> bool:
        """Whether it finds what happened once, which no later reading shows or disproves."""
        return self.reads in (KERNEL_LOG, WINDOW, FIGURES)


_CABLE = (
    "Reseat the cable at both ends",
    "Clean the connectors, then swap the cable and its transceivers.",
    "Try another switch port; if the fault stays, replace the adapter.",
)
_SLOT = (
    "Power-cycle the node",
    "Reseat the card, riser or PCIe cable at the hop that the finding names.",
    "Swap the card with a like one: if the fault moves, replace the card, else the riser or board.",
)
_REBOOT, _OR_REBOOT = f"Reboot the node: {REBOOT_COMMAND}", f"or reboot: {REBOOT_COMMAND}"
_RESET = (
    f"Reset the GPU, {_OR_REBOOT}",
    "If it comes back, run nvidia-bug-report.sh and send the report to the vendor.",
)

CHECKS = {
    "device.missing": Check(
        "fail",
        "A GPU or port of the profile is absent, has no RDMA device, or fell off the PCIe bus.",
        (
            "Power-cycle the node",
            "Look in the kernel log for a driver that failed to load.",
            "Reseat the card and its power cable; replace it if it stays away.",
            "If it was removed on purpose, learn the profile again with gate init.",
        ),
        proof=(BANDWIDTH, GPU_COPY),
        hides_device=True,
        instead={
            NO_VERBS: (
                "Load the module ib_uverbs",
                f"If it is loaded, reload the adapter's driver, {_OR_REBOOT}",
            ),
            NO_DEVICE_FILE: (
                "Run udevadm trigger --subsystem-match=infiniband_verbs",
                f"If /dev/infiniband stays incomplete, reboot: {REBOOT_COMMAND}",
            ),
        },
    ),
    "device.hung": Check(
        "fail",
        "A read from the device itself had not returned at the deadline: its firmware or driver is stuck.",
        (_REBOOT, "Look in the kernel log for command time-outs, and update the firmware."),
        proof=(BANDWIDTH, GPU_COPY),
        hides_device=True,
    ),
    "gpu.xid": Check(
        "fail",
        "The driver logged an Xid that only hardware or firmware causes, or a fatal NVSwitch SXid.",
        _RESET,
        reads=KERNEL_LOG,
        proof=(RESET, NVML),
        instead={OFF_THE_BUS: (_REBOOT, *_RESET[1:])},
    ),
    "gpu.count": Check(
        "fail",
        "A GPU of the profile is on the bus, but the NVIDIA driver has lost it or does not list it.",
        (_REBOOT, "Look in the kernel log for RmInitAdapter errors; reseat or replace the GPU."),
        reads=NVML,
        proof=(NVML,),
        grace=BOOT,
    ),
    "gpu.recovery": Check(
        "fail",
        "The driver asks for a reset of the GPU, a reboot or another recovery.",
        _RESET,
        reads=NVML,
        proof=(NVML,),
        instead={
            RECOVER_IMEX: ("Restart nvidia-imex on the nodes of the NVLink domain",),
            **dict.fromkeys(WANTS_A_REBOOT, (_REBOOT, *_RESET[1:])),
        },
    ),
    "gpu.remap": Check(
        "drain",
        "A memory row could not be remapped, or a remap waits for a reset.",
        (_RESET[0], "If the remap failed, have the GPU replaced."),
        reads=NVML,
        proof=(NVML,),
    ),
    "gpu.ecc": Check(
        "drain",
        "The GPU has had uncorrectable memory errors since its last reset.",
        _RESET,
        reads=NVML,
        proof=(NVML,),
    ),
    "gpu.nvlink": Check(
        "fail",
        "Fewer NVLinks are up than the profile says.",
        (_REBOOT, "Check the fabric manager's log; reseat the GPU board or bridge."),
        reads=NVML,
        proof=(NVML, GPU_COPY),
        grace=BOOT,
    ),
    "gpu.fabric": Check(
        "fail",
        "The GPU has not joined the NVLink fabric, or the fabric reports it unhealthy.",
        ("Restart the fabric manager", "Check that its version is the driver's, then reset the GPUs."),
        reads=NVML,
        proof=(NVML,),
        grace=BOOT,
    ),
    "gpu.slowdown": Check(
        "drain",
        "The GPU's hardware is cutting its clocks because of heat or a power brake.",
        ("Check cooling and power supplies", "Look in the BMC's log for fan, inlet and power events."),
        reads=NVML,
        proof=(NVML, GPU_COPY),
    ),
    "link.state": Check(
        "fail",
        "A port, or one leg of its bond, is not up, or runs the wrong link layer.",
        (
            *_CABLE,
            "INIT with LinkUp is no cable fault: check the subnet manager.",
            f"For a wrong link layer, set the port type with mlxconfig and reboot: {REBOOT_COMMAND}",
        ),
        proof=(BANDWIDTH,),
        grace=SWITCH,
        far_end=True,
        lost_link=True,
    ),
    "pcie.width": Check(
        "fail", "A PCIe link between a device and the CPU has lost lanes.", _SLOT, proof=(BANDWIDTH, GPU_COPY)
    ),
    "pcie.speed": Check(
        "fail",
        "A PCIe link between a device and the CPU runs at a lower generation than it should.",
        _SLOT,
        proof=(BANDWIDTH, GPU_COPY),
    ),
    "link.rate": Check(
        "fail",
        "A port, or one leg of its bond, came up below its rate.",
        _CABLE,
        proof=(BANDWIDTH,),
        grace=BOOT,
        far_end=True,
    ),
    "pcie.aer": Check(
        "fail",
        "A device or bridge on the data path had a fatal PCIe error in a job.",
        _SLOT,
        reads=WINDOW,
        proof=(BANDWIDTH, GPU_COPY, LINK_FIGURES),
    ),
    "link.errors": Check(
        "fail",
        "This link's own physical error counters passed their thresholds during a job.",
        _CABLE,
        reads=WINDOW,
        proof=(BANDWIDTH, COUNTERS),
        far_end=True,
    ),
    "link.flap": Check(
        "fail",
        "A link was lost during jobs. Once makes the node a suspect; repeated losses drain it.",
        _CABLE,
        reads=WINDOW,
        proof=(BANDWIDTH, COUNTERS),
        far_end=True,
        lost_link=True,
    ),
    "link.bandwidth": Check(
        "fail",
        "The sweep found this rail slow with one partner after another.",
        _CABLE,
        reads=FIGURES,
        proof=(BANDWIDTH, PARTNERS),
    ),
    "pcie.acs": Check(
        "fail",
        "ACS on a bridge sends traffic between a GPU and its peer through the CPU, not across their switch.",
        (
            "Run gate acs clear",
            "The bits come back at boot: switch ACS off in the BIOS, or enable slurm-gate-acs.service.",
            'If this machine needs ACS (guests, Data Direct), say so with the profile\'s "acs" key.',
        ),
        proof=(GPU_MEMORY, GPU_COPY),
        grace=BOOT,
        instead={
            REDIRECT_ON: (
                "Restore the ACS settings that Data Direct needs",
                "Run rdma_topo check, and look for a script that clears ACS at boot.",
            )
        },
    ),
    "topo.locality": Check(
        "fail",
        "A GPU is farther from its rail than the profile says.",
        (
            "Compare gate topo with a good node",
            "Move the card back to its slot, or restore the BIOS's NUMA setting.",
        ),
        proof=(GPU_MEMORY,),
    ),
    "roce.gid": Check(
        "fail",
        "A RoCE port has no routable RoCE v2 GID, so peers beyond its own segment cannot reach it.",
        ("Restore the netdev's IP address", "Check the network configuration and DHCP."),
        proof=(BANDWIDTH,),
        grace=SWITCH,
    ),
    "roce.mtu": Check(
        "fail",
        "A RoCE port's MTU is below the profile's. It only warns while the RDMA packet size is unchanged.",
        ("Set the netdev's MTU", "Make it permanent in the network configuration."),
        proof=(BANDWIDTH,),
        grace=BOOT,
    ),
    "roce.index": Check(
        "warn",
        "A RoCE rail's routable GID is no longer at the index that the profile has learnt.",
        (
            f"Unset NCCL_IB_GID_INDEX, {_OR_REBOOT}",
            "A job that names the old index cannot connect. NCCL 2.21 and later find the index themselves.",
            "If the new index is to stay, correct gid_index in the profile.",
        ),
        proof=(BANDWIDTH,),
        grace=BOOT,
    ),
    "roce.arp": Check(
        "warn",
        "Rails share an IPv4 subnet, and the kernel may answer ARP for one rail's address on another rail.",
        (
            "Set arp_ignore=1 and arp_announce=2 in net.ipv4.conf.all",
            "Make it permanent in /etc/sysctl.d, or give each rail a subnet of its own.",
        ),
        proof=(BANDWIDTH,),
        grace=BOOT,
    ),
    "host.service": Check(
        "fail",
        "A process that the profile requires, such as the fabric manager, is not running.",
        ("Start the service", "Read its log to see why it stopped."),
        reads=HOST,
        grace=BOOT,
    ),
    "link.retries": Check(
        "warn",
        "The transport had to resend during a job. The cause can be any link on the path, or a dead peer.",
        ("Wait for the sweep", "Or test the node now: gate-sweep --nodes NODE."),
        reads=WINDOW,
        proof=(BANDWIDTH,),
    ),
    "link.idle": Check(
        "warn",
        "A rail carried far less than its siblings in a multi-node job that had the whole node.",
        ("Wait for the sweep", "Check the job's NCCL_IB_HCA."),
        reads=WINDOW,
        proof=(BANDWIDTH,),
    ),
    "gpu.driver": Check(
        "warn",
        "The NVIDIA driver is not loaded, does not match its library, or cannot open a GPU.",
        (
            _REBOOT,
            "For a mismatch, install a driver and libraries of one version; a job's container can bring its own.",
            "If one GPU stays closed, check its power cables, and then reseat or replace it.",
        ),
        reads=NVML,
        proof=(NVML,),
        grace=BOOT,
        unusable=True,
    ),
    "device.firmware": Check(
        "warn",
        "The kernel logged that an adapter's firmware has failed or stopped answering.",
        (
            "Power-cycle the node",
            "Update the adapter's firmware; replace the adapter if the fault comes back.",
        ),
        reads=KERNEL_LOG,
        proof=(BANDWIDTH,),
    ),
    "device.iommu": Check(
        "warn",
        "The IOMMU refused an access by a GPU or adapter. A faulty job can cause that too.",
        (
            "Compare the IOMMU and ACS settings with a good node",
            "On bare metal, GPUDirect usually needs iommu=pt on the kernel's command line.",
        ),
        reads=KERNEL_LOG,
        proof=(BANDWIDTH, GPU_MEMORY, GPU_COPY),
    ),
    "link.module": Check(
        "warn",
        "The kernel logged that an adapter or its module is too hot, or that a module lacks power or is faulty.",
        ("Read the module with mlxlink -m", "The finding's own steps follow what the kernel logged."),
        reads=KERNEL_LOG,
        proof=(BANDWIDTH,),
    ),
    "gpu.stray": Check(
        "warn",
        "A process holds a GPU although its owner has no job on the node.",
        ("End the process", "Use proctrack/cgroup, so that Slurm ends all of a job's processes."),
        reads=HOST,
        proof=(NVML,),
    ),
    "gpu.direct": Check(
        "warn",
        "The profile wants GPUDirect RDMA, and there is neither a peer-memory module nor dma-buf support.",
        ("Load nvidia_peermem", "Or use the open NVIDIA kernel modules on Linux 5.12 or later."),
        reads=HOST,
    ),
    "host.memlock": Check(
        "warn",
        "slurmd may lock only a limited amount of memory, and its jobs may then fail to register buffers.",
        ("Set LimitMEMLOCK=infinity for slurmd", "Restart slurmd."),
        reads=HOST,
    ),
    "version.driver": Check(
        "warn",
        "The NVIDIA driver is not the profile's version.",
        ("Install the profile's driver", "After a planned upgrade, change the profile."),
        reads=HOST,
    ),
    "version.firmware": Check(
        "warn",
        "An adapter's firmware is not the profile's version.",
        ("Flash the profile's firmware", "After a planned upgrade, change the profile."),
        reads=HOST,
    ),
    "profile.stale": Check(
        "warn",
        "The profile's devices are there, but at other PCI addresses or of another model. They are still checked.",
        ("Learn the profile again: gate init",),
    ),
    "fabric.crossed": Check(
        "warn",
        "A node's rail is cabled to another rail's leaf, so its traffic takes a detour over the spines.",
        ("Swap the two cables that the finding names", "Run gate fabric again."),
        reads=FABRIC,
    ),
    "fabric.rail": Check(
        "warn",
        "A node lacks a rail that its neighbours have. Many at once are one finding, for their leaf.",
        ("Check the leaf if many nodes lack the rail, else the node's adapter and cable",),
        reads=FABRIC,
    ),
    "fabric.uplinks": Check(
        "warn",
        "A leaf has fewer uplinks than its siblings, or than it had.",
        (
            "Reseat or replace the cables at the ports that the finding names",
            "If many leaves lack the same spine, check that spine.",
        ),
        reads=FABRIC,
    ),
    "fabric.link": Check(
        "warn",
        "A link is narrower or slower than its like.",
        _CABLE[:2],
        reads=FABRIC,
    ),
    "fabric.errors": Check(
        "warn",
        "The error counters of a switch's port are rising.",
        _CABLE[:2],
        reads=FABRIC,
    ),
    "fabric.plan": Check(
        "warn",
        "The cables differ from the site's cabling plan.",
        ("Move the cable as the finding says, or correct the plan",),
        reads=FABRIC,
    ),
    "fabric.topology": Check(
        "warn",
        "Slurm has a node under another switch than the nodes that it shares its leaves with.",
        ("Move the node in Slurm's topology", "Run scontrol reconfigure."),
        reads=FABRIC,
    ),
    "job.transport": Check(
        "warn",
        "NCCL is set to avoid RDMA or GPUDirect, or misses a line of its config file.",
        ("Take back the setting that gate job names",),
        reads=JOB,
    ),
    "job.devices": Check(
        "warn",
        "A job cannot reach one of its GPUs, a verbs device, sysfs or NCCL's topology file.",
        ("Pass it into the container, as gate job shows", "Compare with gate job outside the container."),
        reads=JOB,
    ),
    "job.memlock": Check(
        "warn",
        "A job may lock less than 1 GiB of memory, so RDMA may fail to register its buffers.",
        (
            "Put ulimit -l unlimited first in the job script",
            "If that is refused, set LimitMEMLOCK=infinity for slurmd.",
        ),
        reads=JOB,
    ),
    "job.hca": Check(
        "warn",
        "NCCL_IB_HCA chooses absent, down, slow or far adapters, or more than it names.",
        ("Export the NCCL_IB_HCA that gate job prints",),
        reads=JOB,
    ),
    "job.gid": Check(
        "warn",
        "NCCL would use a GID that is empty, link-local or of RoCE v1.",
        ("Export the NCCL_IB_GID_INDEX that gate job prints",),
        reads=JOB,
    ),
    "job.affinity": Check(
        "warn",
        "A task has no CPU on the NUMA node of its GPU or of that GPU's rail.",
        ("Bind the task as gate job shows",),
        reads=JOB,
    ),
    "job.debug": Check(
        "warn",
        "A setting that is meant for diagnosis, and that slows a job, is left in.",
        ("Take back the setting that gate job names",),
        reads=JOB,
    ),
}

SITE_PREFIX = "site."
_SITE = Check(
    "fail", "One of the site's own checks failed.", ("Run the site's check by hand",), reads=PROGRAM
)
_FOREIGN = Check("fail", "A check that this release does not know.", ("Upgrade slurm-gate on this host",))


def describe(check: str) -> Check:
    return CHECKS.get(check) or (_SITE if check.startswith(SITE_PREFIX) else _FOREIGN)


def checks_reading(*sources: str) -> list[str]:
    return [id for id, check in CHECKS.items() if check.reads in sources]


def needs_reset(check: str) -> bool:
    return RESET in describe(check).proof


def rank(check: str) -> int:
    return list(CHECKS).index(check) if check in CHECKS else len(CHECKS)


def site_check_id(check: SiteCheck) -> str:
    return SITE_PREFIX + check["name"]


def reboot_command(nodes: str) -> str:
    return REBOOT_COMMAND.replace("NODE", nodes)
