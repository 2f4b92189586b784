"""What was read from one machine. None always means "could not be read", never zero."""

from __future__ import annotations

from collections.abc import Sequence

from gate.model.profile import Device, Profile
from gate.typed import NamedTuple


class Function(NamedTuple):
    """A PCI function: an endpoint or a bridge."""

    address: str
    host: str  # its host bridge, such as pci0000:15
    chain: tuple[str, ...]  # the addresses from the root port down to this function
    id: str | None = None
    class_code: int | None = None
    numa: int | None = None
    dead: bool = False  # fell off the bus
    asleep: bool = False  # runtime-suspended, and left so
    speed: float | None = None
    width: int | None = None  # 0: the function reports no link, as a guest's VF does
    max_speed: float | None = None
    max_width: int | None = None
    acs: int | None = None  # the control word, or NO_ACS
    virtual: bool = False  # an SR-IOV VF whose physical function is visible
    physical: str | None = None  # that function's address
    driver: str | None = None  # of a GPU or Data Direct function; "" when none is bound
    busy: bool | None = None  # whether an AMD GPU was at work while its link was read
    card: str | None = None  # equal for an adapter and its Data Direct function
    cpus: str | None = None  # in a survey, those of its NUMA node, such as 0-47,96-143

    @property
    def slot(self) -> str:
        """Equal for the functions that share one link."""
        return (self.physical or self.address)[:-2]

    @property
    def passed_through(self) -> bool:
        """Whether the host has set it aside for a guest."""
        return "vfio" in (self.driver or "") or self.driver in ("pci-stub", "pciback")


NO_ACS = -1
# Request redirect, completion redirect and egress control: the kernel's own test for peer-to-peer traffic.
ACS_REDIRECT = 0x2C
# The Xid in which the driver says what a GPU needs.
RECOVERY_ACTION = 154
# Its actions that take a reset or a reboot. 3 can clear itself, and 5 concerns the whole NVLink domain.
RESETS = (1, 2, 4, 6, 7)
IPV4_MAPPED = "0000:0000:0000:0000:0000:ffff:"


class Port(NamedTuple):
    """A port of an RDMA device, or the netdev of an adapter that has none."""

    name: str
    number: int
    address: str | None
    parent: str | None  # the netdev under a software device
    state: str | None = None
    physical: str | None = None
    link_layer: str | None = None
    rate: float | None = None
    lanes: int | None = None
    netdev: str | None = None
    gid: str | None = None  # a routable RoCE v2 GID, or "" when the port has none
    gid_index: int | None = None
    mtu: int | None = None
    legs: tuple[tuple[str, bool | None, float | None], ...] | None = None  # a bond's: netdev, up, Gb/s
    firmware: str | None = None
    manages_switch: bool = False
    card: str | None = None  # equal for the ports of one card, even across two slots
    rdma: bool = True  # if false, the name is the netdev's
    fabric: bool = False  # without RDMA, yet made for jobs' traffic, as Slingshot is
    bond: str | None = None  # the bond or bridge of which a port without RDMA is a member
    gid_netdev: str | None = None  # the netdev that has the address of the routable GID

    @property
    def key(self) -> str:
        return f"{self.parent or self.address or self.name}/{self.number}"

    @property
    def active(self) -> bool:
        return self.state in ("ACTIVE", "ACTIVE_DEFER")


class LogEvent(NamedTuple):
    sequence: int
    uptime: float
    kind: str  # xid, sxid or aer, or a key of gate/model/causes.py
    address: str
    code: int
    fatal: bool  # the line itself says so
    words: str = ""  # those of the line that name a cause


class KernelLog(NamedTuple):
    first: int  # the oldest and newest sequence numbers that the kernel still holds
    last: int
    events: list[LogEvent]
    causes: Sequence[LogEvent] = ()


class Facts:
    """Filled in by readers that work side by side; what one has not reached stays absent."""

    def __init__(self) -> None:
        self.failure: str | None = None  # why nothing at all could be read
        self.boot: str | None = None
        self.uptime: float | None = None
        self.guest = False
        self.functions: dict[str, Function] = {}
        self.ports: dict[str, Port] = {}
        self.absent: set[str] = set()  # PCI addresses and port keys that are certainly not there
        self.verbs: dict[str, str] = {}  # by RDMA device, where its verbs device shows: "dev", "sysfs" or ""
        self.slow: set[str] = set()  # in a survey, the slots of slow adapters without RDMA
        self.hung: dict[str, str] = {}  # adapter or GPU: its own file that never answered
        self.late: dict[str, str] = {}  # adapter or GPU: another file that held its reader up
        self.counters: dict[str, dict[str, int | None]] = {}  # by port key or PCI address
        self.instances: dict[str, str] = {}  # by port key: changes when the driver is loaded again
        self.subnets: dict[str, list[str]] = {}  # those that several netdevs share, with the netdevs
        self.arp: dict[str, dict[str, int | None]] = {}  # the settings of those netdevs
        self.versions: dict[str, str] = {}  # of the kernel and its drivers, where the caller asked for them
        self.log: KernelLog | None = None
        self.paths: list[str] = []  # every path that was read, where the caller asked for that

    def name(self, device: Device, profile: Profile) -> str | None:
        """What an admin calls the device. GPUs are numbered by PCI address, as nvidia-smi numbers them."""
        if device.role == "gpu":
            return device.name or f"gpu{sum(str(gpu.address) < str(device.address) for gpu in profile.gpus)}"
        if device.role == "dma":  # as NCCL calls it
            rails = (self.ports.get(rail.key) for rail in profile.ports if rail.data_direct == device.address)
            return next((f"{rail.name}_dma" for rail in rails if rail), "dma")
        port = self.ports.get(device.key)
        return port.name if port else device.netdev or device.name

    def names(self, profile: Profile) -> dict[str, str | None]:
        """Those of the profile's devices, by PCI address."""
        return {device.address: self.name(device, profile) for device in profile.devices if device.address}

    def endpoint(self, device: Device) -> Function | None:
        """The device's PCI function, if it is there and alive."""
        function = self.functions.get(device.address or "")
        return function if function and not function.dead else None
