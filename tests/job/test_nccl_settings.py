"""gate job on NCCL's settings. Each fix is run in a shell, and must leave nothing to find."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.facts import Port
from gate.model.nccl import CONF_LIMIT, HcaList, Setting, hca_setting, parse_conf
from tests.lab import faults
from tests.lab.catalogue import HEALTHY
from tests.lab.machine import write

DELL_RAILS = "mlx5_0,mlx5_3,mlx5_4,mlx5_5,mlx5_6,mlx5_9,mlx5_10,mlx5_11"


def after(fix, environment):
    script = f"{fix}\nexec env -0"
    out = subprocess.check_output(["/bin/sh", "-ec", script], env=environment, text=True)
    return dict(
        each.split("=", 1) for each in out.split("\0") if each.startswith(("NCCL_", "CUDA_", "TORCH_"))
    )


def assert_found_and_fixed(job, root, check, words, **environment):
    judged = job(root, **environment)
    assert judged.checks == [check] and words in judged.said, judged.said
    assert job(root, **after(judged.fix, environment)).document["findings"] == []


FAULTY = [
    ("NCCL_IB_DISABLE=1", "job.transport", "switches RDMA off"),
    ("NCCL_IB_DISABLE=0x2", "job.transport", "switches RDMA off"),
    ("NCCL_NET=socket", "job.transport", "over TCP"),
    ("NCCL_NET=IB ", "job.transport", "cannot start"),
    ("NCCL_NET=Socket ", "job.transport", "cannot start"),
    ("NCCL_NET=", "job.transport", "cannot start"),
    ('NCCL_SOCKET_IFNAME="eth0"', "job.transport", "part of a name"),
    ("NCCL_IB_HCA=^mlx5_4 # storage", "job.hca", "fails to exclude mlx5_4"),
    ("NCCL_NET_GDR_LEVEL=LOC", "job.transport", "through host memory"),
    ("NCCL_IB_HCA=mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_7", "job.hca", "names 'mlx5_7', which this node lacks"),
    ("NCCL_IB_HCA=mlx5:2", "job.hca", "falls back to TCP"),
    ("NCCL_IB_HCA==mlx5", "job.hca", "falls back to TCP"),
    ("NCCL_IB_HCA=^", "job.hca", "falls back to TCP"),
    ('NCCL_IB_HCA="mlx5"', "job.hca", "falls back to TCP"),
    ("NCCL_IB_HCA==mlx5_0,=mlx5_1,mlx5_2,mlx5_3", "job.hca", "names '=mlx5_1'"),
    ("NCCL_IB_HCA=^mlx5_2", "job.hca", "leaves out mlx5_2, nearest to gpu2"),
    ("NCCL_IB_HCA=mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4", "job.hca", "takes mlx5_4, slower"),
    ("NCCL_IB_GID_INDEX=1", "job.gid", "link-local on mlx5_0, mlx5_1, mlx5_2, mlx5_3"),
    ("NCCL_IB_GID_INDEX=2", "job.gid", "RoCE v1"),
    ("NCCL_IB_GID_INDEX=7", "job.gid", "empty"),
    ("NCCL_IB_GID_INDEX=300", "job.gid", "empty"),
    ("NCCL_IB_GID_INDEX=auto", "job.gid", "takes GID 0"),
    ("NCCL_IB_ADDR_FAMILY=AF_INET6", "job.gid", "takes GID 0"),
    ("NCCL_IB_ADDR_RANGE=198.18.0.0/23", "job.gid", "link-local on mlx5_2, mlx5_3"),
    ("NCCL_DEBUG=trace", "job.debug", "logs every call"),
    ("NCCL_P2P_DISABLE=1", "job.debug", "off NVLink"),
    ("NCCL_ALGO=Ring", "job.debug", "overrules"),
]


@pytest.mark.parametrize(("line", "check", "words"), FAULTY)
def test_a_wrong_setting_is_found_and_fixed_wherever_it_stands(job, node, tmp_path, line, check, words):
    assert_found_and_fixed(job, node, check, words, **dict([line.split("=", 1)]))
    (tmp_path / ".nccl.conf").write_text(f"{line}\n")
    assert_found_and_fixed(job, node, check, f"in {tmp_path}/.nccl.conf")


@pytest.mark.parametrize(
    "line",
    [
        "NCCL_IB_DISABLE=0 NCCL_NET=IB NCCL_NET_GDR_LEVEL=PIX NCCL_NET_PLUGIN=none NCCL_IB_TIMEOUT=22",
        "NCCL_IB_DISABLE=true NCCL_IB_HCA= NCCL_IB_GID_INDEX=",
        "NCCL_IB_HCA=mlx5 NCCL_IB_GID_INDEX=3 NCCL_IB_ADDR_FAMILY=AF_INET6",
        "NCCL_IB_HCA=^=mlx5_4,mlx5_9 NCCL_IB_GID_INDEX=-1 NCCL_IB_ADDR_RANGE=198.18.0.0/15",
        "NCCL_IB_HCA==mlx5_0:1:0:0,mlx5_1::1,,mlx5_2:1,mlx5_3",
        "NCCL_IB_HCA=mlx5_2 CUDA_VISIBLE_DEVICES=2",
        "NCCL_NET=UCX NCCL_IB_DISABLE=1",
        "NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET,GRAPH",
        "NCCL_DEBUG=WARN NCCL_DEBUG_SUBSYS=ALL CUDA_LAUNCH_BLOCKING=0",
    ],
)
def test_a_sound_setting_is_left_alone(job, node, line):
    assert job(node, **dict(each.split("=", 1) for each in line.split())).document["verdict"] == "pass"


def test_logging_each_collective_and_blocking_launches_are_for_debugging(job, node):
    assert_found_and_fixed(
        job, node, "job.debug", "every collective", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="ALL"
    )
    assert_found_and_fixed(job, node, "job.debug", "launch", CUDA_LAUNCH_BLOCKING="1")
    assert job(node, "--ignore", "job.debug", CUDA_LAUNCH_BLOCKING="1").checks == []


def test_a_name_is_also_a_prefix(job, dell):
    assert_found_and_fixed(job, dell, "job.hca", "also takes mlx5_10, mlx5_11", NCCL_IB_HCA="mlx5_1")
    storage = "mlx5_1,mlx5_2,mlx5_7,mlx5_8"
    assert_found_and_fixed(job, dell, "job.hca", "also excludes mlx5_10, mlx5_11", NCCL_IB_HCA=f"^{storage}")
    assert job(dell, NCCL_IB_HCA=f"^={storage}").checks == job(dell, NCCL_IB_HCA=DELL_RAILS).checks == []


def test_a_far_or_down_adapter(job, node):
    one = {"CUDA_VISIBLE_DEVICES": "3"}
    assert_found_and_fixed(job, node, "job.hca", "mlx5_3, nearest to gpu3", NCCL_IB_HCA="mlx5_0", **one)
    with faults.port_down(node, node.rails[1]):
        assert_found_and_fixed(job, node, "job.hca", "mlx5_1, whose link is not up", NCCL_IB_HCA="mlx5")


def test_the_environment_outweighs_the_users_file_and_that_the_sites(job, own_node, tmp_path):
    write(own_node.root / "etc", **{"nccl.conf": "NCCL_PROTO=Simple\nNCCL_IB_DISABLE=1\nNCCL_IB_DISABLE=0"})
    assert job(own_node).said == "NCCL_IB_DISABLE=1 in /etc/nccl.conf switches RDMA off"
    assert job(own_node, NCCL_IB_DISABLE="").checks == []
    assert job(own_node, NCCL_IB_DISABLE=1).fix == "export NCCL_IB_DISABLE=0"
    (tmp_path / ".nccl.conf").write_text("#NCCL_NET=Socket\r\nNCCL_IB_DISABLE=0 \r\n")
    assert job(own_node).checks == []
    (tmp_path / "other").write_text("NCCL_DEBUG=TRACE")
    assert job(own_node, NCCL_CONF_FILE=tmp_path / "other").checks == ["job.transport", "job.debug"]


@pytest.mark.parametrize(
    "line", ["export NCCL_IB_HCA=mlx5", "\ufeffNCCL_IB_HCA=mlx5", " NCCL_IB_HCA = 'mlx5'"]
)
def test_a_line_that_nccl_misses_is_named(job, node, tmp_path, line):
    (tmp_path / ".nccl.conf").write_text(line, encoding="utf-8")
    assert job(node).checks == ["job.hca"] and job(node).fix == "export NCCL_IB_HCA=mlx5"


@pytest.mark.parametrize(
    ("line", "check"),
    [
        ("NCCL_IB_DISABLE=1", "job.transport"),
        ("NCCL_IB_HCA=mlx5_9", "job.hca"),
        ("NCCL_IB_GID_INDEX=1", "job.gid"),
        ("NCCL_ALGO=Ring", "job.debug"),
    ],
)
def test_the_fix_of_a_missed_line_brings_no_fault_into_force(job, node, tmp_path, line, check):
    (tmp_path / ".nccl.conf").write_text(f"\ufeff{line}\r\n", encoding="utf-8")
    assert_found_and_fixed(job, node, check, "NCCL ignores")


def test_rdma_that_is_off_hides_no_other_fault(job, node):
    judged = job(node, NCCL_IB_DISABLE=1, NCCL_IB_HCA="mlx5_0", NCCL_IB_GID_INDEX=1)
    assert sorted(judged.checks) == ["job.gid", "job.hca", "job.transport"]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"#" * (CONF_LIMIT + 1), "larger than"),
        ("NCCL_NET=IB".encode("utf-16"), "not plain text"),
        (None, "no file"),
    ],
    ids=["large", "utf-16", "absent"],
)
def test_a_file_that_was_not_read_is_unknown(job, node, tmp_path, content, why):
    if content:
        (tmp_path / "conf").write_bytes(content)
    judged = job(node, NCCL_CONF_FILE=tmp_path / "conf")
    assert (judged.code, judged.document["verdict"]) == (0, "warn")
    assert why in judged.document["unknown"][0]["why"]


def test_a_setting_counts_only_on_the_fabric_that_it_concerns(job, tmp_path):
    efa, infiniband = (HEALTHY[name](tmp_path / name) for name in ("aws_efa", "gpu_node"))
    assert job(efa, NCCL_IB_DISABLE=1, NCCL_IB_HCA="mlx5").checks == []
    assert_found_and_fixed(job, efa, "job.transport", "need a plugin", NCCL_NET_PLUGIN="none")
    assert job(infiniband, NCCL_IB_GID_INDEX=3).checks == []


def test_the_gid_that_nccl_takes_by_itself(job, tmp_path):
    ipv6, vlans = (HEALTHY[name](tmp_path / name) for name in ("ipv6_only", "addresses_on_vlans"))
    (note,) = job(ipv6).document["findings"]
    assert (note["severity"], note["action"]) == ("info", "export NCCL_IB_GID_INDEX=3")
    assert job(ipv6, NCCL_IB_ADDR_FAMILY="AF_INET6").document["findings"] == []
    assert job(vlans, NCCL_IB_GID_INDEX=3).fix == "export NCCL_IB_GID_INDEX=5"


def test_rails_whose_indexes_differ_leave_the_choice_to_nccl(job, tmp_path):
    mixed = HEALTHY["management_vlan"](tmp_path / "root")
    assert "NCCL_IB_GID_INDEX=-1" in job(mixed, NCCL_IB_GID_INDEX="1").fix
    assert_found_and_fixed(job, mixed, "job.gid", "link-local", NCCL_IB_GID_INDEX="1")


@settings(max_examples=40)
@given(
    st.text("NCL_=^:,1x \r\n#\ufeff"), st.sets(st.tuples(st.integers(0, 12), st.integers(1, 2)), min_size=1)
)
def test_any_text_is_parsed_and_a_printed_choice_selects_just_its_ports(text, chosen):
    ports = [Port(f"mlx5_{n}", number, None, None) for n in range(13) for number in (1, 2)]
    assert all(f"{each.name}={each.value}" in f"NCCL_{text}" for each in parse_conf(f"NCCL_{text}", "f")[0])
    assert (Setting("", text).number is None) == (text == "")
    if not text.startswith("^"):
        assert all(
            HcaList.parse(text).allows(port) != HcaList.parse(f"^{text}").allows(port) for port in ports
        )
    wanted = [port for port in ports if (int(port.name[5:]), port.number) in chosen]
    assert list(filter(HcaList.parse(hca_setting(wanted).partition("=")[2]).allows, ports)) == wanted


def test_an_index_that_one_rail_lacks_is_not_offered(job, node):
    with faults.drop_gids(node, node.rails[1]):
        assert_found_and_fixed(job, node, "job.gid", "empty on mlx5_1", NCCL_IB_GID_INDEX="3")
