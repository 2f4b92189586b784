"""Slurm's listings of partitions, limits and switches: each is read back, and damage ends in no traceback."""

import math
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.nodeset import fold
from gate.scheduler import commands
from gate.scheduler.accounting import accounting
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.lookup import jobs_on, node_start
from gate.scheduler.partitions import controller, partitions
from gate.scheduler.topology import parse_topology
from tests.lab.damage import damaged

few = settings(max_examples=30)
PARTITION = (
    "PartitionName=main MinNodes=1 MaxNodes=64 MaxTime=1-00:00:00 PriorityTier=2 MaxMemPerCPU=4096"
    " SuspendTime=600 State=UP\n"
)
QOS = "normal||cluster||1-00:00:00|5|cpu=64,mem=1.50T|||||\n"
SWITCH = "SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=gpu[01-16]\n"


def saying(listing):
    """A stand-in for Slurm's commands."""
    return SimpleNamespace(call=lambda *_: listing)


@few
@given(st.integers(0, 10**8), st.integers(1, 65533), st.none() | st.integers(1, 10**5), st.randoms())
def test_a_partition_is_read_back_in_any_order(seconds, tier, most, random):
    days, clock = (
        f"{seconds // 86400}-" * (seconds >= 86400),
        (seconds // 3600 % 24, seconds // 60 % 60, seconds % 60),
    )
    words = [f"MaxTime={days}{':'.join(f'{part:02}' for part in clock)}", f"PriorityTier={tier}"]
    words.append(f"MaxNodes={most or 'UNLIMITED'}")
    found = partitions(saying(f"PartitionName=main {' '.join(random.sample(words, 3))}\n"))["main"]
    assert (found.max_time, found.tier, found.max_nodes) == (seconds, tier, most or math.inf)


@few
@given(st.integers(1, 10**6), st.integers(1, 4000), st.sampled_from("MGT"))
def test_a_qos_limits_are_read_back_in_megabytes(cpus, quarters, unit):
    row = f"normal||cluster||||cpu={cpus},mem={quarters / 4:.2f}{unit}|||||\n"
    limits = accounting(saying(row), "lab").qos["normal"].limits
    megabytes = quarters / 4 * 1024 ** "MGT".index(unit)
    assert {limit.resource: limit.value for limit in limits} == {"cpu": cpus, "mem": megabytes}


@few
@given(st.lists(st.sets(st.integers(1, 999).map("gpu{:03}".format), min_size=1, max_size=5), max_size=3))
def test_the_lowest_switches_are_read_back(leaves):
    rows = [f"SwitchName=s{at} Level=0 LinkSpeed=1 Nodes={fold(nodes)}\n" for at, nodes in enumerate(leaves)]
    rows.append("SwitchName=top Level=1 LinkSpeed=1 Nodes=gpu[001-999] Switches=s[0-2]\n")
    assert parse_topology("".join(rows)) == {f"s{at}": sorted(nodes) for at, nodes in enumerate(leaves)}


READERS = {
    "partitions": (PARTITION, partitions),
    "qos": (QOS, lambda slurm: accounting(slurm, "lab")),
    "config": ("MaxMemPerCPU            = 4096\nPreemptMode             = GANG\n", controller),
    "topology": (SWITCH, lambda slurm: parse_topology(slurm.call())),
    "node": ("NodeName=n1 BootTime=1773133200 SlurmdStartTime=1773133260\n", lambda s: node_start(s, "n1")),
    "jobs": ("41|RUNNING|1773133200|0|2|(null)|Prolog|\n", lambda slurm: jobs_on(slurm, "n1")),
}


@pytest.mark.parametrize("name", READERS)
@few
@given(st.data())
def test_a_damaged_listing_is_read_or_is_slurms_error(name, data):
    listing, read = READERS[name]
    assert read(saying(listing)) != read(saying(""))
    with suppress(SlurmError):
        read(saying(data.draw(damaged(listing))))


def test_a_switch_of_too_many_nodes_is_refused():
    with pytest.raises(SlurmError, match="names more than"):
        parse_topology(SWITCH.replace("01-16", "1-999999999"))


def test_a_listing_past_the_limit_is_refused_and_not_read_in_part(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "OUTPUT_LIMIT", 1 << 20)
    (tmp_path / "sinfo").symlink_to(sys.executable)
    with pytest.raises(SlurmError, match="sinfo: its output is over the limit of 1 MiB"):
        Commands(str(tmp_path), 60).call("sinfo", "-S", "-c", "print('n' * 2**20)")
