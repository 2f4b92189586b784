"""The state and rate of rails, their bonds, and RoCE's GID and MTU."""

import pytest

from tests.lab import faults, formats, machines
from tests.lab.captures import Dell
from tests.lab.catalogue import HEALTHY

RAIL = Dell.RAILS[1]


def physical(root, rail, text):
    return faults.Change(root).write(faults.port_folder(root, rail) / "phys_state", text)


@pytest.mark.parametrize(
    ("fault", "arguments", "check", "observed", "expected"),
    [
        (faults.port_state, ["DOWN"], "link.state", "DOWN/Disabled", "ACTIVE/LinkUp"),
        (faults.port_state, ["INIT"], "link.state", "INIT/LinkUp", "ACTIVE/LinkUp"),
        (faults.port_state, ["ARMED"], "link.state", "ARMED/LinkUp", "ACTIVE/LinkUp"),
        (physical, ["6: LinkErrorRecovery"], "link.state", "ACTIVE/LinkErrorRecovery", "ACTIVE/LinkUp"),
        (faults.link_layer, ["InfiniBand"], "link.state", "InfiniBand", "Ethernet"),
        (faults.port_rate, [200, 4], "link.rate", "200Gb/s", "400Gb/s"),
        (faults.port_rate, [200, 2], "link.rate", "200Gb/s", "400Gb/s"),
        (faults.port_rate, [40, 4], "link.rate", "40Gb/s", "400Gb/s"),
        (faults.drop_gids, [], "roce.gid", "none", "routable-v2-GID"),
        (faults.drop_gids, [1, "RoCE v2"], "roce.gid", "none", "routable-v2-GID"),
        (faults.mtu, [1500], "roce.mtu", "1500", "9000"),
    ],
)
def test_a_fault_of_a_rail(either, fault, arguments, check, observed, expected):
    with fault(either, RAIL, *arguments):
        result = either.check()
    assert result.faults == {(check, RAIL, None)}
    (finding,) = result.findings
    assert [finding[key] for key in ("name", "rail", "observed", "expected")] == [
        "mlx5_3",
        "1",
        observed,
        expected,
    ]


def test_what_costs_a_job_nothing_only_warns(dell):
    with (
        faults.port_rate(dell, RAIL, 400, 2),
        faults.mtu(dell, RAIL, 4200),
        faults.port_rate(dell, Dell.RAILS[0], 800),
    ):
        result = dell.check()
    assert (result.faults, result.warnings) == (set(), {("link.rate", RAIL, None), ("roce.mtu", RAIL, None)})


def test_a_link_local_ipv4_address_is_not_routable(dell):
    gid = faults.port_folder(dell, RAIL) / "gids/3"
    with faults.Change(dell).write(gid, "0000:0000:0000:0000:0000:ffff:a9fe:0102"):
        assert dell.check().faults == {("roce.gid", RAIL, None)}


def test_an_ethernet_mode_that_has_no_infiniband_name_is_no_slow_link(either):
    with faults.Change(either).write(faults.port_folder(either, RAIL) / "rate", formats.rate(40, 4)):
        assert either.check().verdict == "pass"


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("name", "fault", "check"),
    [
        ("gpu_node", faults.port_down, "link.state"),
        ("gpu_node", lambda root, rail: faults.port_rate(root, rail, 10), "link.rate"),
        ("gpu_node", lambda root, rail: faults.port_rate(root, rail, 100, 1), "link.rate"),
        ("xdr_planes", lambda root, rail: faults.port_rate(root, rail, 10), "link.rate"),
        ("ipv6_only", faults.drop_gids, "roce.gid"),
        ("addresses_on_vlans", faults.drop_gids, "roce.gid"),
        ("addresses_on_vlans", faults.mtu, "roce.mtu"),
        ("four_planes", lambda root, rail: faults.port_down(root, rail, 6), "link.state"),
        ("dgx_a100_with_infiniband_storage", faults.port_down, "link.state"),
        ("azure", faults.port_down, "link.state"),
        ("bonds", faults.carrier_down, "link.state"),
        ("bonds", lambda root, rail: faults.carrier_down(root, rail[:-1] + "1"), "link.state"),
        (
            "bonds",
            lambda root, _: faults.Change(root).write(root.netdevs["ens1f1"] / "speed", 100000),
            "link.rate",
        ),
        (
            "bonds",
            lambda root, _: faults.Change(root).write(root.netdevs["bond1"] / "bonding/slaves", "ens1f0"),
            "link.state",
        ),
    ],
)
def test_a_fault_on_other_kinds_of_machine(build, name, fault, check, learned):
    machine, subject = build(HEALTHY[name])
    if learned:
        subject.learn()
    with fault(machine, machine.rails[-1]):
        assert subject.check().at("fail", "warn") == {(check, machine.rails[-1], None)}


def test_a_software_rail_is_known_by_its_netdev(build):
    machine, subject = build(HEALTHY["soft_roce"])
    subject.learn()
    with faults.port_down(machine, "rxe1"):
        assert [(each["check"], each["name"]) for each in subject.check().findings] == [
            ("link.state", "rxe1")
        ]
    with faults.Change(machine).remove(machine.root / "sys/class/infiniband/rxe1"):
        assert subject.check().faults == {("device.missing", None, None)}


def test_sdr_on_every_rail_is_unknown_only_where_it_may_be_xdr(build):
    machine, subject = build(machines.gpu_node)
    subject.learn()
    with faults.port_rate(machine, machine.rails[0], 10), faults.port_rate(machine, machine.rails[1], 10):
        assert subject.check().faults == {("link.rate", rail, None) for rail in machine.rails}
        result = subject.edit("rate = 400", "rate = 800").edit("rate = 400", "rate = 800").check()
    assert (result.findings, [each["check"] for each in result.unknown]) == ([], ["link.rate"] * 2)
