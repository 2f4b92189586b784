"""Healthy machines on which a popular rule raises a false alarm. Each builder takes a path."""

from tests.lab import machines
from tests.lab.catalogue import guests, pcie, ports


def roce_node(path):
    return machines.gpu_node(path, link_layer="Ethernet")


BUILDERS = [
    machines.gpu_node,
    roce_node,
    machines.cpu_node,
    *pcie.BUILDERS,
    *guests.BUILDERS,
    *ports.BUILDERS,
]
HEALTHY = {build.__name__: build for build in BUILDERS}
