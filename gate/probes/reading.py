"""What an agent has read on its node: the document that it sends, and the same in records."""

from __future__ import annotations

import time
from typing import TypedDict

from gate.model.finding import Finding, Unknown
from gate.model.ledger import Account
from gate.model.profile import Device, Profile
from gate.model.record import FindingJson, Snapshot, UnknownJson
from gate.model.window import between
from gate.policy.proof import FaultToProve, Passive
from gate.probes import expected
from gate.probes.records import RailEnd


class FaultJson(TypedDict):
    finding: dict[str, object]
    boot: str | None
    mark: str  # the fault's occurrence


class RailJson(TypedDict):
    device: str
    port: int
    gid_index: int | None
    gid_ipv6: bool
    numa_node: int | None
    cpus: str | None
    rate: float | None


class ReadingJson(TypedDict, total=False):
    """The answer to the request "look". An agent of the first release sends no account and no damage."""

    profile: dict[str, object]
    findings: list[FindingJson]
    unknown: list[UnknownJson]
    site_checks: list[str]
    faults: list[FaultJson]
    account: dict[str, object]
    damage: str | None
    drains: list[dict[str, object]]  # the journal's latest, in short
    rails: dict[str, RailJson]
    links: dict[str, list[expected.Link]]  # by adapter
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
            if (mark := expected.rail_mark(rail, document["rails"][label]["rate"], self.links(rail)))
        }
        self.passive = Passive(
            profile,
            self.counters["boot"],
            [Finding.from_json(finding) for finding in document["findings"]],
            [Unknown(**unknown) for unknown in document["unknown"]],
            self._blind(),
            document["site_checks"],
        )

    def _blind(self) -> dict[str, str]:
        still = between(self.counters, self.counters)
        spots = {
            port.key: expected.blind_spots(still.before[port.key], still.moved[port.key])
            if port.key in still.moved
            else "its counters could not be read"
            for port in self.profile.ports
            if port.gates
        }
        return {key: why for key, why in spots.items() if why}

    def links(self, device: Device) -> list[expected.Link]:
        return [(hop, speed, lanes) for hop, speed, lanes in self.document["links"].get(device.adapter, ())]

    def gpu(self, rail: str) -> Device | None:
        return next((gpu for gpu in self.profile.gpus if gpu.rail == rail), None)

    def end(self, rail: str) -> RailEnd:
        seen, gpu = self.document["rails"][rail], self.gpu(rail)
        place = seen["numa_node"], seen["cpus"], gpu.address if gpu else None
        return RailEnd(seen["device"], seen["port"], seen["gid_index"], seen["gid_ipv6"], *place)

    def counted(self, device: Device) -> list[str]:
        """The keys of the counters that belong to a device: its port's, and those of its PCIe path."""
        return [*([device.key] if device.port else []), *(hop for hop, _, _ in self.links(device))]
