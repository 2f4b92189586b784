"""What an agent has read on its node: the document that it sends, and the same in records."""

from __future__ import annotations

import time
from typing import TypedDict

from gate.model.catalogue import site_check_id
from gate.model.finding import Finding, Unknown
from gate.model.ledger import Account
from gate.model.profile import Device, Profile
from gate.model.record import FindingJson, Level, SiteCheck, Snapshot, UnknownJson
from gate.model.topology import NEAR, PATH_CLASSES
from gate.model.window import between
from gate.policy.proof import FaultToProve, Passive
from gate.policy.trials import Figure
from gate.probes import expected
from gate.probes.records import RailEnd

_EFA = "1d0f:ef"


class FaultJson(TypedDict):
    finding: dict[str, object]
    boot: str | None
    mark: str  # the fault's occurrence


class RailJson(TypedDict, total=False):
    device: str
    port: int
    gid_index: int | None
    gid_ipv6: bool
    numa_node: int | None
    cpus: str | None
    rate: float | None
    card: str | None  # equal for the ports of one card; an agent of the first release sends none


class ReadingJson(TypedDict, total=False):
    """The answer to the request "look". An agent of the first release leaves out the keys that came later."""

    profile: dict[str, object]
    findings: list[FindingJson]
    unknown: list[UnknownJson]
    site_checks: list[str]
    long_checks: list[tuple[SiteCheck, Level]]
    names: dict[str, str | None]  # of the profile's devices, by PCI address
    faults: list[FaultJson]
    account: dict[str, object]
    damage: str | None
    drains: list[dict[str, object]]  # the journal's latest, in short
    rails: dict[str, RailJson]
    links: dict[str, list[expected.Link]]  # by adapter
    invented: list[str]  # the links whose figures a hypervisor or a chip makes up, by their lower ends
    counters: Snapshot


def open_fault(fields: FaultJson) -> FaultToProve:
    return FaultToProve(Finding.from_json(fields["finding"]), fields["boot"], fields["mark"])


class NodeReading:
    def __init__(self, document: ReadingJson) -> None:
        self.time, self.document = time.time(), document
        self.counters: Snapshot = document["counters"]
        self.profile = profile = Profile.from_json(document["profile"])
        self.faults = [open_fault(fault) for fault in document["faults"]]
        self.account = Account.from_json(document.get("account", {}))
        # Those that are there to be tested, by label.
        self.rails = {str(rail.rail): rail for rail in profile.rails if rail.rail in document["rails"]}
        self.marks = {
            label: mark
            for label, rail in self.rails.items()
            if (mark := expected.rail_mark(rail, document["rails"][label]["rate"], self.sound_links(rail)))
        }
        self._still = between(self.counters, self.counters)
        self.passive = Passive(
            profile,
            self.counters["boot"],
            [Finding.from_json(finding) for finding in document["findings"]],
            [Unknown(**unknown) for unknown in document["unknown"]],
            self._blind(),
            document["site_checks"],
            {site_check_id(each): each.get("proves", []) for each, _ in document.get("long_checks", ())},
        )

    def _blind(self) -> dict[str, str]:
        still = self._still
        spots = {
            port.key: expected.blind_spots(still.before[port.key], still.moved[port.key])
            if port.key in still.moved
            else "its counters could not be read"
            for port in self.profile.ports
            if port.gates
        }
        return {key: why for key, why in spots.items() if why}

    @property
    def full_counters(self) -> list[str]:
        """In words, each port whose quiet counters prove nothing, since they are at their ceiling."""
        moved = self._still.moved
        return [
            f"{f'rail {port.rail}' if port.rail else f'port {port.key}'} is blind to errors: {why}"
            for port in self.profile.ports
            if port.gates and port.key in moved and (why := expected.full_counters(moved[port.key]))
        ]

    def rail_figure(self, rail: str, gbps: float, mark: float | None) -> Figure:
        return Figure(f"rail {rail}", gbps, mark, "Gb/s", from_site=bool(self.rails[rail].bandwidth))

    def links(self, device: Device) -> list[expected.Link]:
        return [(hop, speed, lanes) for hop, speed, lanes in self.document["links"].get(device.adapter, ())]

    def sound_links(self, device: Device) -> list[expected.Link]:
        """Those that a mark can rest on."""
        return [link for link in self.links(device) if link[0] not in self.document.get("invented", ())]

    def gpu(self, rail: str) -> Device | None:
        return self.profile.gpu_of(self.rails[rail])

    def gpu_path(self, rail: str) -> list[expected.Link] | None:
        """The links between the rail and its GPU. None through the CPU, whose speed nothing shows."""
        port, gpu = self.rails[rail], self.gpu(rail)
        if not gpu or PATH_CLASSES.index(gpu.locality) > NEAR:
            return None
        own, other = self.sound_links(self.profile.dma_of(port) or port), self.sound_links(gpu)
        # The traffic turns in the switch that they share, unless ACS sends it up.
        above = {link[0] for link in own} & {link[0] for link in other} if self.profile.acs == "off" else ()
        return [link for link in own + other if link[0] not in above]

    def end(self, rail: str) -> RailEnd:
        seen, port, gpu = self.document["rails"][rail], self.rails[rail], self.gpu(rail)
        place = seen["numa_node"], seen["cpus"], gpu.address if gpu else None
        kind = (port.id or "").startswith(_EFA), bool(port.data_direct)
        return RailEnd(seen["device"], seen["port"], seen["gid_index"], seen["gid_ipv6"], *place, *kind)

    def counted(self, device: Device) -> list[str]:
        """The keys of the counters that belong to a device: its port's, and those of its PCIe path."""
        dma = self.profile.dma_of(device)
        links = self.links(device) + (self.links(dma) if dma else [])
        return [*([device.key] if device.port else []), *(hop for hop, _, _ in links)]
