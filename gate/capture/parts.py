"""A machine's parts as a vendor asks for them: serial numbers, versions and settings."""

from __future__ import annotations

from gate import __version__
from gate.capture import extras
from gate.capture.inventory import UNSET, Part, take_inventory
from gate.capture.record import take_capture
from gate.config.setup import Setup
from gate.model.acceptance import HOST, PartJson

_VERSIONS = {*extras.FIRMWARE, *extras.VERSIONS, "microcode", "nvidia", "firmware", "board id", "VBIOS"}
_SETTINGS = ("driver", "kernel", "parameters", "limits", "rates")


def _describe(part: Part) -> PartJson:
    known = [
        each for each in part.properties if each.value not in (None, UNSET) and each.what != "command line"
    ]
    versions = {e.what: str(e.value) for e in known if e.what in _VERSIONS and e.area != "parameters"}
    port = f":{part.port}" if part.port and part.port > 1 else ""
    return PartJson(
        name=f"{part.name or HOST}{port}",
        address=part.address,
        model=part.identity["model"],
        serial=part.identity["serial"],
        slot=part.identity["slot"],
        versions=versions if part.name else {**versions, "slurm-gate": __version__},
        settings={e.what: str(e.value) for e in known if e.area in _SETTINGS and e.what not in versions},
    )


def describe_parts(setup: Setup) -> list[PartJson]:
    """The host comes first. It reads a capture, which can walk away from a device that hangs."""
    return list(map(_describe, take_inventory(take_capture(setup), setup).parts.values()))
