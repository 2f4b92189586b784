"""What must be there on one kind of node."""

from __future__ import annotations

from gate.model.finding import Finding
from gate.typed import Any, NamedTuple

# In a link figure, a speed or width of 0 is not judged.
ANY_LINK = (0.0, 0)


class Device(NamedTuple):
    """A GPU or a port of a profile."""

    role: str  # gpu, rail, gate, other or unused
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
    firmware: str | None = None
    bandwidth: float | None = None

    @property
    def adapter(self) -> str:
        return self.netdev or self.address or self.name or ""

    @property
    def key(self) -> str:
        return f"{self.adapter}/{self.port}"

    @property
    def gates(self) -> bool:
        return self.role in ("gpu", "rail", "gate")

    def finding(self, check: str, name: str | None, observed: str, expected: str, **more: Any) -> Finding:
        more.setdefault("severity", "" if self.gates else "warn")
        rail = None if self.role == "gpu" else self.rail
        return Finding(check, self.address, name, observed, expected, port=self.port, rail=rail, **more)


class Profile(NamedTuple):
    name: str
    nodes: str = ""
    gpus: tuple[Device, ...] = ()
    ports: tuple[Device, ...] = ()
    acs: str = "off"  # off, on or ignore
    gpus_hold_speed: bool = False
    gpudirect: bool = False
    driver: str | None = None
    services: tuple[str, ...] = ()

    @property
    def rails(self) -> list[Device]:
        return [port for port in self.ports if port.role == "rail"]

    @property
    def devices(self) -> list[Device]:
        """All that the gate looks at: unused ports are never read."""
        return [*self.gpus, *(port for port in self.ports if port.role != "unused")]

    def as_json(self) -> dict[str, object]:
        lists = {kind: [device._asdict() for device in getattr(self, kind)] for kind in ("gpus", "ports")}
        return {**self._asdict(), **lists}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Profile:
        lists = {kind: tuple(map(_device, fields.get(kind, ()))) for kind in ("gpus", "ports")}
        return Profile(**{**fields, **lists, "services": tuple(fields.get("services", ()))})


def _device(fields: dict[str, Any]) -> Device:
    return Device(**{**fields, "links": tuple(map(tuple, fields.get("links", ())))})
