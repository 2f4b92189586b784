"""Copies given paths of a machine into a tree, with the links and folders on the way to each."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable

from gate.capture.tree import FILE, FOLDER, HUNG, LINK, Entry, Tree, misleads, stays_inside
from gate.node.gids import ROUTES_LIMIT
from gate.node.isolation import in_child, side_by_side
from gate.node.kmsg import KMSG, read_to_end, recognize
from gate.node.source import READ_LIMIT

_READERS = 16
_MOST_LINKS = 40
_HEADER, _FIRST_EXTENDED, _ACS = 64, 0x100, b"\x0d\x00"
_DRIVERS = re.compile(rb"NVRM|nvidia|mlx[45]|pcieport|AER|infiniband")
_DRIVER_RECORDS, _RECORDS_OF_A_KIND = 500, 100


def _config_space(descriptor: int) -> bytes:
    """The header, the list of extended capabilities and the ACS words; zeros stand for the rest.

    Some devices do not survive a read of every register. Where the kernel ends the file early, so does this.
    """
    config, offset, seen = bytearray(os.read(descriptor, _HEADER)), _FIRST_EXTENDED, set()
    while offset >= _FIRST_EXTENDED and offset not in seen:
        seen.add(offset)
        words = os.pread(descriptor, 4, offset)
        if len(words) < 4:
            break
        if words.startswith(_ACS):
            words += os.pread(descriptor, 4, offset + 4)
        config = config.ljust(offset, b"\0")
        config[offset : offset + len(words)] = words
        offset = int.from_bytes(words[:4], "little") >> 20 & 0xFFC
    return bytes(config)


def judged_as(record: bytes) -> object:
    """None for a record of the kernel log that no check follows."""
    return recognize(record.partition(b";")[2])


def _kernel_log(descriptor: int) -> bytes:
    """What the checks judge and the drivers' latest words. The ends stay, without text, for their numbers."""
    records = re.findall(rb"^\d+,\d+,\d+,[^;\n]*;.*", b"".join(read_to_end(descriptor)), re.MULTILINE)
    kernel = [record for record in records if re.match(rb"[0-7],", record)]
    kinds: dict[object, list[bytes]] = {}
    for record in kernel:
        kinds.setdefault(judged_as(record), []).append(record)
    kept = set(list(filter(_DRIVERS.search, kinds.pop(None, [])))[-_DRIVER_RECORDS:])
    kept.update(record for alike in kinds.values() for record in alike[-_RECORDS_OF_A_KIND:])
    ends = records[:1] + records[-1:]
    return b"".join(
        (record if record in kept else record.partition(b";")[0] + b";") + b"\n"
        for record in records
        if record in kept or record in ends
    )


def _content(root: str, path: str) -> bytes:
    descriptor = os.open(os.path.join(root, path), os.O_RDONLY | os.O_NONBLOCK * (path == KMSG))
    try:
        if path == KMSG:
            return _kernel_log(descriptor)
        if path.endswith("/net/route"):  # each read gives one page
            with open(descriptor, "rb", closefd=False) as table:
                return table.read(ROUTES_LIMIT)
        data = _config_space(descriptor) if path.endswith("/config") else os.read(descriptor, READ_LIMIT)
    finally:
        os.close(descriptor)
    if path == "proc/cpuinfo":
        lines = re.findall(rb"^(?:model name|microcode|flags|Features)\s*:.*\n?", data, re.MULTILINE)
        data = b"".join(dict.fromkeys(lines))
    return data.replace(b".", b"?") if misleads(path, data) else data


class _Copier:
    def __init__(self, root: str, hung: Iterable[str]) -> None:
        self.root, self.hung = os.path.realpath(root), set(hung)
        self.tree: Tree = {}
        self.listed: Tree = {}  # seen in a folder, and perhaps never read

    def link(self, path: str) -> str:
        """Notes the link, and returns where it leads."""
        folder, target = os.path.join(self.root, posixpath.dirname(path)), os.readlink(f"{self.root}/{path}")
        if not stays_inside(path, target):
            target = os.path.relpath(os.path.realpath(os.path.join(folder, target)), folder)
        if not stays_inside(path, target):
            raise FileNotFoundError(path)
        self.tree[path] = Entry(LINK, target=target)
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), target))

    def resolve(self, path: str) -> str:
        here, parts, links = "", path.split("/"), 0
        while parts:
            part = parts.pop(0)
            if part == ".." or links > _MOST_LINKS:
                raise FileNotFoundError(path)
            if part in ("", "."):
                continue
            here = f"{here}/{part}" if here else part
            if here in self.tree and self.tree[here].kind == FOLDER:
                continue
            place = f"{self.root}/{here}"
            if os.path.islink(place) and not os.path.isfile(place):
                here, parts, links = "", self.link(here).split("/") + parts, links + 1
            elif os.path.isdir(place):
                self.tree.setdefault(here, Entry(FOLDER))
            else:
                os.stat(place)
                break
        return here

    def list_folder(self, path: str) -> None:
        for found in os.scandir(f"{self.root}/{path}"):
            if found.is_symlink() and not found.is_file():
                self.listed[f"{path}/{found.name}"] = Entry(LINK, target=os.readlink(found))
            else:
                self.listed[f"{path}/{found.name}"] = Entry(FOLDER if found.is_dir() else FILE)

    def copy(self, path: str) -> None:
        """What is there but cannot be read or listed becomes an empty file, which is just as unknown."""
        try:
            real = self.resolve(path)
        except (OSError, ValueError):
            return
        try:
            if not os.path.isdir(f"{self.root}/{real}"):
                self.tree[real] = Entry(HUNG)  # until the read returns
                if path not in self.hung:
                    self.tree[real] = Entry(FILE, _content(self.root, real))
            elif not os.path.islink(f"{self.root}/{path}"):
                self.list_folder(real)
        except OSError:
            self.tree[real] = Entry(FILE)
            if real == KMSG:  # an empty log would be a clean one
                del self.tree[real]

    def run(self, paths: Iterable[str], seconds: float) -> Tree:
        queue = iter(sorted(set(paths)))

        def work() -> None:
            for path in queue:
                self.copy(path)

        side_by_side(dict.fromkeys(map(str, range(_READERS)), work), seconds)
        if next(queue, None):
            raise TimeoutError(f"the files could not be read within {seconds:.0f} s")
        listed = {
            path: entry
            for path, entry in dict(self.listed).items()
            if entry.kind != LINK or stays_inside(path, entry.target)
        }
        return {**listed, **self.tree}


def copy_paths(root: str, paths: Iterable[str], hung: Iterable[str], seconds: float) -> Tree:
    """Copies these paths into a tree. Those in hung are known to block, and are not tried again."""
    return in_child(lambda: _Copier(root, hung).run(paths, seconds), seconds + 5)
