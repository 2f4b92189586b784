"""Questions and answers between the sweep's host and a node: JSON, gzipped, after a marker."""

from __future__ import annotations

import gzip
import json
import math
import zlib
from typing import Any

from gate.model.errors import GateError

WIRE_VERSION = 1
# Whatever a login script prints before this is passed over.
MARKER = b"\nslurm-gate message\n"
SIZE_LIMIT = 64 << 20  # packed, and unpacked
_GZIP = 16 + zlib.MAX_WBITS


def pack(message: dict[str, Any]) -> bytes:
    text = json.dumps({"version": WIRE_VERSION, **message}, separators=(",", ":"))
    return MARKER + gzip.compress(text.encode(), 6)


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:20]} is no number")
    return float(text)


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for all that could not be written as JSON again."""
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def unpack(data: bytes) -> dict[str, Any]:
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
