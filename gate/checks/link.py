"""State, link layer and rate of each port, and of the legs of a bond."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.devices import answering
from gate.model.facts import Facts, Port
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile

# What link.state observes on a port whose cable is up, and which nobody has configured.
AWAITS_SUBNET_MANAGER = ("INIT/LinkUp", "ARMED/LinkUp")
_SDR_LANE, _XDR_LANE = 2.5, 200  # Gb/s


def judged_ports(facts: Facts, profile: Profile) -> list[tuple[Device, Port]]:
    present = answering(facts, profile.devices)
    return [(device, facts.ports[device.key]) for device in present if device.key in facts.ports]


def shows_sdr(port: Port) -> bool:
    """The slowest InfiniBand, and also what a kernel prints for a speed that it has no name for."""
    return port.link_layer == "InfiniBand" and port.rate == _SDR_LANE * (port.lanes or 0)


def _beyond_the_kernel(device: Device, port: Port, facts: Facts) -> bool:
    """One port at XDR proves that the kernel knows it."""
    rates = [(other.rate or 0) / other.lanes for other in facts.ports.values() if other.lanes]
    return shows_sdr(port) and (device.rate or 0) / (device.lanes or 4) >= _XDR_LANE > max(rates, default=0)


def _rate(device: Device, port: Port, facts: Facts) -> Iterator[Finding | Unknown]:
    if not device.rate:
        return
    if port.rate is None:
        yield device.unknown("link.rate", f"the rate of {port.name} could not be read")
    elif port.rate < device.rate and _beyond_the_kernel(device, port, facts):
        yield device.unknown("link.rate", f"{port.name} shows SDR, as XDR does on an older kernel")
    elif port.rate < device.rate:
        yield device.finding("link.rate", port.name, f"{port.rate:g}Gb/s", f"{device.rate:g}Gb/s")
    elif device.lanes and port.lanes and port.lanes < device.lanes:
        # The full rate on fewer, faster lanes: another cable or switch, and no loss to a job.
        yield device.finding("link.rate", port.name, f"{port.lanes}X", f"{device.lanes}X", severity="warn")


def _legs(device: Device, port: Port) -> Iterator[Finding | Unknown]:
    """A bond stays ACTIVE, and at its rate, with one leg down."""
    if port.legs is None:
        if device.legs:
            yield device.unknown("link.state", f"the legs of {port.name} could not be read")
        return
    if len(port.legs) < device.legs and all(up is not None for _, up, _ in port.legs):
        yield device.finding("link.state", port.name, f"legs:{len(port.legs)}", f"legs:{device.legs}")
    fastest = max(speed or 0 for _, _, speed in port.legs)
    for netdev, up, speed in port.legs:
        if up is None:
            yield device.unknown("link.state", f"the state of {netdev} could not be read")
        elif not up:
            yield device.finding("link.state", port.name, f"{netdev}:down", "up")
        elif speed and speed < fastest:
            yield device.finding("link.rate", port.name, f"{netdev}:{speed:g}Gb/s", f"{fastest:g}Gb/s")


def check_links(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    for device, port in judged_ports(facts, profile):
        if (port.state and not port.active) or port.physical not in ("LinkUp", None):
            observed = "/".join(filter(None, (port.state, port.physical)))
            yield device.finding("link.state", port.name, observed, "ACTIVE/LinkUp")
        elif device.link_layer and port.link_layer not in (device.link_layer, None):
            yield device.finding("link.state", port.name, str(port.link_layer), device.link_layer)
        else:
            if None in (port.state, port.physical, port.link_layer):
                yield device.unknown("link.state", f"the state of {port.name} could not be read")
            if port.active:
                yield from _rate(device, port, facts)
                yield from _legs(device, port)
