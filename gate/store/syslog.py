"""Lines for the system log. The C library's syslog() would wait for a stuck log daemon; this drops the line."""

from __future__ import annotations

import _socket
import os

from gate.model.text import printable

ADDRESS = "/dev/log"
_DAEMON = 3 << 3
ERROR, WARNING, INFO = 3, 4, 6


def log(priority: int, text: str) -> None:
    handle = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        line = f"<{_DAEMON | priority}>slurm-gate[{os.getpid()}]: {printable(text)}"
        handle.sendto(line.encode(), _socket.MSG_DONTWAIT, ADDRESS)
    except OSError:
        pass
    finally:
        handle.close()
