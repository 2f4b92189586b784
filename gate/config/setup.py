"""Where a command or hook finds the config, the machine and its state."""

from __future__ import annotations

import os

from gate.model.errors import GateError
from gate.model.settings import Settings
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.config.cluster import Config

DEFAULT_CONFIG = "/etc/slurm-gate/gate.toml"
DEFAULT_STATE_DIR = "/var/lib/slurm-gate"
DISKLESS_STATE_DIR = "/run/slurm-gate"
VARIABLES = {"config": "GATE_CONFIG", "root": "GATE_ROOT", "state_dir": "GATE_STATE_DIR"}
MOUNTS = "/proc/self/mounts"
_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb3", "wekafs", "panfs")


class Setup(NamedTuple):
    config: str
    root: str
    state_dir: str
    node: str
    # The paths that a flag or a variable named, by variable and with %n still in them: what other nodes are told.
    given: tuple[tuple[str, str], ...] = ()

    @property
    def nvml_lock(self) -> str:
        return os.path.join(self.state_dir, "nvml.lock")

    def load(self) -> Config:
        """The whole cluster's config. The hooks avoid this: its imports cost more than all their reads."""
        from gate.config.cluster import load

        return load(self.config, optional=self.config == DEFAULT_CONFIG)

    def settings(self) -> Settings:
        return self.load().settings_for(self.node)

    def require_root(self) -> None:
        """A mistyped root would look like a machine that has lost every device."""
        if not os.path.isdir(os.path.join(self.root, "sys")):
            raise GateError(f"{self.root} is not the root of a machine: it has no sys folder")


def on_network_file_system(path: str) -> bool:
    try:
        with open(MOUNTS, errors="replace") as table:
            mounts = [line.split()[1:3] for line in table]
    except OSError:
        return False
    path = os.path.realpath(path) + "/"
    kinds = {point: kind for point, kind in mounts if path.startswith(point.rstrip("/") + "/")}
    return bool(kinds) and kinds[max(kinds, key=len)] in _NETWORK_FILE_SYSTEMS


def locate(
    config: str | None = None, root: str | None = None, state_dir: str | None = None, node: str | None = None
) -> Setup:
    """Each from its flag, else the environment, else the default."""
    environment = os.environ.get
    node = node or environment("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    named = [flag or environment(name) for flag, name in zip((config, root, state_dir), VARIABLES.values())]
    given = tuple((name, os.path.abspath(path)) for name, path in zip(VARIABLES.values(), named) if path)
    config, root, state_dir = (path and os.path.abspath(path.replace("%n", node)) for path in named)
    if not state_dir:
        state_dir = DISKLESS_STATE_DIR if on_network_file_system(DEFAULT_STATE_DIR) else DEFAULT_STATE_DIR
    return Setup(config or DEFAULT_CONFIG, root or "/", state_dir, node, given)
