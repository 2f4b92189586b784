"""Constructed machines, all healthy. Each function builds one at `path` and returns its Machine."""

from tests.lab.machine import CX7_ETHERNET, CX7_INFINIBAND, GEN4, GEN5, Machine
from tests.lab.spare_trees import reused


def at(bus, slot=0, function=0, domain=0):
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"


def connectx7(layer):
    return CX7_ETHERNET if layer == "Ethernet" else CX7_INFINIBAND


def slot(machine, bus, numa=0, link=GEN5, **more):
    """A root port on a host bridge of its own. The card in it is on the next bus."""
    return machine.root_port(machine.host_bridge(f"0000:{bus:02x}", numa), at(bus, 1), link, **more)


def switch(machine, bus, numa=0, links=(GEN5, GEN5), uplink=GEN5, acs=0):
    """A switch in a slot; returns its downstream ports. The card in port n is on bus + 3 + n."""
    top = machine.upstream(slot(machine, bus, numa, uplink, acs=acs), at(bus + 1), uplink)
    return [machine.downstream(top, at(bus + 2, n), link, acs=acs) for n, link in enumerate(links)]


def storage(machine, layer="InfiniBand", bus=0xC0):
    nic = machine.nic(slot(machine, bus, link=GEN4), at(bus + 1), GEN4, connectx7(layer))
    machine.hca(nic, "other", layer, gbps=100)
    return nic


@reused
def gpu_node(path, gpus=2, link_layer="InfiniBand", host=1, ipv6=False):
    """Each GPU shares a switch with one 400G rail; one 100G storage port sits apart.

    GPU n is 0000:N3:00.0 and its rail, mlx5_n, is 0000:N4:00.0, with N = n + 1. Above them are the
    downstream ports N2:00.0 and N2:01.0, the upstream port N1:00.0 and the root port N0:01.0.
    Storage is 0000:c1:00.0.
    """
    machine = Machine(path, host)
    for index in range(gpus):
        bus = 0x10 * (index + 1)
        for_gpu, for_nic = switch(machine, bus, numa=2 * index // gpus)
        machine.gpu(for_gpu, at(bus + 3))
        nic = machine.nic(for_nic, at(bus + 4), ids=connectx7(link_layer))
        machine.hca(nic, "rail", link_layer, addresses=[f"fd00:{bus:x}::{host:x}"] if ipv6 else None)
    storage(machine, link_layer)
    return machine


def cpu_node(path, host=1):
    """No GPU and no RDMA: one onboard Ethernet port and the BMC's display."""
    machine = Machine(path, host)
    onboard = machine.function(slot(machine, 0x02, link=(5, 2)), at(0x03), (0x14E4, 0x165F, 0x020000), (5, 2))
    machine.netdev(onboard, "eno1", mtu=1500, gbps=1)
    bmc_display(machine)
    return machine


def bmc_display(machine):
    """A display controller by class, and no GPU."""
    bridge = machine.function(
        slot(machine, 0x04, link=(5, 1)), at(0x05), (0x1A03, 0x1150, 0x060400), (5, 1), kind=7
    )
    machine.function(bridge, at(0x06), (0x1A03, 0x2000, 0x030000), link=None, driver="ast")
