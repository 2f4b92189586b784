"""Hands a constructed tree on from test to test. Finding and undoing a test's changes is quicker than building."""

import copy
import functools
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

_spare = defaultdict(list)  # by builder and arguments
_lent = {}  # by the running test's folder


def _mark(status):
    return status.st_mode, status.st_ino, status.st_uid, status.st_gid, status.st_mtime_ns


class _Entry:
    """A file, link or folder as it was built. Its time is set to 0, so that any write shows."""

    def __init__(self, path):
        self.mode = os.lstat(path).st_mode
        if stat.S_ISDIR(self.mode):
            self.content = {name: _Entry(f"{path}/{name}") for name in os.listdir(path)}
        else:
            self.content = os.readlink(path) if stat.S_ISLNK(self.mode) else Path(path).read_bytes()
        self._note(path)

    def _note(self, path):
        os.utime(path, (0, 0), follow_symlinks=False)
        self.mark = _mark(os.lstat(path))

    def _make(self, path):
        if stat.S_ISDIR(self.mode):
            os.mkdir(path)
            for name, entry in self.content.items():
                entry._make(f"{path}/{name}")
        elif stat.S_ISLNK(self.mode):
            os.symlink(self.content, path)
        else:
            Path(path).write_bytes(self.content)
        self._note(path)

    def restore(self, path):
        try:
            mark = _mark(os.lstat(path))
        except FileNotFoundError:
            return self._make(path)
        if stat.S_ISDIR(self.mode) and mark[:-1] == self.mark[:-1]:
            for name, entry in self.content.items():
                entry.restore(f"{path}/{name}")
            if mark != self.mark:
                for name in set(os.listdir(path)) - self.content.keys():
                    _remove(f"{path}/{name}")
            self._note(path)
        elif mark != self.mark:
            _remove(path)
            self._make(path)


def _remove(path):
    (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


class _Tree:
    def __init__(self, machine):
        self.machine, self.place = copy.deepcopy(machine), machine.root
        self.top = _Entry(machine.root)

    def move(self, place):
        place.parent.mkdir(parents=True, exist_ok=True)
        self.place = self.place.rename(place)

    def as_machine(self):
        machine, first = copy.deepcopy(self.machine), self.machine.root
        machine.root = self.place
        machine.netdevs = {name: self.place / at.relative_to(first) for name, at in machine.netdevs.items()}
        return machine


def reused(build):
    """For a function that builds a Machine at a path. It holds for new paths in a folder that is `lending`."""

    @functools.wraps(build)
    def lend(path, *arguments, **options):
        place, key = Path(path).resolve(), (build, repr((arguments, options)))
        folder = next((folder for folder in _lent if folder in place.parents), None)
        if not folder or place.exists():
            return build(path, *arguments, **options)
        if _spare[key]:
            tree = _spare[key].pop()
            tree.move(place)
        else:
            tree = _Tree(build(path, *arguments, **options))
        _lent[folder].append((key, tree))
        return tree.as_machine()

    return lend


@contextmanager
def lending(folder, store, failed):
    """The trees go to `store` in the end, unless the test has failed and someone may want to look at them."""
    _lent[folder] = lent = []
    try:
        yield
    finally:
        del _lent[folder]
    for key, tree in () if failed() else lent:
        if tree.place.is_dir() and not tree.place.is_symlink():
            tree.move(Path(tempfile.mkdtemp(dir=store), "root"))
            tree.top.restore(str(tree.place))
            _spare[key].append(tree)
