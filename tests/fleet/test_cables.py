import pytest

from gate.fleet import cables
from gate.node.programs import run
from gate.store.fleet.cables import Cable, note, noted
from tests.lab.ibsim import Subnet

RAILS = {"0": ("mlx5_0", 1), "1": ("mlx5_1", 1)}


@pytest.fixture
def subnet(tmp_path):
    with Subnet(tmp_path / "subnet") as simulated:
        yield simulated


def far(found):
    return {rail: (cable.switch_name, cable.switch_port) for rail, cable in found.items()}


@pytest.mark.system
def test_a_dead_link_keeps_its_far_end_which_answers_through_another_rail(subnet, database):
    n1 = subnet.runner("n1")
    note(database, "n1", cables.trace(n1, RAILS), 100)
    assert far(noted(database, "n1")) == {"0": ("leaf-a", 3), "1": ("leaf-b", 5)}
    assert all(cable.switch_lid for cable in noted(database, "n1").values())

    subnet.tell('PerformanceSet "leaf-b"[5] PortCounters.SymbolErrorCounter=123')
    subnet.unplug("n1-mlx5_1")
    traced = cables.trace(n1, RAILS)
    note(database, "n1", traced, 200)

    assert list(traced) == ["0"]
    dead = noted(database, "n1")["1"]
    assert cables.read_far_end(n1, dead, [RAILS["1"]]) is None
    end = cables.read_far_end(n1, dead, [RAILS["1"], RAILS["0"]])
    assert (end.through, end.state, end.counters["SymbolErrorCounter"]) == ("mlx5_0", "Down/Polling", 123)


@pytest.mark.system
def test_a_node_that_is_out_of_reach_is_read_through_its_neighbour(subnet, fleet):
    fleet.with_subnet(subnet)
    fleet.fetch("n1", "n2")
    with fleet.database() as database:
        for node in ("n1", "n2"):
            note(database, node, cables.trace(subnet.runner(node), RAILS), 100)
        subnet.tell('PerformanceSet "leaf-a"[3] PortCounters.LinkDownedCounter=7')
        subnet.unplug("n1-mlx5_0")
        fleet.sshd.refuse("n1")

        ends = cables.far_ends(database, fleet.setup.load(), fleet.setup, "n1", ["0", "9"])

    assert {rail: (end.through, end.counters["LinkDownedCounter"]) for rail, end in ends.items()} == {
        "0": ("n2 mlx5_0", 7)
    }


def test_without_the_tools_nothing_is_noted():
    def runner(argv, seconds):
        script = argv[2].replace("smpquery", "/no/smpquery")
        return run([*argv[:2], script, *argv[3:]], seconds).output

    assert cables.trace(runner, RAILS) == {}


def test_only_a_switch_is_a_far_end_and_its_name_stays_text():
    answer = "@ {} 1\nNodeType:....{}\nPortGuid:....0x0002c90300a1b2c3\nLocalPort:....17\nNode Description:....{}\n"
    output = answer.format("mlx5_0", "Channel Adapter", "peer") + answer.format(
        "mlx5_1", "Switch", "leaf\x1b[2J"
    )
    assert cables.trace(lambda *_: output, RAILS) == {
        "1": Cable("0x0002c90300a1b2c3", "leaf\\x1b[2J", None, 17)
    }
