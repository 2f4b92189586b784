"""An agent's account of its node, in the sweep's own records."""

from __future__ import annotations

import time
from typing import Any

from gate.model.finding import Finding, Unknown
from gate.model.ledger import Account
from gate.model.profile import Device, Profile
from gate.model.record import Snapshot
from gate.model.window import between
from gate.policy.proof import OpenFault, Passive
from gate.sweep import expected
from gate.sweep.probes.records import RailEnd


def open_fault(fields: dict[str, Any]) -> OpenFault:
    return OpenFault(Finding.from_json(fields["finding"]), fields["boot"], fields["mark"])


class Look:
    def __init__(self, document: dict[str, Any]) -> None:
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
        fields, gpu = self.document["rails"][rail], self.gpu(rail)
        return RailEnd(
            **{key: fields[key] for key in RailEnd._fields if key in fields}, gpu=gpu and gpu.address
        )

    def counted(self, device: Device) -> list[str]:
        """The keys of the counters that belong to a device: its port's, and those of its PCIe path."""
        return [*([device.key] if device.port else []), *(hop for hop, _, _ in self.links(device))]
