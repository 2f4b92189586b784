"""Devices that are gone or stuck."""

import json
import subprocess

import pytest

from gate.config.cluster import load
from gate.inspection import inspect
from gate.node.reader import Request
from tests.lab import faults, machines
from tests.lab.captures import Dell
from tests.lab.catalogue import HEALTHY

GPU, RAIL, STORAGE = Dell.GPUS[2], Dell.RAILS[2], Dell.STORAGE[0]


@pytest.mark.parametrize(
    ("fault", "device", "observed"),
    [
        (faults.remove, GPU, "absent"),
        (faults.remove, RAIL, "absent"),
        (faults.remove, Dell.RAILS[0], "absent"),
        (faults.remove, Dell.GPUS[7], "absent"),
        (faults.fall_off_bus, GPU, "off-the-bus"),
        (faults.fall_off_bus, RAIL, "off-the-bus"),
        (faults.unbind, RAIL, "no-RDMA-port"),
    ],
)
def test_a_lost_device_is_the_only_finding(dell, fault, device, observed):
    with fault(dell, device):
        result = dell.check()
    assert result.faults == {("device.missing", device, None)}
    assert [each["observed"] for each in result.findings] == [observed]
    assert result.unknown == []


@pytest.mark.parametrize(
    ("fault", "device"), [(faults.fall_off_bus, GPU), (faults.fall_off_bus, RAIL), (faults.unbind, RAIL)]
)
def test_a_device_that_is_still_listed_is_missed_without_a_profile(bare, fault, device):
    with fault(bare, device):
        assert bare.check().faults == {("device.missing", device, None)}


@pytest.mark.parametrize("n", [0, 2, 7])
def test_a_lost_switch_takes_its_devices_along(dell, n):
    with faults.remove(dell, faults.chain(dell, Dell.GPUS[n])[1]):
        result = dell.check()
    assert result.faults == {("device.missing", device, None) for device in (Dell.GPUS[n], Dell.RAILS[n])}
    assert result.warnings == {("device.missing", port, None) for port in Dell.STORAGE[:2] if n == 0}


def test_a_gpu_keeps_its_number_when_another_is_gone(dell):
    with faults.remove(dell, Dell.GPUS[0]), faults.narrow(dell, GPU):
        assert [each["name"] for each in dell.check().findings] == ["gpu0", "gpu2"]


@pytest.mark.parametrize("device", [GPU, RAIL])
def test_a_device_that_does_not_answer_is_hung(either, device):
    with faults.hang(either, device):
        assert either.prepend("deadline = 1").check().faults == {("device.hung", device, None)}


def test_the_only_adapter_hanging_is_no_unused_port(build):
    machine, subject = build(HEALTHY["omni_path"])
    with faults.hang(machine, machine.rails[0]):
        assert subject.prepend("deadline = 1").check().at("fail", "warn") == {
            ("device.hung", machine.rails[0], None)
        }


def test_the_command_ends_and_closes_its_output_while_the_read_still_blocks(dell):
    with faults.hang(dell, RAIL), faults.narrow(dell, Dell.RAILS[5]):
        run = subprocess.run(
            dell.prepend("deadline = 1").command("check", "--json"), capture_output=True, timeout=9
        )
    assert run.returncode == 1
    found = [(each["check"], each["device"]) for each in json.loads(run.stdout)["findings"]]
    assert found == [("device.hung", RAIL), ("pcie.width", Dell.RAILS[5])]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (faults.remove, "device.missing"),
        (faults.unbind, "device.missing"),
        (faults.port_down, "link.state"),
        (lambda root, port: faults.port_rate(root, port, 40), "link.rate"),
        (faults.drop_gids, "roce.gid"),
        (faults.mtu, "roce.mtu"),
    ],
)
def test_the_role_of_a_port_decides_what_its_fault_does(dell, fault, check):
    with fault(dell, STORAGE):
        other = dell.check()
        gating = dell.edit('role = "other"', 'role = "gate"').check()
        unused = dell.edit('role = "gate"', 'role = "unused"').check()
    assert (other.faults, other.warnings) == (set(), {(check, STORAGE, None)})
    assert gating.faults == {(check, STORAGE, None)}
    assert unused.verdict == "pass"


def test_an_unused_port_is_never_read(build):
    """Not even in the search for devices at new addresses. The kernel knows link_layer without asking."""
    machine, subject = build(machines.gpu_node)
    subject.learn().edit('role = "other"', 'role = "unused"')
    settings = load(str(subject.config)).settings_for("n1")
    for fault in (faults.Change, faults.renumber):
        with fault(machine):
            paths = inspect(str(machine), settings, Request(None, counters=True, trail=True)).facts.paths
        assert any(path.endswith("mlx5_0/ports/1/state") for path in paths)
        assert [path for path in paths if "mlx5_2/ports/1/" in path and "link_layer" not in path] == []
        assert [path for path in paths if path.endswith("vpd") or ":c1:00.0/config" in path] == []


def test_a_port_query_that_waits_for_the_hosts_network_lock_is_unknown(build):
    machine, subject = build(HEALTHY["broadcom_roce"])
    with faults.hang(machine, machine.rails[0]):
        checked = subject.prepend("deadline = 1").check()
    assert (checked.faults, checked.unknown[0]["check"]) == (set(), "device.hung")
