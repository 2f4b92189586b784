"""A guest's hardware: two NUMA nodes, each with a PCIe switch that holds a GPU and a rail's NIC.

    root port 40:00.0 > switch 41:00.0 > port 42:00.0 > GPU 43:00.0      and the same from 80:00.0
                                       > port 42:01.0 > NIC 44:00.0

Of QEMU's bridges only the root port has ACS, so root ports also serve as the switch's downstream ports.
The stand-in for a GPU is an ATI display, which has no PCIe link to read. The tests give it a GPU's class in sysfs.
"""

from typing import NamedTuple


class Rail(NamedTuple):
    number: int
    netdev: str
    device: str
    root_port: str
    gpu_port: str
    nic_port: str
    gpu: str
    nic: str


def _rail(number, bus):
    places = ((0, 0), (2, 0), (2, 1), (3, 0), (4, 0))
    addresses = (f"0000:{bus + below:02x}:{slot:02x}.0" for below, slot in places)
    return Rail(number, f"rail{number}", f"rxe{number}", *addresses)


BUSES = (0x40, 0x80)
RAILS = tuple(_rail(number, bus) for number, bus in enumerate(BUSES))
MANAGEMENT_NIC = "0000:00:10.0"


def _numa_node(n, host, cable):
    port = f"pcie-root-port,chassis={n + 1},io-reserve=0"
    yield from ("-object", f"memory-backend-ram,id=memory{n},size=256M")
    yield from ("-numa", f"node,nodeid={n},cpus={n},memdev=memory{n}")
    yield from ("-netdev", f"socket,id=cable{n},fd={cable.fileno()}")
    for device in (
        f"pxb-pcie,id=host{n},bus=pcie.0,bus_nr={BUSES[n]},numa_node={n}",
        f"{port},id=root{n},bus=host{n},slot=0",
        f"x3130-upstream,id=switch{n},bus=root{n}",
        f"{port},id=gpu-port{n},bus=switch{n},slot=1,addr=0",
        f"{port},id=nic-port{n},bus=switch{n},slot=2,addr=1",
        f"ati-vga,bus=gpu-port{n},romfile=",
        f"virtio-net-pci,id=nic{n},bus=nic-port{n},netdev=cable{n},mac=02:00:00:00:0{n}:0{host},"
        "aer=on,romfile=,host_mtu=9000,speed=100000,duplex=full",
    ):
        yield from ("-device", device)


def qemu_argv(name, host, kernel, initrd, shares, cables):
    """host numbers the guest on its networks. cables are a socket for each rail, then one for management."""
    argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-machine", "q35"]
    # Never KVM: CI is often a guest itself, whose /dev/kvm is absent or hangs.
    argv += ["-accel", "tcg", "-m", "512", "-smp", "2,sockets=2"]
    argv += ["-kernel", kernel, "-initrd", initrd]
    # With norandmaps, QEMU translates a program once and not at each start.
    tuning = "mitigations=off no_timer_check tsc=reliable norandmaps"
    argv += ["-append", f"hostname={name} console=ttyS0 quiet panic=-1 {tuning}"]
    # With ACPI hot-plug, the firmware keeps AER to itself.
    argv += ["-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"]
    for tag, folder in shares.items():
        argv += ["-fsdev", f"local,id={tag},path={folder},security_model=none,readonly=on,multidevs=remap"]
        argv += ["-device", f"virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}"]
    for rail in RAILS:
        argv += _numa_node(rail.number, host, cables[rail.number])
    argv += ["-netdev", f"socket,id=management,fd={cables[-1].fileno()}"]
    argv += ["-device", f"e1000e,bus=pcie.0,addr=10,netdev=management,mac=02:00:00:00:09:0{host},romfile="]
    return argv
