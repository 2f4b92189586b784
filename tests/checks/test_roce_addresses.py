"""A GID that has moved, and rails that share a subnet."""

import ipaddress
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.node.gids import ROUTES_LIMIT, read_subnets, shared_subnets
from gate.node.source import Source
from tests.lab.machine import CX7_ETHERNET, Machine, write
from tests.lab.subject import Subject, gate

FIRST, SECOND = "0000:11:00.0", "0000:21:00.0"
V4, V6 = "10.0.0.1", "2001:db8::1"


def node(root, *addresses):
    machine = Machine(root)
    for bus, own in zip("12", addresses):
        port = machine.root_port(machine.host_bridge(f"0000:{bus}0"), f"0000:{bus}0:01.0")
        machine.hca(
            machine.nic(port, f"0000:{bus}1:00.0", ids=CX7_ETHERNET), "rail", "Ethernet", addresses=own
        )
    return machine.root


def check(subject, root):
    document = json.loads(
        gate("check", "--json", "--root", root, "--config", subject.config, "--node", "n1").out
    )
    found = [
        (each["check"], each["device"], each["severity"], each["observed"]) for each in document["findings"]
    ]
    return found + [(each["check"], each["device"]) for each in document["unknown"]]


@pytest.mark.parametrize(
    ("learnt", "today", "observed"),
    [
        ([V4], ["10.9.9.9"], None),
        ([V6, V4], [V6, V4], None),
        ([V6], [V6], None),
        ([V4], [V4, V6], None),
        ([V4], ["169.254.0.1", V4], "IPv4:5"),
        ([V4], [V6, V4], "IPv4:5"),  # another routable GID has taken its place
        ([V6], ["fe80::2", V6], "IPv6:5"),
        ([V6], [V4], "IPv4:3"),
    ],
)
def test_a_gid_that_has_left_its_learnt_index_warns(tmp_path, learnt, today, observed):
    subject = Subject(node(tmp_path / "learnt", learnt), tmp_path).learn()
    found = check(subject, node(tmp_path / "today", today))
    assert found == ([("roce.index", FIRST, "warn", observed)] if observed else [])


def table(*routes):
    def word(address):
        return address.packed[::-1].hex().upper()

    lines = ["Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"]
    for netdev, subnet, gateway in ((*route.split(), "0.0.0.0")[:3] for route in routes):
        network, via = ipaddress.ip_network(subnet), word(ipaddress.ip_address(gateway))
        lines.append(f"{netdev}\t{word(network[0])}\t{via}\t0001\t0\t0\t0\t{word(network.netmask)}\t0\t0\t0")
    return "".join(f"{line:127}\n" for line in lines)


@pytest.mark.parametrize(
    ("routes", "shared"),
    [
        (["a 10.0.0.0/16", "b 10.0.4.0/24", "c 10.1.0.0/16"], {"10.0.0.0/16": ["a", "b"]}),
        (["a 10.0.0.0/31", "b 10.0.0.2/31", "a 10.0.0.0/8 10.0.0.1", "b 10.0.0.0/8 10.0.0.3"], {}),
        (
            [
                f"{netdev} {subnet}"
                for netdev in "ab"
                for subnet in ("169.254.0.0/16", "224.0.0.0/4", "0.0.0.0/0")
            ],
            {},
        ),
    ],
)
def test_only_a_subnet_on_the_link_is_shared(routes, shared):
    assert shared_subnets(table(*routes)) == shared


@settings(max_examples=30)
@given(
    st.lists(
        st.sampled_from(["a", "b", "00000000", "00FFFFFF", "0000000A", "-0000001", "\n"])
        | st.text(max_size=8)
    )
)
def test_any_text_gives_only_subnets_of_several_netdevs(words):
    assert all(len(netdevs) > 1 for netdevs in shared_subnets("\t".join(words)).values())


def test_a_table_is_read_up_to_its_limit(tmp_path):
    filler = ["c 10.9.0.0/24 10.0.0.9"] * (ROUTES_LIMIT // 128 - 3)
    write(tmp_path / "proc/net", route=table("a 10.0.0.0/24", *filler, "b 10.0.0.0/24", "c 10.0.0.0/24"))
    assert read_subnets(Source(str(tmp_path))) == {"10.0.0.0/24": ["a", "b"]}


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    """The second rail has its address on a VLAN."""
    folder = tmp_path_factory.mktemp("sharing")
    return Subject(node(folder / "root", [V4], [("10.0.0.2", "ens1.7")]), folder).learn()


def set_arp(root, routes=("ens0", "ens1.7"), **given):
    write(root / "proc/net", route=table(*(f"{netdev} 10.0.0.0/24" for netdev in routes)))
    for name, netdev in (("all", "all"), ("first", "ens0"), ("second", "ens1.7")):
        values = zip(("arp_ignore", "arp_announce", "arp_filter"), given.get(name, "000"))
        write(root / "proc/sys/net/ipv4/conf" / netdev, **dict(values))


@pytest.mark.parametrize(
    ("given", "warned"),
    [
        ({}, [FIRST, SECOND]),
        ({"all": "120"}, []),
        ({"all": "001"}, []),
        ({"all": "020", "first": "200", "second": "100"}, []),
        ({"first": "120"}, [SECOND]),
        ({"all": "100"}, [FIRST, SECOND]),
        ({"all": "120", "first": "300"}, [FIRST]),
        ({"routes": ("ens0", "eth0")}, []),
    ],
    ids=str,
)
def test_rails_in_one_subnet_need_their_arp_settings(sharing, given, warned):
    set_arp(sharing.root, **given)
    assert [each[:3] for each in check(sharing, sharing.root)] == [("roce.arp", at, "warn") for at in warned]


def test_a_setting_that_cannot_be_read_is_unknown(sharing):
    set_arp(sharing.root, first="120", second="?20")
    assert check(sharing, sharing.root) == [("roce.arp", SECOND)]


def test_a_redacted_capture_keeps_the_finding_and_not_the_subnet(sharing, tmp_path):
    set_arp(sharing.root)
    write(sharing.root / "proc/net", route=table("ens0 172.20.0.0/16", "ens1.7 172.20.0.0/16"))
    file = tmp_path / "capture.tar.gz"
    assert sharing.run("capture", "--redact", file).code == 0
    assert [each[:2] + each[3:] for each in check(sharing, file)] == [
        ("roce.arp", at, "10.0.0.0/24:arp_ignore=0,arp_announce=0") for at in (FIRST, SECOND)
    ]


@pytest.mark.system
def test_the_real_kernels_table_and_settings_are_read_past_the_first_page():
    script = f"""
        ip link add name a type veth peer name b.7
        ip link set dev a up; ip link set dev b.7 up
        ip address add 10.200.0.1/22 dev a; ip address add 10.200.1.1/22 dev b.7
        for n in $(seq 60); do echo route add 10.1.$n.0/24 via 10.200.0.9; done | ip -batch -
        cd /proc/sys/net/ipv4/conf
        echo 0 | tee */arp_ignore */arp_announce */arp_filter >/dev/null
        echo 2 >all/arp_announce; echo 1 >b.7/arp_ignore
        cd - >/dev/null
        {sys.executable} -c "import json; from gate.node.gids import *; source = Source('/')
print(json.dumps([read_subnets(source), read_arp(source, {{'a', 'b.7'}})]))"
    """
    subnets, arp = json.loads(
        subprocess.check_output(["unshare", "--net", "--map-root-user", "sh", "-ec", script])
    )
    assert subnets == {"10.200.0.0/22": ["a", "b.7"]}
    assert {name: list(values.values()) for name, values in arp.items()} == {"a": [0, 2, 0], "b.7": [1, 2, 0]}
