"""Questions and answers between the sweep's host and a node: JSON, gzipped, after a marker."""

from __future__ import annotations

import gzip
import json
import zlib
from typing import Any

from gate.config.foreign import parse_json
from gate.model.errors import GateError

Message = dict[str, Any]  # its keys depend on the question
WIRE_VERSION = 1
# Whatever a login script prints before this is passed over.
MARKER = b"\nslurm-gate message\n"
SIZE_LIMIT = 64 << 20  # packed, and unpacked
_GZIP = 16 + zlib.MAX_WBITS


def pack(message: Message) -> bytes:
    text = json.dumps({"version": WIRE_VERSION, **message}, separators=(",", ":"))
    return MARKER + gzip.compress(text.encode(), 6)


def unpack(data: bytes) -> Message:
    _, marker, packed = data.partition(MARKER)
    if not marker:
        raise GateError(f"not a message of the gate: {data[:60].decode(errors='replace')!r}")
    try:
        stream = zlib.decompressobj(_GZIP)
        text = stream.decompress(packed, SIZE_LIMIT + 1)
        if len(text) > SIZE_LIMIT:
            raise GateError(f"the message is larger than {SIZE_LIMIT >> 20} MiB")
        if not stream.eof:
            raise GateError("the message is cut short")
        message = parse_json(text)
    except (zlib.error, ValueError) as error:
        raise GateError(f"the message is garbled: {error}") from None
    if not isinstance(message, dict) or message.get("version") != WIRE_VERSION:
        raise GateError(f"the message is not of version {WIRE_VERSION}; install the same release everywhere")
    return message
