"""Bare-metal machines whose links, ACS words or wiring look wrong and are not."""

from tests.lab import faults
from tests.lab.machine import GEN4, GEN5, GEN6, Machine, Place, write
from tests.lab.machines import at, bmc_display, gpu_node, slot, storage, switch

A100, L40S, GH200 = (0x10DE, 0x20B2, 0x030200), (0x10DE, 0x26B9, 0x030200), (0x10DE, 0x2342, 0x030200)
B300, GB200, GB300 = (0x10DE, 0x3182, 0x030200), (0x10DE, 0x2941, 0x030200), (0x10DE, 0x31C2, 0x030200)
MI300X, NVSWITCH = (0x1002, 0x74A1, 0x120000), (0x10DE, 0x22A3, 0x068000)
CX6, CX8, BLUEFIELD3 = (0x15B3, 0x101B, 0x020700), (0x15B3, 0x1023, 0x020700), (0x15B3, 0xA2DC, 0x020700)
CX7_SWITCH, CX8_SWITCH = (0x15B3, 0x1979, 0x060400), (0x15B3, 0x197C, 0x060400)
DATA_DIRECT = (0x15B3, 0x2100, 0x080100)
GRACE_PORT, GRACE_GPU_PORT = (0x10DE, 0x22B2, 0x060400), (0x10DE, 0x22B1, 0x060400)
BROADCOM_GEN4 = (0x1000, 0xC010, 0x060400)
ARM = "fp asimd evtstrm aes sve2"


def idle_gpus(path):
    """Each GPU rests at a speed of its own."""
    machine = Machine(path)
    for bus, speed in ((0x10, 2.5), (0x20, 2.5), (0x30, 5), (0x40, 16)):
        for_gpu, for_nic = switch(machine, bus)
        machine.gpu(for_gpu, at(bus + 3), GEN4, L40S)
        faults.link(machine, at(bus + 3), speed=speed)
        machine.hca(machine.nic(for_nic, at(bus + 4)), "rail")
    return machine


def gen5_cards_in_gen4_slots(path):
    machine = Machine(path)
    for bus in (0x10, 0x20):
        for_gpu, for_nic = switch(machine, bus, links=(GEN4, GEN4), uplink=GEN4)
        machine.gpu(for_gpu, at(bus + 3), now=GEN4)
        machine.hca(machine.nic(for_nic, at(bus + 4), now=GEN4), "rail", gbps=200)
    return machine


def gen4_cards_in_gen5_slots(path):
    machine = Machine(path)
    for bus in (0x10, 0x20):
        for_gpu, for_nic = switch(machine, bus)
        machine.gpu(for_gpu, at(bus + 3), GEN4, A100)
        machine.hca(machine.nic(for_nic, at(bus + 4), GEN4, CX6), "rail", gbps=200)
        for card in (at(bus + 3), at(bus + 4)):
            faults.link(machine, card, speed=16)
    return machine


def no_switches(path):
    """Four GPUs on two sockets share one HCA. ACS is on everywhere, and there is no shortcut to lose."""
    machine = Machine(path)
    for bus, numa in ((0x10, 0), (0x20, 0), (0x90, 1), (0xA0, 1)):
        machine.gpu(slot(machine, bus, numa, acs=0x1D), at(bus + 1))
    machine.hca(machine.nic(slot(machine, 0x30, acs=0x1D), at(0x31)), "rail")
    return machine


def redirect_cleared_by_the_kernel(path):
    """`pci=disable_acs_redir=` leaves SrcValid and UpstreamFwd."""
    machine = Machine(path)
    for bus in (0x10, 0x20):
        for_gpu, for_nic = switch(machine, bus, acs=0x11)
        machine.gpu(for_gpu, at(bus + 3))
        machine.hca(machine.nic(for_nic, at(bus + 4)), "rail")
    return machine


def _grace_port(machine, domain, numa, ids=GRACE_PORT, acs=0x1D, **more):
    bridge = machine.host_bridge(f"{domain:04x}:00", numa)
    return machine.root_port(bridge, at(0, domain=domain), ids=ids, acs=acs, **more)


def _grace(path, gpu, layout):
    """The GPU's data travels over C2C; its PCIe link is one lane."""
    machine = Machine(path, cpu_flags=ARM)
    for nic_domain, gpu_domain, numa in layout:
        port = _grace_port(machine, gpu_domain, numa, GRACE_GPU_PORT, now=(16, 1))
        machine.gpu(port, at(1, domain=gpu_domain), ids=gpu, now=(16, 1))
        machine.hca(machine.nic(_grace_port(machine, nic_domain, numa), at(1, domain=nic_domain)), "rail")
    return machine


def gh200(path):
    return _grace(path, GH200, [(0x0, 0x9, 0)])


def gb200(path):
    return _grace(path, GB200, [(0x0, 0x8, 0), (0x2, 0x9, 0), (0x10, 0x18, 1), (0x12, 0x19, 1)])


def data_direct(path):
    """The RDMA function is in another domain; only its DMA function shares the GPU's switch, with ACS on."""
    machine = Machine(path, cpu_flags=ARM)
    for nic_domain, domain, numa in [(0x0, 0x8, 0), (0x2, 0x9, 0), (0x10, 0x18, 1), (0x12, 0x19, 1)]:
        card = {"V3": f"{domain:032x}"}
        top = machine.upstream(
            _grace_port(machine, nic_domain, numa), at(1, domain=nic_domain), GEN6, CX8_SWITCH, now=GEN5
        )
        inner = machine.downstream(top, at(2, domain=nic_domain), GEN6, CX8_SWITCH, acs=0x1D)
        machine.hca(machine.nic(inner, at(3, domain=nic_domain), GEN6, CX8, vpd=card), "rail", gbps=800)
        port = _grace_port(machine, domain, numa, acs=0x1C, now=(16, 1))
        top = machine.upstream(port, at(1, domain=domain), GEN6, CX8_SWITCH, now=(16, 1))
        for_dma = machine.downstream(top, at(2, 0, domain=domain), GEN6, CX8_SWITCH, acs=0x19)
        machine.nic(for_dma, at(3, domain=domain), GEN6, DATA_DIRECT, vpd=card)
        for_gpu = machine.downstream(top, at(2, 1, domain=domain), GEN6, CX8_SWITCH, acs=0x15)
        machine.gpu(for_gpu, at(6, domain=domain), GEN6, GB300)
    return machine


def hgx_b300(path):
    """The GPU hangs from the ConnectX-8's own switch at 64 GT/s; the way up to the CPU runs at 32."""
    machine = Machine(path)
    for bus in (0x10, 0x20):
        top = machine.upstream(slot(machine, bus), at(bus + 1), GEN6, CX8_SWITCH, now=GEN5)
        for_nic, for_gpu = (machine.downstream(top, at(bus + 2, n), GEN6, CX8_SWITCH) for n in (0, 1))
        machine.hca(machine.nic(for_nic, at(bus + 3), GEN6, CX8), "rail", gbps=800)
        machine.gpu(for_gpu, at(bus + 4), GEN6, B300)
    storage(machine)
    return machine


def nvswitches(path):
    """NVIDIA devices that are no GPUs, on narrow links, behind bridges that redirect."""
    machine = gpu_node(path)
    ports = switch(machine, 0x80, links=[(8, 4)] * 4, uplink=(8, 4), acs=0x1D)
    for n, port in enumerate(ports):
        machine.function(port, at(0x83 + n), NVSWITCH, (8, 4), driver="nvidia-nvswitch")
        faults.link(machine, at(0x83 + n), speed=5, width=2)
    bmc_display(machine)
    return machine


def empty_slots(path):
    machine = Machine(path)
    for bus in (0x10, 0x20):
        for_gpu, for_nic = switch(machine, bus)
        machine.gpu(for_gpu, at(bus + 3))
        machine.hca(machine.nic(for_nic, at(bus + 4)), "rail")
        top = Place(for_gpu.path.parent, 0)
        machine.downstream(top, at(bus + 2, 2), now=(2.5, 0), acs=0x1D)
        machine.downstream(top, at(bus + 2, 3), now=(0, 0), acs=0x1D)
    slot(machine, 0x30, now=(2.5, 0))
    return machine


def made_up_inner_links(path):
    """Hops inside one chip, a Broadcom switch of two levels and a BlueField, report figures of no meaning."""
    machine = Machine(path)
    inner, outer_level, inner_level = (2.5, 1), (0x1000, 0x0072), (0x1000, 0x1003)
    for bus in (0x10, 0x20):
        top = machine.upstream(slot(machine, bus), at(bus + 1), subsystem=outer_level)
        ports = []
        for n, below in enumerate((bus + 3, bus + 6)):
            down = machine.downstream(top, at(bus + 2, n), now=inner, subsystem=outer_level)
            up = machine.upstream(down, at(below), now=inner, subsystem=inner_level)
            ports.append(machine.downstream(up, at(below + 1), subsystem=inner_level))
        machine.gpu(ports[0], at(bus + 5))
        card = machine.upstream(ports[1], at(bus + 8), ids=CX7_SWITCH)
        down = machine.downstream(card, at(bus + 9), ids=CX7_SWITCH, now=inner)
        machine.hca(machine.nic(down, at(bus + 10), ids=BLUEFIELD3, now=inner), "rail")
    return machine


def bifurcated_slots(path):
    machine = Machine(path)
    for bus in (0x10, 0x20):
        for_gpu, for_nic = switch(machine, bus, links=(GEN5, (32, 8)))
        machine.gpu(for_gpu, at(bus + 3))
        machine.hca(machine.nic(for_nic, at(bus + 4), now=(32, 8)), "rail", gbps=200)
    return machine


def socket_direct(path):
    """One card in two x16 slots, with eight lanes to each socket. Its halves share a system image GUID."""
    machine = Machine(path)
    for bus, numa in ((0x10, 0), (0x90, 1)):
        machine.gpu(slot(machine, bus, numa), at(bus + 1))
        half = machine.nic(slot(machine, bus + 0x10, numa, now=(32, 8)), at(bus + 0x11), now=(32, 8))
        port = machine.hca(half, "rail")
        write(port.parents[1], sys_image_guid="a088:c203:0001:0001")
    return machine


def intel_vmd(path):
    """A domain of five digits, nested below the VMD endpoint."""
    machine = gpu_node(path)
    vmd = machine.function(
        machine.host_bridge("0000:50", 1), at(0x50, 0, 5), (0x8086, 0x28C0, 0x010400), kind=9, now=(0, 0)
    )
    bridge = machine.host_bridge("10000:00", 1, below=vmd.path)
    top = machine.upstream(machine.root_port(bridge, "10000:00:04.0"), "10000:01:00.0")
    machine.gpu(machine.downstream(top, "10000:02:00.0"), "10000:03:00.0")
    machine.hca(machine.nic(machine.downstream(top, "10000:02:01.0"), "10000:04:00.0"), "rail")
    return machine


def dgx_a100(path, storage_layer="Ethernet"):
    """Two GPUs and two rails for each two-level switch. Two-port storage cards are as fast and as close."""
    machine = Machine(path)
    chip = {"link": GEN4, "ids": BROADCOM_GEN4, "subsystem": (0x1000, 0xA096)}
    for bus, numa, cards in ((0x10, 3, "GNGN"), (0x40, 1, "GNSGN"), (0x80, 7, "GNGN"), (0xB0, 5, "SGNGN")):
        top = machine.upstream(slot(machine, bus, numa, GEN4), at(bus + 1), **chip)
        for n, card in enumerate(cards):
            below = bus + 3 + 3 * n
            up = machine.upstream(machine.downstream(top, at(bus + 2, n), **chip), at(below), **chip)
            port = machine.downstream(up, at(below + 1), **chip)
            if card == "G":
                machine.gpu(port, at(below + 2), GEN4, A100)
            elif card == "N":
                machine.hca(machine.nic(port, at(below + 2), GEN4, CX6), "rail", gbps=200)
            else:
                ids = (*CX6[:2], 0x020000) if storage_layer == "Ethernet" else CX6
                for function, role in enumerate(("other", "unused")):
                    nic = machine.nic(port, at(below + 2, 0, function), GEN4, ids)
                    machine.hca(nic, role, storage_layer, gbps=200, up=role == "other")
    return machine


def dgx_a100_with_infiniband_storage(path):
    return dgx_a100(path, "InfiniBand")


def amd_gpus(path):
    """Processing accelerators by class. Each has a switch of its own, and it is the link above that idles."""
    machine = Machine(path)
    for bus, speed in ((0x10, 32), (0x20, 2.5)):
        for_nic, for_gpu = switch(machine, bus)
        machine.hca(machine.nic(for_nic, at(bus + 3)), "rail")
        card = machine.upstream(for_gpu, at(bus + 4), ids=(0x1002, 0x1500, 0x060400))
        machine.gpu(
            machine.downstream(card, at(bus + 5), ids=(0x1002, 0x1501, 0x060400)), at(bus + 6), ids=MI300X
        )
        faults.link(machine, at(bus + 4), speed=speed)
    return machine


def slots_of_two_kinds(path):
    """Two of six idle GPUs sit in slots of eight lanes."""
    machine = Machine(path)
    for n, lanes in enumerate((16, 16, 8, 16, 16, 8)):
        bus = 0x10 * (n + 1)
        machine.gpu(
            slot(machine, bus, link=(16, lanes), now=(2.5, lanes)), at(bus + 1), GEN4, L40S, now=(2.5, lanes)
        )
    return machine


def display_card(path):
    """A fifth GPU drives a monitor, far from every rail."""
    machine = gpu_node(path, gpus=4)
    machine.gpu(slot(machine, 0x60, link=(8, 16)), at(0x61), (8, 16), (0x10DE, 0x1FB0, 0x030000))
    return machine


def suspended_gpu(path):
    """Its link files hold junk until something wakes it."""
    machine = gpu_node(path)
    folder = faults.pci(machine, machine.gpus[0])
    write(folder / "power", runtime_status="suspended")
    write(folder, current_link_width=63, current_link_speed="Unknown")
    return machine


def kernel_older_than_its_links(path):
    """It has no word for 32 GT/s, and the old spelling of the rest."""
    machine = gpu_node(path)
    for file in machine.root.glob("sys/bus/pci/devices/*/*_link_speed"):
        speed = float(file.read_text().split()[0])
        file.write_text(f"{speed:g} GT/s\n" if speed < 32 else "Unknown speed\n")
    return machine


BUILDERS = [
    idle_gpus,
    gen5_cards_in_gen4_slots,
    gen4_cards_in_gen5_slots,
    no_switches,
    redirect_cleared_by_the_kernel,
    gh200,
    gb200,
    data_direct,
    hgx_b300,
    nvswitches,
    empty_slots,
    made_up_inner_links,
    bifurcated_slots,
    socket_direct,
    intel_vmd,
    dgx_a100,
    dgx_a100_with_infiniband_storage,
    amd_gpus,
    slots_of_two_kinds,
    display_card,
    suspended_gpu,
    kernel_older_than_its_links,
]
