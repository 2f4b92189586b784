"""Speed and width of every real link from a device up to the root."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.devices import answering
from gate.model.facts import Facts, Function
from gate.model.finding import Finding, Unknown
from gate.model.profile import ANY_LINK, Device, Profile
from gate.model.topology import AMD, MELLANOX, NVIDIA, is_gpu, real_links

_ADAPTER_SWITCHES = ("15b3:1979", "15b3:197b", "15b3:197c")
_BROADCOM_SWITCHES = ("1000:c010", "1000:c030")
_AMD_CPUS = "1022"
# GH200, GB200 and GB300.
_C2C_GPUS = ("10de:2342", "10de:2348", "10de:2941", "10de:31c2")


def uses_c2c(facts: Facts, gpu: Function) -> bool:
    """A GPU on a Grace CPU moves its data over C2C, and its own PCIe link says nothing."""
    root = facts.functions.get(gpu.chain[0])
    on_grace = root is not None and root is not gpu and (root.id or "").startswith(NVIDIA)
    return gpu.id in _C2C_GPUS or (on_grace and (gpu.id or "").startswith(NVIDIA))


def own_links(gpu: Function, facts: Facts | None = None) -> int:
    """How many links an idle GPU may slow down. Behind a switch of its own, as AMD's are, the wire is second."""
    vendor = (gpu.id or NVIDIA)[:4]
    above = facts.functions.get(gpu.chain[-3]) if facts and len(gpu.chain) > 3 else None
    if vendor == NVIDIA or not (above and above.id):
        return 2 if vendor == AMD else 1
    return 2 if above.id.startswith((AMD, _AMD_CPUS) if vendor == AMD else vendor) else 1


def idles_narrow(gpu: Function) -> bool:
    """Whether its own link may lose lanes now: amdgpu has a width for each power level."""
    return gpu.busy is False or (gpu.busy is None and (gpu.id or "").startswith(AMD))


def capability_counts(facts: Facts, upper: Function | None, lower: Function) -> bool:
    """False where the ends' capabilities may be invented: in a guest, or between two parts of one chip."""
    if facts.guest or upper is None or upper.id is None or lower.id is None:
        return False
    if upper.id in _ADAPTER_SWITCHES and lower.id.startswith(MELLANOX):
        return False
    if upper.id.startswith(AMD) and lower.id.startswith(AMD):
        return False
    if is_gpu(lower.id[:4], lower.class_code or 0) and len(lower.chain) > 3 and own_links(lower, facts) == 2:
        return False
    return not (upper.id in _BROADCOM_SWITCHES and lower.id in _BROADCOM_SWITCHES)


def capability(upper: Function | None, lower: Function) -> tuple[float, int] | None:
    """The best that the two ends can agree on. The speed is 0 where the kernel is older than the link."""
    if upper and upper.max_width and lower.max_width:
        return min(upper.max_speed or 0, lower.max_speed or 0), min(upper.max_width, lower.max_width)
    return None


def expected_link(facts: Facts, device: Device, endpoint: Function, index: int) -> tuple[float, int] | None:
    hops = real_links(endpoint.chain)
    if device.links:
        return device.links[index] if len(device.links) == len(hops) else None
    above, lower = hops[index][0], facts.functions[hops[index][1]]
    upper = facts.functions.get(above or "")
    if not lower.id or (above and not (upper and upper.id)):
        return None
    if uses_c2c(facts, endpoint) or not capability_counts(facts, upper, lower):
        return ANY_LINK
    return capability(upper, lower)


def _judge(
    device: Device, name: str | None, lower: Function, expected: tuple[float, int], idling: tuple[bool, bool]
) -> Iterator[Finding | Unknown]:
    """idling says whether the speed, and whether the width, may be low only because a GPU is idle."""
    speed, width = expected
    if width and not lower.width:
        yield device.unknown("pcie.width", f"the link width of {lower.address} could not be read")
    elif lower.width and lower.width < width:
        finding = device.finding("pcie.width", name, f"x{lower.width}", f"x{width}", hop=lower.address)
        yield finding._replace(severity="info") if idling[1] else finding
    if speed and not (lower.speed and lower.width != 0):
        yield device.unknown("pcie.speed", f"the link speed of {lower.address} could not be read")
    elif lower.speed and lower.speed < speed:
        finding = device.finding(
            "pcie.speed", name, f"{lower.speed:g}GT/s", f"{speed:g}GT/s", hop=lower.address
        )
        yield finding._replace(severity="info") if idling[0] else finding


def check_pcie_links(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    for device in answering(facts, profile.devices):
        endpoint = facts.endpoint(device)
        if not endpoint or not device.gates:
            continue
        if endpoint.asleep:
            yield device.unknown("pcie.width", "it is suspended, and reading its link would wake it")
            continue
        for index, (_, address) in enumerate(real_links(endpoint.chain)):
            expected = expected_link(facts, device, endpoint, index) if address in facts.functions else None
            if expected is None:
                why = f"what the link above {address} should run at could not be told"
                yield from (device.unknown(check, why) for check in ("pcie.width", "pcie.speed"))
                continue
            if expected[1] and not expected[0] and not device.links:
                yield device.unknown("pcie.speed", f"the top speed of {address} could not be read")
            own = device.role == "gpu" and not profile.gpus_hold_speed and index < own_links(endpoint, facts)
            idling = own and not endpoint.busy, own and idles_narrow(endpoint)
            yield from _judge(device, facts.name(device, profile), facts.functions[address], expected, idling)
