"""What only a survey asks: which devices there are, and what gate init must know of each."""

from __future__ import annotations

import re

from gate.model.facts import Facts, Function, Port
from gate.model.topology import DATA_DIRECT, FAST_GBPS, has_fast_link, is_adapter, is_made_for_rdma
from gate.node import net, pci
from gate.node.source import Source
from gate.node.vpd import read_card_id

# The device classes of fabrics whose libraries do without verbs: Slingshot and BXI.
_FABRICS = ("sys/class/cxi", "sys/class/bxi")


class Survey:
    def __init__(self, source: Source, ports: list[Port]) -> None:
        gpus, others = pci.discover(source)
        # The adapter under a software device goes by its netdev, and must have one reader only.
        under_software = {port.address for port in ports if port.parent}
        self.targets: dict[str, tuple[str | None, list[Port]]] = {
            address: (address, []) for address in gpus + others if address not in under_software
        }
        for port in ports:
            self.targets.setdefault(port.key.rpartition("/")[0], (port.address, []))[1].append(port)
        self.gpus = set(gpus)
        self.data_direct = any(pci.read_id(source, address) == DATA_DIRECT for address in others)
        members = (f"{fabric}/{name}" for fabric in _FABRICS for name in source.names(fabric) or [])
        chains = (pci.position(source.link(member) or "")[1] for member in members)
        self.on_fabric = {chain[-1] for chain in chains if chain}

    @staticmethod
    def with_cpus(source: Source, function: Function) -> Function:
        cpus = source.text(f"{pci.DEVICES}/{function.address}/local_cpulist")
        if not cpus and function.numa is not None and function.numa >= 0:
            cpus = source.text(f"sys/devices/system/node/node{function.numa}/cpulist")
        spans = [re.fullmatch("([0-9]{1,4})(?:-([0-9]{1,4}))?", each) for each in (cpus or "").split(",")]
        well_formed = all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans)
        return function._replace(cpus=cpus if well_formed else None)

    def with_card(self, source: Source, function: Function) -> Function:
        if (
            not self.data_direct
            or function.asleep
            or (not is_made_for_rdma(function) and function.id != DATA_DIRECT)
        ):
            return function
        return function._replace(card=read_card_id(source, function.physical or function.address))

    def plain_ports(self, source: Source, function: Function) -> list[Port]:
        """The netdevs of an adapter that has no RDMA device, and is not one that should."""
        if not is_adapter(function) or is_made_for_rdma(function):
            return []
        return [
            port._replace(fabric=function.address in self.on_fabric, bond=net.bond_of(source, port.name))
            for port in net.plain_ports(source, function.address)
        ]

    @staticmethod
    def drop_slow_ports(facts: Facts) -> None:
        """Of the ports without RDMA, keeps those that may be fast. One that is down shows no rate."""
        ports = list(facts.ports.values())
        with_rdma = {facts.functions[p.address].id for p in ports if p.rdma and p.address in facts.functions}
        plain = [(port, facts.functions[str(port.address)]) for port in ports if not port.rdma]
        fast = {at.id for port, at in plain if port.fabric or (port.rate or 0) >= FAST_GBPS}
        facts.slow = {at.slot for port, at in plain if port.rate and at.id not in fast}
        for port, at in plain:
            if at.id in with_rdma or not (at.id in fast or (has_fast_link(at) and at.slot not in facts.slow)):
                del facts.ports[port.key]
