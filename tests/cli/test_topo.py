"""gate topo"""

import json
from itertools import combinations
from xml.etree import ElementTree

import pytest

from tests.lab import faults
from tests.lab.captures import Dell, capture
from tests.lab.catalogue import HEALTHY, guests
from tests.lab.machine import Machine, write
from tests.lab.machines import at
from tests.lab.subject import Subject


@pytest.fixture(autouse=True)
def no_topology_file_of_this_machine(monkeypatch):
    monkeypatch.delenv("NCCL_TOPO_FILE", raising=False)


def built(folder, name):
    machine = HEALTHY[name](folder / "root")
    return machine, Subject(machine, folder)


def test_the_real_machine(tmp_path):
    dell = Subject(Dell.unpack(tmp_path), tmp_path)
    paths = dell.paths()
    assert len(paths) == 20 * 19 // 2
    for n, gpu in enumerate(Dell.GPUS):
        expected = ["PIX" if m == n else "NODE" if m // 4 == n // 4 else "SYS" for m in range(8)]
        assert [paths[frozenset((gpu, rail))] for rail in Dell.RAILS] == expected
    ports = json.loads(dell.run("topo", "--json").out)["ports"]
    assert {port["nic"]: port["label"] for port in ports} == {f"mlx5_{n}": f"NIC{n}" for n in range(12)}
    assert dell.run("topo", "--rail", "6").out == "NCCL_IB_HCA==mlx5_10:1\n"


def test_the_table_and_the_matrix(tmp_path):
    machine, subject = built(tmp_path, "roce_node")
    write(faults.pci(machine, machine.gpus[0]), local_cpulist="0-47,96-143")
    write(machine.root / "sys/devices/system/node/node1", cpulist="48-95")
    assert subject.run("topo").out == (
        "GPU   AT            NIC     AT            RAIL   NETDEV  GID  NUMA  PATH  SMI   GPU'S CPUS\n"
        "gpu0  0000:13:00.0  mlx5_0  0000:14:00.0  0      ens0    3    0     PIX   NIC0  0-47,96-143\n"
        "gpu1  0000:23:00.0  mlx5_1  0000:24:00.0  1      ens1    3    1     PIX   NIC1  48-95\n"
        "gpu0  0000:13:00.0  mlx5_2  0000:c1:00.0  other  ens2    3    0     NODE  NIC2  0-47,96-143\n"
        "\n"
        "RAIL  TO USE IT ALONE\n"
        "0     NCCL_IB_HCA==mlx5_0:1 NCCL_IB_GID_INDEX=3\n"
        "1     NCCL_IB_HCA==mlx5_1:1 NCCL_IB_GID_INDEX=3\n"
        "all   NCCL_IB_HCA==mlx5_0:1,mlx5_1:1 NCCL_IB_GID_INDEX=3\n"
    )
    assert subject.run("topo", "--matrix").out == (
        "        gpu0  gpu1  mlx5_0  mlx5_1  mlx5_2\n"
        "gpu0    X     SYS   PIX     SYS     NODE\n"
        "gpu1    SYS   X     SYS     PIX     SYS\n"
        "mlx5_0  PIX   SYS   X       SYS     NODE\n"
        "mlx5_1  SYS   PIX   SYS     X       SYS\n"
        "mlx5_2  NODE  SYS   NODE    SYS     X\n"
    )


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("hgx_b300", "PIX"),
        ("intel_vmd", "PIX"),
        ("dgx_a100", "PXB"),
        ("amd_gpus", "PXB"),
        ("kvm_guest_on_root_ports", "PHB"),
        ("aws_efa", "PHB"),
        ("gb200", "NODE"),
        ("data_direct", "NODE"),
        ("no_switches", "SYS"),
    ],
)
def test_the_path_from_the_last_gpu_to_the_last_rail(tmp_path, name, path):
    machine, subject = built(tmp_path, name)
    assert subject.paths()[frozenset((machine.gpus[-1], machine.rails[-1]))] == path


def test_a_machine_without_gpus_has_a_matrix_of_its_adapters(tmp_path):
    machine, subject = built(tmp_path, "gpu_node")
    with faults.remove(machine, machine.gpus[0]), faults.remove(machine, machine.gpus[1]):
        assert subject.run("topo", "--matrix").out.splitlines()[1].split() == ["mlx5_0", "X", "SYS", "NODE"]


@pytest.mark.parametrize(
    ("name", "index", "netdev"), [("addresses_on_vlans", 5, "ens0.100"), ("ipv6_only", 3, "ens0")]
)
def test_the_gid_index_is_found_and_not_assumed(tmp_path, name, index, netdev):
    document = json.loads(built(tmp_path, name)[1].run("topo", "--json").out)
    assert document["schema"] == 1
    assert (document["ports"][0]["gid_index"], document["ports"][0]["netdev"]) == (index, netdev)


def test_no_gid_index_is_offered_where_the_rails_differ_or_need_none(tmp_path):
    assert "leave NCCL_IB_GID_INDEX unset" in built(tmp_path / "a", "management_vlan")[1].run("topo").out
    assert "NCCL_IB_GID_INDEX" not in built(tmp_path / "b", "gpu_node")[1].run("topo").out


def test_an_infiniband_rail_shows_its_netdev(tmp_path):
    ports = json.loads(built(tmp_path, "renamed_devices")[1].run("topo", "--json").out)["ports"]
    assert [port["netdev"] for port in ports] == ["ibs20", "ibs36", "enp193s0f0np0"]


def test_rails_have_the_labels_of_the_profile_at_any_address(tmp_path):
    machine, subject = built(tmp_path, "four_planes")
    subject.learn().edit('role = "rail"\nrail = "1"', 'role = "rail"\nrail = "blue"')
    with faults.renumber(machine):
        assert subject.run("topo", "--rail", "blue").out == "NCCL_IB_HCA==roce_r0:6\n"
    run = subject.run("topo", "--rail", "1")
    assert (run.code, run.out) == (2, "")
    assert 'no rail "1" here; the rails are: 0, blue, 2' in run.err


def test_a_hung_adapter_is_named_and_the_rest_is_shown(tmp_path):
    machine, subject = built(tmp_path, "gpu_node")
    with faults.hang(machine, machine.rails[0]):
        run = subject.prepend("deadline = 1").run("topo")
    assert "mlx5_1" in run.out
    assert "mlx5_0/ports/1/state does not answer" in run.err


@pytest.mark.parametrize(
    ("name", "gpus", "nics", "sharing", "nearest"),
    [
        ("aws-p4d", 8, 4, 8, "PIX"),
        ("azure-ncv4", 4, 0, 0, None),
        ("azure-ndv2", 8, 1, 0, None),
        ("azure-ndv4", 8, 8, 8, "PIX"),
        ("azure-ndv5", 8, 8, 8, "PIX"),
        ("oci-a100-flattened", 8, 8, 8, "PIX"),
        ("oci-h100", 8, 8, 8, "PXB"),
    ],
)
def test_a_flat_guest_takes_its_layout_from_the_cloud(tmp_path, name, gpus, nics, sharing, nearest):
    file = capture(f"nccl-topo/{name}.xml")
    machine = guests.guest_for(tmp_path / "root", file)
    subject = Subject(machine, tmp_path)
    assert (len(machine.gpus), len(machine.rails)) == (gpus, nics)
    assert {"PIX", "PXB"}.isdisjoint(subject.paths().values())
    default = machine.root / guests.TOPOLOGY_FILE
    write(default.parent, **{default.name: file.read_bytes()})
    paths = subject.paths()
    near = [
        (gpu, rail)
        for gpu in machine.gpus
        for rail in machine.rails
        if paths[frozenset((gpu, rail))] == nearest
    ]
    assert len({gpu for gpu, _ in near}) == sharing
    groups = [
        {each.get("busid") for each in top.iter("pci")} for top in ElementTree.parse(file).findall("cpu/pci")
    ]
    for pair in combinations(machine.gpus + machine.rails, 2):
        assert (paths[frozenset(pair)] in ("PIX", "PXB")) == any(group.issuperset(pair) for group in groups)
    assert subject.check().verdict == subject.learn().check().verdict == "pass"


def test_the_topology_file_decides_which_rail_serves_a_gpu(tmp_path):
    _, subject = built(tmp_path, "azure")
    assert [gpu["rail"] for gpu in subject.learn().profile["gpus"]] == ["1", "0", "3", "2"]
    assert "come from NCCL's topology file" in subject.run("topo").out


@pytest.mark.parametrize("way", ["flag", "variable", "nccl.conf"])
def test_the_topology_file_is_found_where_nccl_finds_it(tmp_path, monkeypatch, way):
    machine, subject = built(tmp_path, "azure")
    (machine.root / guests.TOPOLOGY_FILE).rename(machine.root / "topo.xml")
    if way == "variable":
        monkeypatch.setenv("NCCL_TOPO_FILE", "/topo.xml")
    if way == "nccl.conf":
        write(machine.root / "etc", **{"nccl.conf": "NCCL_DEBUG=WARN\r\nNCCL_TOPO_FILE=/topo.xml\r"})
    flags = ["--topo-file", machine.root / "topo.xml"] * (way == "flag")
    assert subject.paths(*flags)[frozenset((machine.gpus[0], machine.rails[1]))] == "PIX"


def test_a_broken_topology_file_is_named_and_stops_no_check(tmp_path):
    machine, subject = built(tmp_path, "azure")
    (machine.root / guests.TOPOLOGY_FILE).write_text("<system><cpu>")
    run = subject.run("topo")
    assert run.code == 2
    assert "virtualTopology.xml: not a readable NCCL topology file" in run.err
    assert subject.check().verdict == "pass"


def test_a_file_that_names_none_of_the_devices_is_refused(tmp_path):
    machine = Machine(tmp_path / "root")
    machine.gpu(machine.host_bridge("0000:00"), at(0, 5))
    file = tmp_path / "topo.xml"
    file.write_text('<system><cpu numaid="0"><pci busid="0009:00:00.0"/></cpu></system>')
    run = Subject(machine, tmp_path).run("topo", "--topo-file", file)
    assert run.code == 2
    assert "names no device of this machine" in run.err
