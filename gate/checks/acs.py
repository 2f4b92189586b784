"""ACS redirection on the bridges between peers that share a switch."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.catalogue import REDIRECT_ON
from gate.model.facts import ACS_REDIRECT, NO_ACS, Facts
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.topology import bridges_towards


def peer_bridges(facts: Facts, profile: Profile) -> dict[str, Device]:
    """Each bridge that a GPU's traffic with a rail or another GPU crosses, and a device below it."""
    peers = [(device, at) for device in (*profile.gpus, *profile.rails) if (at := facts.endpoint(device))]
    bridges: dict[str, Device] = {}
    for device, endpoint in peers:
        for other, elsewhere in peers:
            if "gpu" in (device.role, other.role) and endpoint.chain[0] == elsewhere.chain[0]:
                for bridge in bridges_towards(endpoint, elsewhere):
                    bridges.setdefault(bridge, device)
    return bridges


def _required(facts: Facts, profile: Profile) -> Iterator[Finding]:
    """Data Direct's peer is a DMA function, not the rail, so look at the port that the GPU hangs on."""
    for gpu in profile.gpus:
        endpoint = facts.endpoint(gpu)
        bridge = facts.functions.get(endpoint.chain[-2]) if endpoint and len(endpoint.chain) > 2 else None
        if bridge and bridge.acs not in (None, NO_ACS) and not (bridge.acs or 0) & ACS_REDIRECT:
            name, word = facts.name(gpu, profile), f"0x{bridge.acs:04x}"
            yield gpu.finding("pcie.acs", name, word, REDIRECT_ON, hop=bridge.address, severity="warn")


def check_acs(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    if profile.acs == "on":
        yield from _required(facts, profile)
    if profile.acs != "off":
        return
    for address, device in peer_bridges(facts, profile).items():
        word = facts.functions[address].acs if address in facts.functions else None
        if word is None:
            yield device.unknown("pcie.acs", f"the ACS word of {address} could not be read (it takes root)")
        elif word != NO_ACS and word & ACS_REDIRECT:
            name = facts.name(device, profile)
            yield device.finding(
                "pcie.acs", name, f"0x{word:04x}", f"0x{word & ~ACS_REDIRECT:04x}", hop=address
            )
