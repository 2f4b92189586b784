"""A netdev's physical, pause and congestion counters, by the ioctl that ethtool -S uses."""

from __future__ import annotations

import _socket
import fcntl
import struct
from array import array
from collections.abc import Iterable

from gate.model.counters import FOLLOWED, RECEIVED, SENT
from gate.node.source import Source, recorded

_SIOCETHTOOL = 0x8946
_GSSET_INFO, _GSTRINGS, _GSTATS = 0x37, 0x1B, 0x1D
_STATS_SET = 1
_NAME_SIZE = 32
_IFREQ_SIZE = 40
# The kernel writes as many entries as it has now, whatever we asked for, and queues can be added meanwhile.
_HEADROOM = 2
# A netdev's own byte counts leave RDMA out.
_WANTED = FOLLOWED.difference(SENT, RECEIVED)


def _ask(descriptor: int, netdev: str, request: bytes, room: int) -> bytes:
    buffer = array("B", request + bytes(room))
    pointer = struct.pack("16sP", netdev.encode(), buffer.buffer_info()[0])
    fcntl.ioctl(descriptor, _SIOCETHTOOL, pointer.ljust(_IFREQ_SIZE, b"\0"))
    return buffer.tobytes()


def statistics(netdev: str, only: Iterable[str] | None = None) -> dict[str, int]:
    """What the driver counts. Raises OSError where there is no such netdev or it counts nothing."""
    handle = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        descriptor = handle.fileno()
        sizes = _ask(descriptor, netdev, struct.pack("IIQ", _GSSET_INFO, 0, 1 << _STATS_SET), 4)
        (count,) = struct.unpack_from("I", sizes, 16)
        room = count * _HEADROOM
        names = _ask(descriptor, netdev, struct.pack("III", _GSTRINGS, _STATS_SET, count), room * _NAME_SIZE)
        values = _ask(descriptor, netdev, struct.pack("II", _GSTATS, count), room * 8)
    finally:
        handle.close()
    if not struct.unpack_from("I", names, 8) == struct.unpack_from("I", values, 4) == (count,):
        raise OSError("the set of counters changed while it was read")
    labels = struct.unpack_from(f"{_NAME_SIZE}s" * count, names, 12)
    numbers = struct.unpack_from(f"{count}Q", values, 8)
    # mlx5 has dozens of counters for each queue, and so thousands that need not be decoded.
    wanted = None if only is None else {name.encode() for name in only}
    named = zip([label.partition(b"\0")[0] for label in labels], numbers)
    return {
        name.decode(errors="replace"): number for name, number in named if wanted is None or name in wanted
    }


def read_ethtool(source: Source, netdev: str) -> dict[str, int | None]:
    """Nothing where the driver has none of the counters that a window follows, as in a guest."""
    try:
        counters = statistics(netdev, _WANTED) if source.live else recorded(source, f"ethtool/{netdev}") or {}
    except OSError:
        return {}
    return {name: value for name, value in counters.items() if name in _WANTED and isinstance(value, int)}
