"""The adapters and GIDs that NCCL is set to use."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gate.checks.job.usage import Usage, found, listed
from gate.model.facts import IPV4_MAPPED, Port
from gate.model.finding import Finding, Unknown
from gate.model.nccl import GID_SEARCH, Gid, HcaList, fixed_gid, gid_setting, hca_setting, pick_gid


def _overreach(usage: Usage) -> list[Port]:
    """The ports that match only because a name such as mlx5_1 also begins theirs."""
    extra = []
    for port in usage.ports:
        rests = [
            entry.name[-1] + port.name[len(entry.name) :]
            for entry in usage.hca.entries
            if entry.matches(port)
        ]
        harmless = usage.hca.excludes and port not in usage.rails
        if port.active and rests and not harmless and all(re.match("[0-9]{2}", rest) for rest in rests):
            extra.append(port)
    return extra


def _left_out(usage: Usage) -> Iterator[str]:
    """The GPUs that have fewer near rails to share than they could."""
    rails = [rail for rail in usage.verbs_rails if rail.active]
    groups: dict[tuple[Port, ...], list[str]] = {}
    for gpu in usage.own_gpus:
        groups.setdefault(tuple(usage.nearest(gpu, rails)), []).append(usage.name(gpu))
    short = {
        near: gpus
        for near, gpus in groups.items()
        if sum(rail in usage.chosen for rail in near) < min(len(near), len(gpus) if usage.takes_all else 1)
    }
    if short and (usage.takes_all or len(short) == len(groups)):
        ports = [rail for near in short for rail in near if rail not in usage.chosen]
        yield f"leaves out {listed(ports)}, nearest to {', '.join(name for gpus in short.values() for name in gpus)}"


def _not_excluded(usage: Usage) -> Iterator[str]:
    """An exclusion may name what a node lacks, but not miss an adapter by a blank."""
    meant = HcaList.parse(usage.setting("NCCL_IB_HCA").meant)
    if ports := [port for port in usage.chosen if not meant.allows(port)]:
        yield f"fails to exclude {listed(ports)}, since blanks and comments count as part of a name"


def _wrong_entries(usage: Usage) -> Iterator[str]:
    matched = {entry: list(filter(entry.matches, usage.facts.ports.values())) for entry in usage.hca.entries}
    if absent := [repr(str(entry)) for entry, ports in matched.items() if not ports]:
        yield f"names {', '.join(absent)}, which this node lacks"
    down = [
        port
        for ports in matched.values()
        for port in ports
        if port.state and not port.active and (port in usage.rails or not any(each.active for each in ports))
    ]
    if down:
        yield f"names {listed(list(dict.fromkeys(down)))}, whose link is not up"
    rail = next((rail for rail in usage.verbs_rails if rail.active), None)
    unlike = [
        port
        for port in usage.chosen
        if rail
        and port not in usage.rails
        and any(entry.name == port.name and entry.matches(port) for entry in matched)
        and (port.link_layer != rail.link_layer or (port.rate or 0) < (rail.rate or 0))
    ]
    if unlike:
        yield f"takes {listed(unlike)}, slower than the rails or on another network"


def check_hca(usage: Usage) -> Iterator[Finding]:
    setting = usage.setting("NCCL_IB_HCA")
    if not setting.value or not usage.uses_verbs:
        return
    faults = list(_not_excluded(usage) if usage.hca.excludes else _wrong_entries(usage))
    if extra := _overreach(usage):
        faults.append(f"also {'excludes' if usage.hca.excludes else 'takes'} {listed(extra)}, as a prefix")
    if usage.chosen:
        faults += _left_out(usage)
    elif all(port.state for port in usage.ports):
        faults.append("leaves NCCL no adapter, so it falls back to TCP")
    if faults:
        rails = [rail for rail in usage.verbs_rails if rail.active]
        fix = (
            f"export {hca_setting(rails)}" if rails else "sbatch --exclude=$SLURMD_NODENAME  # no rail is up"
        )
        yield found("job.hca", f"{setting} {'; '.join(faults)}", "the rails that are up", fix=fix)


def _flaw(port: Port, gid: Gid | None) -> str | None:
    """A port that has nothing better is on a network that does without routing."""
    if gid is None:
        return "empty"
    if port.gid and gid.link_local:
        return "link-local"
    return "RoCE v1" if port.gid and gid.version == 1 else None


def gid_fix(usage: Usage) -> str:
    ports = [port for port in usage.chosen if port in usage.rails or port in usage.used]
    if not any(port.gid for port in ports) and not any(usage.task.gids.get(port.key) for port in ports):
        return "docker run --network=host  # a GID shows only in the network namespace of its address"
    if setting := gid_setting(ports):
        return f"export {setting}"
    ipv6 = any(port.gid and not port.gid.startswith(IPV4_MAPPED) for port in ports)
    search = (
        " NCCL_IB_ADDR_RANGE= NCCL_IB_ROCE_VERSION_NUM=2"
        if any(name in usage.task.settings for name in GID_SEARCH)
        else ""
    )
    return f"export NCCL_IB_GID_INDEX=-1 NCCL_IB_ADDR_FAMILY=AF_INET{'6' * ipv6}{search}"


def check_gids(usage: Usage) -> Iterator[Finding | Unknown]:
    """NCCL reads these settings only for RoCE."""
    setting = usage.setting("NCCL_IB_GID_INDEX")
    fixed = fixed_gid(usage.task.settings)
    causes = (
        [setting] if fixed is not None else [each for each in map(usage.setting, GID_SEARCH) if each.value]
    )
    flawed: dict[tuple[int, str], list[Port]] = {}
    for port in usage.used if usage.uses_verbs else ():
        table = usage.task.gids.get(port.key)
        if table is not None:
            index = pick_gid(table, usage.task.settings) if fixed is None else fixed
            if flaw := _flaw(port, table.get(index)):
                flawed.setdefault((index, flaw), []).append(port)
        elif port.link_layer == "Ethernet" and port.gid is None and causes:
            yield Unknown("job.gid", port.address, f"the GIDs of {port.name} could not be read")
    for (index, flaw), ports in flawed.items():
        cause = " with ".join(map(str, causes)) or "NCCL, left to itself,"
        observed = f"{cause} takes GID {index}, which is {flaw} on {listed(ports)}"
        finding = found("job.gid", observed, "a routable RoCE v2 GID", fix=gid_fix(usage))
        # Within one segment that works, and the user has set nothing wrong.
        yield finding if causes or flaw == "empty" else finding._replace(severity="info")
