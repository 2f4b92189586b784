"""A capture's files in memory, and the rules that keep a stranger's inside their folder."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gate.model.errors import GateError

FILE, FOLDER, LINK, HUNG = "file", "folder", "link", "hung"
ENTRY_LIMIT = 50_000
FILE_LIMIT = 8 << 20
SIZE_LIMIT = 64 << 20
PATH_LIMIT, DEPTH_LIMIT = 1024, 64
# Readers follow names that they find in files, such as a port's netdev, but none from these.
_NAMING_NOTHING = ("/config", "/vpd", "/kmsg", "/cmdline", ".json", ".xml")


class Entry(NamedTuple):
    kind: str
    data: bytes = b""
    target: str = ""


Tree = dict[str, Entry]


def _plain(parts: list[str]) -> bool:
    name = os.fsencode("/".join(parts))
    short = len(name) < 256 or max(map(len, name.split(b"/"))) < 256
    return len(parts) <= DEPTH_LIMIT and short and 0 not in name and {"", ".", ".."}.isdisjoint(parts)


def stays_inside(path: str, target: str) -> bool:
    """A link may only climb first and descend then: a later ".." would start wherever another link leads."""
    parts = target.split("/")
    climbs = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    return len(target) <= PATH_LIMIT and climbs <= path.count("/") and _plain(parts[climbs:])


def misleads(path: str, data: bytes) -> bool:
    return b".." in data and not path.endswith(_NAMING_NOTHING)


def _admit(path: str, entry: Entry) -> None:
    if len(path) > PATH_LIMIT or not _plain(path.split("/")):
        raise GateError(f"{path[:200]!r} is not a plain path inside the capture")
    if entry.kind == LINK and not stays_inside(path, entry.target):
        raise GateError(f"the link {path!r} may lead out of the capture")
    if misleads(path, entry.data):
        raise GateError(f'{path!r} holds "..", which could lead a reader out of the capture')


def within_limit(path: str, size: int) -> int:
    if not 0 <= size <= FILE_LIMIT:
        raise GateError(f"{path[:200]!r} is larger than {FILE_LIMIT >> 20} MiB")
    return size


def build(entries: Iterable[tuple[str, Entry]]) -> Tree:
    """Makes a tree in which every entry's parents are folders, and come before it."""
    tree: Tree = {}
    size = 0
    for count, (path, entry) in enumerate(entries, 1):
        _admit(path, entry)
        if tree.setdefault(path, entry) != entry:
            raise GateError(f"{path!r} is there twice")
        while (path := path.rpartition("/")[0]) and path not in tree:
            tree[path] = Entry(FOLDER)
        if path and tree[path].kind != FOLDER:
            raise GateError(f"{path!r} is no folder, and has something inside it")
        size += len(entry.data)
        if size > SIZE_LIMIT or max(count, len(tree)) > ENTRY_LIMIT:
            raise GateError(f"it holds more than {ENTRY_LIMIT} entries or {SIZE_LIMIT >> 20} MiB")
    return dict(sorted(tree.items()))


def folder_entries(folder: str, inside: str = "") -> Iterator[tuple[str, Entry]]:
    """Walks a folder without following links."""
    for name in os.listdir(os.path.join(folder, inside)):
        path, place = posixpath.join(inside, name), os.path.join(folder, inside, name)
        status = os.lstat(place)
        if stat.S_ISDIR(status.st_mode):
            yield path, Entry(FOLDER)
            yield from folder_entries(folder, path)
        elif stat.S_ISLNK(status.st_mode):
            yield path, Entry(LINK, target=os.readlink(place))
        elif stat.S_ISFIFO(status.st_mode):
            yield path, Entry(HUNG)
        elif stat.S_ISREG(status.st_mode):
            with open(place, "rb") as file:
                yield path, Entry(FILE, file.read(within_limit(path, status.st_size)))
        else:
            raise GateError(f"{path!r} is a device or a socket")


def lay_out(tree: Tree, folder: str) -> None:
    """Writes a built tree into an empty folder. A hung file becomes a pipe that nobody writes to."""
    for path, entry in tree.items():
        place = os.path.join(folder, path)
        if entry.kind == FOLDER:
            os.mkdir(place)
        elif entry.kind == LINK:
            os.symlink(entry.target, place)
        elif entry.kind == HUNG:
            os.mkfifo(place)
        else:
            with open(place, "xb") as file:
                file.write(entry.data)
    for path, entry in tree.items():
        # It would give a file that may hold ".." the name of one that may not.
        if entry.kind == LINK and os.path.isfile(os.path.join(folder, path)):
            raise GateError(f"the link {path!r} leads to a file, and those of sysfs lead to folders")
