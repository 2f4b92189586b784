"""The few words of PCI config space that the gate needs. Each 4 bytes read are one bus transaction."""

from __future__ import annotations

import os

from gate.model.facts import NO_ACS

_FIRST_EXTENDED = 0x100
_ACS_ID = 0x000D
_ACS_CONTROL = 6


def fell_off_bus(header: bytes) -> bool:
    """A healthy VF also has all ones for its ids, so the class and revision must be all ones too."""
    return header[:4] == header[8:12] == b"\xff" * 4


def acs_control_offset(descriptor: int) -> int | None:
    """NO_ACS if the list of capabilities ends without ACS; None if the list is hidden or broken."""
    offset, seen = _FIRST_EXTENDED, set()
    while offset not in seen:
        seen.add(offset)
        # Without CAP_SYS_ADMIN the file just ends at byte 64.
        raw = os.pread(descriptor, 4, offset)
        if len(raw) < 4 or raw == b"\xff" * 4:
            return None
        header = int.from_bytes(raw, "little")
        if header & 0xFFFF == _ACS_ID:
            return offset + _ACS_CONTROL
        offset = header >> 20 & 0xFFC
        if offset < _FIRST_EXTENDED:
            return NO_ACS
    return None


def acs_control(path: str) -> int | None:
    """The ACS control word; NO_ACS without the capability; None if that cannot be told."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            offset = acs_control_offset(descriptor)
            if offset is None or offset == NO_ACS:
                return offset
            raw = os.pread(descriptor, 2, offset)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return int.from_bytes(raw, "little") if len(raw) == 2 and raw != b"\xff\xff" else None
