"""The terms of the sweep's jobs under settings that the labs do not have."""

import pytest

from gate.model.sweep import SweepSettings
from gate.scheduler.accounting import Accounting, Association, Limit, Qos
from gate.scheduler.jobs import Machine
from gate.scheduler.partitions import Controller, MemoryLimit, Partition
from gate.testbed import terms
from gate.testbed.terms import JobChoices, Obstacle, SlurmSettings

MACHINE = Machine("", 8, {}, cpus=100, memory=1_000_000)
NEW = Controller("24.11.5", has_database=True, enforced=("associations", "limits"))
ROOT = Association("root", qos=("normal",))
MAIN = Partition("main")


def settings(controller=NEW, partition=MAIN, association=ROOT, qos=()):
    known = {each.name: each for each in (Qos("normal"), *qos)}
    return SlurmSettings(controller, {"main": partition}, Accounting([association], known))


def offers(settings, choices=None):
    return list(terms.offers(settings, settings.partitions["main"], MACHINE, 1, choices or JobChoices()))


@pytest.mark.parametrize(
    ("limit", "option"),
    [
        (None, "--mem=0"),
        (MemoryLimit(2000, per_cpu=True), "--mem-per-cpu=2000M"),
        (MemoryLimit(90_000, per_cpu=True), "--mem-per-cpu=5000M"),
        (MemoryLimit(4000, per_cpu=False), "--mem=4000M"),
        (MemoryLimit(2_000_000, per_cpu=False), "--mem=500000M"),
    ],
)
def test_memory_fits_the_limit_and_the_node(limit, option):
    assert offers(settings(NEW._replace(memory=limit)))[0].memory == option


def test_the_configs_own_options_stand():
    options = ("-pa,b", "-Aops", "--qos=Low", "--mem=5G")
    choices = terms.choices_of(SweepSettings(job_options=options))
    assert choices == JobChoices(["a", "b"], "ops", "low", "--mem=5G", list(options[1:]))
    (offer,) = offers(settings(NEW._replace(memory=MemoryLimit(2000, True))), choices)
    assert (offer.account, offer.qos, offer.memory) == ("ops", "low", "--mem=5G")


@pytest.mark.parametrize(
    ("controller", "parents", "refused"),
    [
        (NEW, ("root",), True),
        (NEW, ("science", "root"), False),
        (NEW._replace(enforced=()), (), False),
        (NEW._replace(release="22.05.8"), ("science", "root"), True),
    ],
)
def test_allowed_accounts_are_read_as_the_release_reads_them(controller, parents, refused):
    partition, association = MAIN._replace(allow_accounts=("science",)), Association("ops", parents=parents)
    assert isinstance(offers(settings(controller, partition, association))[0], Obstacle) == refused


@pytest.mark.parametrize(("flags", "seconds"), [((), 600), (("OverPartQOS",), 120)])
def test_the_partitions_qos_goes_before_the_jobs(flags, seconds):
    qos = [
        Qos("part", limits=(Limit("MaxWall", "", 600, "qos part"),)),
        Qos("normal", flags=flags, limits=(Limit("MaxWall", "", 120, "qos normal"),)),
    ]
    assert offers(settings(partition=MAIN._replace(qos="part"), qos=qos))[0].longest == seconds


def test_where_qos_are_not_enforced_a_lower_one_is_a_way_not_to_preempt():
    place = settings(NEW._replace(preemption="qos"), qos=[Qos("normal", ("low",)), Qos("low")])
    assert [offer.qos for offer in offers(place) if not terms.needs_reservation(place, offer, ["main"])] == [
        "low"
    ]


@pytest.mark.parametrize(
    "place",
    [
        settings(NEW._replace(preemption="qos", preempts_within_qos=True)),
        settings(NEW._replace(preemption="qos"))._replace(accounting=Accounting()),
        settings(NEW._replace(gang=True), MAIN._replace(forces_sharing=True)),
        settings(partition=MAIN._replace(needs_reservation=True)),
    ],
)
def test_other_terms_that_need_a_reservation(place):
    assert all(terms.needs_reservation(place, offer, ["main"]) for offer in offers(place))
