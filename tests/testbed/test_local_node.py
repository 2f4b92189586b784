"""What the agent finds open on its node, and what it closes."""

import pytest

from gate.node.source import Source
from gate.probes.reading import NodeReading
from gate.testbed.local_node import LocalNode
from tests.lab import faults
from tests.lab.hooked import GPU, OTHER_GPU, RAIL, HookedFleet
from tests.lab.machines import gpu_node


@pytest.fixture
def node(tmp_path, monkeypatch):
    return HookedFleet(tmp_path, monkeypatch)[1]


def look(node):
    return NodeReading(LocalNode(node.setup).look())


def boot(node):
    return (node.root / "proc/sys/kernel/random/boot_id").read_text().strip()


def test_an_xid_keeps_its_boot_and_one_that_no_hook_has_seen_is_open_too(node):
    faults.xid(node, GPU, 79)
    node.healthcheck()
    first = boot(node)
    faults.reboot(node)
    node.healthcheck()
    faults.xid(node, OTHER_GPU, 48)
    faults.xid(node, GPU, 13)
    assert [(each.finding.device, each.boot) for each in look(node).faults] == [
        (GPU, first),
        (OTHER_GPU, boot(node)),
    ]


def test_closed_faults_do_not_drain_the_node_again(node):
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
    faults.xid(node, GPU, 79)
    assert LocalNode(node.setup).close([fault.occurrence for fault in look(node).faults]) == []
    node.resume()
    node.healthcheck()
    assert (node.prolog(), node.reason, look(node).faults) == (False, None, [])


def test_a_fault_that_came_after_the_proof_is_not_closed(node):
    faults.xid(node, GPU, 79)
    proven = [fault.occurrence for fault in look(node).faults]
    faults.xid(node, GPU, 79)
    assert [fault["finding"]["device"] for fault in LocalNode(node.setup).close(proven)] == [GPU]
    node.healthcheck()
    assert node.reason.check == "gpu.xid"


def test_a_degraded_link_does_not_lower_what_is_expected(node):
    faults.narrow(node, RAIL)
    faults.port_rate(node, RAIL)
    assert look(node).marks == {"0": 360, "1": 360}


def test_a_look_asks_each_port_for_its_state_once(node, monkeypatch):
    paths, locate = [], Source.locate
    monkeypatch.setattr(Source, "locate", lambda source, path: paths.append(path) or locate(source, path))
    look(node)
    states = [path for path in paths if path.endswith("/state")]
    assert states and len(states) == len(set(states))


def test_a_counter_at_its_ceiling_is_a_blind_spot(node):
    assert look(node).passive.blind == {}
    faults.set_counter(node, RAIL, "symbol_error", 65535)
    assert "perfquery -R" in look(node).passive.blind[f"{RAIL}/1"]


def test_a_roce_rail_is_pinned_to_its_gid_and_numa_node(tmp_path, monkeypatch):
    node = HookedFleet(tmp_path, monkeypatch, machine=lambda path: gpu_node(path, link_layer="Ethernet"))[1]
    end = look(node).end("1")
    gid = (faults.port_folder(node, "0000:24:00.0") / "gids" / str(end.gid_index)).read_text()
    assert (end.device, end.numa_node, end.gpu, end.gid_ipv6) == ("mlx5_1", 1, OTHER_GPU, False)
    assert gid.startswith("0000:0000:0000:0000:0000:ffff:")
