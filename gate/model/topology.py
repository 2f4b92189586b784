"""Geometry of the PCI tree: links, distances and the bridges between peers."""

from __future__ import annotations

from gate.model.facts import Function

PATH_CLASSES = ("PIX", "PXB", "PHB", "NODE", "SYS")
NEAR = PATH_CLASSES.index("PXB")  # the greatest distance at which two devices share a switch
_GPU_VENDORS = ("10de", "1002")
_GPU_CLASSES = (0x0300, 0x0302, 0x0380, 0x1200)


def is_gpu(vendor: str, class_code: int) -> bool:
    """The vendor alone would take in NVSwitches, and the class alone the BMC's display."""
    return vendor in _GPU_VENDORS and class_code >> 8 in _GPU_CLASSES


def is_address(name: str) -> bool:
    return len(name) >= 12 and name[-2] == "." and name[-5] == name[-8] == ":"


def normal_address(text: str) -> str:
    """The spelling of sysfs, from that of lspci (no domain) or nvidia-smi (capitals, eight digits) too."""
    import re  # no hook comes here

    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a PCI address such as 0000:3c:00.0")
    return f"{int(match[1] or '0', 16):04x}:{match[2]}"


def real_links(chain: tuple[str, ...]) -> list[tuple[str | None, str]]:
    """The (upper, lower) ends of each wire, from the device up. A guest may not see the topmost upper end.

    A switch is two entries of the chain, and the step between those two is inside the chip.
    """
    return [(chain[low - 1] if low else None, chain[low]) for low in range(len(chain) - 1, -1, -2)]


def place(function: Function) -> str:
    """The position below the root port, in the numbers that a renumbering of buses leaves alone."""
    return "/".join(address[-4:] for address in function.chain[1:]) or function.address[-2:]


def _shared_depth(a: Function, b: Function) -> int:
    depth = 0
    for above_a, above_b in zip(a.chain[:-1], b.chain[:-1]):
        if above_a != above_b:
            break
        depth += 1
    return depth


def path_class(a: Function, b: Function) -> str:
    """The distance as nvidia-smi topo -m names it."""
    depth = _shared_depth(a, b)
    if a.address[:-2] == b.address[:-2]:
        return "PIX"
    if depth >= 2:
        return "PIX" if max(len(a.chain), len(b.chain)) <= depth + 2 else "PXB"
    if a.host == b.host:
        return "PHB"
    return "NODE" if a.numa == b.numa else "SYS"


def distance(a: Function, b: Function) -> int:
    return PATH_CLASSES.index(path_class(a, b))


def bridges_towards(a: Function, b: Function) -> tuple[str, ...]:
    """The bridges from a up to the switch that it shares with b; none if they meet only at the CPU."""
    depth = _shared_depth(a, b)
    return a.chain[depth:-1] if depth >= 2 else ()
