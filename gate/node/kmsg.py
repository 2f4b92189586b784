"""Xid, SXid and fatal PCIe messages from the kernel log."""

from __future__ import annotations

import os
import re
import stat
from functools import partial

from gate.model.facts import RECOVERY_ACTION, KernelLog, LogEvent
from gate.node.source import Source

KMSG = "dev/kmsg"
_RECORD_LIMIT = 8192
# A flood of application errors must not cost memory without end, nor hide another message.
MOST_OF_A_KIND = 1000
_SLOT = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(\.[0-7])?"
# A process's name is its owner's choice. It has 15 characters, too few to forge any of these from the start.
_XID = rf"NVRM: Xid \((?:PCI:)?{_SLOT}(?: GPU-[A-Z]+:\d+)*\): (\d{{1,4}}),"
_LOST = rf"NVRM: GPU (?:at )?{_SLOT}:? (?:GPU )?has fallen off the bus"
_SXID = rf"nvidia-nvswitch\d+: SXid \(PCI:{_SLOT}\): (\d{{1,6}}), (Fatal|Non-fatal)"
_AER = rf"\S+ {_SLOT}: (?:AER: )?PCIe Bus Error: severity=Uncorrect(?:ed|able) \(Fatal\)"
_FALLEN_OFF_BUS = 79
# Reset, reboot, drain peer traffic, drain and reset.
_SERIOUS_ACTIONS = ("1", "2", "3", "4")


def _says_fatal(code: int, text: str) -> bool:
    """The driver's words follow the process's name, so the last match is the driver's."""
    if code == RECOVERY_ACTION:
        return "".join(re.findall(r" to 0x(\w+) \(", text)[-1:]) in _SERIOUS_ACTIONS
    return re.findall(r"(Fatal|Nonfatal) +XC\d", text)[-1:] == ["Fatal"]


def parse_message(text: str) -> tuple[str, str, int, bool] | None:
    """The kind, PCI address, code and fatality of a kernel message, if it is one that the gate follows."""
    if match := re.match(_XID, text):
        kind, code, fatal = "xid", int(match[3]), _says_fatal(int(match[3]), text)
    elif match := re.match(_LOST, text):
        kind, code, fatal = "xid", _FALLEN_OFF_BUS, True
    elif match := re.match(_SXID, text):
        kind, code, fatal = "sxid", int(match[3]), match[4] == "Fatal"
    elif match := re.match(_AER, text):
        kind, code, fatal = "aer", 0, True
    else:
        return None
    return kind, (match[1] + (match[2] or ".0")).lower(), code, fatal


def _header(record: bytes) -> tuple[int, int, int] | None:
    try:
        priority, sequence, microseconds = map(int, record.partition(b";")[0].split(b",")[:3])
    except ValueError:
        return None
    return priority, sequence, microseconds


def parse_records(records: list[bytes], after: int) -> KernelLog | None:
    """Works back from the newest record, so that old ones cost nothing."""
    first = next(filter(None, map(_header, records)), None)
    last = next(filter(None, map(_header, reversed(records))), None)
    if not first or not last:
        return None
    events: list[LogEvent] = []
    counts: dict[object, int] = {}
    for record in reversed(records):
        header = _header(record)
        if header and header[1] <= after:
            break
        # Only the kernel itself can write facility 0.
        if (
            header
            and header[0] < 8
            and (b"Xid" in record or b"off the bus" in record or b"(Fatal)" in record)
        ):
            message = parse_message(record.partition(b";")[2].partition(b"\n")[0].decode(errors="replace"))
            counts[message] = counts.get(message, 0) + 1
            if message and counts[message] <= MOST_OF_A_KIND:
                events.append(LogEvent(header[1], header[2] / 1e6, *message))
    return KernelLog(first[1], last[1], events[::-1])


def _device_records(descriptor: int) -> list[bytes]:
    """The device cannot seek to a record, and gives one for each read."""
    records: list[bytes] = []
    while True:
        try:
            records.extend(iter(partial(os.read, descriptor, _RECORD_LIMIT), b""))
        except BrokenPipeError:  # overwritten while we read; the next read goes on from the oldest
            continue
        except BlockingIOError:
            pass
        return records


def _file_records(descriptor: int, size: int, after: int) -> list[bytes]:
    """The first record, and enough of the end to hold those after that sequence number."""
    length = _RECORD_LIMIT
    while length < size:
        records = os.pread(descriptor, length, size - length).split(b"\n")[1:]
        oldest = next(filter(None, map(_header, records)), None)
        if oldest and oldest[1] <= after:
            return os.pread(descriptor, _RECORD_LIMIT, 0).split(b"\n")[:1] + records
        length *= 8
    return os.pread(descriptor, size, 0).split(b"\n")


def read_log(source: Source, after: int) -> KernelLog | None:
    """The events with a sequence number above after; None where the log cannot be read."""
    try:
        descriptor = os.open(source.locate(KMSG), os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return parse_records(_device_records(descriptor), after)
            if not status.st_size:
                return KernelLog(0, -1, [])
            return parse_records(_file_records(descriptor, status.st_size, after), after)
        finally:
            os.close(descriptor)
    except OSError:
        return None
