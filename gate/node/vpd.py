"""An adapter's vital product data. Only root can read it, and slowly, so no hook does."""

from __future__ import annotations

from gate.node.pci import DEVICES
from gate.node.source import Source

VPD_NAME, VPD_READ_ONLY = 0x82, 0x90
# The keyword that a ConnectX and its Data Direct function have in common.
CARD = "V3"


def vpd_fields(data: bytes) -> dict[str, str]:
    """The read-only keywords: PN is the part number, SN the serial."""
    fields = {}
    while data[:1] and data[0] in (VPD_NAME, VPD_READ_ONLY):
        end = 3 + int.from_bytes(data[1:3], "little")
        body, data = data[3:end] if data[0] == VPD_READ_ONLY else b"", data[end:]
        while len(body) >= 3:
            fields[body[:2].decode("latin-1")] = body[3 : 3 + body[2]].decode("latin-1").strip(" \0")
            body = body[3 + body[2] :]
    return fields


def read_card_id(source: Source, address: str) -> str | None:
    return vpd_fields(source.data(f"{DEVICES}/{address}/vpd") or b"").get(CARD) or None


def vpd_of(fields: dict[str, str]) -> bytes:
    body = b"".join(f"{key}{chr(len(value))}{value}".encode("latin-1") for key, value in fields.items())
    return bytes([VPD_READ_ONLY]) + len(body).to_bytes(2, "little") + body + b"\x78"
