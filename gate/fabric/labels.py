"""Switches and ports as a technician finds them in the rack."""

from __future__ import annotations

import re
from collections import Counter

from gate.fabric.finding import Place
from gate.fabric.map import FabricMap, Port, Switch

# A managed switch calls itself MF0;HOST:MODEL/U1, and a director's chip MF0;HOST:MODEL/L01/U1.
_MANAGED = re.compile(r"MF\d+;(?P<host>[^:]+):(?P<model>[^/]*)(?:/(?P<blade>[LS]\d+))?/U(?P<chip>\d+)")
_WITH_PLANES = re.compile(r"Q34\d\d")
_FACTORY = "Mellanox Technologies"


def chassis(switch: Switch) -> str:
    """The name of the box that holds the chip."""
    managed = _MANAGED.fullmatch(switch.description)
    return managed["host"] if managed else switch.description


def blade(switch: Switch) -> tuple[str, int] | None:
    """The blade and the chip on it, such as ("L16", 2), if this is part of a director."""
    managed = _MANAGED.fullmatch(switch.description)
    return (managed["blade"], int(managed["chip"])) if managed and managed["blade"] else None


def plane(switch: Switch) -> int | None:
    """Which plane this is, if it is a chip of a Quantum-X800."""
    managed = _MANAGED.fullmatch(switch.description)
    return int(managed["chip"]) if managed and _WITH_PLANES.search(managed["model"]) else None


def port_label(switch: Switch, port: Port) -> str:
    """The port as the switch's front and its own commands name it. The number, for a model that is not known."""
    if isinstance(port, str):
        return port
    cage, half = (port + 1) // 2, 2 - port % 2
    if plane(switch):
        return f"sw{cage}p{half}"
    if blade(switch):
        return str(port)
    # The count of ports tells the model of an unmanaged switch too. The last port is the aggregation node's.
    if switch.ports in (64, 65, 80, 81):  # Quantum-2, or Quantum with its ports split
        return f"1/{cage}/{half}"
    if switch.ports in (128, 129):  # Quantum-2 with its ports split
        return f"1/{(cage + 1) // 2}/{2 - cage % 2}/{half}"
    return str(port)


class Labels:
    """Names the places of one map. A switch whose name is not its own also gets its id."""

    def __init__(self, fabric: FabricMap) -> None:
        self._switches = fabric.switches
        self._uses = Counter(switch.description for switch in fabric.switches.values())

    def name(self, id: str) -> str:
        switch = self._switches[id]
        part = blade(switch)
        name = f"{chassis(switch)}/{part[0]}/U{part[1]}" if part else chassis(switch)
        if name and self._uses[switch.description] == 1 and _FACTORY not in name:
            return name
        return f"{name} [{id}]".lstrip()

    def place(self, id: str, port: Port | None = None) -> Place:
        switch = self._switches[id]
        label = None if port is None else port_label(switch, port)
        return Place(id, switch.description, self.name(id), port, label)
