"""A health gate for Slurm clusters of GPU nodes on InfiniBand or RoCE."""

from __future__ import annotations

import sys

__version__ = "0.1.0"


def keep_old_names(module: str) -> None:
    """For a module that released names have left. Their table is loaded only when one is asked for."""

    def find(name: str) -> object:
        if name.startswith("_"):  # as the import system's own __path__
            raise AttributeError(name)
        return __import__("gate.old_names").old_names.find_name(module, name)

    vars(sys.modules[module])["__getattr__"] = find


class _OldModules:
    """The last finder, which is asked only for a module that has no file."""

    @staticmethod
    def find_spec(name: str, *_: object) -> object:
        ours = name.startswith("gate.") and name != "gate.old_names"
        return __import__("gate.old_names").old_names.find_module(name) if ours else None


class _OldPackages:
    """The first finder. An upgrade can leave a folder with only __pycache__, which would pass for the package."""

    @staticmethod
    def find_spec(name: str, *_: object) -> object:
        gone = name in ("gate.fleet.capture", "gate.sweep.blame", "gate.sweep.probes")
        return _OldModules.find_spec(name) if gone else None


sys.meta_path[:] = [_OldPackages, *sys.meta_path, _OldModules]  # type: ignore[list-item]
