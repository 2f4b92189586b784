"""Writes a learned profile as a commented config."""

from __future__ import annotations

import json
from typing import Any

from gate.config.link_figures import format_link
from gate.config.schema import CONFIG_VERSION
from gate.model.facts import Facts
from gate.model.profile import Device, Profile
from gate.model.text import printable

_HEAD = """\
# The config of slurm-gate. One file serves the whole cluster: /etc/slurm-gate/gate.toml.
version = {version}

# "observe" records what it finds and changes nothing. "enforce" drains nodes and requeues jobs.
mode = "{mode}"

# For each check, the gate drains at most this many of a profile's nodes: a count, or a share.
# max_drained = "20%"

# A check can be "fail" (drain, and refuse the job), "drain" (but let the job run), "warn" or "off".
# [levels]
# "pcie.speed" = "warn"
"""
_FIELDS = {
    "nodes": "The nodes that are built like this one.",
    "acs": 'ACS redirection between peers on one switch: "off", "on" (Data Direct) or "ignore" (guests).',
    "gpus_hold_speed": "Whether these GPUs keep their PCIe speed when idle, so that a lower one is a fault.",
    "gpudirect": "The health check warns if GPUDirect RDMA is not supported.",
    "driver": "The health check warns about another driver. A list allows several.",
    "services": "Processes that must be running.",
    "verbs": 'Each rail needs a verbs device: in "sysfs", or in "dev" as well.',
}
_LISTS = {
    "gpus": (
        "links: each PCIe link from the device up to the CPU. locality: how far its rail may be.",
        "id and place find a device again when a BIOS update has changed its address.",
    ),
    "ports": (
        'role: a "rail" carries the jobs\' traffic, a "gate" port also drains the node, an "other" port',
        'only warns, and an "unused" one is left alone. rate is in Gb/s.',
    ),
    "data_direct": ("The functions through which ConnectX adapters reach their GPUs.",),
}
_FIRMWARE = 'Likewise for the firmware of each port that names none itself. "" allows any.'
_FIRST_KEYS = ("address", "netdev", "name", "port", "role", "rail")


def _toml(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    # Apart from these two, JSON's spelling of a text, flag or list is TOML's.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f").encode(errors="replace").decode()


def _device(device: Device) -> list[str]:
    fields = {
        key: value for key, value in device._asdict().items() if value != Device._field_defaults.get(key)
    }
    if device.links:
        fields["links"] = [format_link(link) for link in device.links]
    if not device.rdma:
        del fields["gid"]
    if not device.port:
        del fields["role"]
        fields.update({"locality": device.locality} if device.rail else {})
    keys = dict.fromkeys(key for key in (*_FIRST_KEYS, *fields) if key in fields)
    return [f"{key} = {_toml(fields[key])}" for key in keys]


def _beside(firmware: object, port: Device) -> Device:
    """The port with only what it has to say beside the profile's firmware."""
    follows = port.firmware == firmware or port.role == "unused" or not port.rdma
    return port._replace(firmware=None if follows else port.firmware or "")


def render_profile(profile: Profile, facts: Facts) -> str:
    """The profile's own table comes last, so that a key appended to the file is not taken for a device's."""
    table = f"profiles.{profile.name if profile.name.replace('-', '').isalnum() else _toml(profile.name)}"
    own = [f"[{table}]"]
    for key, comment in _FIELDS.items():
        value = getattr(profile, key)
        if (
            key == "nodes"
            or (key == "verbs" and value)
            or (profile.gpus and (value or key == "gpus_hold_speed"))
        ):
            own += [f"# {comment}", f"{key} = {_toml(value)}"]
    if firmware := next((rail.firmware for rail in profile.rails if rail.firmware), None):
        own += [f"# {_FIRMWARE}", f"firmware = {_toml(firmware)}"]
        profile = profile._replace(ports=tuple(_beside(firmware, port) for port in profile.ports))
    lines = []
    for key, comments in _LISTS.items():
        devices = getattr(profile, key)
        lines += [f"# {comment}" for comment in comments if devices]
        for device in devices:
            name = printable(facts.name(device, profile) or "")
            lines += [f"[[{table}.{key}]]  # {name}".rstrip(" #"), *_device(device), ""]
    opening = [f"# The devices of {own[0]}. Its nodes and settings come after them.", ""]
    return "\n".join([*(opening if lines else ()), *lines, *own]) + "\n"


def render_config(profile: Profile, facts: Facts, mode: str) -> str:
    return f"{_HEAD.format(version=CONFIG_VERSION, mode=mode)}\n{render_profile(profile, facts)}"
