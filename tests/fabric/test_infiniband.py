"""Readings of simulated subnets, with the real opensm and infiniband-diags."""

import json
import shutil
import time
from functools import partial

import pytest

from gate.store.fleet import cables, maps, outages
from tests.lab.cabled import Cabled, guid_of, rail_cables
from tests.lab.fleet import BIN
from tests.lab.ibsim import until
from tests.lab.sshd import Sshd
from tests.lab.subject import gate

pytestmark = pytest.mark.system


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Cabled(tmp_path, monkeypatch)


@pytest.fixture
def subnet(lab):
    with lab.subnets() as (running,):
        yield running


def tell(subnet, *commands):
    for command in commands:
        subnet.tell(command)
    subnet.settle()


def count(subnet, switch, port, **totals):
    tell(
        subnet, *(f'PerformanceSet "{switch}"[{port}] PortCounters.{name}={n}' for name, n in totals.items())
    )


def read_until_now(lab):
    lab.read()
    return time.time()


def unknown(outcome, check="fabric.rail"):
    return " ".join(each.why for each in outcome.judgement.unknown if each.check == check)


def test_swapped_cables_are_named_by_slurms_names_and_the_old_ends_are_kept(lab, subnet):
    assert lab.findings() == []
    assert lab.ends("n6") == {"0": ("leaf-b0", 2), "1": ("leaf-b1", 2)}
    lab.asked.clear()
    assert lab.findings() == []
    assert [ask for _, ask in lab.asked] == ["commands"]  # a timer's reading costs one call

    tell(subnet, 'Unlink "n6-mlx5_0"[1]', 'Unlink "n6-mlx5_1"[1]')
    tell(subnet, 'Link "n6-mlx5_0"[1] "leaf-b1"[2]', 'Link "n6-mlx5_1"[1] "leaf-b0"[2]')
    assert [finding.check for finding in lab.read(by_hand=True).new] == ["fabric.crossed"]
    (crossed,) = lab.read().new
    assert (crossed.node, set(map(str, crossed.places))) == ("n6", {"leaf-b0 port 2", "leaf-b1 port 2"})
    assert lab.read().new == []
    assert lab.ends("n6") == {"0": ("leaf-b1", 2), "1": ("leaf-b0", 2)}
    with lab.database() as database:
        former = cables.former_ends(database, "n6")
    assert [(each.rail, each.cable.switch_name) for each in former] == [("0", "leaf-b0"), ("1", "leaf-b1")]


def test_each_subnet_is_read_once_and_one_that_is_out_of_reach_stays(lab):
    storage = [(f"{node}-mlx5_2", 1, "storage", at) for at, node in enumerate(lab.nodes, 1)]
    rails = [
        [(f"{node}-mlx5_{rail}", 1, f"leaf{rail}", at) for at, node in enumerate(lab.nodes, 1)]
        for rail in (0, 1)
    ]
    with lab.subnets(*rails, storage) as (_, second, _):
        assert lab.findings() == []
        assert sorted(adapter[-1] for adapter in lab.calls("ibnetdiscover")) == ["0", "1", "2"]
        assert len({switch.subnet for switch in lab.map().switches.values()}) == 3

        for adapter in second.adapters:
            second.attach(adapter, "gone")
        outcome = lab.read()
        assert (outcome.judgement.findings, len(lab.map().host_links)) == ([], 24)
        assert "leaf1: no answer" in unknown(outcome)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("fault", ['"leaf-b1" 100', '"spine1" 100', '"leaf-b1" 100 21'])
def test_a_mute_switch_is_no_absent_leaf_and_no_lost_uplink(lab, subnet, fault, known):
    if known:
        lab.read()
    tell(subnet, f"Error {fault}")
    if fault.endswith("21"):  # it says who it is, and nothing of its ports
        shutil.rmtree(lab.tree("n5") / "sys/class/infiniband_mad")
    outcome = lab.read()
    assert outcome.judgement.findings == []
    assert "no answer" in unknown(outcome) or "could not be read" in unknown(outcome)
    if known:
        assert (len(lab.map().host_links), len(lab.map().switch_links)) == (16, 16)


def test_a_hung_node_or_a_mute_switch_hides_no_fault_elsewhere(lab, subnet):
    tell(subnet, 'Error "n2-mlx5_0" 100', 'Unlink "leaf-b0"[10]')
    short = [("fabric.uplinks", "", "leaf-b0 port 10")]
    assert lab.findings() == short
    tell(subnet, 'Error "leaf-a1" 100')
    assert lab.findings() == short


def test_a_leaf_that_is_off_is_one_finding_and_its_cables_stay_known(lab, subnet):
    lab.read()
    before = time.time()
    tell(subnet, 'Unlink "leaf-b1"')
    downs = [lab.port_down(node, 1) for node in lab.nodes[4:]]
    for _ in range(2):
        assert lab.findings() == [("fabric.rail", "n5 n6 n7 n8", "leaf-b1")]
    assert lab.ends("n6")["1"] == ("leaf-b1", 2)
    with lab.database() as database:
        assert [len(maps.stored_map(database, at).switches) for at in (before, time.time())] == [6, 5]
        (outage,) = outages.recent(database, before)
        assert (outage.name, outage.ended, len(outages.links_of(database, outage))) == ("leaf-b1", None, 4)

    tell(subnet, 'ReLink "leaf-b1"')
    for down in downs:
        down.undo()
    assert lab.findings() == []
    with lab.database() as database:
        assert [bool(each.ended) for each in outages.recent(database, before)] == [True]


def test_a_spine_that_is_off_leaves_every_leaf_with_fewer_uplinks_than_it_had(lab, subnet):
    lab.read()
    tell(subnet, 'Unlink "spine1"')
    for _ in range(2):
        assert {check for check, _, _ in lab.findings()} == {"fabric.uplinks"}


def test_an_uplink_that_was_moved_to_another_port_is_not_lost(lab, subnet):
    lab.read()
    tell(subnet, 'Unlink "leaf-a0"[12]')
    assert lab.findings() == [("fabric.uplinks", "", "leaf-a0 port 12")]
    tell(subnet, 'Link "leaf-a0"[13] "spine1"[13]')
    assert lab.findings() == [("fabric.link", "", "leaf-a0 port 13")]  # ibsim brings a new link up at SDR


def test_a_changed_adapter_is_asked_for_and_no_missing_rail(lab, subnet):
    lab.set_guid("n3", 1, 0xDEAD0)  # the one that it had before the repair
    assert "n3: the far end of rail 1" in unknown(lab.read())
    lab.set_guid("n3", 1, guid_of("n3", 1))
    lab.unreachable.add("n3")
    assert lab.findings() == []
    lab.unreachable.clear()
    assert "n3" not in unknown(lab.read())
    assert lab.ends("n3")["1"] == ("leaf-a1", 3)


def test_shut_out_is_said_once_and_not_tried_again_by_the_timers(lab, subnet):
    """ibsim has no management key. Switches that answer nothing look the same."""
    leaves = ("leaf-a0", "leaf-a1", "leaf-b0", "leaf-b1")
    tell(subnet, *(f'Error "{leaf}" 100' for leaf in leaves))
    first = lab.read()
    assert first.judgement is None and "management key" in first.news[0]
    assert len(lab.calls("ibnetdiscover")) == 2
    assert (lab.read(), lab.calls("ibnetdiscover")) == (([], None, ()), [])

    tell(subnet, *(f'Error "{leaf}" 0' for leaf in leaves))
    assert lab.findings(by_hand=True) == lab.findings() == []


def test_a_guest_is_said_once(lab, subnet):
    for adapter in subnet.adapters:
        subnet.attach(adapter, "barred")
    (line,) = lab.read().news
    assert line.count("cannot be read") == 1 and "other ports" in line and "as in a guest" in line
    assert lab.read().news == []


def test_a_discovery_that_hangs_ends_by_the_deadline_and_leaves_the_map(lab, subnet, monkeypatch, tmp_path):
    lab.read()
    monkeypatch.setattr("gate.fleet.commands.SCRATCH", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    lab.script("ibnetdiscover", "exec sleep 1000")
    lab.configure("[fabric]\ndeadline = 4")
    outcome = lab.read()
    assert outcome.judgement is None and "stopped at its deadline" in outcome.news[0]
    assert (len(lab.map().switches), list(scratch.iterdir())) == (6, [])


def test_errors_are_what_rose_and_nothing_is_reset(lab, subnet):
    count(subnet, "leaf-a0", 9, SymbolErrorCounter=5000)
    count(subnet, "spine1", 3, SymbolErrorCounter=65535)
    assert "a rise takes two" in unknown(lab.read(), "fabric.errors")
    outcome = lab.read()
    assert outcome.judgement.findings == []
    assert unknown(outcome, "fabric.errors") == "spine1 port 3: a counter is full, and can show no rise"

    tell(subnet, 'Error "leaf-a0" 100 18')  # its counters alone
    assert "leaf-a0: the counters could not be read" in unknown(lab.read(), "fabric.errors")
    tell(subnet, 'Error "leaf-a0" 0')
    assert lab.findings() == []

    count(subnet, "leaf-a0", 9, SymbolErrorCounter=5700)
    count(subnet, "leaf-b1", 2, PortRcvErrors=300)
    count(subnet, "leaf-b1", 3, SymbolErrorCounter=900, LinkDownedCounter=5)  # n7 has rebooted
    uplink, host = lab.read().judgement.findings
    assert (list(map(str, uplink.places)), uplink.node) == (["leaf-a0 port 9", "spine0 port 1"], None)
    assert uplink.line() == "fabric.errors leaf-a0 port 9: symbol_error +700, expected no errors"
    assert (str(host.place), host.node, host.rail) == ("leaf-b1 port 2", "n6", "1")
    assert "== 5700]" in subnet.runner("n1")(["ibqueryerrors", "-C", "mlx5_0", "--skip-sl"])


def test_the_path_is_traced_both_ways_and_the_counters_choose_among_the_uplinks(lab, subnet):
    start = read_until_now(lab)
    uplinks = [(leaf, port) for leaf in ("leaf-a0", "leaf-b0") for port in range(9, 13)]
    for leaf, port in [*uplinks, ("leaf-b0", 1), ("leaf-b0", 2), ("leaf-a1", 9)]:
        count(subnet, leaf, port, SymbolErrorCounter=7)
    end = read_until_now(lab)

    def errors(path):
        return {(each.place.name, each.place.port): each.certainty for each in path.errors}

    adaptive = lab.path(["n1", "n5"], ["0"], start, end)
    assert errors(adaptive) == {("leaf-b0", 1): "certain", **dict.fromkeys(uplinks, "possible")}
    assert "only the first and last links are certain" in adaptive.caveats[0]
    assert errors(lab.path(["n5", "n6"], ["0"], start, end)) == {
        ("leaf-b0", 1): "certain",
        ("leaf-b0", 2): "certain",
    }
    assert lab.path(["n1", "n5"], None, time.time(), time.time() + 1).errors == []

    lids = {
        link.adapter.node: str(link.adapter.lid) for link in lab.map().host_links if link.adapter.rail == "0"
    }
    on_route = set()
    for a, b, first, last in (("n1", "n5", "leaf-a0", "leaf-b0"), ("n5", "n1", "leaf-b0", "leaf-a0")):
        hops = subnet.runner("n2")(["ibtracert", "-C", "mlx5_0", lids[a], lids[b]]).splitlines()
        on_route |= {
            (first, int(hops[2][1:].split("]")[0])),
            (last, int(hops[3].split("}[")[1].split("]")[0])),
        }
    traced = errors(lab.path(["n1", "n5"], ["0"], start, end, trace_seconds=30))
    assert {end for end, certainty in traced.items() if certainty == "routed"} == on_route
    lab.configure('[fabric]\nrouting = "static"')
    static = lab.path(["n1", "n5"], ["0"], start, end, trace_seconds=30)
    assert errors(static) == dict.fromkeys([("leaf-b0", 1), *on_route], "certain")
    assert len(static.caveats) == 1


def test_waiting_is_followed_to_another_jobs_node_and_a_short_leaf_is_named(lab, subnet):
    start = read_until_now(lab)
    for switch, port in (("leaf-a0", 9), ("spine0", 5), ("leaf-b0", 4)):
        count(subnet, switch, port, PortXmitWait=4_000_000_000)
    count(subnet, "leaf-a0", 1, PortXmitWait=5)
    tell(subnet, 'Unlink "leaf-b0"[12]')
    for node, name in (adapter.split("-") for adapter in subnet.adapters):
        ask = partial(subnet.runner(node), ["ibqueryerrors", "-C", name, "--switch", "--skip-sl"])
        until(lambda ask=ask: ask().count("port ALL") == 3, "opensm has routed round the lost link")
    end = read_until_now(lab)

    path = lab.path(["n1", "n5"], None, start, end)
    (waiting,) = path.waiting
    assert list(map(str, waiting.ports)) == ["leaf-a0 port 9", "spine0 port 5", "leaf-b0 port 4"]
    assert (waiting.node, waiting.ends_at) == ("n8", "n8 rail 0")
    assert [finding.place.name for finding in path.findings] == ["leaf-b0"]
    assert lab.path(["n5", "n6"], None, start, end).as_json()["found"] == []


def test_the_command_over_real_ssh_compares_the_cables_with_slurms_topology(tmp_path, monkeypatch):
    with Sshd(tmp_path / "sshd") as sshd:
        lab = Cabled(tmp_path, monkeypatch, 7, sshd=sshd)
        lab.script("gate", f'NODE=$(echo "$*" | grep -o "node[= ]n[0-9]" | cut -c6-) exec {BIN}/gate "$@"')
        lab.slurm_says(
            "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-3]\nSwitchName=b Level=0 LinkSpeed=1 Nodes=n[4-7]"
        )
        with lab.subnets([cable for cable in rail_cables(lab.nodes) if cable[:2] != ("leaf-a1", 12)]):
            run = gate("fabric", "--json")
    found = [(each["check"], each["node"], each["switch"]) for each in json.loads(run.out)["findings"]]
    assert (run.code, found) == (
        1,
        [("fabric.uplinks", None, "leaf-a1"), ("fabric.topology", "n4", "leaf-a0")],
    )


def test_a_node_of_the_last_release_is_joined_by_its_files(lab, subnet):
    lab.older.update(lab.nodes)
    assert lab.findings() == []
    assert lab.ends("n6") == {"0": ("leaf-b0", 2), "1": ("leaf-b1", 2)}
