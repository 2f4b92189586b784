"""No healthy machine fails, with or without a profile."""

import re

import pytest

from tests.lab import faults
from tests.lab.captures import Dell, capture, unpack
from tests.lab.catalogue import HEALTHY
from tests.lab.machine import Machine
from tests.lab.machines import at, slot
from tests.lab.subject import Subject

PARTLY_UNREADABLE = {"kernel_older_than_its_links", "suspended_gpu"}


def test_the_real_machine_passes(either):
    result = either.check()
    assert (result.verdict, result.findings, result.unknown) == ("pass", [], [])
    assert result.document["checked"] == {"gpus": 8, "rails": 8, "ports": 12}


def test_the_real_machine_is_learned_as_it_is_wired(dell_once):
    assert dell_once.roles == {
        **{(rail, 1): "rail" for rail in Dell.RAILS},
        **{(port, 1): "other" for port in Dell.STORAGE},
    }
    rails = {port.get("rail"): port["address"] for port in dell_once.profile["ports"]}
    pairs = [(gpu["address"], rails[gpu["rail"]]) for gpu in dell_once.profile["gpus"]]
    assert pairs == list(zip(Dell.GPUS, Dell.RAILS))
    assert [line for line in dell_once.init.err.splitlines() if "NVML" not in line] == []


@pytest.mark.parametrize("name", HEALTHY)
def test_a_constructed_machine_passes_and_its_ports_get_their_roles(build, name):
    machine, subject = build(HEALTHY[name])
    for result in (subject.check(), subject.learn().check()):
        assert result.faults == result.warnings == set()
        assert result.verdict == "pass" or name in PARTLY_UNREADABLE
    assert subject.roles == machine.roles
    assert sorted(gpu["address"] for gpu in subject.profile.get("gpus", [])) == sorted(machine.gpus)
    assert "Not learned as normal" not in subject.init.err


@pytest.mark.parametrize(
    ("name", "rates", "unknown"),
    [
        ("gpud-h100-class-infiniband", [400] * 8 + [200], {"roce.gid"}),
        ("hwloc-dcs8000z-mlx4-fdr", [56], {"pcie.width", "pcie.speed"}),
        ("hwloc-pci-domain-32bit", [], set()),
        ("procfs-fixtures", [100, 40, 40, 25], {"link.state"}),  # one phys_state reads "4: ACTIVE"
    ],
)
def test_a_sysfs_capture_has_no_false_fault(tmp_path, name, rates, unknown):
    subject = Subject(unpack(f"sysfs/{name}.tar.gz", tmp_path / "root"), tmp_path)
    for result in (subject.check(), subject.learn().check()):
        assert result.findings == []
        assert {each["check"] for each in result.unknown} == unknown
    assert [port["rate"] for port in subject.profile.get("ports", [])] == rates
    assert subject.run("topo").code == subject.run("topo", "--matrix").code == 0


def ibstat(name):
    """Name, model, whether it is up, rate and link layer of each adapter."""
    pattern = r"CA '(\w+)'.*?CA type: MT(\d+).*?State: (\w+).*?Rate: (\d+).*?Link layer: (\w+)"
    rows = re.findall(pattern, capture(f"ibstat/{name}.txt").read_text(), re.S)
    return [
        (name, int(model), state == "Active", int(rate), layer) for name, model, state, rate, layer in rows
    ]


@pytest.mark.parametrize(
    ("name", "rails", "others", "down"),
    [
        ("a100-all-active", 8, 1, set()),
        ("a100-ibpanic", 8, 0, set()),
        ("h100-all-active", 8, 4, set()),
        ("unused-ports-down", 8, 1, set()),
        ("h100-two-rails-down", 8, 4, {"mlx5_5", "mlx5_11"}),
    ],
)
def test_an_ibstat_capture_gives_its_rails(tmp_path, name, rails, others, down):
    """With no GPU in the tree, the ports alone have to tell."""
    machine = Machine(tmp_path / "root")
    for n, (device, model, up, rate, layer) in enumerate(ibstat(name)):
        nic = machine.nic(slot(machine, 0x10 + 2 * n), at(0x11 + 2 * n), ids=(0x15B3, model, 0x020700))
        machine.hca(nic, None, layer, device, gbps=rate, up=up)
    subject = Subject(machine, tmp_path)
    for result in (subject.check(), subject.learn().check()):
        assert {(each["check"], each["name"]) for each in result.findings} == {
            ("link.state", each) for each in down
        }
    roles = list(subject.roles.values())
    assert (roles.count("rail"), roles.count("other")) == (rails, others)


@pytest.mark.parametrize(
    ("name", "broken"), [("unused-ports-down", ()), ("h100-two-rails-down", (Dell.RAILS[3], Dell.RAILS[7]))]
)
def test_an_ibstat_capture_on_the_real_machine_which_has_the_same_names(bare, name, broken):
    with faults.Change(bare) as change:
        for device, _, up, _, layer in ibstat(name):
            address = (faults.rdma(bare, device) / "device").resolve().name
            change.add(faults.link_layer(bare, address, layer))
            change.add(faults.port_state(bare, address, "ACTIVE" if up else "DOWN"))
        for result in (bare.check(), bare.learn().check()):
            assert result.faults == {("link.state", rail, None) for rail in broken}
            assert result.warnings == set()
