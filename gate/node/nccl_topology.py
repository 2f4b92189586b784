"""The PCI layout that a cloud publishes for NCCL, because its guests see a flat tree."""

from __future__ import annotations

import os
from xml.etree import ElementTree

from gate.model.errors import GateError
from gate.model.facts import Function
from gate.model.nccl import SITE_FILE, Setting
from gate.model.topology import normal_address
from gate.node.nccl_settings import own_file, read_settings
from gate.node.source import Source

DEFAULT_FILE = "var/run/nvidia-topologyd/virtualTopology.xml"
SIZE_LIMIT = 1 << 20
_DEPTH_LIMIT = 16


def find_topology_file(root: str) -> str | None:
    """Where NCCL would look: the file that its settings name, else its default."""
    source = Source(root)
    named = read_settings(source)[0].get("NCCL_TOPO_FILE", Setting("", ""))
    path = named.value.strip()
    # What the root's own file names is never a file outside that root.
    found = source.root + path.lstrip("/") if named.file == SITE_FILE else own_file(source, path)
    return next((each for each in (found, source.root + DEFAULT_FILE) if each and os.path.isfile(each)), None)


def _walk(
    elements: list[ElementTree.Element], above: tuple[str, ...], numa: int, found: dict[str, Function]
) -> None:
    for child in elements:
        address = normal_address(child.get("busid", ""))
        chain = (*(above or (f"root of {address}",)), address)
        if child.find("pci") is None:
            found[address] = Function(address, chain[0], chain, numa=numa)
        elif len(chain) < _DEPTH_LIMIT:
            # The file leaves out the port of the switch that each child hangs on.
            for index, grandchild in enumerate(child.findall("pci")):
                _walk([grandchild], (*chain, f"port {index} of {address}"), numa, found)


def read_topology_file(path: str) -> dict[str, Function]:
    """The endpoints by PCI address, each with the chain that the file implies."""
    found: dict[str, Function] = {}
    try:
        if os.path.getsize(path) > SIZE_LIMIT:
            raise GateError(f"{path}: larger than {SIZE_LIMIT} bytes, which no topology file is")
        for cpu in ElementTree.parse(path).getroot().iter("cpu"):
            _walk(cpu.findall("pci"), (), int(cpu.get("numaid", "-1")), found)
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise GateError(f"{path}: not a readable NCCL topology file: {error}") from None
    if not found:
        raise GateError(f"{path}: no <pci> device under a <cpu>, so this is no NCCL topology file")
    return found
