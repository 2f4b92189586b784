"""Reads a node's devices into facts: all of them side by side, in a child, under one deadline."""

from __future__ import annotations

import time
from functools import partial

from gate.model.facts import Facts, Function, Port
from gate.model.profile import Device, Profile
from gate.model.topology import DATA_DIRECT, NVIDIA
from gate.node import net, pci, rdma
from gate.node.ethtool import read_ethtool
from gate.node.gids import read_arp, read_subnets
from gate.node.isolation import NoAnswer, in_child, side_by_side
from gate.node.kmsg import read_log
from gate.node.source import Source
from gate.typed import TYPE_CHECKING, Callable, NamedTuple

if TYPE_CHECKING:
    from gate.node.survey import Survey

# Time for the child to report what is stuck, once the deadline has passed.
_REPORTING_SECONDS = 1.0
_BROADCOM_AND_INTEL, _ETHERNET_CLASS = ("14e4:", "8086:"), 0x020000
# The kernel's own mlx5_core has no version; that of NVIDIA's OFED has.
_VERSIONS = {
    "kernel": "proc/sys/kernel/osrelease",
    "nvidia": "sys/module/nvidia/version",
    "mlx5_core": "sys/module/mlx5_core/version",
}


class Request(NamedTuple):
    """Without a profile it is a survey: every GPU and RDMA port, and all that gate init needs of them."""

    profile: Profile | None
    counters: bool = False
    log_after: tuple[str | None, int] | None = None  # the boot and sequence number that were seen last
    firmware: bool = False
    skip: frozenset[str] = frozenset()  # devices that are known to block
    trail: bool = False
    roll_call: bool = False  # a survey of only what is where, which asks no device anything
    capabilities: bool = False  # what each bridge is and can do, though the profile has its links
    versions: bool = False  # of the kernel, its drivers and the rails' firmware


def _read_host(source: Source, facts: Facts, request: Request) -> None:
    facts.boot = source.text("proc/sys/kernel/random/boot_id")
    if facts.boot and facts.boot.strip("0123456789abcdef-"):
        facts.boot = None
    seconds = (source.text("proc/uptime") or "").partition(" ")[0]
    facts.uptime = float(seconds) if seconds.replace(".", "", 1).isdecimal() else None
    if request.log_after:
        boot, sequence = request.log_after
        facts.log = read_log(source, sequence if boot == facts.boot else -1)
    if request.versions:
        facts.versions = {name: text for name, path in _VERSIONS.items() if (text := source.text(path))}
    profile = request.profile
    if request.capabilities or not profile or not all(each.links for each in profile.devices if each.gates):
        from gate.node.guest import is_guest

        facts.guest = is_guest(source)
    if not request.profile or sum(rail.link_layer == "Ethernet" for rail in request.profile.rdma_rails) > 1:
        facts.subnets = read_subnets(source)
        facts.arp = read_arp(source, {netdev for netdevs in facts.subnets.values() for netdev in netdevs})


def _asks_its_netdev(port: Port, adapter: Function | None) -> bool:
    """Such a port's query waits for the host's network lock, so a stall says nothing about the device."""
    ethernet = adapter is not None and adapter.class_code == _ETHERNET_CLASS
    return bool(port.parent or (adapter and ethernet and (adapter.id or "").startswith(_BROADCOM_AND_INTEL)))


class _Reading:
    """One pass over the machine. A device's thread reads the device first and then the bridges above it."""

    def __init__(self, root: str, request: Request) -> None:
        self.request = request
        self.facts = Facts()
        self.sources = {"": Source(root)}
        self.bridge_readers: dict[str, str] = {}
        devices = request.profile.devices if request.profile else []
        unlearnt = not request.profile or any(d.gates and d.address and not d.links for d in devices)
        self.capabilities = request.capabilities or unlearnt
        self.gating = {device.adapter for device in devices if device.gates}
        self.without_ports = {device.adapter: device for device in devices if not device.port}
        self.without_rdma = [device for device in devices if not device.rdma]
        self.on_ipv4 = {device.key for device in devices if device.gid_index is not None and not device.ipv6}
        self.survey: Survey | None = None

    def targets(self) -> dict[str, tuple[str | None, list[Port]]]:
        """Each GPU or adapter, with its PCI address and ports."""
        source, profile = self.sources[""], self.request.profile
        names = source.names(rdma.INFINIBAND)
        ports, complete = rdma.ports_of(source, names)
        self.facts.verbs = rdma.read_verbs(source, names) if names else {}
        if not profile:
            from gate.node.survey import Survey

            self.survey = Survey(source, ports)
            self.gating = set(self.survey.targets)
            return self.survey.targets
        targets: dict[str, tuple[str | None, list[Port]]] = {}
        found = {f"{port.name}/{port.number}": port for port in ports} | {port.key: port for port in ports}
        # A software device whose netdev could not be read may be any of the profile's.
        nameless = any(not port.address and not port.parent for port in ports)
        for device in profile.devices:
            mine = targets.setdefault(device.adapter, (device.address, []))[1]
            if not device.rdma or not device.port:
                continue
            if device.key in found:
                mine.append(found[device.key])
            elif complete and not (device.netdev and nameless):
                self.facts.absent.add(device.key)
        return targets

    def read_endpoint(self, source: Source, address: str, gates: bool) -> Function | None:
        function = pci.locate(source, address)
        if function:
            function = pci.identify(source, function)
        if not function or not function.id:
            if source.absent(f"{pci.DEVICES}/{address}") and source.names(pci.DEVICES):
                self.facts.absent.add(address)
                return None
            if not function:
                return None
        if address in (self.survey.gpus if self.survey else self.without_ports) or function.id == DATA_DIRECT:
            function = function._replace(driver=pci.read_driver(source, address))
        self.facts.functions[address] = function
        if not function.asleep and not self.request.roll_call:
            source.own = True
            function = self.facts.functions[address] = pci.probe(source, function, gates, self.capabilities)
        return function

    def read_port(self, source: Source, port: Port, gates: bool) -> None:
        key, survey = port.key, not self.request.profile
        self.facts.ports[key] = port
        source.own = not _asks_its_netdev(port, self.facts.functions.get(port.address or ""))
        port = rdma.read_port(source, port, survey or key in self.on_ipv4)
        if survey or self.request.firmware or (gates and self.request.versions):
            port = port._replace(firmware=rdma.read_firmware(source, port))
        if survey:
            port = port._replace(
                manages_switch=rdma.manages_switch(source, port), card=rdma.read_card(source, port)
            )
        self.facts.ports[key] = port
        counting = gates and self.request.counters
        if counting:
            self.facts.instances[key] = rdma.instance(source, port)
            self.facts.counters[key] = rdma.read_port_counters(source, port)
        source.own = False
        if port.link_layer == "Ethernet":
            port = self.facts.ports[key] = net.add_netdev(source, port)
            if counting:
                # A leg that joins a bond brings its whole past with it.
                self.facts.instances[key] += "".join(f" {leg}" for leg, _, _ in port.legs or ())
                self.facts.counters[key] = {**self.facts.counters[key], **_wire_counters(source, port)}
        if survey:  # people know a port by the netdev that has its address
            netdev = port.gid_netdev if port.gid_index else port.netdev
            self.facts.ports[key] = port._replace(netdev=netdev or net.own_netdev(source, port))

    def read_plain_ports(self, source: Source, address: str) -> None:
        """The profile's ports on an adapter that has no RDMA device."""
        source.own = False
        found = {port.key: port for port in net.plain_ports(source, address)}
        for device in (device for device in self.without_rdma if device.address == address):
            if port := found.get(device.key):
                self.facts.ports[port.key] = port
                if device.gates and self.request.counters:
                    self.facts.instances[port.key] = port.name
                    self.facts.counters[port.key] = _wire_counters(source, port)
            elif found or net.lacks_netdev(source, address):
                self.facts.absent.add(device.key)

    def read_own_link(self, source: Source, gpu: Function, device: Device | None) -> None:
        """For a GPU that is not NVIDIA's: which switch it is below, and its links again if it is at work."""
        functions, depth = self.facts.functions, len(gpu.chain) - 3
        ends = [gpu, *([functions.get(gpu.chain[depth])] if depth >= 1 else [])]
        wanted = device.links[: len(ends)] if device else ()
        if wanted and all(
            end and (end.speed or 0) >= speed and (end.width or 0) >= width
            for end, (speed, width) in zip(ends, wanted)
        ):
            return  # asking the GPU is a message to its firmware, which a sound link can do without
        busy = pci.is_at_work(source, gpu.address)
        if depth >= 1:
            functions[gpu.chain[depth]] = pci.read_bridge(source, gpu, depth, capabilities=True)
        if busy:  # only if it was so before and after, since the link follows the load at once
            gpu = pci.probe(source, gpu, links=True, capabilities=self.capabilities)
            busy = pci.is_at_work(source, gpu.address)
        functions[gpu.address] = gpu._replace(busy=busy)

    def read_path(self, source: Source, function: Function, name: str) -> None:
        source.own = False
        for depth, address in enumerate(function.chain):
            # A suspended device reads no bridge, so it must not keep its neighbour from doing so.
            if not function.asleep and self.bridge_readers.setdefault(address, name) != name:
                continue
            if address != function.address and not function.asleep:
                self.facts.functions[address] = pci.read_bridge(source, function, depth, self.capabilities)
            if self.request.counters:
                self.facts.counters[address] = pci.read_aer(source, address)

    def read_device(self, name: str, address: str | None, ports: list[Port]) -> None:
        source, gates = self.sources[name], name in self.gating
        function = self.read_endpoint(source, address, gates) if address else None
        if self.request.roll_call:
            for port in ports:
                self.facts.ports[port.key] = port._replace(link_layer=rdma.read_link_layer(source, port))
            return
        if function and function.dead:
            self.facts.ports.update({port.key: port for port in ports})
            return
        for port in ports:
            self.read_port(source, port, gates)
        if not function:
            return
        source.own = False
        if self.survey:
            function = self.survey.with_cpus(source, function)
            function = self.facts.functions[function.address] = self.survey.with_card(source, function)
            self.facts.ports.update(
                {p.key: p for p in (() if ports else self.survey.plain_ports(source, function))}
            )
        elif any(device.address == address for device in self.without_rdma):
            self.read_plain_ports(source, function.address)
        if gates:
            self.read_path(source, function, name)
        device = self.without_ports.get(name)
        is_gpu = name in self.survey.gpus if self.survey else device and device.role == "gpu"
        if is_gpu and not function.asleep and not (function.id or NVIDIA).startswith(NVIDIA):
            self.read_own_link(source, function, device)

    def settle_drivers(self) -> None:
        functions = self.facts.functions
        drivers = {
            address: each.driver for address, each in functions.copy().items() if each.driver is not None
        }
        if "" in drivers.values():
            wanted = {device.bound_to for device in self.without_ports.values() if device.bound_to}
            for address, driver in pci.settle_drivers(self.sources[""], {**drivers}, wanted).items():
                functions[address] = functions[address]._replace(driver=driver)

    def run(self, seconds: float) -> Facts:
        ends = time.monotonic() + seconds
        targets = self.targets()
        tasks: dict[str, Callable[[], None]] = {
            "": partial(_read_host, self.sources[""], self.facts, self.request)
        }
        for name, (address, ports) in targets.items():
            self.sources[name] = Source(self.sources[""].root)
            tasks[name] = partial(self.read_device, name, address, ports)
        tasks = {name: task for name, task in tasks.items() if name not in self.request.skip}
        for name in side_by_side(tasks, ends - time.monotonic()):
            source = self.sources[name]
            # A starved machine, or many slow reads, is no evidence against the device.
            stuck = source.own and time.monotonic() - source.since >= seconds / 2
            (self.facts.hung if stuck else self.facts.late)[name] = "".join(source.trail[-1:])
        # Where the host's own files block, it may be a guest, whose bridges make false claims.
        self.facts.guest |= "" in self.facts.late or "" in self.request.skip
        self.facts.ports = dict(sorted(self.facts.ports.copy().items()))  # not in the order of the threads
        if self.survey:
            self.survey.drop_slow_ports(self.facts)
        self.settle_drivers()
        if self.request.trail:
            self.facts.paths = [path for source in self.sources.values() for path in source.trail]
        return self.facts


def _wire_counters(source: Source, port: Port) -> dict[str, int | None]:
    """A bond's counters are the sums over its legs, and unknown unless every leg gives its part."""
    legs = [
        {**net.read_net_counters(source, netdev), **read_ethtool(source, netdev)}
        for netdev in net.wires(source, port)
    ]
    parts = {name: [leg.get(name) for leg in legs] for leg in legs for name in leg}
    return {name: None if None in values else sum(filter(None, values)) for name, values in parts.items()}


def read_node(root: str, request: Request, seconds: float) -> Facts:
    try:
        return in_child(lambda: _Reading(root, request).run(seconds), seconds + _REPORTING_SECONDS)
    except (NoAnswer, OSError) as error:
        facts = Facts()
        facts.failure = str(error)
        return facts
