"""Virtual machines, whose PCI trees are invented or flat."""

import uuid
from xml.etree import ElementTree

from tests.lab.machine import GEN5, Machine, write
from tests.lab.machines import at

GUEST = "fpu sse2 hypervisor"
TOPOLOGY_FILE = "var/run/nvidia-topologyd/virtualTopology.xml"
QEMU_PORT = (0x1B36, 0x000C, 0x060400)
EMULATED_UPSTREAM, EMULATED_DOWNSTREAM = (0x104C, 0x8232, 0x060400), (0x104C, 0x8233, 0x060400)
INFINIBAND_VF, ETHERNET_VF = (0x15B3, 0x101E, 0x020700), (0x15B3, 0x101A, 0x020000)
EFA = (0x1D0F, 0xEFA0, 0x020000)
EFA_COUNTERS = ["rx_drops", "retrans_pkts", "retrans_timeout_events", "unresponsive_remote_events"]


def kvm_guest(path):
    """Emulated bridges with ACS on, which claim links that they do not have. The rails are VFs."""
    machine = Machine(path, cpu_flags=GUEST, vendor="QEMU", product="Standard PC (Q35 + ICH9, 2009)")
    for numa, bus in enumerate((0x10, 0x20)):
        bridge = machine.host_bridge(f"0000:{bus:02x}", numa)
        port = machine.root_port(bridge, at(bus), (16, 32), QEMU_PORT, acs=0x1D, now=(2.5, 1))
        top = machine.upstream(port, at(bus + 1), (2.5, 1), EMULATED_UPSTREAM)
        for_gpu, for_nic = (
            machine.downstream(top, at(bus + 2, n), (2.5, 1), EMULATED_DOWNSTREAM, acs=0x1D) for n in (0, 1)
        )
        machine.gpu(for_gpu, at(bus + 3))
        machine.hca(machine.nic(for_nic, at(bus + 4), ids=INFINIBAND_VF, now=(0, 0)), "rail")
    return machine


def kvm_guest_on_root_ports(path):
    """Passed-through cards report the emulated port's figures, below what both ends claim."""
    machine = Machine(path, cpu_flags=GUEST, vendor="QEMU", product="Standard PC (Q35 + ICH9, 2009)")
    bridge = machine.host_bridge("0000:00", numa=-1)
    ports = [
        machine.root_port(bridge, at(0, 2, n), (16, 32), QEMU_PORT, acs=0x1D, now=(2.5, 1)) for n in range(4)
    ]
    for n in (0, 2):
        machine.gpu(ports[n], at(n + 1), now=(2.5, 1))
        machine.hca(machine.nic(ports[n + 1], at(n + 2), now=(2.5, 1)), "rail")
    return machine


def arm_guest(path):
    """No CPU flag gives the hypervisor away."""
    machine = kvm_guest(path)
    write(machine.root / "proc", cpuinfo="processor\t: 0\nFeatures\t: fp asimd sve2")
    write(machine.root / "sys/class/dmi/id", sys_vendor="OpenStack Foundation", product_name="OpenStack Nova")
    return machine


def hyperv_bus(machine, address, numa):
    domain = address.split(":")[0]
    guid = uuid.UUID(int=int(domain, 16))
    below = f"sys/devices/LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:01/{guid}"
    return machine.host_bridge(f"{domain}:00", numa, below)


def _hyperv(path):
    return Machine(path, cpu_flags=GUEST, vendor="Microsoft Corporation", product="Virtual Machine")


def azure_without_topology_file(path):
    """One domain for each device, and no bridge at all."""
    machine = _hyperv(path)
    for n in range(4):
        gpu, nic = at(0, domain=n + 1), at(0, domain=0x101 + n)
        machine.gpu(hyperv_bus(machine, gpu, n // 2), gpu)
        function = machine.nic(hyperv_bus(machine, nic, n // 2), nic, ids=INFINIBAND_VF, now=(0, 0))
        machine.hca(function, "rail", name=f"mlx5_ib{n}")
    front = machine.nic(hyperv_bus(machine, "7870:00:02.0", 0), "7870:00:02.0", ids=ETHERNET_VF, now=(0, 0))
    machine.hca(front, "other", "Ethernet", name="mlx5_an0", netdev="enP30832s1", gbps=100)
    return machine


def azure(path):
    """The file pairs GPU n with a rail of its NUMA node that is not rail n."""
    machine = azure_without_topology_file(path)
    system = ElementTree.Element("system", version="1")
    for numa in (0, 1):
        cpu = ElementTree.SubElement(system, "cpu", numaid=str(numa))
        for n in (2 * numa, 2 * numa + 1):
            bridge = ElementTree.SubElement(
                cpu, "pci", {"busid": f"ffff:ff:{n + 1:02x}.0", "class": "0x060400"}
            )
            ElementTree.SubElement(bridge, "pci", {"busid": machine.gpus[n], "class": "0x030200"})
            ElementTree.SubElement(bridge, "pci", {"busid": machine.rails[n ^ 1], "class": "0x020700"})
    file = machine.root / TOPOLOGY_FILE
    write(file.parent, **{file.name: ElementTree.tostring(system)})
    return machine


def guest_for(path, topology_file):
    """A flat guest with the GPUs and NICs that an NCCL topology file names."""
    machine = _hyperv(path)
    for cpu in ElementTree.parse(topology_file).iter("cpu"):
        for entry in cpu.iter("pci"):
            address, kind = entry.get("busid"), int(entry.get("class"), 16)
            bus = hyperv_bus(machine, address, int(cpu.get("numaid")))
            if kind >> 16 == 0x03:
                machine.gpu(bus, address)
            elif kind >> 16 == 0x02:
                machine.hca(machine.nic(bus, address, ids=INFINIBAND_VF), "rail")
    return machine


def aws_efa(path):
    """Every device is on a root bus. EFA has no link layer, no netdev and no counters/."""
    machine = Machine(path, cpu_flags=GUEST, vendor="Amazon EC2", product="p4d.24xlarge")
    for numa, bus in enumerate((0x10, 0x90)):
        bridge = machine.host_bridge(f"0000:{bus:02x}", numa)
        for slot in (0x1C, 0x1D):
            machine.gpu(bridge, at(bus, slot), GEN5, now=(8, 16))
        function = machine.function(bridge, at(bus, 0x1B), EFA, now=(0, 0), driver="efa")
        device = machine.rdma_device(function, f"rdmap{bus}s27", node_type="7: unspecified", fw_ver="0.0.0.0")
        machine.port(device, "rail", layer="Unknown", gbps=100, counters=[], hw_counters=EFA_COUNTERS)
    return machine


BUILDERS = [kvm_guest, kvm_guest_on_root_ports, arm_guest, azure, azure_without_topology_file, aws_efa]
