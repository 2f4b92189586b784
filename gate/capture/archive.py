"""A capture as a gzipped tar file with one folder in it."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Iterator

from gate import files
from gate.capture.tree import FILE, FOLDER, HUNG, LINK, SIZE_LIMIT, Entry, Tree, build, within_limit
from gate.model.errors import GateError

PACKED_LIMIT = 16 << 20
_TYPES = {FILE: tarfile.REGTYPE, FOLDER: tarfile.DIRTYPE, LINK: tarfile.SYMTYPE, HUNG: tarfile.FIFOTYPE}
# What gzip and tarfile raise for a garbled file.
_UNSOUND = (OSError, zlib.error, tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)


def pack(tree: Tree, top: str = "capture", time: float = 0) -> bytes:
    """The tree as a .tar.gz file that names no owner and no host."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path, entry in {"": Entry(FOLDER), **tree}.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.type, member.size, member.linkname = _TYPES[entry.kind], len(entry.data), entry.target
            member.mode, member.mtime = 0o755 if entry.kind == FOLDER else 0o644, int(time)
            archive.addfile(member, io.BytesIO(entry.data))
    return gzip.compress(plain.getvalue(), 6, mtime=0)


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Entry:
    if member.isdir():
        return Entry(FOLDER)
    if member.issym():
        return Entry(LINK, target=member.linkname)
    if member.isfifo():
        return Entry(HUNG)
    content = archive.extractfile(member) if member.isreg() else None
    if not content:
        raise GateError(f"{member.name[:200]!r} is a device or a hard link")
    return Entry(FILE, content.read(within_limit(member.name, member.size)))


def _entries(plain: bytes) -> Iterator[tuple[str, Entry]]:
    with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
        for member in archive:
            if member.name != "." or member.offset:
                yield member.name.removeprefix("./").rstrip("/"), _entry(archive, member)


def below_top(tree: Tree) -> Tree:
    """The machine's own root, wherever the one folder with a sys in it has been packed from."""
    tops = [path.removesuffix("sys") for path in tree if path.endswith("/sys") and path.count("/") == 1]
    if "sys" in tree:
        return tree
    if len(tops) != 1:
        raise GateError("it has no sys folder")
    (top,) = tops
    return build((path.removeprefix(top), entry) for path, entry in tree.items() if path.startswith(top))


def unpack(data: bytes) -> Tree:
    """Reads an archive in memory. Raises GateError for all that is not a capture within the limits."""
    if len(data) > PACKED_LIMIT:
        raise GateError(f"it is larger than {PACKED_LIMIT >> 20} MiB")
    try:
        # Some browsers take the gzip off a download.
        with io.BytesIO(data) if data[257:262] == b"ustar" else gzip.open(io.BytesIO(data)) as stream:
            plain = stream.read(SIZE_LIMIT + 1)
        if len(plain) > SIZE_LIMIT:
            raise GateError(f"it unpacks to more than {SIZE_LIMIT >> 20} MiB")
        return below_top(build(_entries(plain)))
    except EOFError:
        raise GateError("it is cut short") from None
    except _UNSOUND as error:
        raise GateError(f"it is no sound .tar.gz file: {error}") from None


def save(path: str, archive: bytes) -> None:
    """Writes it whole or not at all, and for its owner alone: it holds what only root can read."""
    try:
        if path.startswith("/dev/") and os.path.lexists(path):  # such as /dev/stdout, which must stay
            with open(path, "wb") as stream:
                stream.write(archive)
        else:
            files.write_bytes(path, archive, 0o600)
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from None
