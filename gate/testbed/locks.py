"""Which nodes are in a running sweep. The kernel drops a lock with its holder, so kill -9 leaves none."""

from __future__ import annotations

import fcntl
import hashlib
import os
import struct
import threading

from gate import files

# struct flock: type, whence, start, length, pid. One byte of one file stands for each name.
_FLOCK = struct.Struct("hhqqi0q")


def _path(database_path: str) -> str:
    return database_path + ".locks"


def _request(kind: int, name: str) -> bytes:
    offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "big")
    return _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0)


def in_test(database_path: str, name: str) -> bool:
    """Whether a running sweep has this node, or owns the jobs and reservations of this name."""
    try:
        with open(_path(database_path), "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _request(fcntl.F_WRLCK, name))
    except FileNotFoundError:
        return False
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


class Locks:
    """One sweep's locks. A name that it takes twice, it has to release twice."""

    def __init__(self, database_path: str) -> None:
        files.make_folder(os.path.dirname(database_path))
        # Whoever can read the file can block a sweep, so it is as private as the database.
        self._descriptor = os.open(_path(database_path), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o640)
        self._taken: dict[str, int] = {}
        self._turn = threading.Lock()

    def take(self, name: str) -> bool:
        with self._turn:
            try:
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, _request(fcntl.F_WRLCK, name))
            except (BlockingIOError, PermissionError):
                return False
            self._taken[name] = self._taken.get(name, 0) + 1
            return True

    def release(self, name: str) -> None:
        with self._turn:
            self._taken[name] -= 1
            if not self._taken[name]:
                fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, _request(fcntl.F_UNLCK, name))

    def close(self) -> None:
        os.close(self._descriptor)
