"""The kernel log: Xids, SXids and fatal PCIe errors, and the lines that name the cause of another fault."""

from __future__ import annotations

import os
import re
import stat
from functools import partial

from gate.model.facts import RECOVERY_ACTION, RESETS, KernelLog, LogEvent
from gate.node.source import Source

KMSG = "dev/kmsg"
_RECORD_LIMIT = 8192
# A flood of application errors must not cost memory without end, nor hide another message.
MOST_OF_A_KIND = 1000
_FALLEN_OFF_BUS = 79
_WARNING = 4

# Intel's IOMMU names no domain, and for a few releases wrote 0x before the numbers.
_AT = r"(?P<at>(?:[0-9a-fA-F]{4,8}:)?(?:0x)?[0-9a-fA-F]{2}:(?:0x)?[0-9a-fA-F]{2}(?:\.[0-7])?)"
_MLX5 = rf"mlx5_core {_AT}: (?:\S+: )?(?:\S+:\(pid \d+\): )?"
_MODULE = rf"{_MLX5}Port module event(?:\[error\])?: module \d+, "
_HEALTH = rf"{_MLX5}(?:Health issue observed, |synd 0x\w+: )"
_DMAR = r"(?:dmar: )?DMAR: ?\[[^]]+\]"
# Every message that the gate follows: its kind, a part that selects the record, and its pattern. The first
# that fits counts. Compiling a pattern is slow, so only a record that has the part gets to it.
# A process's name is its owner's choice. It has 15 characters, too few to forge any of these from the start.
MESSAGES = (
    ("xid", "Xid", rf"NVRM: Xid \((?:PCI:)?{_AT}(?: GPU-[A-Z]+:\d+)*\): (?P<code>\d{{1,4}}),"),
    ("xid", "off the bus", rf"NVRM: GPU (?:at )?{_AT}:? (?:GPU )?has fallen off the bus"),
    # Three lines in one record, in which /dev/kmsg writes each newline as \x0a.
    ("xid", "off the bus", rf"NVRM: The NVIDIA GPU {_AT}.{{0,200}}fallen off the bus"),
    (
        "sxid",
        "SXid",
        rf"nvidia-nvswitch\d+: SXid \(PCI:{_AT}\): (?P<code>\d{{1,6}}), (?P<words>Fatal|Non-fatal)",
    ),
    ("aer", "(Fatal)", rf"\S+ {_AT}: (?:AER: )?PCIe Bus Error: severity=Uncorrect(?:ed|able) \(Fatal\)"),
    ("library-mismatch", "API mismatch", r"NVRM: (?P<words>API mismatch)"),
    ("hot-module", "Cable error", rf"{_MODULE}(?P<words>Cable error, High Temperature)"),
    (
        "no-power",
        "Cable error",
        rf"{_MODULE}(?P<words>Cable error, (?:Power budget|One or more network)[^.]*)",
    ),
    ("bad-module", "Cable error", rf"{_MODULE}(?P<words>Cable error.*)"),
    ("unplugged", "Cable unplugged", rf"{_MODULE}(?P<words>Cable unplugged)"),
    ("plugged", "Cable plugged", rf"{_MODULE}(?P<words>Cable plugged)"),
    ("overheated", "High temperature", rf"{_MLX5}(?P<words>High temperature on sensors)"),
    ("overheated", "High temperature", rf"{_HEALTH}(?P<words>High temperature)"),
    ("firmware", "health compromised", rf"{_MLX5}(?P<words>device's health compromised)"),
    ("firmware", "Health issue", rf"{_HEALTH}(?P<words>[^,]+)(?:, severity\([0-4]\)|$)"),
    ("firmware", "synd 0x", rf"{_MLX5}synd 0x\w+: (?P<words>.+)"),
    ("firmware", "Fatal error", rf"{_MLX5}(?P<words>Fatal error \d+ detected)"),
    (
        "firmware",
        "Will cause a leak",
        rf"{_MLX5}(?:cmd\[\d+\]: )?(?P<words>\w+\(0x\w+\) (?:Async, )?timeout)\.",
    ),
    ("firmware", "Fatal firmware", rf"bnxt_en {_AT}[^:]*: (?P<words>Fatal firmware reset event)"),
    ("firmware", "heartbeat stalled", rf"ionic {_AT}: (?P<words>FW heartbeat stalled)"),
    ("iommu", "Request device", rf"{_DMAR} Request device \[{_AT}\].*\[fault reason \w+\] (?P<words>.+)"),
    ("iommu", "Event logged", rf"(?:\S+ \S+: )?AMD-Vi: Event logged \[(?P<words>[A-Z_]+) device={_AT}"),
    ("iommu", "Event logged", rf"\S+ {_AT}: AMD-Vi: Event logged \[(?P<words>[A-Z_]+) (?:domain|vmg_tag)="),
    ("iommu", " client: ", rf"arm-smmu-v3 \S+: event: (?P<words>\w+) client: {_AT} "),
)
_EVENTS = ("xid", "sxid", "aer")  # the other kinds are causes
_LONGEST_WORDS = 120


def _xid_verdict(code: int, text: str) -> tuple[bool, str]:
    """Whether it is fatal, and any recovery action. The driver's words follow the process's name."""
    if code == RECOVERY_ACTION:
        action = int("".join(re.findall(r" to 0x([0-9a-fA-F]{1,8}) \(", text)[-1:]) or "0", 16)
        return action in RESETS, f"action {action}" if action else ""
    return re.findall(r"(Fatal|Nonfatal) +XC\d", text)[-1:] == ["Fatal"], ""


def recognize(message: bytes) -> tuple[str, str, int, bool, str] | None:
    """The last five fields of a LogEvent, if the gate follows this message."""
    text = message.decode(errors="replace")
    for kind, part, pattern in MESSAGES:
        if part in text and (match := re.match(pattern, text)):
            found = match.groupdict()
            address, words = found.get("at", "").lower().replace("0x", ""), found.get("words", "")
            if address and "." not in address:
                address += ".0"
            if kind == "xid" and "code" in found:
                return kind, address, int(found["code"]), *_xid_verdict(int(found["code"]), text)
            if kind == "sxid":
                return kind, address, int(found["code"]), words == "Fatal", ""
            return kind, address, _FALLEN_OFF_BUS * (kind == "xid"), kind in _EVENTS, words[:_LONGEST_WORDS]
    return None


def parse_message(text: str) -> tuple[str, str, int, bool] | None:
    """The kind, PCI address, code and fatality of an Xid, an SXid or a fatal PCIe error."""
    message = recognize(text.encode(errors="replace"))
    return message[:4] if message and message[0] in _EVENTS else None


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
    causes: list[LogEvent] = []
    counts: dict[object, int] = {}
    for record in reversed(records):
        header = _header(record)
        if header and header[1] <= after:
            break
        # Only the kernel itself can write facility 0.
        if not header or header[0] >= 8:
            continue
        if message := recognize(record.partition(b";")[2].partition(b"\n")[0]):
            counts[message] = counts.get(message, 0) + 1
            # mlx5 logs a syndrome at the severity that the firmware gives it, and some are mere notices.
            if counts[message] <= MOST_OF_A_KIND and (header[0] <= _WARNING or b"synd 0x" not in record):
                found = events if message[0] in _EVENTS else causes
                found.append(LogEvent(header[1], header[2] / 1e6, *message))
    return KernelLog(first[1], last[1], events[::-1], causes[::-1])


def read_to_end(descriptor: int) -> list[bytes]:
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
                return parse_records(read_to_end(descriptor), after)
            if not status.st_size:
                return KernelLog(0, -1, [])
            return parse_records(_file_records(descriptor, status.st_size, after), after)
        finally:
            os.close(descriptor)
    except OSError:
        return None
