"""Machines whose RDMA devices are not plain, single-port, active rails."""

from tests.lab import faults
from tests.lab.machine import CX7_ETHERNET, CX7_INFINIBAND, GEN4, GEN5, Machine
from tests.lab.machines import at, cpu_node, gpu_node, slot, storage, switch

CX8 = (0x15B3, 0x1023, 0x020700)
RXE_COUNTERS = ["duplicate_request", "link_downed", "out_of_seq_request", "rcvd_pkts", "retry_exceeded_err"]


def _beside_gpus(machine):
    """Adds two GPUs, and yields the free switch port beside each with the bus below it."""
    for numa, bus in enumerate((0x10, 0x20)):
        for_gpu, for_nic = switch(machine, bus, numa)
        machine.gpu(for_gpu, at(bus + 3))
        yield for_nic, bus + 4


def renamed_devices(path):
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        machine.hca(machine.nic(port, at(bus)), "rail", name=f"ibp{bus}s0", netdev=f"ibs{bus}")
    nic = machine.nic(slot(machine, 0xC0), at(0xC1), ids=CX7_ETHERNET)
    machine.hca(nic, "other", "Ethernet", name="rocep193s0f0", netdev="enp193s0f0np0", gbps=100)
    return machine


def unused_second_ports(path):
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        machine.hca(machine.nic(port, at(bus)), "rail")
        machine.hca(machine.nic(port, at(bus, 0, 1)), "unused", up=False)
    storage(machine)
    machine.hca(machine.nic(slot(machine, 0xD0), at(0xD1)), "unused", up=False)
    return machine


def two_rails_a_card(path):
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        for function in (0, 1):
            machine.hca(
                machine.nic(port, at(bus, 0, function), ids=CX7_ETHERNET), "rail", "Ethernet", gbps=200
            )
    storage(machine, "Ethernet")
    return machine


def split_cables(path):
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        machine.hca(machine.nic(port, at(bus)), "rail", gbps=200, lanes=2)
    return machine


def virtual_functions(path):
    """Some are ACTIVE at the rail's own rate, some DOWN; none has a link or an id in its config space."""
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        physical = machine.nic(port, at(bus), ids=CX7_ETHERNET)
        machine.hca(physical, "rail", "Ethernet")
        for index in (0, 1):
            function = machine.virtual_function(physical, at(bus, 0, index + 1), index)
            machine.hca(function, "unused", "Ethernet", up=index == 0, addresses=[])
    return machine


def nvswitch_management(path):
    """Four more InfiniBand devices in one slot, of which only some carry the mark in their VPD."""
    machine = gpu_node(path)
    port = slot(machine, 0x50, link=(8, 4), now=(8, 2))
    for function in range(4):
        mark = {"VA": "MLX:MN=MLNX:CSKU=V2:UUID=V3:PCI=V0:SMDL=SW_MNG:MODL=C7010Z"} if function < 2 else {}
        nic = machine.nic(port, at(0x51, 0, function), GEN5, CX7_INFINIBAND, vpd=mark, now=(8, 2))
        machine.hca(nic, "unused", gbps=100, counters=[])
    return machine


def bonds(path):
    """One RDMA device over two functions, at the rate of one leg. The second function has a netdev only."""
    machine = Machine(path)
    for index, (port, bus) in enumerate(_beside_gpus(machine)):
        legs = [machine.nic(port, at(bus, 0, function), ids=CX7_ETHERNET) for function in (0, 1)]
        names = [machine.netdev(leg, f"ens{index}f{n}", gbps=200) for n, leg in enumerate(legs)]
        bond = machine.bond(f"bond{index}", names)
        device = machine.rdma_device(legs[0], f"mlx5_bond_{index}")
        machine.port(device, "rail", layer="Ethernet", gbps=200, lanes=2, netdev=bond)
    return machine


def four_planes(path):
    """The data ports are 3, 6, 9 and 12."""
    machine = Machine(path)
    for index, (port, bus) in enumerate(_beside_gpus(machine)):
        nic = machine.nic(port, at(bus), ids=(0x15B3, 0x1023, 0x020000))
        device = machine.rdma_device(nic, f"roce_r{index}")
        for number in range(1, 13):
            up = number % 3 == 0
            netdev = machine.netdev(nic, f"eth_r{index}_p{number}", gbps=200, port=number) if up else None
            more = {"netdev": netdev} if up else {"counters": [], "hw_counters": []}
            machine.port(device, "rail" if up else "unused", number, "Ethernet", 200, 2, up, **more)
    return machine


def ipv6_only(path):
    return gpu_node(path, link_layer="Ethernet", ipv6=True)


def addresses_on_vlans(path):
    """The routable v2 GID has index 5, and belongs to a netdev on top of the port's own."""
    machine = Machine(path)
    for index, (port, bus) in enumerate(_beside_gpus(machine)):
        vlan = f"ens{index}.100"
        addresses = [("fe80::1", vlan), (f"198.18.{index}.1", vlan)]
        machine.hca(machine.nic(port, at(bus), ids=CX7_ETHERNET), "rail", "Ethernet", addresses=addresses)
        machine.stack(vlan, [f"ens{index}"])
    return machine


def management_vlan(path):
    """A VLAN of small packets shares each rail's wire. Which address comes first differs by port."""
    machine = Machine(path)
    for index, (port, bus) in enumerate(_beside_gpus(machine)):
        vlan = f"ens{index}.7"
        addresses = (
            [(f"fd00:7:{index}::1", vlan), f"198.18.{index}.1"]
            if index
            else [("192.0.2.1", vlan), "198.18.0.1"]
        )
        machine.hca(machine.nic(port, at(bus), ids=CX7_ETHERNET), "rail", "Ethernet", addresses=addresses)
        machine.stack(vlan, [f"ens{index}"], mtu=1500)
    return machine


def half_cabled(path):
    """The server came with an adapter for each GPU, and the site uses every second one."""
    machine = gpu_node(path, gpus=4)
    for rail in machine.rails[1::2]:
        faults.port_down(machine, rail)
        machine.roles[rail, 1] = "unused"
    return machine


def xdr_planes(path):
    """A tool has added a management device to the first ConnectX-8: the same function, a port for each plane."""
    machine = Machine(path)
    cards = [machine.nic(port, at(bus), ids=CX8) for port, bus in _beside_gpus(machine)]
    planes = machine.rdma_device(cards[0], "smi0")
    for number in range(1, 5):
        machine.port(planes, None, number, gbps=200, lanes=1, counters=[], hw_counters=[])
    machine.roles.clear()
    for card in cards:
        machine.hca(card, "rail", gbps=800)
    return machine


def xdr_on_an_older_kernel(path):
    """It prints a speed that it does not know as SDR, which makes storage look like the fastest port."""
    machine = Machine(path)
    for port, bus in _beside_gpus(machine):
        machine.hca(machine.nic(port, at(bus), ids=CX8), "rail", gbps=10)
    storage(machine)
    return machine


def iwarp(path):
    """Ethernet, and no RoCE GID at all."""
    machine = cpu_node(path)
    nic = machine.nic(
        slot(machine, 0x10, link=(8, 16)), at(0x11), (8, 16), (0x1425, 0x6407, 0x020000), "cxgb4"
    )
    machine.hca(nic, "rail", "Ethernet", "iwp17s0", gbps=100, addresses=[], counters=[], hw_counters=[])
    return machine


def broadcom_roce(path):
    machine = Machine(path)
    counters = [
        "to_retransmits",
        "seq_err_naks_rcvd",
        "rnr_naks_rcvd",
        "max_retry_exceeded",
        "rx_roce_discards",
    ]
    for index, (port, bus) in enumerate(_beside_gpus(machine)):
        nic = machine.nic(port, at(bus), ids=(0x14E4, 0x1760, 0x020000), driver="bnxt_en")
        machine.hca(nic, "rail", "Ethernet", name=f"bnxt_re{index}", counters=[], hw_counters=counters)
    return machine


def irdma_beside_the_rails(path):
    """The management NIC is an RDMA device only because the module loaded, and has few of the usual files."""
    machine = gpu_node(path)
    port = slot(machine, 0x50, link=(16, 8))
    for function, role in enumerate(("other", "unused")):
        nic = machine.nic(port, at(0x51, 0, function), (16, 8), (0x8086, 0x159B, 0x020000), "ice")
        more = {"lanes": 1, "counters": [], "hw_counters": ["ip4InDiscards"], "addresses": [], "v1": False}
        machine.hca(nic, role, "Ethernet", f"irdma{function}", f"eno{function}", 25, role == "other", **more)
        faults.mtu(machine, nic.address, 1500)
    return machine


def omni_path(path):
    machine = cpu_node(path)
    nic = machine.function(
        slot(machine, 0x10, link=(8, 16)), at(0x11), (0x8086, 0x24F0, 0x020800), (8, 16), driver="hfi1"
    )
    machine.hca(nic, "rail", name="hfi1_0", gbps=100, hw_counters=["RxWords", "SwLinkUp,32", "TxWaitVL0"])
    return machine


def cpu_node_on_infiniband(path):
    """A card of two ports in one function, of which the second is the one with a cable."""
    machine = cpu_node(path)
    nic = machine.nic(
        slot(machine, 0x10, link=GEN4, now=(8, 8)), at(0x11), (8, 8), (0x15B3, 0x1003, 0x028000), "mlx4_core"
    )
    device = machine.rdma_device(nic, "mlx4_0")
    machine.port(device, "unused", 1, up=False, hw_counters=[])
    machine.port(device, "rail", 2, gbps=56, hw_counters=[])
    return machine


def soft_roce(path):
    """No PCI parent, and v2 GIDs only."""
    machine = Machine(path, cpu_flags="fpu sse2 hypervisor", vendor="QEMU")
    for index in (0, 1):
        netdev = machine.netdev(None, f"rail{index}", gbps=100)
        device = machine.rdma_device(None, f"rxe{index}", parent=netdev, fw_ver="0.0.0")
        more = {"netdev": netdev, "v1": False, "counters": [], "hw_counters": RXE_COUNTERS}
        machine.port(device, "rail", layer="Ethernet", gbps=100, **more)
    return machine


def old_errors(path):
    """Counters that rose long ago, one to its ceiling, and Xids from a user's code."""
    machine = gpu_node(path)
    for name, value in (("link_downed", 255), ("symbol_error", 4000), ("local_ack_timeout_err", 10**6)):
        faults.set_counter(machine, machine.rails[0], name, value)
    faults.aer(machine, machine.rails[1], "correctable", 5000)
    for number in (13, 31, 43):
        faults.xid(machine, machine.gpus[0], number)
    return machine


BUILDERS = [
    renamed_devices,
    unused_second_ports,
    two_rails_a_card,
    split_cables,
    virtual_functions,
    nvswitch_management,
    bonds,
    four_planes,
    ipv6_only,
    addresses_on_vlans,
    management_vlan,
    half_cabled,
    xdr_planes,
    xdr_on_an_older_kernel,
    iwarp,
    broadcom_roce,
    irdma_beside_the_rails,
    omni_path,
    cpu_node_on_infiniband,
    soft_roce,
    old_errors,
]
