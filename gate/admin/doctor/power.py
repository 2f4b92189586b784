"""What Slurm's power saving and reboots do to a node that the gate has drained."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gate.admin.doctor.host import UNKNOWN, WARN, Advice, Host
from gate.config.values import parse_nodes
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.scheduler.commands import SlurmError
from gate.scheduler.lookup import node_start
from gate.scheduler.partitions import Partition, partitions
from gate.scheduler.slurm import SlurmConfig

_HAS_EXCLUDED_STATES, _LAST_TO_LIFT_A_DRAIN = "23.02", "23.02"
# Slurm does not know how long the firmware takes. A server with GPUs seldom boots in less than the first.
_SHORTEST_BOOT, _LONGEST_BOOT = 300, 1800
_IDLE_ON_SUSPEND = "idle_on_node_suspend"


def _time(slurm: SlurmConfig, key: str, of_partitions: Iterable[float | None] = ()) -> float:
    """The highest time that one of a node's partitions sets, else the cluster's."""
    overall = slurm.number(key)
    given = (each for each in of_partitions if each is not None)
    return max(given, default=math.inf if overall is None else overall)


def _excluded_nodes(slurm: SlurmConfig) -> set[str]:
    """A list with a count, as in n[1-8]:2, keeps no certain node on."""
    with suppress(GateError):
        return set(parse_nodes(slurm.text("SuspendExcNodes")))
    return set()


def _suspendable(host: Host, slurm: SlurmConfig, known: dict[str, Partition]) -> dict[str, float]:
    """The nodes of the profiles that power saving may switch off, each with its time to come back."""
    nodes, parts, found = _excluded_nodes(slurm), set(slurm.words("SuspendExcParts")), {}
    for node, state in host.fleet.nodes.items():
        own = [known[name] for name in state.partitions if name in known]
        exempt = node in nodes or not parts.isdisjoint(state.partitions)
        idles = _time(slurm, "SuspendTime", (each.suspend_time for each in own))
        if host.config.profile_for(node) and not exempt and idles < math.inf:
            found[node] = _time(slurm, "ResumeTimeout", (each.resume_timeout for each in own))
    return found


def _suspension(host: Host, slurm: SlurmConfig, nodes: list[str]) -> Iterator[Advice]:
    states = slurm.words("SuspendExcStates")
    if not nodes or "DRAIN" in map(str.upper, states):
        return
    what = f"power saving switches off drained nodes of {fold(nodes)}, and the sweep cannot test them"
    line = f"SuspendExcStates={','.join([*states, 'DRAIN'])}"
    fix = f"in slurm.conf: {line}"
    if slurm.release < _HAS_EXCLUDED_STATES:
        kept_on = ",".join([fold(nodes), *slurm.every("SuspendExcNodes")])
        fix = f"in slurm.conf: SuspendExcNodes={kept_on}; or from Slurm {_HAS_EXCLUDED_STATES} on: {line}"
    yield Advice(host.if_enforcing, "slurm.power_saving", what, fix)
    if _IDLE_ON_SUSPEND in slurm.text("SlurmctldParameters").lower():
        what = f"under {_IDLE_ON_SUSPEND} that also lifts their drain, so they return unrepaired"
        fix = f"in slurm.conf: take {_IDLE_ON_SUSPEND} out of SlurmctldParameters"
        yield Advice(host.if_enforcing, "slurm.power_saving", f"power saving is on, and {what}", fix)


def _last_boot(host: Host) -> float:
    """The seconds from this node's kernel to its slurmd, or 0. After longer, slurmd has been restarted."""
    with suppress(SlurmError):
        if host.is_compute_node and (start := node_start(host.slurm.commands, host.setup.node)):
            seconds = start.slurmd - start.boot
            return seconds if seconds < _LONGEST_BOOT else 0
    return 0


def _boot_limit(host: Host, slurm: SlurmConfig, limit: float, place: str) -> Iterator[Advice]:
    if limit >= _LONGEST_BOOT:
        return
    last = _last_boot(host)
    if limit >= max(last, _SHORTEST_BOOT):
        return
    length = f"this node took {last:.0f} s from its kernel to slurmd"
    if last <= limit:
        length = f"a server's boot takes {_SHORTEST_BOOT} s or more"
    lifts = ", and after a reboot lifts its drain" * (slurm.release <= _LAST_TO_LIFT_A_DRAIN)
    what = f"ResumeTimeout is {limit:.0f} s and {length}: Slurm sets a late node DOWN{lifts}"
    yield Advice(WARN, "slurm.resume_timeout", what, f"{place}: ResumeTimeout={_LONGEST_BOOT}")


def power_settings(host: Host, slurm: SlurmConfig) -> Iterator[Advice]:
    """Findings on power saving, and on the time that Slurm gives a node to boot."""
    overall = _time(slurm, "ResumeTimeout")
    # A reboot always has the cluster's limit, and a power-up that of the node's partitions.
    limits = {overall} if slurm.text("RebootProgram") else set()
    if slurm.text("SuspendProgram") and slurm.text("ResumeProgram"):
        try:
            timeouts = _suspendable(host, slurm, partitions(host.slurm.commands))
        except SlurmError as error:
            yield Advice(UNKNOWN, "slurm.power_saving", f"power saving is unchecked: {error}", "ask again")
        else:
            yield from _suspension(host, slurm, list(timeouts))
            limits.update(timeouts.values())
    for limit in sorted(limits):
        place = "in slurm.conf" if limit == overall else "in slurm.conf, on the partition's line"
        yield from _boot_limit(host, slurm, limit, place)
