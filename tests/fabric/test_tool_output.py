"""What the fabric's tools and UFM answer: sound output is read back whole, and no damage ends in a traceback."""

import csv
import io
import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gate.fabric.counters import NAMES, parse_query
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.lldp import NAME_LIMIT, lldp_map
from gate.fabric.map import End
from gate.fabric.reports import Neighbour, NodePort, Report
from gate.fabric.routes import parse_traces
from gate.fabric.silence import silent_ports
from gate.fabric.ufm import parse_links, parse_telemetry
from gate.fleet.own_ports import neighbours
from gate.model.errors import GateError
from tests.lab.cabling import fat_tree
from tests.lab.damage import damaged, with_junk
from tests.lab.ufm import Ufm

few = settings(max_examples=30)
FABRIC = parse_dump(fat_tree(nodes=2, rails=2, spines=1).text())
SWITCH = min(FABRIC.switches)
COUNTS = st.dictionaries(st.sampled_from(list(NAMES)), st.integers(1, 2**64 - 1), min_size=1)
WORD = st.text("abcXYZ019-/.", min_size=1, max_size=12)


def kernels(counts):
    return {NAMES[name]: count for name, count in counts.items()}


def lldp(heard):
    """As lldpcli -f json0 show neighbors prints it."""
    interfaces = [
        {
            "name": netdev,
            "chassis": [{"id": [{"type": "mac", "value": chassis}], "name": [{"value": name}]}],
            "port": [{"id": [{"type": "ifname", "value": port}]}],
        }
        for netdev, chassis, name, port in heard
    ]
    return {"lldp": [{"interface": interfaces}]}


@few
@given(st.lists(st.builds(Neighbour, WORD, WORD, WORD, WORD), unique_by=lambda each: each.netdev, max_size=4))
def test_each_netdevs_one_neighbour_is_read_back(heard):
    assert neighbours(json.dumps(lldp(heard))) == {each.netdev: each for each in heard}


@few
@given(with_junk(lldp([("eth0", "0c:42:a1:00:00:01", "leaf1", "swp1")])))
def test_any_lldp_answer_gives_short_printable_names(document):
    for each in neighbours(json.dumps(document)).values():
        assert all(word.isprintable() and len(word) <= NAME_LIMIT for word in each)


@few
@given(st.text("0123456789", min_size=1, max_size=NAME_LIMIT))
def test_an_lldp_port_is_a_number_only_if_the_database_can_keep_it(label):
    far = Neighbour("eth0", "0c:42:a1:00:00:01", "leaf1", label)
    port = NodePort("0", "0000:14:00.0", "mlx5_0", 1, "Ethernet")._replace(up=True, neighbour=far)
    (link,) = lldp_map({"n1": Report(0, [port])}).host_links
    assert link.end.port == label or link.end.port == int(label) < 2**63


def ufm(hosts):
    cables = [(f"n{port}", 1, "leaf", port) for port in hosts] + [("leaf", 40, "spine", 1)]
    return Ufm(None, cables, {f"n{port}": 0xB000 + (port << 8) for port in hosts})


@few
@given(st.sets(st.integers(1, 39), max_size=4), st.randoms())
def test_ufms_links_are_read_back_in_any_order(hosts, random):
    links, ports = ufm(hosts).links(), ufm(hosts).ports()
    random.shuffle(links), random.shuffle(ports)
    fabric = parse_links(links, ports)
    assert {(link.end.port, link.width, link.speed) for link in fabric.host_links} == {
        (port, 4, "NDR") for port in hosts
    }
    assert len(fabric.switch_links) == 1


@few
@given(with_junk([ufm([1]).links(), ufm([1]).ports()], whole=False))
def test_any_answer_of_ufm_gives_a_map_whose_links_end_at_its_switches(answers):
    with suppress(GateError):
        fabric = parse_links(*answers)
        assert all(link.end.switch in fabric.switches for link in fabric.host_links)
        assert all(each.description.isprintable() for each in fabric.switches.values())


def telemetry(counts, order=sorted, **dialect):
    row = {"Node_GUID": SWITCH, "Port_Number": 7, **{f"{name}Extended": n for name, n in counts.items()}}
    writer = csv.DictWriter(text := io.StringIO(), order(row), **dialect)
    writer.writeheader(), writer.writerow(row)
    return text.getvalue()


@few
@given(
    COUNTS, st.randoms(), st.sampled_from(["\n", "\r\n"]), st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_NONE])
)
def test_telemetry_is_read_back_in_any_layout(counts, random, end, quoting):
    text = telemetry(
        counts, lambda row: random.sample(list(row), len(row)), lineterminator=end, quoting=quoting
    )
    assert parse_telemetry(text, [SWITCH], 0).switches == {SWITCH: {7: kernels(counts)}}


@few
@given(COUNTS, st.data())
def test_telemetry_that_is_cut_never_gives_a_smaller_count(counts, data):
    text = telemetry(counts)
    with suppress(GateError):
        cut = parse_telemetry(text[: data.draw(st.integers(0, len(text)))], [SWITCH], 0)
        assert cut.switches == {SWITCH: {7: kernels(counts)}}


def query(counts):
    said = "".join(f" [{name} == {count}]" for name, count in counts.items())
    return f'Errors for {SWITCH} "leaf"\n   GUID {SWITCH} port 1:{said}\n\n## Summary: 3 nodes checked\n'


@few
@given(COUNTS)
def test_a_switchs_counters_are_read_back_and_the_others_are_zero(counts):
    totals = parse_query(query(counts), "", FABRIC)
    assert totals[SWITCH].pop(1) == kernels(counts)
    assert not any(counters for ports in totals.values() for counters in ports.values())


@few
@given(damaged(query({"SymbolErrorCounter": 7})), damaged(telemetry({"SymbolErrorCounter": 7})))
def test_damaged_counters_belong_to_known_switches_or_are_refused(output, table):
    with suppress(GateError):
        assert parse_query(output, "", FABRIC).keys() == FABRIC.switches.keys()
    with suppress(GateError):
        assert list(parse_telemetry(table, [SWITCH], 0).switches) == [SWITCH]


def trace(ports):
    """As ibtracert prints a route from adapter 1 to adapter 2, through switches 16, 17 and so on."""
    hops = [f"switch port {{{16 + at:#018x}}}[1] lid 3-3" for at in range(len(ports))]
    hops.append(f"ca port {{{2:#018x}}}[1] lid 2-2")
    lines = "".join(f'[{port}] -> {hop} "x"\n' for port, hop in zip([1, *ports], hops))
    return f'From ca {{{1:#018x}}} portnum 1 lid 1-1 "a"\n{lines}To ca {{{2:#018x}}} portnum 1 lid 2-2 "b"\n'


@few
@given(st.lists(st.integers(1, 254), min_size=1, max_size=7), st.data())
def test_a_route_is_read_whole_or_not_at_all(ports, data):
    text = trace(ports)
    whole = {(f"{1:#018x}", f"{2:#018x}"): [End(f"{16 + at:#018x}", port) for at, port in enumerate(ports)]}
    assert parse_traces(text) == whole
    assert parse_traces(text[: data.draw(st.integers(0, len(text)))]) in ({}, whole)


@few
@given(st.lists(st.integers(0, 41), max_size=5), st.sampled_from(["11", "15"]), st.integers(0, 41))
def test_a_query_without_an_answer_never_names_a_port_with_a_known_cable(route, attribute, number):
    first = FABRIC.host_links[0].adapter
    dump = f"# Initiated from node {first.id[2:]} port {first.port_guid[2:]}\n"
    path = "".join(f",{port}" for port in [1, *route])
    errors = (
        f"DR path slid 0; dlid 0; 0{path} Attr 0x{attribute}:{number}) bad status 110; Connection timed out"
    )
    cabled = {link.end for link in FABRIC.host_links} | {e for k in FABRIC.switch_links for e in (k.a, k.b)}
    for end in silent_ports(FABRIC, dump, errors) or ():
        assert end.switch in FABRIC.switches and end not in cabled
