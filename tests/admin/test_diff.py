import json

import pytest

from tests.lab import faults, machines
from tests.lab.machine import write
from tests.lab.subject import gate

GPU, RAIL = "0000:13:00.0", "0000:14:00.0"


@pytest.fixture
def pair(tmp_path, monkeypatch):
    (tmp_path / "gate.toml").write_text("")
    monkeypatch.setenv("GATE_CONFIG", str(tmp_path / "gate.toml"))
    monkeypatch.chdir(tmp_path)
    for host, name in enumerate(("good", "suspect"), 1):
        root = machines.gpu_node(name, link_layer="Ethernet", host=host).root
        write(root / "proc", cmdline=f"ro iommu=pt root=/dev/sda{host} rack=10.0.0.{host}")
        write(root / "recorded", **{"processes.json": '{"services": [], "memlock": -1, "strays": []}'})
    return root


def differences():
    run = gate("diff", "good", "suspect", "--json")
    found = json.loads(run.out)["differences"]
    assert run.code == bool(found)
    return [(each["hop"] or each["device"], each["what"], each["good"], each["suspect"]) for each in found]


def test_like_nodes_show_nothing_whatever_they_are_doing(pair):
    faults.slow(pair, GPU, 2.5)  # idle
    faults.bump(pair, RAIL, "port_xmit_data", 10**9)
    faults.uptime(pair, 5)
    assert gate("diff", "good", "suspect") == (0, "", "")


def test_each_area_is_one_line(pair):
    faults.narrow(pair, "0000:11:00.0")
    faults.acs(pair, "0000:12:01.0")
    faults.port_rate(pair, RAIL)
    faults.drop_gids(pair, RAIL)
    faults.port_down(pair, "0000:24:00.0")
    faults.remove(pair, "0000:c1:00.0")
    write(faults.pci(pair, GPU), numa_node=1)
    write(faults.rdma(pair, RAIL), fw_ver="28.36.1010")
    write(pair / "sys/module/nvidia", version="550.54.15")
    write(pair / "proc", cmdline="ro pci=noacs root=/dev/sda2 rack=10.0.0.2")
    write(pair / "recorded", **{"processes.json": '{"services": [], "memlock": 65536, "strays": []}'})
    assert gate("capture", "good.tar.gz", "--root", "good").code == 0

    assert gate("diff", "good.tar.gz", "suspect") == (
        1,
        """\
AREA      WHERE                WHAT                    good.tar.gz      suspect
devices   mlx5_2 0000:c1:00.0  device                  present          absent
links     gpu0 0000:11:00.0    PCIe width              x16              x8
acs       mlx5_0 0000:12:01.0  ACS                     0x0000           0x001d
locality  gpu0 0000:13:00.0    NUMA node               0                1
rates     mlx5_0 0000:14:00.0  rate                    400Gb/s 4X       200Gb/s 4X
rates     mlx5_1 0000:24:00.0  state                   ACTIVE           DOWN
gids      mlx5_0 0000:14:00.0  RoCE v2 GID             IPv4 at index 3  none
firmware  mlx5_0 0000:14:00.0  firmware                28.39.1002       28.36.1010
driver    host                 nvidia                  570.86.15        550.54.15
kernel    host                 iommu                   pt               unset
kernel    host                 pci                     unset            noacs
limits    host                 slurmd's locked memory  unlimited        65536
""",
        "",
    )


def test_a_misplaced_card(pair):
    faults.move(pair, RAIL, "0000:c0:01.0")
    assert (RAIL, "path to the nearest GPU", "PIX", "NODE") in differences()


def test_other_bus_numbers_hide_no_fault(pair):
    faults.mtu(pair, RAIL)
    faults.renumber(pair)
    assert [each for each in differences() if each[1] != "PCI address"] == [
        ("0000:15:00.0", "MTU", "9000", "1500")
    ]


def test_what_one_side_could_not_read_is_no_difference(pair):
    faults.unprivileged(pair)
    assert gate("diff", "good", "suspect") == (0, "Not compared, since suspect lacks it: ACS\n", "")


def test_a_hung_adapter(pair, tmp_path):
    (tmp_path / "gate.toml").write_text("deadline = 1")
    with faults.hang(pair, RAIL):
        assert differences() == [(RAIL, "device", "present", "hung")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["good", "lost.tar.gz"], "lost.tar.gz: no such capture"),
        (["good", "n[1-4]"], "4 nodes; name one"),
        (["good", "suspect", "--ago", "2d"], "--ago is for one node"),
        (["gate.toml"], "name a second one"),
    ],
)
def test_mistakes_are_named(pair, words, cause):
    run = gate("diff", *words)
    assert run.code == 2 and cause in run.err
