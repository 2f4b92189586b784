"""What gate.toml may hold."""

from __future__ import annotations

from typing import Any

from voluptuous import All, Invalid, Optional, Required, Schema

from gate.config import values
from gate.config.fabric import FABRIC
from gate.config.fleet import FLEET
from gate.config.report import REPORT
from gate.config.site import HOOKS as HOOKS
from gate.config.site import SITE_CHECK as SITE_CHECK
from gate.config.site import site_check
from gate.config.sweep import PERFTEST_OPTIONS, SWEEP
from gate.config.values import number, one_of, seconds, table
from gate.model.settings import THRESHOLDS
from gate.model.topology import PATH_CLASSES

CONFIG_VERSION = 1
_MODE = one_of("observe", "enforce")
_LEVELS = values.by_check(one_of("fail", "drain", "warn", "off"), '{ "pcie.speed" = "warn" }')


def _version(value: Any) -> int:
    if number(1, whole=True)(value) != CONFIG_VERSION:
        raise Invalid(f"this release reads version {CONFIG_VERSION}, not {value!r}")
    return CONFIG_VERSION


def _versions(value: object) -> object:
    if not all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
        raise Invalid('expected a version in quotes, or several as in ["570.86.15", "575.57.08"]')
    return [each.strip() for each in value if each.strip()] if isinstance(value, list) else str(value).strip()


def _identified(port: dict[str, object]) -> dict[str, object]:
    if port.keys().isdisjoint(("address", "netdev", "name")):
        raise Invalid('a port needs an "address" or, without a PCI parent, a "netdev"')
    if port.get("rdma") is False and ("address" not in port or "netdev" in port):
        raise Invalid('a port with rdma = false goes by its "address", and takes no "netdev"')
    if port["role"] == "rail" and "rail" not in port:
        raise Invalid('a rail needs a label, as in rail = "0"')
    return {**port, "gid": False} if port.get("rdma") is False else port


_PCI: dict[Any, Any] = {
    "id": values.pci_id,
    "place": values.matching(r"[0-9a-f./]+", "a place as gate init writes it"),
    "links": [values.link_figure],
}
GPU: dict[Any, Any] = {
    Required("address"): values.pci_address,
    **_PCI,
    "rail": values.name,
    "locality": one_of(*PATH_CLASSES),
    "nvlinks": number(whole=True),
    "bound_to": values.device_name,
}
DATA_DIRECT: dict[Any, Any] = {
    Required("address"): values.pci_address,
    **_PCI,
    "bound_to": values.device_name,
}
PORT: dict[Any, Any] = {
    "address": values.pci_address,
    Optional("port", default=1): number(1, 65535, whole=True),
    Optional("role", default="rail"): one_of("rail", "gate", "other", "unused"),
    "netdev": values.device_name,
    "name": values.device_name,
    **_PCI,
    "rail": values.name,
    "link_layer": one_of("InfiniBand", "Ethernet", "Unknown"),
    "rate": number(),
    "lanes": number(1, 16, whole=True),
    "mtu": number(68, 65536, whole=True),
    "gid": bool,
    "gid_index": number(0, 65535, whole=True),
    "ipv6": bool,
    "legs": number(whole=True),
    "firmware": _versions,
    "bandwidth": number(),
    "rdma": bool,
    "virtual": bool,
    "data_direct": values.pci_address,
}
OVERRIDE: dict[Any, Any] = {Required("nodes"): values.node_set, "mode": _MODE, "levels": _LEVELS}
PROFILE: dict[Any, Any] = {
    **OVERRIDE,
    "max_drained": values.count_or_share,
    "acs": one_of("off", "on", "ignore"),
    "gpus_hold_speed": bool,
    "gpudirect": bool,
    "driver": _versions,
    "firmware": _versions,
    "services": [str],
    "perftest_options": PERFTEST_OPTIONS,
    "gpus": [table(GPU)],
    "ports": [All(table(PORT), _identified)],
    "data_direct": [table(DATA_DIRECT)],
    "verbs": one_of("dev", "sysfs"),
}
_THRESHOLD = table({"count": number(1, whole=True), "per_hour": number()})
# Each is a field of Settings.
SETTINGS: dict[str, object] = {
    "mode": _MODE,
    "deadline": seconds(0.1, 100),
    "slurm_timeout": seconds(0.1, 100),
    "slurm_bin": values.absolute_path,
    "max_drained": values.count_or_share,
    "cap_retry": seconds(),
    "cancel_refused": bool,
    "link_grace": seconds(),
    "on_drain": values.command,
    "flap_count": number(2, 100, whole=True),
    "flap_hours": number(),
    "idle_share": number(0, 1),
    "idle_min_bytes": number(1),
    "drain_xids": [number(whole=True)],
    "ignore_xids": [number(whole=True)],
    "journal_records": number(1, 100_000, whole=True),
    "journal_days": number(0.001),
    "textfile_dir": values.absolute_path,
    "site_checks": [site_check],
}


# Compiled once: voluptuous empties an All while it compiles it, and another thread would then validate nothing.
_PROFILES = Schema({values.name: table(PROFILE, SETTINGS)})


def _profiles(value: Any) -> Any:
    if not isinstance(value, dict):
        raise Invalid("expected a table for each profile, as in [profiles.h100]")
    return _PROFILES(value)


TOP: dict[Any, Any] = {
    "version": _version,
    **SETTINGS,
    "on_event": values.command,
    Optional("on_event_deadline", default=30): seconds(0.1, 600),
    "levels": _LEVELS,
    "thresholds": table(dict.fromkeys(THRESHOLDS, _THRESHOLD)),
    "profiles": _profiles,
    "overrides": [table(OVERRIDE, SETTINGS)],
    Optional("fleet", default=dict): FLEET,
    Optional("sweep", default=dict): SWEEP,
    Optional("report", default=dict): REPORT,
    Optional("fabric", default=dict): FABRIC,
}
CONFIG = Schema(table(TOP))
