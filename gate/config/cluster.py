"""The cluster's config: read, validated, and resolved for any node."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from voluptuous import Invalid, MultipleInvalid

from gate.config.fabric import FabricTable
from gate.config.fleet import FleetTable
from gate.config.report import ReportTable
from gate.config.schema import CONFIG, SETTINGS
from gate.config.site import long_time
from gate.config.values import MAX_NODES, likely, most_nodes
from gate.model.catalogue import SITE_PREFIX, site_check_id
from gate.model.errors import GateError
from gate.model.nodeset import unfold
from gate.model.profile import Device, Profile
from gate.model.settings import THRESHOLDS, Settings
from gate.model.sweep import SweepSettings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SIZE_LIMIT = 16 << 20
MOST_NAMED = 1_000_000
MOST_DOTS = 32
# tomllib's memory grows with the square of a key's parts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MOST_DOTS}}}""")
_ERRORS_SHOWN = 10


def _profile(name: str, fields: dict[str, Any]) -> Profile:
    own = {key: value for key, value in fields.items() if key in Profile._fields}
    gpus = [{**gpu, "role": "gpu"} for gpu in fields.get("gpus", ())]
    shared = {"firmware": fields["firmware"]} if "firmware" in fields else {}
    # Only an RDMA device shows its firmware.
    own["ports"] = [
        {**shared, **port} if port.get("rdma", True) else port for port in fields.get("ports", ())
    ]
    own["data_direct"] = [{**dma, "role": "dma"} for dma in fields.get("data_direct", ())]
    return Profile.from_json({**own, "name": name, "nodes": str(fields["nodes"]), "gpus": gpus})


class Config:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.fleet: FleetTable = document["fleet"]
        self.sweep: dict[str, object] = document["sweep"]
        rules = SweepSettings(**document["sweep"])
        self.sweep_settings = rules._replace(
            job_time=rules.job_time + long_time(document.get("site_checks", ()))
        )
        self.report: ReportTable = document["report"]
        self.fabric: FabricTable = document["fabric"]
        self.on_event: list[str] = document.get("on_event", [])
        self.on_event_deadline: float = document["on_event_deadline"]
        self._tables: dict[str, dict[str, Any]] = document.get("profiles", {})
        self.profiles = {name: _profile(name, fields) for name, fields in self._tables.items()}
        self._members = {node: name for name, fields in self._tables.items() for node in fields["nodes"]}
        self._overrides = [(set(override["nodes"]), override) for override in document.get("overrides", ())]
        thresholds = dict(THRESHOLDS)
        for counter, given in document.get("thresholds", {}).items():
            count, per_hour = thresholds[counter]
            thresholds[counter] = (given.get("count", count), given.get("per_hour", per_hour))
        # What holds for the whole cluster, and for a node in no profile.
        self.defaults = Settings(**{key: document[key] for key in SETTINGS if key in document})._replace(
            thresholds=thresholds, levels=document.get("levels", {})
        )
        self._site_nodes = {
            check["name"]: set(unfold(check["nodes"]))
            for check in self.defaults.site_checks
            if "nodes" in check
        }

    def database(self, state_dir: str) -> str:
        return self.fleet.get("database") or os.path.join(state_dir, "fleet.db")

    def profile_for(self, node: str) -> Profile | None:
        return self.profiles.get(self._members.get(node, ""))

    def sweep_settings_for(self, profile: str) -> SweepSettings:
        options = self._tables[profile].get("perftest_options", self.sweep_settings.perftest_options)
        return self.sweep_settings._replace(perftest_options=options)

    def settings_for(self, node: str) -> Settings:
        own = tuple(c for c in self.defaults.site_checks if node in self._site_nodes.get(c["name"], (node,)))
        settings = self.defaults._replace(profile=self.profile_for(node))
        if self._site_nodes:
            settings = settings._replace(site_checks=own)
        layers = [self._tables[settings.profile.name]] if settings.profile else []
        for layer in layers + [override for nodes, override in self._overrides if node in nodes]:
            settings = settings._replace(
                mode=layer.get("mode", settings.mode),
                levels={**settings.levels, **layer.get("levels", {})},
                max_drained=layer.get("max_drained", settings.max_drained),
            )
        return settings

    def contradictions(self) -> Iterator[str]:
        for name, fields in self._tables.items():
            shared = next((node for node in fields["nodes"] if self._members[node] != name), None)
            if shared:
                yield f"profiles.{name}.nodes: {shared} is also in profile {self._members[shared]}"
            yield from (f"profiles.{name}.{problem}" for problem in _profile_problems(self.profiles[name]))
        site = [site_check_id(check) for check in self.defaults.site_checks]
        yield from (f"site_checks: two are named {check}" for check in _repeated(site))
        for key, checks in self._tables_by_check():
            for check in checks:
                if check.startswith(SITE_PREFIX) and check not in site:
                    yield f"{key}.{check}: no site check has this name{likely(check, site)}"

    def _tables_by_check(self) -> Iterator[tuple[str, Iterable[str]]]:
        """Each table whose keys are check ids, with its place in the config."""
        yield "levels", self.defaults.levels
        for name, fields in self._tables.items():
            yield f"profiles.{name}.levels", fields.get("levels", {})
        for index, (_, override) in enumerate(self._overrides):
            yield f"overrides[{index}].levels", override.get("levels", {})
        for index, check in enumerate(self.defaults.site_checks):
            yield f"site_checks[{index}].proves", check.get("proves", ())
        yield "sweep.remedies", self.sweep_settings.remedies


def _repeated(words: list[Any]) -> list[Any]:
    return [word for word, count in Counter(words).items() if count > 1]


def _profile_problems(profile: Profile) -> Iterator[str]:
    labels = [rail.rail for rail in profile.rails]
    gpus: tuple[Device, ...] = profile.gpus
    yield from (f"gpus: {address} is listed twice" for address in _repeated([gpu.address for gpu in gpus]))
    yield from (f"ports: {key} is listed twice" for key in _repeated([port.key for port in profile.ports]))
    yield from (f'ports: two rails are labelled "{label}"' for label in _repeated(labels))
    for gpu in gpus:
        if any(port.address == gpu.address for port in profile.ports):
            yield f"ports: {gpu.address} is also listed as a GPU"
        if gpu.rail and gpu.rail not in labels:
            yield f'gpus: {gpu.address} names rail "{gpu.rail}", and no port is that rail'
    for port in profile.ports:
        if port.data_direct and not profile.dma_of(port):
            yield f"ports: {port.key} names {port.data_direct}, which data_direct does not list"


def _explain(error: Invalid) -> str:
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.path)
    return f"{key[1:]}: {error.msg}"


def _nodes_named(document: dict[str, Any]) -> int:
    """By all its node sets together, before any is spelled out."""
    lists = (document.get(key) for key in ("profiles", "overrides", "site_checks"))
    tables = (
        each.values() if isinstance(each, dict) else each for each in lists if isinstance(each, (dict, list))
    )
    sets = (table.get("nodes") for each in tables for table in each if isinstance(table, dict))
    return sum(
        min(most_nodes(str(part)), MAX_NODES)
        for each in sets
        for part in (each if isinstance(each, list) else [each])
    )


def parse(text: str, path: str) -> Config:
    if deep := _DEEP_KEY.search(text):
        line = text.count("\n", 0, deep.start()) + 1
        raise GateError(f"{path}: line {line} has a key of over {MOST_DOTS} parts, which no config has")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise GateError(f"{path}: not valid TOML: {error}") from None
    if _nodes_named(document) > MOST_NAMED:
        raise GateError(f"{path}: its node sets together name more than {MOST_NAMED:,} nodes")
    try:
        config = Config(CONFIG(document))
        problems = list(config.contradictions())
    except MultipleInvalid as invalid:
        problems = [_explain(error) for error in invalid.errors]
    if problems:
        raise GateError("\n".join(f"{path}: {problem}" for problem in problems[:_ERRORS_SHOWN]))
    return config


def load(path: str, optional: bool = False) -> Config:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(SIZE_LIMIT + 1)
    except UnicodeDecodeError as error:
        raise GateError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        if not (optional and isinstance(error, FileNotFoundError)):
            raise GateError(f"{path}: {error.strerror}") from None
        text = ""
    if len(text) > SIZE_LIMIT:
        raise GateError(f"{path}: larger than {SIZE_LIMIT >> 20} MiB, which no config is")
    return parse(text, path)
