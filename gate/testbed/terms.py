"""On what terms a site's settings let root have whole nodes, and whether a user's job could pay for that."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gate.model.sweep import SweepSettings
from gate.scheduler.accounting import Accounting, Association, Limit, Qos
from gate.scheduler.jobs import Machine
from gate.scheduler.partitions import Controller, Partition

# From this release on, AllowAccounts needs enforced associations, and covers an account's children.
_ACCOUNT_TREES = "23.02"
_ELSEWHERE = "or give the nodes another partition"


class SlurmSettings(NamedTuple):
    controller: Controller
    partitions: Mapping[str, Partition]
    accounting: Accounting


class Obstacle(NamedTuple):
    """A setting that keeps the sweep's job out."""

    what: str
    fix: str
    of_this_host: bool = False  # a sweep on another host may not meet it

    def __str__(self) -> str:
        return f"{self.what}; to lift that: {self.fix}"


class JobChoices(NamedTuple):
    """What the config has chosen. The rest is the sweep's to choose."""

    partitions: Sequence[str] = ()
    account: str = ""
    qos: str = ""
    memory: str = ""  # srun's option
    options: Sequence[str] = ()  # job_options, less the partitions, of which the sweep picks one


class Terms(NamedTuple):
    partition: str
    account: str  # empty where Slurm has none
    qos: str
    memory: str  # srun's option
    longest: float  # seconds
    time_limit: str  # the setting that longest comes from


def given_option(options: Sequence[str], long: str, short: str = "") -> str:
    """The value that srun would take from these options."""
    starts = (f"--{long}=", *filter(None, [short]))
    values = [option[len(start) :] for option in options for start in starts if option.startswith(start)]
    return values[-1] if values else ""


def choices_of(rules: SweepSettings) -> JobChoices:
    options = rules.job_options
    partitions = rules.partition or given_option(options, "partition", "-p")
    return JobChoices(
        list(filter(None, partitions.split(","))),
        given_option(options, "account", "-A").lower(),
        given_option(options, "qos", "-q").lower(),
        next((option for option in options if option.startswith(("--mem=", "--mem-per-"))), ""),
        [option for option in options if not given_option([option], "partition", "-p")],
    )


def _preempted_by(settings: SlurmSettings, name: str) -> tuple[str, ...]:
    if settings.controller.preemption != "qos":
        return ()
    within = (name,) if settings.controller.preempts_within_qos else ()
    return settings.accounting.qos.get(name, Qos(name)).preempts + within


def _identities(
    settings: SlurmSettings, partition: Partition, choices: JobChoices
) -> Iterator[tuple[Association, Qos]]:
    """Root's defaults first. Where Slurm lets it use any QOS, those that its own would preempt come last."""
    associations = [
        each
        for each in settings.accounting.associations
        if each.partition in ("", partition.name) and choices.account in ("", each.account)
    ]
    for association in associations or [Association(choices.account)]:
        own = [choices.qos] if choices.qos else association.qos
        bound = choices.qos or "qos" in settings.controller.enforced
        lower = [] if bound else [other for name in own for other in _preempted_by(settings, name)]
        for name in dict.fromkeys([*own, *lower] or [""]):
            yield association, settings.accounting.qos.get(name, Qos(name))


def _closed(partition: Partition, qos: Qos, count: int) -> Obstacle | None:
    too_few = count < partition.min_nodes and "PartitionMinNodes" not in qos.flags
    too_many = count > partition.max_nodes and "PartitionMaxNodes" not in qos.flags
    for applies, key, value, cure in (
        (partition.state != "UP", "State", partition.state, "UP"),
        (partition.bars_root, "DisableRootJobs", "YES", "NO"),
        (too_few, "MinNodes", partition.min_nodes, count),
        (too_many, "MaxNodes", partition.max_nodes, count),
    ):
        if applies:
            fix = f"scontrol update PartitionName={partition.name} {key}={cure}, {_ELSEWHERE}"
            return Obstacle(f"partition {partition.name} has {key}={value}", fix)
    return None


def _wrong_account(
    settings: SlurmSettings, partition: Partition, association: Association
) -> Obstacle | None:
    controller, accounts = settings.controller, {association.account}
    if controller.release >= _ACCOUNT_TREES:
        if "associations" not in controller.enforced or not settings.accounting.associations:
            return None
        accounts.update(association.parents)
    elif not controller.has_database:
        accounts = set()
    elif not settings.accounting.associations:  # the database could not be asked
        return None
    allowed, denied = partition.allow_accounts, partition.deny_accounts
    if allowed and accounts.isdisjoint(allowed):
        what = f"partition {partition.name} has AllowAccounts={','.join(allowed)}"
        return Obstacle(what, f"sacctmgr add user root account={allowed[0]}, {_ELSEWHERE}")
    if not allowed and not accounts.isdisjoint(denied):
        what = f"partition {partition.name} has DenyAccounts={','.join(denied)}"
        return Obstacle(what, f"sacctmgr add user root account=ANOTHER, {_ELSEWHERE}")
    return None


def _wrong_qos(partition: Partition, qos: Qos) -> Obstacle | None:
    allowed, denied = partition.allow_qos, partition.deny_qos
    if not qos.name or (qos.name in allowed if allowed else qos.name not in denied):
        return None
    setting = f"AllowQos={','.join(allowed)}" if allowed else f"DenyQos={','.join(denied)}"
    fix = f"sacctmgr modify user root set QOS+={allowed[0] if allowed else 'ANOTHER'}, {_ELSEWHERE}"
    return Obstacle(f"partition {partition.name} has {setting}", fix)


def _limits(settings: SlurmSettings, partition: Partition, association: Association, qos: Qos) -> list[Limit]:
    """Of each kind, the one that Slurm goes by."""
    if "limits" not in settings.controller.enforced:
        return []
    order = [settings.accounting.qos.get(partition.qos, Qos("")), qos]
    if "OverPartQOS" in qos.flags:
        order.reverse()
    found: dict[tuple[str, str], Limit] = {}
    for limit in (*order[0].limits, *order[1].limits, *association.limits):
        kind = limit.name if limit.resource else limit.name.removesuffix("PerUser")
        found.setdefault((kind, limit.resource), limit)
    return list(found.values())


def _exceeded(limits: Sequence[Limit], machine: Machine, count: int) -> Obstacle | None:
    each = {"node": 1, "cpu": machine.cpus, **{f"gres/{name}": n for name, n in machine.devices.items()}}
    for limit in limits:
        needed = each.get(limit.resource, 0) * (1 if limit.name == "MaxTRESPerNode" else count)
        if limit.value < (needed if limit.resource else 1):
            key = "=".join(filter(None, (limit.name, limit.resource)))
            fix = f'sacctmgr modify {limit.owner} set {key}=-1, or under [sweep]: job_options = ["--qos=ANOTHER"]'
            return Obstacle(f"{limit.owner} has {key}={limit.value:g}", fix)
    return None


def _memory(
    settings: SlurmSettings, partition: Partition, limits: Sequence[Limit], machine: Machine, count: int
) -> str:
    """All of it, unless there is a limit. Then half at most, since Slurm may keep some for the system."""
    own = partition.memory or settings.controller.memory
    shares = [
        limit.value / (1 if limit.name == "MaxTRESPerNode" else count if limit.name == "MaxTRES" else 2)
        for limit in limits
        if limit.resource == "mem"
    ]
    if not own and not shares:
        return "--mem=0"
    most = min([machine.memory / 2, *shares])
    if own and own.per_cpu:
        return f"--mem-per-cpu={max(int(min(own.megabytes, most / max(machine.cpus, 1))), 1)}M"
    return f"--mem={max(int(min(own.megabytes if own else math.inf, most)), 1)}M"


def _longest(partition: Partition, qos: Qos, limits: Sequence[Limit]) -> tuple[float, str]:
    times = [(limit.value, f"MaxWall of {limit.owner}") for limit in limits if limit.name == "MaxWall"]
    own = math.inf if "PartitionTimeLimit" in qos.flags else partition.max_time
    return min([(own, f"MaxTime of partition {partition.name}"), *times])


def offers(
    settings: SlurmSettings, partition: Partition, machine: Machine, count: int, choices: JobChoices
) -> Iterator[Terms | Obstacle]:
    """For a job on so many nodes of this kind: the answer under each account and QOS that root may use."""
    for association, qos in _identities(settings, partition, choices):
        limits = _limits(settings, partition, association, qos)
        yield (
            _closed(partition, qos, count)
            or _wrong_account(settings, partition, association)
            or _wrong_qos(partition, qos)
            or _exceeded(limits, machine, count)
            or Terms(
                partition.name,
                association.account,
                qos.name,
                choices.memory or _memory(settings, partition, limits, machine, count),
                *_longest(partition, qos, limits),
            )
        )


def needs_reservation(settings: SlurmSettings, terms: Terms, neighbours: Collection[str]) -> Obstacle | None:
    """Why only a reservation makes these terms safe or usable. neighbours are all the nodes' partitions.

    A node that was idle a moment ago may run a job by now, so what matters is what could run there.
    """
    own, controller = settings.partitions[terms.partition], settings.controller
    others = [settings.partitions[name] for name in sorted(neighbours) if name in settings.partitions]
    lower = [other.name for other in others if other.preemptable and other.tier < own.tier]
    if controller.preemption == "partition_prio" and lower:
        what = f"by its PriorityTier, a job in partition {own.name} could preempt those of {lower[0]}"
        fix = f'let root use partition {lower[0]}, and under [sweep]: partition = "{lower[0]}"'
        return Obstacle(what, fix)
    if controller.preemption == "qos" and terms.qos not in settings.accounting.qos:
        what = "under PreemptType=preempt/qos, it is not known whose jobs root's QOS could preempt"
        return Obstacle(what, "see that sacctmgr show qos works on this host")
    if victims := _preempted_by(settings, terms.qos):
        what = f"by its Preempt, a job of qos {terms.qos} could preempt those of {victims[0]}"
        harmless = (qos for qos in (*victims, *settings.accounting.qos) if not _preempted_by(settings, qos))
        command = f"sacctmgr modify user root set QOS+={next(harmless, 'NAME')}"
        fix = f"give root a QOS that preempts none ({command}), and name no other in job_options"
        return Obstacle(what, fix)
    if controller.gang and own.forces_sharing:
        what = f"partition {own.name} has OverSubscribe=FORCE, so a job could be suspended for the sweep's"
        return Obstacle(what, "give the nodes a partition with OverSubscribe=NO")
    if own.needs_reservation:
        fix = f"scontrol update PartitionName={own.name} ReqResv=NO, {_ELSEWHERE}"
        return Obstacle(f"partition {own.name} has ReqResv=YES", fix)
    return None
