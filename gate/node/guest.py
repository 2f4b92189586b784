"""Whether the machine is virtual. Its bridges then make claims that are not true."""

from __future__ import annotations

from gate.node.source import Source

DMI = "sys/class/dmi/id"
_VENDORS = (
    "QEMU",
    "VMware, Inc.",
    "Xen",
    "OpenStack Foundation",
    "Cloud Hypervisor",
    "KubeVirt",
    "Parallels",
)
_PRODUCTS = ("Virtual Machine", "KVM", "OpenStack", "Google Compute Engine", "Apple Virtualization", "AHV")
# Some of these give their bare metal the same name, so they count only where no CPU flag can tell.
_CLOUDS = ("Alibaba Cloud", "Tencent Cloud", "Huawei Cloud", "DigitalOcean", "Hetzner", "Scaleway")
_EC2 = "Amazon EC2"
# SMBIOS 2.4 and later: the second extension byte of the BIOS's characteristics.
_BIOS_TABLE, _EXTENSION_BYTE, _VIRTUAL_MACHINE = "sys/firmware/dmi/entries/0-0/raw", 0x13, 0x10


def _firmware_says_so(source: Source) -> bool:
    table = source.data(_BIOS_TABLE, _EXTENSION_BYTE + 1) or b""
    if len(table) > _EXTENSION_BYTE < table[1] and table[_EXTENSION_BYTE] & _VIRTUAL_MACHINE:
        return True
    board = source.text("sys/firmware/devicetree/base/compatible") or ""
    return "dummy-virt" in board or "qemu" in board or source.text("sys/hypervisor/type") == "xen"


def is_guest(source: Source) -> bool:
    """Only x86 has a CPU flag for a hypervisor, and a hypervisor can hide it."""
    processor = (source.text("proc/cpuinfo") or "").split()
    if "hypervisor" in processor:
        return True
    vendor, product = source.text(f"{DMI}/sys_vendor") or "", source.text(f"{DMI}/product_name") or ""
    if vendor == _EC2:  # the product is the instance type, such as g5g.xlarge or c8g.metal-24xl
        return "metal" not in product
    if vendor.startswith(_VENDORS) or product.startswith(_PRODUCTS):
        return True
    return "flags" not in processor and (vendor.startswith(_CLOUDS) or _firmware_says_so(source))
