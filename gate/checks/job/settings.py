"""Settings that keep NCCL off RDMA, or that are meant for diagnosis."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gate.checks.job.usage import Usage, found
from gate.model.finding import Finding
from gate.model.nccl import SITE_FILE, Setting

# Each with what any number but 0 does.
_SWITCHES = {
    "NCCL_P2P_DISABLE": "keeps NCCL off NVLink and PCIe between GPUs",
    "NCCL_SHM_DISABLE": "keeps NCCL off shared memory",
    "NCCL_CHECK_POINTERS": "checks the buffers of every call",
    "CUDA_LAUNCH_BLOCKING": "makes every kernel launch wait",
}
# Each with its costly values, what they do, and one that costs nothing.
_MODES = {
    "NCCL_DEBUG": (("TRACE",), "logs every call", "WARN"),
    "NCCL_P2P_LEVEL": (("LOC", "0"), _SWITCHES["NCCL_P2P_DISABLE"], ""),
    "NCCL_CHECK_MODE": (("DEBUG_LOCAL", "DEBUG_GLOBAL"), "checks the arguments of every call", "DEFAULT"),
    "TORCH_DISTRIBUTED_DEBUG": (("DETAIL",), "compares the ranks before every collective", "OFF"),
}
_PER_CALL = {"COLL", "TUNING"}  # the subsystems that log each collective at INFO


def _finding(check: str, setting: Setting, effect: str, expected: str, default: str | None) -> Finding:
    return found(check, f"{setting} {effect}", expected, fix=setting.undo(default))


def check_transport(usage: Usage) -> Iterator[Finding]:
    by_plugin = [rail for rail in usage.rails if rail not in usage.ports and (rail.rdma or rail.fabric)]
    if not usage.verbs_rails and not by_plugin:
        return
    net, off, plugin, level = map(
        usage.setting, ("NCCL_NET", "NCCL_IB_DISABLE", "NCCL_NET_PLUGIN", "NCCL_NET_GDR_LEVEL")
    )
    tcp = "sends NCCL's traffic over TCP"
    own = "IB" if usage.verbs_rails else "'AWS Libfabric'"
    if net.value.lower() == "socket":
        yield _finding("job.transport", net, tcp, "RDMA", own)
    elif net.name in usage.task.settings and (net.value != net.meant or not net.value):
        effect = "is the name of no network, so NCCL cannot start"
        own = own if net.meant.lower() in ("", "socket") else shlex.quote(net.meant)
        yield _finding("job.transport", net, effect, "a name without blanks or quotes", own)
    if off.number and usage.verbs_rails and net.meant.lower() in ("", "ib", "socket"):
        yield _finding("job.transport", off, "switches RDMA off", "RDMA", "0")
    if plugin.meant.lower() == "none" and not usage.verbs_rails:
        yield _finding(
            "job.transport", plugin, f"{tcp}, as these rails need a plugin", "RDMA", "libnccl-net.so"
        )
    if level.value == "LOC" or (level.value[:1] == "0" and level.number == 0):
        yield _finding(
            "job.transport", level, "copies all traffic through host memory", "GPUDirect RDMA", None
        )


def _logs_each_call(subsystems: str) -> bool:
    named = set(subsystems.upper().removeprefix("^").split(","))
    covered = _PER_CALL if "ALL" in named else named & _PER_CALL
    return covered != _PER_CALL if subsystems.startswith("^") else bool(covered)


def check_debug(usage: Usage) -> Iterator[Finding]:
    expected = "no diagnostic setting"
    for name, effect in _SWITCHES.items():
        if usage.setting(name).number:
            yield _finding("job.debug", usage.setting(name), effect, expected, "0")
    for name, (values, effect, default) in _MODES.items():
        if usage.setting(name).value.strip().upper() in values:
            yield _finding("job.debug", usage.setting(name), effect, expected, default)
    subsystems = usage.setting("NCCL_DEBUG_SUBSYS")
    if usage.setting("NCCL_DEBUG").value.strip().upper() == "INFO" and _logs_each_call(subsystems.value):
        yield _finding("job.debug", subsystems, "logs every collective", expected, "INIT,ENV")
    # In the site's file, such a limit is the admins' answer to a known bug.
    for setting in map(usage.setting, ("NCCL_ALGO", "NCCL_PROTO")):
        if setting.value and setting.file != SITE_FILE:
            finding = _finding("job.debug", setting, "overrules NCCL's choice for each size", expected, None)
            removal = f"sed -i '/^[^#]*{setting.name} *=/d' {shlex.quote(setting.file or '')}"
            yield finding._replace(steps=(removal if setting.file else f"unset {setting.name}",))
