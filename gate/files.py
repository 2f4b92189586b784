"""The gate's own files: whole or absent, whenever a writer is killed or the disk fills up."""

from __future__ import annotations

import fcntl
import json
import os
import time

from gate.typed import Any

DRAFT_SUFFIX = ".draft"


def write_text(path: str, text: str) -> None:
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.getpid()}{DRAFT_SUFFIX}")
    make_folder(folder)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o644), "wb") as file:
            file.write(text.encode())
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def make_folder(path: str) -> None:
    """Only its owner may write there, whatever the umask: the hooks act on what they find."""
    if path and not os.path.isdir(path):
        make_folder(os.path.dirname(path.rstrip("/")))
        try:
            os.mkdir(path, 0o755)
        except FileExistsError:
            pass


def write_json(path: str, content: dict[str, Any]) -> None:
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


def lock(path: str, seconds: float) -> int:
    """A descriptor that holds the lock until it is closed. Raises TimeoutError after that many seconds."""
    make_folder(os.path.dirname(path))
    # Whoever can open the file can hold the lock, so nobody else may.
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    ends = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= ends:
                os.close(descriptor)
                raise TimeoutError(f"{path} is still locked after {seconds:.0f} s") from None
            time.sleep(0.01)
