"""Devices that are on the bus and that no job can open, guests without a CPU flag, and rails that are VFs."""

import pytest

from gate.node.guest import is_guest
from gate.node.source import Source
from tests.lab import faults
from tests.lab.machine import CX7_ETHERNET, Machine, write
from tests.lab.machines import at, cpu_node, gpu_node, slot
from tests.lab.subject import Subject

GPUS, RAILS = ("0000:13:00.0", "0000:23:00.0"), ("0000:14:00.0", "0000:24:00.0")


@pytest.fixture
def node(tmp_path):
    root = gpu_node(tmp_path / "root").root
    for number in range(3):
        write(root / f"sys/class/infiniband_verbs/uverbs{number}", ibdev=f"mlx5_{number}")
        write(root / "dev/infiniband", **{f"uverbs{number}": ""})
    return Subject(root, tmp_path / "gate").learn()


def found(subject):
    return [(each["check"], each["device"], each["observed"]) for each in subject.check().findings]


def without_driver(node, *gpus):
    change = faults.Change(node)
    for gpu in gpus:
        change.remove(faults.pci(node, gpu) / "driver").remove(node.root / "proc/driver/nvidia/gpus" / gpu)
    return change


def test_a_gpu_without_its_driver_fails_the_count(node):
    with without_driver(node, GPUS[1]):
        assert found(node) == [("gpu.count", GPUS[1], "no-driver")]
    with without_driver(node, *GPUS):
        assert [device for _, device, _ in node.check().faults].count(GPUS[0]) == 1


def test_a_profile_of_the_first_release_goes_by_the_other_gpus(node):
    node.config.write_text(node.config.read_text().replace('bound_to = "nvidia"', ""))
    with without_driver(node, GPUS[1]):
        assert found(node) == [("gpu.count", GPUS[1], "no-driver")]
    with without_driver(node, *GPUS):
        assert found(node) == []


def test_a_driver_that_is_being_loaded_is_unknown(node):
    with without_driver(node, GPUS[1]).write(node.root / "sys/module/nvidia/initstate", "coming"):
        checked = node.check()
    assert (checked.faults, [each["check"] for each in checked.unknown]) == (set(), ["gpu.count"])


@pytest.mark.parametrize(
    ("path", "observed"),
    [("sys/class/infiniband_verbs/uverbs1", "no-verbs-device"), ("dev/infiniband/uverbs1", "no-verbs-file")],
)
def test_an_active_rail_without_its_verbs_device_is_missing(node, path, observed):
    with faults.Change(node).remove(node.root / path):
        assert found(node) == [("device.missing", RAILS[1], observed)]
        assert "verbs" in node.check().findings[0]["action"]


def test_all_verbs_devices_gone_is_a_fault_only_where_the_profile_has_seen_them(node):
    with faults.Change(node).remove(node.root / "sys/class/infiniband_verbs"):
        assert found(node) == [("device.missing", rail, "no-verbs-device") for rail in RAILS]
        assert found(node.edit('verbs = "dev"', "")) == []


@pytest.mark.parametrize(
    ("vendor", "product", "guest"),
    [
        ("Amazon EC2", "g5g.xlarge", True),
        ("Amazon EC2", "c8g.metal-24xl", False),
        ("QEMU", "KVM Virtual Machine", True),
        ("NVIDIA", "GB200 NVL", False),
    ],
)
def test_an_arm_guest_is_told_by_its_firmware(tmp_path, vendor, product, guest):
    machine = Machine(tmp_path, cpu_flags="fp asimd", vendor=vendor, product=product)
    assert is_guest(Source(str(machine.root))) == guest


def test_on_a_multi_planar_host_the_rail_is_the_vf(tmp_path):
    machine = Machine(tmp_path / "root")
    physical = machine.nic(slot(machine, 0x10), at(0x11), ids=CX7_ETHERNET)
    device = machine.rdma_device(physical, "mlx5_0")
    for number in range(1, 5):
        netdev = machine.netdev(physical, f"rdma_p{number}", gbps=200, port=number)
        machine.port(device, "other", number, "Ethernet", 200, netdev=netdev, addresses=[])
    machine.hca(machine.virtual_function(physical, at(0x11, 0, 2), 0), "rail", "Ethernet", gbps=800)
    subject = Subject(machine.root, tmp_path / "gate").learn()
    assert [port for port, role in subject.roles.items() if role == "rail"] == [(at(0x11, 0, 2), 1)]
    assert subject.check().verdict == "pass"
    with faults.narrow(subject, at(0x11)):
        assert {check for check, _, _ in subject.check().faults} == {"pcie.width"}


def test_init_says_when_it_finds_no_rail_and_names_a_fast_adapter(tmp_path):
    machine = cpu_node(tmp_path / "root")
    machine.netdev(
        machine.function(slot(machine, 0x20), at(0x21), (0x8086, 0x1592, 0x020000)), "ens2", gbps=100
    )
    said = Subject(machine.root, tmp_path / "gate").learn().init.err
    assert "No rail was found" in said and "ens2 (0000:21:00.0)" in said
