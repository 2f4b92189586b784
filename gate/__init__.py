"""A health gate for Slurm clusters of GPU nodes on InfiniBand or RoCE."""

from __future__ import annotations

import sys

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


def _new_module(spec: ModuleSpec) -> object:
    def find(name: str) -> object:
        if name.startswith("_"):  # as the import system's own __path__
            raise AttributeError(name)
        return __import__("gate.old_names").old_names.find_name(spec.name, name)

    module = type(sys)(spec.name)
    vars(module)["__getattr__"] = find
    return module


class _OldNames:
    """Sends the modules and names that the package lacks to gate.old_names, which is loaded only then."""

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if not name.startswith("gate.") or name == "gate.old_names":
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path) for each in others)), None)
        # An upgrade can leave a folder with only __pycache__, which would pass for a package.
        if not (spec and spec.origin):
            spec = __import__("gate.old_names").old_names.find_module(name)
        # Not a package, which is asked for each of its modules before that is imported.
        if spec and not (spec.origin and spec.submodule_search_locations):
            vars(spec.loader)["create_module"] = _new_module
        return spec


sys.meta_path.insert(0, _OldNames())
