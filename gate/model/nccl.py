"""NCCL's settings, and what NCCL 2.30 makes of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from ipaddress import IPv6Address, ip_network

from gate.model.facts import Port
from gate.typed import NamedTuple

SITE_FILE = "/etc/nccl.conf"
CONF_LIMIT = 1 << 16
_LONGEST_VALUE = 1023  # of a file's line
_MOST_ADAPTERS = 32
_ASSIGNMENT = re.compile(r"[\ufeff\s]*(?:export\s+)?(NCCL_\w+)\s*=(.*)")
_INTEGER = re.compile(r"\s*([+-]?)(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[0-9]{1,19})")


class Setting(NamedTuple):
    name: str
    value: str
    file: str | None = None  # None: the environment
    hides_file: bool = False  # whether a file's value would apply without this one

    def __str__(self) -> str:
        value = self.value if re.fullmatch(r"[^\s'\"]+", self.value) else repr(self.value)
        return f"{self.name}={value}" + (f" in {self.file}" if self.file else "")

    @property
    def number(self) -> int | None:
        """As C reads it: what follows the digits is ignored, and a word such as "true" is 0."""
        if not (match := _INTEGER.match(self.value)):
            return 0 if self.value else None
        sign, digits = match.groups()
        return int(sign + digits, 16 if "x" in digits.lower() else 8 if digits[0] == "0" else 10)

    @property
    def meant(self) -> str:
        """Without the blanks, quotes and comment that a shell would drop, and that NCCL keeps."""
        return self.value.partition(" #")[0].strip().strip("'\"")

    def undo(self, default: str | None = None) -> str:
        """The line for a job script that takes the setting back."""
        if not self.file and not self.hides_file:
            return f"unset {self.name}"
        return f"export {self.name}={default or ''}"


def parse_conf(text: str, file: str) -> tuple[list[Setting], list[Setting]]:
    """A file's settings in their order, and those that NCCL misses because it trims nothing off a name."""
    taken, missed = list[Setting](), list[Setting]()
    for line in text.split("\n"):
        if match := _ASSIGNMENT.match(line.removesuffix("\r")):
            setting = Setting(match[1], match[2][:_LONGEST_VALUE], file)
            if line.startswith(f"{setting.name}="):
                taken.append(setting)
            else:
                missed.append(setting._replace(value=setting.meant))
    return taken, missed


def in_force(settings: list[Setting]) -> dict[str, Setting]:
    """By name. The first of a name wins, also within one file."""
    first: dict[str, Setting] = {}
    for each in settings:
        first[each.name] = first[each.name]._replace(hides_file=True) if each.name in first else each
    return first


class HcaEntry(NamedTuple):
    name: str
    port: int | None
    exact: bool

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}:{self.port}"

    def matches(self, port: Port) -> bool:
        named = port.name == self.name if self.exact else port.name.startswith(self.name)
        return named and self.port in (None, -1, port.number)


class HcaList(NamedTuple):
    """NCCL_IB_HCA, which is [^][=]name[:port[:rail[:plane]]],..."""

    excludes: bool
    entries: list[HcaEntry]

    @staticmethod
    def parse(value: str) -> HcaList:
        rest = value.removeprefix("^")
        entries = []
        for entry in rest.removeprefix("=").split(","):
            name, port, *_ = *entry.split(":"), ""
            digits = re.match(r"\s*[+-]?[0-9]{1,9}", port)
            number = int(digits[0]) if digits else 0 if port else None
            entries += [HcaEntry(name, number, rest.startswith("="))] if name else []
        return HcaList(rest != value, entries[:_MOST_ADAPTERS])

    def allows(self, port: Port) -> bool:
        return (not self.entries or any(entry.matches(port) for entry in self.entries)) != self.excludes


def hca_setting(ports: list[Port]) -> str:
    """The assignment that selects just these ports."""
    return "NCCL_IB_HCA==" + ",".join(dict.fromkeys(f"{port.name}:{port.number}" for port in ports))


def gid_setting(ports: list[Port]) -> str | None:
    """The assignment that suits all RoCE ports among these, if one does."""
    indexes = {port.gid_index for port in ports if port.active and port.link_layer == "Ethernet"}
    return f"NCCL_IB_GID_INDEX={indexes.pop()}" if len(indexes) == 1 and None not in indexes else None


class Gid(NamedTuple):
    """A filled entry of a RoCE port's table."""

    address: IPv6Address
    version: int | None  # of RoCE

    def __str__(self) -> str:
        return str(self.address.ipv4_mapped or self.address)

    @property
    def link_local(self) -> bool:
        return (self.address.ipv4_mapped or self.address).is_link_local


GID_SEARCH = ("NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")


def fixed_gid(settings: Mapping[str, Setting]) -> int | None:
    """The index that is set, if one is."""
    index = settings.get("NCCL_IB_GID_INDEX", Setting("", "")).number
    return index if index is not None and index >= 0 else None


def pick_gid(table: Mapping[int, Gid], settings: Mapping[str, Setting]) -> int:
    """The index that NCCL 2.21 and later take where none is set.

    That is the first address of the wanted family, range and version; else the first of any version; else 0.
    """
    family, subnet, version = (settings.get(name, Setting(name, "")) for name in GID_SEARCH)
    ipv4 = family.value != "AF_INET6"
    try:
        network = ip_network(subnet.value, strict=False) if "/" in subnet.value else None
    except ValueError:
        network = None
    if network and (network.version == 4) != ipv4:
        network = None
    fitting = [
        index
        for index, gid in sorted(table.items())
        if bool(gid.address.ipv4_mapped) == ipv4
        and not gid.address.is_link_local
        and (not network or (gid.address.ipv4_mapped or gid.address) in network)
    ]
    wanted = [index for index in fitting if table[index].version == (version.number or 2)]
    # Index 0 is an IPv6 address itself, which only the wanted version displaces.
    return [*wanted, *(fitting if ipv4 else []), 0][0]
