"""Root's associations and the QOS in Slurm's database."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gate.scheduler.commands import Commands
from gate.scheduler.partitions import duration

# As sacctmgr calls them, both to list and to set them.
_SHARED_LIMITS = ("MaxWall", "GrpJobs", "MaxTRES", "MaxTRESPerNode", "GrpTRES")
_ASSOCIATION_LIMITS = (*_SHARED_LIMITS, "MaxJobs", "MaxSubmitJobs")
_QOS_LIMITS = (*_SHARED_LIMITS, "MaxJobsPerUser", "MaxSubmitJobsPerUser", "MaxTRESPerUser")
_MEGABYTES = {"": 1, "K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


class Limit(NamedTuple):
    name: str
    resource: str  # such as cpu or gres/gpu; empty for a time or a number of jobs
    value: float  # a count, seconds or megabytes
    owner: str  # as sacctmgr modify takes it, such as "qos normal"


class Qos(NamedTuple):
    name: str
    preempts: tuple[str, ...] = ()  # its own name too, under PreemptMode=WITHIN
    flags: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()


class Association(NamedTuple):
    account: str
    partition: str = ""  # empty for any
    qos: tuple[str, ...] = ()  # the default first
    limits: tuple[Limit, ...] = ()
    parents: tuple[str, ...] = ()  # the accounts above it


class Accounting(NamedTuple):
    associations: Sequence[Association] = ()  # the default account first
    qos: Mapping[str, Qos] = {}


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


def _limits(row: Mapping[str, str], names: Sequence[str], owner: str) -> tuple[Limit, ...]:
    limits = []
    for name in names:
        for word in _words(row[name]):
            resource, _, text = word.rpartition("=")
            amount = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)", text)
            value = float(amount[1]) * _MEGABYTES[amount[2]] if amount else duration(text)
            if amount and amount[2] and resource != "mem":
                value *= 1024**2
            if value != math.inf:
                limits.append(Limit(name, resource, value, owner))
    return tuple(limits)


def _rows(commands: Commands, what: Sequence[str], *fields: str) -> list[dict[str, str]]:
    listing = commands.call("sacctmgr", "-n", "-P", "show", *what, f"format={','.join(fields)}")
    rows = (line.split("|") for line in listing.splitlines())
    return [dict(zip(fields, row)) for row in rows if len(row) == len(fields)]


def _qos(row: Mapping[str, str]) -> Qos:
    name = row["Name"]
    preempts = (*_words(row["Preempt"]), *([name] if "within" in row["PreemptMode"].lower() else []))
    return Qos(name, preempts, _words(row["Flags"]), _limits(row, _QOS_LIMITS, f"qos {name}"))


def _association(row: Mapping[str, str], parent_of: Mapping[str, str]) -> Association:
    account, default = row["Account"], row["DefaultQOS"] or "normal"
    parents: list[str] = []
    while (parent := parent_of.get((parents or [account])[-1])) and parent not in parents:
        parents.append(parent)
    return Association(
        account,
        row["Partition"],
        tuple(sorted(_words(row["QOS"]), key=lambda name: name != default)),
        _limits(row, _ASSOCIATION_LIMITS, f"user root where account={account}"),
        tuple(parents),
    )


def accounting(commands: Commands, cluster: str) -> Accounting:
    here = ("association", f"cluster={cluster}")
    fields = ("Account", "Partition", "DefaultQOS", "QOS", *_ASSOCIATION_LIMITS)
    rows = _rows(commands, (*here, "user=root"), *fields)
    parent_of = {}
    if any(row["Account"] != "root" for row in rows):
        users = _rows(commands, ("user", "name=root"), "DefaultAccount")
        rows.sort(key=lambda row: all(row["Account"] != user["DefaultAccount"] for user in users))
        accounts = _rows(commands, (*here, 'user=""'), "Account", "ParentName")
        parent_of = {row["Account"]: row["ParentName"] for row in accounts if row["ParentName"]}
    qos = map(_qos, _rows(commands, ("qos",), "Name", "Preempt", "PreemptMode", "Flags", *_QOS_LIMITS))
    return Accounting([_association(row, parent_of) for row in rows], {each.name: each for each in qos})
