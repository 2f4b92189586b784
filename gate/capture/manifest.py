"""capture.json: whose capture it is, and the part of the config that the verdict depends on."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from voluptuous import In, Match, Schema

from gate import __version__
from gate.capture.tree import FILE, HUNG, LINK, Entry, Tree
from gate.config.cluster import Config
from gate.config.foreign import TIME, VERDICT, conform, maybe, parse_json, shape
from gate.config.link_figures import format_link
from gate.config.schema import CONFIG, DATA_DIRECT, GPU, PORT, PROFILE
from gate.config.values import number
from gate.model.catalogue import SITE_PREFIX
from gate.model.errors import GateError
from gate.model.health import GpuHealth
from gate.model.profile import Device
from gate.model.settings import Settings
from gate.node.source import RECORDED

CAPTURE_VERSION = 1
MANIFEST = "capture.json"
_SETTINGS = {"mode": In(("observe", "enforce")), "deadline": number(0.1, 100), "levels": dict}
_SHAPE = shape(
    {
        "node": Match(r"(?a)\w[\w.-]{0,252}\Z"),
        "time": TIME,
        "verdict": VERDICT,
        "redacted": bool,
        "settings": shape({**_SETTINGS, "profile": maybe(shape({"name": str}))}),
    }
)


class Manifest(NamedTuple):
    node: str
    time: float
    verdict: str
    redacted: bool
    settings: dict[str, Any]

    def entry(self) -> Entry:
        document = {"version": CAPTURE_VERSION, "release": __version__, **self._asdict()}
        return Entry(FILE, json.dumps(document, indent=1).encode() + b"\n")

    def config(self, node: str) -> Config:
        """The config that judges the capture. It has no key that names a program or a place to write to."""
        document = {key: self.settings[key] for key in _SETTINGS}
        if profile := dict(self.settings["profile"] or {}):
            document["profiles"] = {profile.pop("name"): {**profile, "nodes": node}}
        config = Config(conform(CONFIG, document, MANIFEST))
        for problem in config.contradictions():
            raise GateError(f"{MANIFEST} is garbled: {problem}")
        return config


def _table(fields: dict[str, object], keys: Iterable[object]) -> dict[str, object]:
    return {key: fields[key] for key in map(str, keys) if fields.get(key) is not None}


def _device(device: Device) -> dict[str, object]:
    fields = {**device._asdict(), "links": [format_link(link) for link in device.links] or None}
    # The first release does not know these keys.
    fields.update(
        rdma=None if device.rdma else False, virtual=device.virtual or None, ipv6=device.ipv6 or None
    )
    return _table(fields, {"gpu": GPU, "dma": DATA_DIRECT}.get(device.role, PORT))


def portable(settings: Settings) -> dict[str, object]:
    """The settings in the config's own keys, so that its schema can check them. Names no other node."""
    profile = settings.profile
    return {
        "mode": settings.mode,
        "deadline": settings.deadline,
        "levels": {key: level for key, level in settings.levels.items() if not key.startswith(SITE_PREFIX)},
        "profile": profile
        and {
            "name": profile.name,
            **_table(
                {
                    **profile._asdict(),
                    "nodes": None,
                    "data_direct": list(map(_device, profile.data_direct)) or None,
                },
                PROFILE,
            ),
            "services": list(profile.services),
            "gpus": list(map(_device, profile.gpus)),
            "ports": list(map(_device, profile.ports)),
        },
    }


def _document(tree: Tree, path: str) -> Any:
    try:
        return parse_json(tree[path].data)
    except ValueError as error:
        raise GateError(f"{path} is garbled: {error}") from None


def read_manifest(tree: Tree) -> Manifest | None:
    """None for a bare tree."""
    if MANIFEST not in tree:
        return None
    document = _document(tree, MANIFEST)
    version = document.get("version") if isinstance(document, dict) else None
    if version != CAPTURE_VERSION:
        raise GateError(f"it has version {str(version)[:20]}, and this release reads {CAPTURE_VERSION}")
    document = conform(_SHAPE, document, MANIFEST)
    return Manifest(*(document[key] for key in Manifest._fields))


_COUNT = maybe(number(-1, whole=True))
_HEALTH = {
    **dict.fromkeys(GpuHealth._fields, _COUNT),
    **dict.fromkeys(("lost", "busy"), maybe(bool)),
    **dict.fromkeys(("fabric", "serial"), maybe(str)),
    "pids": [int],
    "unread": [str],
}
_RECORDINGS = {
    "nvml": Schema({str: _HEALTH}),
    "processes": Schema({"services": [str], "memlock": _COUNT, "strays": [int]}, required=True),
    "limits": Schema({str: str}),
}


def vouch_for(tree: Tree) -> Manifest | None:
    """Refuses what the readers could not take."""
    for path, entry in tree.items():
        # Only the reads of these have a deadline.
        if entry.kind in (HUNG, LINK) and not path.startswith(("sys/", "proc/")):
            raise GateError(f"{path!r} is a pipe or a link, outside sys and proc")
    for name, recording in _RECORDINGS.items():
        if (path := f"{RECORDED}/{name}.json") in tree:
            conform(recording, _document(tree, path), path)
    if manifest := read_manifest(tree):
        manifest.config(manifest.node)
    return manifest
