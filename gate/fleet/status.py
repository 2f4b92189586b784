"""What a node says about itself: the document of gate check, its open faults and its PCIe paths."""

from __future__ import annotations

from gate.checks.devices import ABSENT
from gate.checks.pcie import expected_link
from gate.config.setup import Setup
from gate.examine import Examination, Scope, examine
from gate.fleet.own_ports import own_ports
from gate.fleet.running import running_jobs
from gate.inspection import grade
from gate.model.facts import Function
from gate.model.finding import Finding, Unknown, verdict
from gate.model.profile import Device
from gate.model.record import Mode
from gate.model.settings import Settings
from gate.model.topology import real_links
from gate.site_checks import SiteChecks
from gate.store.fleet.nodes import Checked, Hop, NodeStatus, PciePath
from gate.store.ledger import LedgerFile


class CheckDocument(Checked):
    node: str
    profile: str | None
    mode: Mode
    checked: dict[str, int]


def _document(setup: Setup, settings: Settings, inspection: Examination) -> CheckDocument:
    profile = inspection.profile
    return {
        "node": setup.node,
        "verdict": verdict(inspection.findings, inspection.unknown),
        "profile": settings.profile.name if settings.profile else None,
        "mode": "enforce" if settings.enforcing else "observe",
        "checked": {
            "gpus": len(profile.gpus),
            "rails": len(profile.rails),
            "ports": sum(bool(device.port) for device in profile.devices),
        },
        "findings": [finding.as_json() for finding in inspection.findings],
        "unknown": [each.as_json() for each in inspection.unknown],
    }


def _site_checks_gave(setup: Setup, settings: Settings) -> tuple[list[Finding], list[Unknown]]:
    """What they last gave in a hook or a sweep, so that one that hangs does not leave a pass."""
    return grade(SiteChecks(setup, settings).last_results() if settings.site_checks else (), settings)


def check_with(setup: Setup, settings: Settings, full: bool = False) -> CheckDocument:
    """The document of gate check."""
    setup.require_root()
    seen = examine(setup, settings, Scope(full, settings.short_checks if full else ()))
    if not full:
        seen.unknown.extend(_site_checks_gave(setup, settings)[1])
    return _document(setup, settings, seen)


def _hop(inspection: Examination, device: Device, endpoint: Function, address: str) -> Hop:
    """The link figures are those of the wire above the function, and null where there is none."""
    facts, depth = inspection.facts, endpoint.chain.index(address)
    lower_ends = [lower for _, lower in real_links(endpoint.chain)]
    function = facts.functions.get(address)
    wired = function if address in lower_ends else None
    expected = expected_link(facts, device, endpoint, lower_ends.index(address)) if wired else None
    if address == endpoint.address:
        kind = "endpoint"
    else:
        kind = "switch" if address in lower_ends else "switch port" if depth else "root port"
    return {
        "address": address,
        "kind": kind,
        "speed": wired.speed if wired else None,
        "width": wired.width if wired else None,
        "expected_speed": expected[0] or None if expected else None,
        "expected_width": expected[1] or None if expected else None,
        "acs": function.acs if function else None,
        "faults": sorted({f.check for f in inspection.findings if f.hop == address and f.severity != "info"}),
    }


def pcie_paths(inspection: Examination, settings: Settings) -> list[PciePath]:
    """Each GPU's and gating port's hops, from the root port down. A missing device has none."""
    facts, profile = inspection.facts, inspection.profile
    # The profile as judged has dropped those that are nowhere.
    lost = {finding.device: finding.name for finding in inspection.findings if finding.observed == ABSENT}
    judged = {device.address for device in profile.devices}
    gone = [
        device._replace(name=lost[device.address])
        for device in (settings.profile or profile).devices
        if device.address in lost and device.address not in judged
    ]

    def path(device: Device) -> PciePath:
        endpoint = None if device in gone else facts.functions.get(device.address or "")
        return {
            "role": device.role,
            "name": facts.name(device, profile),
            "device": device.address,
            "port": device.port,
            "rail": device.rail,
            "numa": endpoint.numa if endpoint else None,
            "hops": [_hop(inspection, device, endpoint, at) for at in endpoint.chain] if endpoint else [],
        }

    return [path(device) for device in (*profile.devices, *gone) if device.gates]


def _versions(inspection: Examination) -> list[tuple[str, str]]:
    facts = inspection.facts
    ports = ((device, facts.ports.get(device.key)) for device in inspection.profile.devices if device.port)
    firmware = {
        (f"the {device.id or 'RDMA'} adapters' firmware", port.firmware)
        for device, port in ports
        if port and port.firmware
    }
    software = [
        (f"the {name}" + (" driver" if name != "kernel" else ""), each)
        for name, each in facts.versions.items()
    ]
    return software + sorted(firmware)


def node_status(setup: Setup, settings: Settings) -> NodeStatus:
    setup.require_root()
    inspection, ledger = examine(setup, settings, Scope(versions=True)), LedgerFile(setup.state_dir).read()
    stuck = inspection.facts.hung or inspection.facts.late
    site_findings, unknown = _site_checks_gave(setup, settings)
    inspection.unknown.extend(unknown)
    return {
        "check": _document(setup, settings, inspection),
        # Apart from the rest: a sweep passes over a node that still fails, and only the sweep may read these again.
        "site_findings": [finding.as_json() for finding in site_findings],
        "faults": ledger.as_json()["faults"],
        "account": ledger.account._asdict(),
        "boot": inspection.facts.boot,
        "uptime": inspection.facts.uptime,
        "paths": pcie_paths(inspection, settings),
        "ports": [port._asdict() for port in own_ports(setup, inspection)],
        "versions": _versions(inspection),
        # A second reading would wait for a device that hangs, and so lose the first.
        "running": [] if stuck else running_jobs(setup, settings, inspection.facts.boot),
    }
