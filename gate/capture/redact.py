"""Takes host names, serial numbers, GUIDs and addresses out of a capture, and leaves the verdict as it is."""

from __future__ import annotations

import ipaddress
import json
import re
from collections.abc import Iterable
from typing import Callable
from xml.etree import ElementTree

from gate.capture import extras
from gate.capture.copying import judged_as
from gate.capture.manifest import MANIFEST, read_manifest
from gate.capture.tree import FILE, Entry, Tree, build
from gate.config.learn import LEARNED_SERVICES
from gate.model.facts import IPV4_MAPPED
from gate.node.gids import shared_subnets
from gate.node.vpd import vpd_fields, vpd_of

REDACTED = "redacted"
_SWITCH_MANAGEMENT = "SW_MNG"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# udev can name a netdev after its MAC address, and an RDMA device after its GUID.
_IDENTIFIERS = re.compile(rf"{_UUID}|(?<=[a-z]x)(?:[0-9a-f]{{16}}|[0-9a-f]{{12}})(?![0-9a-f])")
# Kernel parameters whose values tune the machine and do not name it.
_TUNING = re.compile(
    r"(\w*iommu|pci|intel_|amd_|processor|idle|\w*hugepage|numa|isolcpus|nohz|rcu_|mitigations|nvidia|mlx|ib_)"
)
_LAYOUT_KEYS = ("version", "numaid", "busid", "class", "link_speed", "link_width")


def _without_process(record: str) -> str:
    record = re.sub(r"pid=\d+, name=.{0,15}?, ", f"pid=0, name={REDACTED}, ", record)
    return re.sub(r"the client '.{0,15}' \(pid \d+\)", f"the client '{REDACTED}' (pid 0)", record)


class _Redactor:
    """Equal values get equal stand-ins, numbered in the order in which they are met."""

    def __init__(self, services: Iterable[str]) -> None:
        self.numbers: dict[str, int] = {}
        self.services = {name[:15] for name in (*services, *LEARNED_SERVICES, "slurmd")}
        self.rules: dict[str, Callable[[str], str]] = {
            r".*_guid": self.guid,
            r".*/gids/\d+": self.gid,
            r".*/vpd": self.vpd,
            rf".*/({'|'.join(extras.SERIALS)})": lambda _: "",
            r"dev/kmsg": self.kernel_log,
            r"proc/(\d+/)?net/route": self.routes,
            extras.COMMAND_LINE: self.command_line,
            r"proc/driver/nvidia/version": lambda text: re.sub(r"\S+@\S+", f"({REDACTED})", text),
            extras.NVIDIA_PARAMETERS: lambda text: re.sub(r'".+"', f'"{REDACTED}"', text),
            r"recorded/nvml\.json": self.gpus,
            r"recorded/processes\.json": self.processes,
            r".*\.xml": self.layout,
        }

    def number(self, secret: str) -> int:
        return self.numbers.setdefault(secret, len(self.numbers) + 1)

    def identifiers(self, text: str) -> str:
        def stand_in(found: re.Match[str]) -> str:
            return re.sub("[^-]", "0", found[0][:-6]) + f"{self.number(found[0]):06x}"

        return _IDENTIFIERS.sub(stand_in, text)

    def guid(self, text: str) -> str:
        return f"0000:0000:0000:{self.number(text):04x}\n"

    def gid(self, text: str) -> str:
        """Stays empty, link-local, IPv4 or IPv6."""
        if not re.fullmatch("[0-9a-f:]{39}", text.strip()):
            return f"{REDACTED}\n"
        if not text.strip("0:\n"):
            return text
        if text.startswith(IPV4_MAPPED):
            network = "::ffff:169.254.0.0" if text.startswith(IPV4_MAPPED + "a9fe") else "::ffff:198.18.0.0"
        else:
            network = "fe80::" if re.match("fe[89ab]", text) else "2001:db8::"
        return (ipaddress.IPv6Address(network) + self.number(text)).packed.hex(":", 2) + "\n"

    def vpd(self, text: str) -> str:
        found = vpd_fields(text.encode("latin-1"))
        fields = {"PN": found["PN"]} if "PN" in found else {}
        if _SWITCH_MANAGEMENT in text:
            fields["VA"] = _SWITCH_MANAGEMENT
        return vpd_of(fields).decode("latin-1")

    def kernel_log(self, text: str) -> str:
        records = text.split("\n")[:-1]
        kept = [
            _without_process(record)
            if judged_as(record.encode("latin-1"))
            else record.partition(";")[0] + ";"
            for record in records
        ]
        return "".join(
            f"{record}\n" for record in kept if record[-1:] != ";" or record in (kept[0], kept[-1])
        )

    def routes(self, text: str) -> str:
        """Keeps only which netdevs share a subnet, which becomes 10.0.N.0/24."""
        return "".join(
            f"{netdev}\t00{number % 256:02X}000A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n"
            for number, netdevs in enumerate(shared_subnets(text).values())
            for netdev in netdevs
        )

    def command_line(self, text: str) -> str:
        words = []
        for word in extras.kernel_parameters(text):
            key, equals, _ = word.partition("=")
            if re.fullmatch(r"[\w.-]+" if equals else r"[a-z_]+", key):
                words.append(word if _TUNING.match(key) or not equals else f"{key}={REDACTED}")
        return " ".join(words) + "\n"

    def gpus(self, text: str) -> str:
        return json.dumps({address: {**gpu, "serial": None} for address, gpu in json.loads(text).items()})

    def processes(self, text: str) -> str:
        table = json.loads(text)
        return json.dumps({**table, "services": [n for n in table["services"] if n[:15] in self.services]})

    def layout(self, text: str) -> str:
        try:
            system = ElementTree.fromstring(text.encode("latin-1"))
        except (ElementTree.ParseError, ValueError, LookupError):
            return REDACTED
        for element in system.iter():
            element.attrib = {key: value for key, value in element.attrib.items() if key in _LAYOUT_KEYS}
            element.text = element.tail = None
        return ElementTree.tostring(system).decode("latin-1")

    def entry(self, path: str, entry: Entry) -> Entry:
        if entry.kind != FILE or not entry.data or path.endswith("/config"):
            return entry._replace(target=self.identifiers(entry.target))
        text = entry.data.decode("latin-1")  # one character a byte, so that nothing else changes
        for pattern, rule in self.rules.items():
            if re.fullmatch(pattern, path):
                text = rule(text)
        return Entry(FILE, self.identifiers(text).encode("latin-1"))


def redact(tree: Tree) -> Tree:
    """Takes host names, serial numbers, GUIDs and addresses out of a capture that was just taken."""
    manifest = read_manifest(tree)
    assert manifest
    profile = manifest.settings["profile"]
    settings = {**manifest.settings, "profile": profile and {**profile, "name": REDACTED}}
    tree = {**tree, MANIFEST: manifest._replace(node="node", redacted=True, settings=settings).entry()}
    redactor = _Redactor(profile["services"] if profile else ())
    return build((redactor.identifiers(path), redactor.entry(path, entry)) for path, entry in tree.items())
