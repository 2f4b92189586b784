"""PCI functions and the bridges above them, from sysfs."""

from __future__ import annotations

from gate.model.facts import Function
from gate.model.topology import DATA_DIRECT, is_address, is_gpu
from gate.node.config_space import acs_control, fell_off_bus
from gate.node.source import Source
from gate.typed import Any

DEVICES = "sys/bus/pci/devices"
_SPEEDS = (2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0)
_WIDTHS = (0, 1, 2, 4, 8, 12, 16, 32)
_ALL_ONES_WIDTH = 63
_HEX = "0123456789abcdef"
_NUMA_NODES = range(-1, 1024)
_NETWORK_CLASS, _OLD_INFINIBAND_CLASS = 0x02, 0x0C06
NVIDIA_GPUS = "proc/driver/nvidia/gpus"
_AT_WORK_PERCENT = 25
_DISPLAY_AND_ACCELERATOR_CLASSES = (0x03, 0x12)
AER_TOTALS = {
    "aer_correctable": "aer_dev_correctable",
    "aer_nonfatal": "aer_dev_nonfatal",
    "aer_fatal": "aer_dev_fatal",
}


def position(target: str) -> tuple[str, tuple[str, ...]]:
    """The host bridge and the chain of addresses in a sysfs path. VMD nests a host bridge in a device."""
    host, chain = "", []
    for part in target.split("/"):
        if is_address(part):
            chain.append(part)
        elif part.startswith("pci") and part[-3] == ":":
            host, chain = part, []
    return host, tuple(chain)


def locate(source: Source, address: str) -> Function | None:
    host, chain = position(source.link(f"{DEVICES}/{address}") or "")
    return Function(address, host, chain) if chain[-1:] == (address,) else None


def read_id(source: Source, address: str) -> str | None:
    folder = f"{DEVICES}/{address}"
    vendor, device = source.text(f"{folder}/vendor") or "", source.text(f"{folder}/device") or ""
    well_formed = len(vendor) == len(device) == 6 and vendor[:2] == device[:2] == "0x"
    return f"{vendor[2:]}:{device[2:]}" if well_formed and not (vendor[2:] + device[2:]).strip(_HEX) else None


def _speed(source: Source, path: str) -> float | None:
    number, unit, _ = (source.text(path) or "").partition(" GT/s")
    try:
        return float(number) if unit and float(number) in _SPEEDS else None
    except ValueError:
        return None


def _status(source: Source, folder: str) -> dict[str, Any]:
    width = source.number(f"{folder}/current_link_width")
    speed = _speed(source, f"{folder}/current_link_speed")
    return {
        "speed": speed,
        "width": width if width in _WIDTHS else None,
        "dead": width == _ALL_ONES_WIDTH and not speed,
    }


def _capability(source: Source, folder: str) -> dict[str, Any]:
    width = source.number(f"{folder}/max_link_width")
    return {
        "max_speed": _speed(source, f"{folder}/max_link_speed"),
        "max_width": width if width and width in _WIDTHS else None,
    }


def identify(source: Source, function: Function) -> Function:
    """Adds what the kernel has cached; none of it touches the device."""
    folder = f"{DEVICES}/{function.address}"
    numa = source.number(f"{folder}/numa_node")
    return function._replace(
        id=read_id(source, function.address),
        class_code=source.number(f"{folder}/class", 16),
        numa=numa if numa is not None and numa in _NUMA_NODES else None,
        asleep=source.text(f"{folder}/power/runtime_status") == "suspended",
    )


def probe(source: Source, function: Function, links: bool, capabilities: bool) -> Function:
    """Adds what the endpoint itself answers."""
    folder = f"{DEVICES}/{function.address}"
    header = source.data(f"{folder}/config", 12) or b""
    if fell_off_bus(header):
        return function._replace(dead=True)
    if not links:
        return function
    fields = _status(source, folder)
    if (capabilities or not fields["width"]) and (physical := source.link(f"{folder}/physfn")):
        folder += "/physfn"
        fields = {**_status(source, folder), "virtual": True, "physical": physical.rpartition("/")[2]}
    # A header that answers outweighs one odd link file.
    fields["dead"] &= len(header) < 12
    return function._replace(**fields, **(_capability(source, folder) if capabilities else {}))


def read_driver(source: Source, address: str) -> str | None:
    """The name of the function's driver, or "" if none is bound."""
    path = f"{DEVICES}/{address}/driver"
    target = source.link(path)
    return target.rpartition("/")[2] if target else "" if source.absent(path) else None


def settle_drivers(source: Source, drivers: dict[str, str | None], wanted: set[str]) -> dict[str, str | None]:
    """A second opinion on the functions that show no driver. wanted names the drivers that they may be waiting for."""
    unbound = [address for address, driver in drivers.items() if driver == ""]
    if not any(drivers.values()):  # a copy of sysfs may lack all such links
        listed = source.names(NVIDIA_GPUS) or []
        drivers = {**drivers, **{address: "nvidia" for address in unbound if address in listed}}
    for module in sorted(filter(None, {*wanted, *drivers.values()})) if "" in drivers.values() else ():
        if source.text(f"sys/module/{module}/initstate") in ("coming", "going"):
            return {address: driver or None for address, driver in drivers.items()}
    return drivers


def is_at_work(source: Source, address: str) -> bool | None:
    """None unless the GPU's driver is amdgpu or derives from it."""
    percent = source.number(f"{DEVICES}/{address}/gpu_busy_percent")
    if percent is None:
        return None
    # An admin can pin the GPU to a low power level, and the link goes with it.
    level = f"{DEVICES}/{address}/power_dpm_force_performance_level"
    return _AT_WORK_PERCENT <= percent <= 100 and not (source.text(level) or "").startswith(
        ("low", "profile_min")
    )


def read_bridge(source: Source, below: Function, depth: int, capabilities: bool) -> Function:
    address = below.chain[depth]
    folder = f"{DEVICES}/{address}"
    fields: dict[str, Any] = {}
    if (len(below.chain) - depth) % 2:  # the lower end of a real link
        fields.update(_status(source, folder), dead=False)
    if capabilities:
        fields.update(_capability(source, folder), id=read_id(source, address))
    if depth >= 2:  # only below a switch can a bridge lie between two peers
        fields["acs"] = acs_control(source.locate(f"{folder}/config"))
    return Function(address, below.host, below.chain[: depth + 1], **fields)


def read_aer(source: Source, address: str) -> dict[str, int | None]:
    """Nothing for a function without AER."""
    totals: dict[str, int | None] = {}
    for name, file in AER_TOTALS.items():
        path = f"{DEVICES}/{address}/{file}"
        total = (source.text(path) or "").partition("TOTAL_ERR_")[2].split()
        if len(total) > 1 and total[1].isdecimal():
            totals[name] = int(total[1])
        elif not source.absent(path):
            totals[name] = None
    return totals


def discover(source: Source) -> tuple[list[str], list[str]]:
    """The addresses of what may be GPUs, and of the network and Data Direct functions."""
    gpus, others = [], []
    for address in source.names(DEVICES) or []:
        class_code = source.number(f"{DEVICES}/{address}/class", 16) or 0
        if class_code >> 16 == _NETWORK_CLASS or class_code >> 8 == _OLD_INFINIBAND_CLASS:
            others.append(address)
        elif class_code >> 16 in _DISPLAY_AND_ACCELERATOR_CLASSES:
            if is_gpu((read_id(source, address) or "")[:4], class_code):
                gpus.append(address)
        elif class_code >> 8 == 0x0801 and read_id(source, address) == DATA_DIRECT:
            others.append(address)
    return gpus, others
