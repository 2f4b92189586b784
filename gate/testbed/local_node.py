"""What the sweep's agent reads on its node, and the one thing that it changes there: the ledger."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

from gate import files
from gate.checks.pcie import capability_counts
from gate.checks.xid import check_xids
from gate.config.setup import Setup
from gate.examine import Examination, Scope, examine
from gate.health import NVML_SECONDS
from gate.inspection import grade
from gate.model.acceptance import PartJson
from gate.model.catalogue import site_check_id
from gate.model.errors import GateError
from gate.model.facts import IPV4_MAPPED, Facts
from gate.model.finding import DRAINING
from gate.model.ledger import EVENT, PATH, Fault, Ledger
from gate.model.profile import Device, Profile
from gate.model.record import Snapshot
from gate.model.topology import real_links
from gate.model.window import snapshot
from gate.node.gids import routable_gid
from gate.node.nvml import read_gpus
from gate.node.pci import DEVICES
from gate.node.rdma import read_card
from gate.node.reader import Request, read_node
from gate.node.source import Source
from gate.policy import memory
from gate.probes.expected import Link
from gate.probes.reading import FaultJson, RailJson, ReadingJson
from gate.store.journal import Journal
from gate.store.ledger import LedgerFile

_WHOLE_LOG = (None, -1)
_DRAINS_SHOWN = 20
_DRAIN_KEYS = ("id", "time", "hook", "action", "reason")


def _links(facts: Facts, device: Device) -> list[Link]:
    """Each PCIe link above the device, as it should run. What it does run at may be the fault."""
    endpoint = facts.endpoint(device)
    hops = [lower for _, lower in real_links(endpoint.chain)] if endpoint else []
    if device.links:
        return [(hop, *figure) for hop, figure in zip(hops, device.links)]
    seen = [facts.functions[hop] for hop in hops if hop in facts.functions and not facts.guest]
    return [(hop.address, hop.speed or 0, hop.width or 0) for hop in seen]


def _invented(facts: Facts, device: Device) -> Iterator[str]:
    """The links above the device whose figures say nothing about what they carry."""
    endpoint, functions = facts.endpoint(device), facts.functions
    for above, hop in real_links(endpoint.chain) if endpoint else ():
        if hop in functions and not capability_counts(facts, functions.get(above or ""), functions[hop]):
            yield hop


def _rail(source: Source, facts: Facts, rail: Device) -> RailJson:
    port, endpoint = facts.ports[rail.key], facts.endpoint(rail)
    gid, index = None, None
    if port.link_layer == "Ethernet":
        gid, index = routable_gid(source, f"sys/class/infiniband/{port.name}/ports/{port.number}", True)
    return {
        "device": port.name,
        "port": port.number,
        "gid_index": index,
        "gid_ipv6": bool(gid and not gid.startswith(IPV4_MAPPED)),
        "numa_node": endpoint.numa if endpoint and (endpoint.numa or 0) >= 0 else None,
        "cpus": source.text(f"{DEVICES}/{rail.address}/local_cpulist") if endpoint else None,
        "rate": port.rate,
        "card": read_card(source, port),
    }


class LocalNode:
    def __init__(self, setup: Setup) -> None:
        setup.require_root()
        self.setup, self.settings = setup, setup.settings()
        if not self.settings.profile:
            raise GateError(f"{setup.config} on the node puts it in no profile")
        self.ledger_file, self.journal = LedgerFile(setup.state_dir), Journal(setup.state_dir)
        self._judged: Profile | None = None

    def _examine(self, everything: bool = False) -> Examination:
        scope = Scope(counters=True, log_after=_WHOLE_LOG, nvml_lock=self.setup.nvml_lock, keep=True)
        if everything:
            scope = scope._replace(health=True, site_checks=self.settings.short_checks, capabilities=True)
        seen = examine(self.setup, self.settings, scope)
        self._judged = seen.profile
        return seen

    def _read(self, counters: bool) -> Facts:
        request = Request(self._judged or self._examine().profile, counters)
        return read_node(self.setup.root, request, self.settings.deadline)

    def _boot_of(self, fault: Fault, ledger: Ledger) -> str | None:
        start = f"{int(fault.since * 1e6):017d}-"
        for path in self.journal.paths():
            if os.path.basename(path).startswith(start) and (record := files.read_json(path)):
                return str(record.get("boot") or "") or None
        return "earlier" if fault.occurrence in ledger.before_boot else ledger.boot

    def _faults(self, ledger: Ledger, seen: Examination) -> Iterator[FaultJson]:
        """Those in the ledger, and the Xids that no hook has judged yet."""
        facts = seen.facts
        for fault in ledger.faults:
            boot = self._boot_of(fault, ledger) if fault.origin == EVENT else ledger.boot
            yield {"finding": fault.finding.stored(), "boot": boot, "mark": fault.occurrence}
        judged = ledger.sequence if ledger.boot == facts.boot else -1
        events = [event for event in facts.log.events if event.sequence > judged] if facts.log else []
        for finding in grade(check_xids(events, facts, seen.profile, self.settings), self.settings)[0]:
            if finding.severity in DRAINING:
                last = max(event.sequence for event in events if event.address == finding.device)
                yield {"finding": finding.stored(), "boot": facts.boot, "mark": f"{finding.key}#{last}"}

    def _drains(self) -> list[dict[str, object]]:
        paths = [path for path in self.journal.paths() if os.path.dirname(path).endswith("/drains")]
        records = filter(None, map(files.read_json, paths[-_DRAINS_SHOWN:]))
        return [{key: record.get(key) for key in _DRAIN_KEYS} for record in records]

    def look(self) -> ReadingJson:
        """The checks of all three hooks, the open faults, and what the probes must know of each device."""
        seen, ledger = self._examine(everything=True), self.ledger_file.read()
        facts, profile, source = seen.facts, seen.profile, Source(self.setup.root)
        return {
            "profile": profile.as_json(),
            "findings": [finding.as_json() for finding in seen.findings],
            "unknown": [each.as_json() for each in seen.unknown],
            "site_checks": [origin for origin in seen.found if origin != PATH],
            "long_checks": [
                (check, self.settings.level(site_check_id(check))) for check in self.settings.long_checks
            ],
            "names": facts.names(profile),
            "faults": list(self._faults(ledger, seen)),
            "account": ledger.account._asdict(),
            "damage": self.ledger_file.damage,
            "drains": self._drains(),
            "rails": {
                str(r.rail): _rail(source, facts, r) for r in profile.rdma_rails if r.key in facts.ports
            },
            "links": {
                device.adapter: _links(facts, device)
                for device in (*profile.gpus, *profile.rails, *profile.data_direct)
            },
            "invented": sorted({hop for device in profile.devices for hop in _invented(facts, device)}),
            "counters": snapshot(facts),
        }

    def counters(self) -> Snapshot:
        return snapshot(self._read(counters=True))

    def speeds(self) -> dict[str, float | None]:
        """GT/s of each PCI function's link at this moment."""
        return {address: function.speed for address, function in self._read(counters=False).functions.items()}

    def parts(self) -> list[PartJson]:
        """The host, its GPUs and its ports, with their versions and serial numbers."""
        from gate.capture.parts import describe_parts

        return describe_parts(self.setup)

    def throttling(self) -> dict[str, int | None]:
        """NVML's reasons for each GPU's clocks at this moment."""
        gpus = [
            str(gpu.address) for gpu in (self._judged or self._examine().profile).gpus if gpu.may_be_nvidia
        ]
        found = read_gpus(self.setup.root, gpus, NVML_SECONDS, self.setup.nvml_lock)
        return {} if isinstance(found, str) else {address: gpu.throttle for address, gpu in found.items()}

    def close(self, proven: Collection[str]) -> list[FaultJson]:
        """Closes all faults if these occurrences cover them. Else it changes nothing, and returns the others."""
        seen = self._examine()

        def edit(ledger: Ledger) -> list[FaultJson]:
            fresh = [fault for fault in self._faults(ledger, seen) if fault["mark"] not in proven]
            if not fresh:
                memory.note_boot(ledger, seen.facts.boot)
                memory.new_events(ledger, seen.facts)
                ledger.faults, ledger.down_since = [], {}
                memory.note_in_service(ledger)
            return fresh

        return self.ledger_file.change(edit)
