"""The gate's own files: whole or absent, whenever a writer is killed or the disk fills up."""

from __future__ import annotations

import fcntl
import json
import os
import time

from gate.typed import Any

DRAFT_SUFFIX = ".draft"


def write_bytes(path: str, content: bytes, mode: int | None = None) -> None:
    """Replaces the file in one step. A mode that is given holds whatever the umask."""
    folder, name = os.path.split(path)
    # A dot file, which the globs of Slurm and of node_exporter pass over.
    draft = os.path.join(folder, f".{name[:50]}.{os.urandom(4).hex()}{DRAFT_SUFFIX}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o644), "wb") as file:
            file.write(content)
            if mode:
                os.fchmod(file.fileno(), mode)
        os.replace(draft, path)
    except BaseException:
        remove(draft)
        raise


def write_text(path: str, text: str, mode: int | None = None) -> None:
    """As write_bytes, and makes the folder."""
    make_folder(os.path.dirname(path))
    write_bytes(path, text.encode(), mode)


def make_folder(path: str) -> None:
    """Only its owner may write there, whatever the umask: the hooks act on what they find."""
    if path and not os.path.isdir(path):
        make_folder(os.path.dirname(path.rstrip("/")))
        try:
            os.mkdir(path, 0o755)
        except FileExistsError:
            pass


def write_json(path: str, content: object) -> None:
    write_text(path, json.dumps(content, separators=(",", ":")) + "\n")


def read_json(path: str) -> dict[str, Any] | None:
    """None for a file that is absent or damaged."""
    try:
        with open(path, "rb") as file:
            content = json.loads(file.read())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        pass


def remove_if_older(path: str, seconds: float) -> bool:
    try:
        old = time.time() - os.stat(path).st_mtime > seconds
    except OSError:
        return False
    if old:
        remove(path)
    return old


def lock(path: str, seconds: float, shared: bool = False) -> int:
    """A descriptor that holds the lock until it is closed. Raises TimeoutError after that many seconds."""
    make_folder(os.path.dirname(path))
    # Whoever can open the file can hold the lock, so nobody else may.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    ends = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= ends:
                os.close(descriptor)
                raise TimeoutError(f"{path} is still locked after {seconds:.0f} s") from None
            time.sleep(0.01)
