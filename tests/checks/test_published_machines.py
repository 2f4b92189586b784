"""The trees of published machines: each is learnt as it is built, and a fault in it is found."""

import pytest

from tests.lab import faults
from tests.lab.captures import unpack
from tests.lab.subject import Subject

# GPUs and rails, as the machines' own descriptions count them.
MACHINES = {
    "alibaba-cx8-bonds": (8, 8),
    "amd-mi300x-roce": (8, 8),
    "aws-p5": (8, 32),
    "azure-ndv4": (8, 8),
    "corona-mi60": (4, 1),
    "dgx-a100": (8, 8),
    "hp-sl390": (3, 1),
    "hygon-dcu": (8, 4),
    "lassen": (4, 4),
    "lenovo-h100-roce": (4, 4),
    "oci-gb200-cx8": (4, 8),
    "tioga-mi250x": (8, 4),
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    learnt = {}

    def get(name):
        if name not in learnt:
            folder = tmp_path_factory.mktemp(name)
            learnt[name] = Subject(unpack(f"nodes/{name}.tar.gz", folder) / name, folder / "gate").learn()
        return learnt[name]

    return get


def rails(subject):
    return [port for port in subject.profile["ports"] if port["role"] == "rail"]


def faults_with(subject, change):
    with change:
        return {(check, device) for check, device, _ in subject.check().faults}


@pytest.mark.parametrize("name", MACHINES)
def test_it_is_counted_right_and_passes_with_and_without_its_profile(machine, name, tmp_path):
    subject = machine(name)
    assert (len(subject.profile["gpus"]), len(rails(subject))) == MACHINES[name]
    checked = subject.check()
    assert (checked.faults, checked.unknown) == (set(), [])
    # The ACS words of this tree are constructed, and are not those that Data Direct needs.
    assert {check for check, _, _ in checked.warnings} == ({"pcie.acs"} if "gb200" in name else set())
    assert Subject(subject.root, tmp_path).check().faults == set()


@pytest.mark.parametrize("name", MACHINES)
def test_a_gpu_or_rail_that_leaves_the_bus_is_missed(machine, name):
    subject = machine(name)
    for address in (subject.profile["gpus"][-1]["address"], rails(subject)[-1]["address"]):
        assert ("device.missing", address) in faults_with(subject, faults.remove(subject, address))


def test_an_amd_gpus_own_link_counts_only_while_it_works(machine):
    subject, gpu = machine("corona-mi60"), "0000:13:00.0"
    assert ("pcie.width", gpu) in {found[:2] for found in subject.check().at("info")}
    busy = faults.Change(subject).write(faults.pci(subject, gpu) / "gpu_busy_percent", 99)
    assert faults_with(subject, busy) == {("pcie.width", gpu), ("pcie.speed", gpu)}


def test_slingshots_rails_have_their_pcie_and_link_checks(machine):
    subject, rail = machine("tioga-mi250x"), "0000:d5:00.0"
    assert "Rails without an RDMA device" in subject.init.err and "NVML" not in subject.init.err
    assert faults_with(subject, faults.narrow(subject, rail)) == {("pcie.width", rail)}
    netdev = subject.root / "sys/class/net/hsn0"
    down = faults.Change(subject).write(netdev / "carrier", 0).write(netdev / "operstate", "down")
    assert faults_with(subject, down) == {("link.state", rail)}
    assert faults_with(subject, faults.Change(subject).write(netdev / "speed", 100000)) == {
        ("link.rate", rail)
    }
    assert faults_with(subject, faults.unbind(subject, rail)) == {("device.missing", rail)}


def test_only_the_rail_that_had_an_address_needs_one(machine):
    subject, rail = machine("lenovo-h100-roce"), "0000:a3:00.0"
    assert "No IP address, so the profile asks for no routable RoCE v2 GID: mlx5_0" in subject.init.err
    assert faults_with(subject, faults.drop_gids(subject, rail)) == {("roce.gid", rail)}


def test_data_direct_has_its_links_and_its_function_checked(machine):
    subject, gpu, dma = machine("oci-gb200-cx8"), "0009:06:00.0", "0009:03:00.0"
    assert faults_with(subject, faults.narrow(subject, gpu)) == {("pcie.width", gpu)}
    assert faults_with(subject, faults.narrow(subject, dma)) == {("pcie.width", dma)}
    assert faults_with(subject, faults.remove(subject, dma)) == {("device.missing", dma)}


def test_acs_that_data_direct_needs_is_not_answered_with_clearing_it(machine):
    actions = {each["action"] for each in machine("oci-gb200-cx8").check().findings}
    assert actions == {"Restore the ACS settings that Data Direct needs"}


def rail_of_each_gpu(subject):
    addresses = {rail["rail"]: rail["address"] for rail in rails(subject)}
    return {gpu["address"]: addresses[gpu["rail"]] for gpu in subject.profile["gpus"]}


def test_gpus_get_the_rails_that_their_maker_gives_them(machine):
    pairs = rail_of_each_gpu(machine("dgx-a100"))
    assert (pairs["0000:0f:00.0"], pairs["0000:07:00.0"]) == ("0000:0c:00.0", "0000:12:00.0")
    assert len({rail[:-2] for rail in rail_of_each_gpu(machine("oci-gb200-cx8")).values()}) == 4
