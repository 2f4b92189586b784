"""This host's config and its view of Slurm, each as far as it can be read."""

from __future__ import annotations

import os
from functools import cached_property
from typing import NamedTuple

from gate.admin.doctor.entries import HOOK_KEYS, Wiring, read_defaults, trace
from gate.config.cluster import parse
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.model.health import Processes
from gate.node.host import read_processes
from gate.node.source import Source
from gate.scheduler import lookup
from gate.scheduler.commands import SlurmError
from gate.scheduler.slurm import SlurmConfig, connect

PROBLEM, WARN, UNKNOWN = SEVERITIES = ("problem", "warn", "unknown")
_CONFIGLESS_CACHE = "/run/slurm/conf"


class Advice(NamedTuple):
    severity: str
    check: str
    what: str
    fix: str


class Host:
    """What the doctor's checks read. config_error and slurm_error say why a part is missing."""

    def __init__(self, setup: Setup, one_of_many: bool = False) -> None:
        """one_of_many is a node that gate doctor --nodes asks."""
        self.setup, self.one_of_many = setup, one_of_many
        self.config_error = self.slurm_error = ""
        try:
            self.config = setup.load()
        except GateError as error:
            self.config, self.config_error = parse("", setup.config), str(error)
        self.settings = self.config.settings_for(setup.node)
        self.defaults_path = os.environ.get("GATE_DEFAULTS", "/etc/default/slurm-gate")
        self.defaults = read_defaults(self.defaults_path)
        self.slurm = connect(self.settings)
        self.slurm_config: SlurmConfig | None = None
        self.fleet = lookup.Fleet({}, {})
        try:
            self.slurm_config = self.slurm.config()
            if not one_of_many:  # thousands of nodes must not each read all the others
                self.fleet = lookup.fleet(self.slurm)
        except SlurmError as error:
            self.slurm_error = str(error)

    @property
    def is_compute_node(self) -> bool:
        if self.one_of_many:
            return True
        return self.setup.node in self.fleet.nodes if self.fleet.nodes else self.settings.profile is not None

    @cached_property
    def enforcing(self) -> bool:
        """Whether any node of the cluster is in enforce mode."""
        document = self.config.document
        layers = [*document.get("profiles", {}).values(), *document.get("overrides", ())]
        return "enforce" in (self.config.defaults.mode, *(layer.get("mode") for layer in layers))

    @property
    def if_enforcing(self) -> str:
        """The severity of what does harm only once nodes are drained."""
        return PROBLEM if self.enforcing else WARN

    @cached_property
    def processes(self) -> Processes | None:
        return read_processes(Source(self.setup.root))

    @cached_property
    def slurm_conf_path(self) -> str:
        """This host's slurm.conf, or the copy that a configless slurmd has fetched."""
        named = os.environ.get("SLURM_CONF") or (self.slurm_config and self.slurm_config.text("SLURM_CONF"))
        return named if named and os.path.exists(named) else f"{_CONFIGLESS_CACHE}/slurm.conf"

    @cached_property
    def wirings(self) -> list[Wiring]:
        if not (slurm := self.slurm_config):
            return []
        folder = os.path.dirname(self.slurm_conf_path)
        return [trace(hook, slurm.every(key), folder, self.defaults) for hook, key in HOOK_KEYS.items()]
