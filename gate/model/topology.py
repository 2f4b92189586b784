"""Geometry of the PCI tree: links, distances and the bridges between peers."""

from __future__ import annotations

from gate.typed import TYPE_CHECKING

if TYPE_CHECKING:
    from gate.model.facts import Function

PATH_CLASSES = ("PIX", "PXB", "PHB", "NODE", "SYS")
NEAR = PATH_CLASSES.index("PXB")  # the greatest distance at which two devices share a switch
NVIDIA, AMD, INTEL, MELLANOX = "10de", "1002", "8086", "15b3"
DATA_DIRECT = "15b3:2100"
FAST_GBPS = 100  # from here up, an adapter is worth a remark if it is no rail
_VGA, _3D, _OTHER_DISPLAY, _ACCELERATOR = _GPU_CLASSES = (0x0300, 0x0302, 0x0380, 0x1200)
_NETWORK, _INFINIBAND = 0x02, (0x0207, 0x0C06)
# The makers of BMCs' displays and of hypervisors' emulated ones, and Pensando, whose adapters have
# functions of the accelerator class.
_NO_GPU_VENDORS = frozenset(
    ["1a03", "102b", "18ca", "126f", "1013", "1234", "1414", "15ad", "1af4", "1b36", "80ee", "1dd8"]
)
_FIRST_AMD_COMPUTE_ID = "6600"
_FEWEST_GPU_LANES = 4


def is_gpu(vendor: str, class_code: int) -> bool:
    """Whether the ids allow it. The vendor alone would take in NVSwitches, and the class alone a BMC."""
    return class_code >> 8 in _GPU_CLASSES and len(vendor) == 4 and vendor not in _NO_GPU_VENDORS


def computes(function: Function) -> bool:
    """Tells a GPU or accelerator from a console's display, which has one lane or no PCIe link at all."""
    (vendor, _, model), kind = (function.id or "").partition(":"), (function.class_code or 0) >> 8
    if not is_gpu(vendor, function.class_code or 0):
        return False
    wide = (function.max_width or 0) >= _FEWEST_GPU_LANES
    if vendor == NVIDIA:
        return True
    if vendor == AMD:  # an old kernel shows no link of any device
        return wide or kind != _VGA or model >= _FIRST_AMD_COMPUTE_ID
    if function.virtual:
        return False
    if vendor == INTEL and len(function.chain) > 3:  # below its own switch, where it claims one lane
        return True
    unread = function.dead or function.asleep or not function.max_width
    return wide or (len(function.chain) > 1 and (kind in (_3D, _ACCELERATOR) or (unread and kind != _VGA)))


def is_adapter(function: Function) -> bool:
    return (function.class_code or 0) >> 16 == _NETWORK or (function.class_code or 0) >> 8 in _INFINIBAND


def is_made_for_rdma(function: Function) -> bool:
    """Such an adapter lacks an RDMA device only for want of a driver."""
    mellanox = (function.id or "").startswith(MELLANOX)
    return is_adapter(function) and (mellanox or (function.class_code or 0) >> 8 in _INFINIBAND)


def has_fast_link(function: Function) -> bool:
    return (function.max_speed or 0) * (function.max_width or 0) >= FAST_GBPS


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


def shared_depth(a: Function, b: Function) -> int:
    """How many bridges lie above both. From 2 on, they share a switch."""
    depth = 0
    for above_a, above_b in zip(a.chain[:-1], b.chain[:-1]):
        if above_a != above_b:
            break
        depth += 1
    return depth


def path_class(a: Function, b: Function) -> str:
    """The distance as nvidia-smi topo -m names it."""
    depth = shared_depth(a, b)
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
    depth = shared_depth(a, b)
    return a.chain[depth:-1] if depth >= 2 else ()
