"""What must be there on one kind of node."""

from __future__ import annotations

from gate.model.finding import Finding, Unknown
from gate.model.topology import NVIDIA
from gate.typed import Any, NamedTuple

# In a link figure, a speed or width of 0 is not judged.
ANY_LINK = (0.0, 0)
_LISTS = ("gpus", "ports", "data_direct")


class Device(NamedTuple):
    """A GPU, a port or a Data Direct function of a profile."""

    role: str  # gpu; rail, gate, other or unused for a port; dma for a Data Direct function
    address: str | None = None
    id: str | None = None  # vendor:device
    place: str | None = None  # position in the PCI tree, free of bus numbers
    links: tuple[tuple[float, int], ...] = ()  # GT/s and lanes of each real link, from the device up
    rail: str | None = None  # a rail's label; on a GPU, the rail that serves it
    locality: str = "PXB"
    nvlinks: int | None = None
    port: int | None = None
    netdev: str | None = None  # identifies a software RDMA device
    name: str | None = None  # identifies an RDMA device that has neither address nor netdev
    link_layer: str | None = None
    rate: float | None = None
    lanes: int | None = None
    mtu: int | None = None
    gid: bool = True
    legs: int = 0
    firmware: str | tuple[str, ...] | None = None  # the version that is allowed, or several
    bandwidth: float | None = None
    rdma: bool = True  # false for a port that has only a netdev, as on Slingshot
    data_direct: str | None = None  # the address of the function through which a rail reaches its GPU
    bound_to: str | None = None  # the kernel driver of a GPU or Data Direct function
    virtual: bool = False  # a VF, which its host makes some time after a boot
    gid_index: int | None = None  # of a RoCE rail's routable GID
    ipv6: bool = False  # whether that GID is an IPv6 address

    @property
    def adapter(self) -> str:
        return self.netdev or self.address or self.name or ""

    @property
    def key(self) -> str:
        return f"{self.adapter}/{self.port}"

    @property
    def gates(self) -> bool:
        return self.role in ("gpu", "rail", "gate", "dma")

    @property
    def may_be_nvidia(self) -> bool:
        """A profile need not name the model."""
        return not self.id or self.id.startswith(NVIDIA)

    def finding(self, check: str, name: str | None, observed: str, expected: str, **more: Any) -> Finding:
        more.setdefault("severity", "" if self.gates else "warn")
        rail = None if self.role == "gpu" else self.rail
        return Finding(check, self.address, name, observed, expected, port=self.port, rail=rail, **more)

    def unknown(self, check: str, why: str) -> Unknown:
        return Unknown(check, self.address, why)


_DEVICE_KEYS = frozenset(Device._fields)


class Profile(NamedTuple):
    name: str
    nodes: str = ""
    gpus: tuple[Device, ...] = ()
    ports: tuple[Device, ...] = ()
    acs: str = "off"  # off, on or ignore
    gpus_hold_speed: bool = False
    gpudirect: bool = False
    driver: str | tuple[str, ...] | None = None  # the version that is allowed, or several
    services: tuple[str, ...] = ()
    data_direct: tuple[Device, ...] = ()
    verbs: str | None = None  # where the rails' verbs devices show: in "sysfs", or in "dev" too

    @property
    def rails(self) -> list[Device]:
        return [port for port in self.ports if port.role == "rail"]

    @property
    def rdma_rails(self) -> list[Device]:
        """Those that verbs programs, such as perftest, can use."""
        return [rail for rail in self.rails if rail.rdma]

    def dma_of(self, rail: Device) -> Device | None:
        """The rail's Data Direct function."""
        return next((dma for dma in self.data_direct if dma.address == rail.data_direct), None)

    def gpu_of(self, rail: Device) -> Device | None:
        """A GPU that the rail serves. With Data Direct, all ports of a card serve the same one."""
        card = [
            other.rail for other in self.rails if rail.data_direct and other.data_direct == rail.data_direct
        ]
        return next(
            (gpu for label in (rail.rail, *card) for gpu in self.gpus if label and gpu.rail == label), None
        )

    @property
    def devices(self) -> list[Device]:
        """All that the gate looks at: unused ports are never read."""
        return [*self.gpus, *(port for port in self.ports if port.role != "unused"), *self.data_direct]

    def as_json(self) -> dict[str, object]:
        """Without the defaults, since the first release refuses a key that it does not know."""
        fields = _given(self)
        return {**fields, **{kind: list(map(_given, fields[kind])) for kind in _LISTS if kind in fields}}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Profile:
        lists = {kind: tuple(map(_device, fields.get(kind, ()))) for kind in _LISTS}
        known = {key: _frozen(fields[key]) for key in Profile._fields if key in fields}
        return Profile(**{**known, **lists})


def _given(record: Device | Profile) -> dict[str, Any]:
    defaults = record._field_defaults
    return {key: value for key, value in record._asdict().items() if defaults.get(key, ...) != value}


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _device(fields: dict[str, Any]) -> Device:
    # A later release has more keys.
    known = {key: _frozen(value) for key, value in fields.items() if key in _DEVICE_KEYS}
    return Device(**{**known, "links": tuple(map(tuple, fields.get("links", ())))})
