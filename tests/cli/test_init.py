"""gate init: a fault on the node that it learns from is pointed out, and not taken as normal."""

import pytest

from tests.lab import faults, machines
from tests.lab.captures import Dell
from tests.lab.catalogue import HEALTHY
from tests.lab.machine import Machine
from tests.lab.machines import at, slot
from tests.lab.subject import Subject

GPU, RAIL, UPLINK, BRIDGE = Dell.GPUS[1], Dell.RAILS[1], "0000:38:00.0", "0000:39:02.0"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return Dell.unpack(tmp_path_factory.mktemp("dell"))


@pytest.fixture
def dell(root, tmp_path):
    return Subject(root, tmp_path)


def on_each(fault, devices, *arguments):
    def apply(root):
        change = faults.Change(root)
        for device in devices:
            change.add(fault(root, device, *arguments))
        return change

    return apply


FAULTS = {
    "rail at x8": ("pcie.width", faults.narrow, [RAIL]),
    "GPU at x8": ("pcie.width", faults.narrow, [GPU]),
    "uplink at x8": ("pcie.width", faults.narrow, [UPLINK]),
    "five rails at x8": ("pcie.width", faults.narrow, Dell.RAILS[:5]),
    "rail at Gen4": ("pcie.speed", faults.slow, [RAIL]),
    "capability of x8": ("pcie.width", faults.link, [RAIL], None, 8, True),
    "GPU's capability of x8": ("pcie.width", faults.link, [GPU], None, 8, True),
    "uplink's capability of Gen4": ("pcie.speed", faults.link, [UPLINK], 16, None, True),
    "rail down": ("link.state", faults.port_down, [RAIL]),
    "rail beside storage down": ("link.state", faults.port_down, [Dell.RAILS[0]]),
    "three rails down": ("link.state", faults.port_down, Dell.RAILS[:3]),
    "all in INIT": ("link.state", faults.port_state, Dell.RAILS, "INIT"),
    "five in INIT": ("link.state", faults.port_state, Dell.RAILS[:5], "INIT"),
    "wrong layer": ("link.state", faults.link_layer, [RAIL], "InfiniBand"),
    "rail slow": ("link.rate", faults.port_rate, [RAIL]),
    "six rails slow": ("link.rate", faults.port_rate, Dell.RAILS[:6]),
    "low MTU": ("roce.mtu", faults.mtu, [RAIL]),
    "unbound": ("device.missing", faults.unbind, [RAIL]),
    "rail off the bus": ("device.missing", faults.fall_off_bus, [RAIL]),
    "GPU off the bus": ("device.missing", faults.fall_off_bus, [GPU]),
    "redirect": ("pcie.acs", faults.acs, [BRIDGE]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_pointed_out_and_not_learned(dell, name):
    check, fault, devices, *arguments = FAULTS[name]
    with on_each(fault, devices, *arguments)(dell):
        found = dell.learn().check().faults
    assert {(id, hop or device) for id, device, hop in found} == {(check, device) for device in devices}
    for device in devices:
        assert any(check in line and device in line for line in dell.init.err.splitlines())
    assert "This node fails the profile" in dell.init.err
    assert dell.check().verdict == "pass"
    assert [port for (port, _), role in dell.roles.items() if role == "rail"] == list(Dell.RAILS)


def test_a_rail_on_the_wrong_switch_is_not_learned(dell):
    with faults.move(dell, RAIL, "0000:4a:00.0"):
        assert dell.learn().check().faults == {("topo.locality", GPU, None)}
    assert "topo.locality" in dell.init.err
    assert dell.check().verdict == "pass"


@pytest.mark.parametrize(
    ("fault", "devices", "remark"),
    [
        (faults.remove, [RAIL], "8 GPUs and 7 rails do not pair up"),
        (faults.remove, [GPU], f"({RAIL}) is of the rails' model"),
        (faults.narrow, Dell.RAILS, f"The link above {RAIL} is learned at 32GT/s x8"),
        (faults.port_down, Dell.RAILS[:4], f'learned as "unused": mlx5_0 port 1 ({Dell.RAILS[0]})'),
        (faults.port_down, Dell.RAILS, f'learned as "unused": mlx5_0 port 1 ({Dell.RAILS[0]})'),
        (faults.unbind, Dell.RAILS, f"No RDMA device, and left out: {', '.join(Dell.RAILS)}."),
        (faults.drop_gids, Dell.RAILS, "No rail has a routable RoCE v2 GID"),
    ],
)
def test_what_may_be_the_design_is_pointed_out_and_fails_no_node(dell, fault, devices, remark):
    with on_each(fault, devices)(dell):
        assert dell.learn().check().faults == set()
    assert remark in dell.init.err
    assert dell.check().faults == set()


def test_idle_gpus_are_learned_at_their_full_speed(dell):
    with on_each(faults.slow, Dell.GPUS, 2.5)(dell):
        dell.learn()
    assert {gpu["links"][0] for gpu in dell.profile["gpus"]} == {"32GT/s x16"}
    assert dell.profile["gpus_hold_speed"] is False


def test_a_slower_port_of_the_rails_model_is_pointed_out(tmp_path):
    machine = Machine(tmp_path / "root")
    for bus, gbps in ((0x10, 400), (0x20, 200)):
        machine.hca(machine.nic(slot(machine, bus), at(bus + 1)), None, gbps=gbps)
    assert (
        "mlx5_1 port 1 (0000:21:00.0) is of the rails' model" in Subject(machine, tmp_path).learn().init.err
    )


def test_a_node_that_does_not_answer_gives_no_profile(tmp_path, monkeypatch):
    monkeypatch.setattr("gate.admin.init.survey_node.__defaults__", (1,))
    machine = machines.gpu_node(tmp_path / "root")
    with faults.hang(machine, machine.rails[0]):
        run = Subject(machine, tmp_path).run("init")
    assert (run.code, run.out) == (2, "")
    assert "mlx5_0/ports/1/state does not answer" in run.err


def test_the_default_is_this_node_in_observe_mode(tmp_path):
    subject = Subject(machines.gpu_node(tmp_path / "root"), tmp_path).learn()
    assert (subject.settings["mode"], subject.profile["nodes"]) == ("observe", "n1")
    subject.config.write_text(subject.run("init", "--enforce", "--nodes", "n1,n2,n3", "--name", "a.b").out)
    assert (subject.settings["mode"], subject.settings["profiles"]["a.b"]["nodes"]) == ("enforce", "n[1-3]")


def test_a_second_profile_can_be_appended(tmp_path):
    first = Subject(machines.gpu_node(tmp_path / "gpu"), tmp_path / "first").run("init", "--nodes", "g[1-4]")
    second = Subject(HEALTHY["omni_path"](tmp_path / "cpu"), tmp_path / "second")
    second.config.write_text(first.out + second.run("init", "--profile-only").out)
    assert second.check().document["profile"] == "cpu"


def test_its_lines_fit_100_columns(dell):
    assert max(map(len, dell.learn().init.out.splitlines())) <= 100


def test_a_key_that_is_appended_is_the_profiles_and_not_its_last_ports(tmp_path):
    subject = Subject(machines.gpu_node(tmp_path / "root"), tmp_path).learn()
    subject.config.write_text(f'{subject.init.out}mode = "enforce"\n[levels]\n"pcie.speed" = "warn"\n')
    assert subject.check().document["mode"] == "enforce"


def test_a_broken_config_does_not_stop_a_new_one_from_being_learned(tmp_path):
    subject = Subject(machines.cpu_node(tmp_path / "root"), tmp_path)
    assert subject.prepend("[[[").learn().check().verdict == "pass"


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--nodes", "n[1-"], "not a node set"), (["--name", "two words"], "two words")]
)
def test_bad_arguments(tmp_path, arguments, cause):
    run = Subject(machines.cpu_node(tmp_path / "root"), tmp_path).run("init", *arguments)
    assert (run.code, run.out) == (2, "")
    assert cause in run.err


@pytest.mark.parametrize("name", ['a"b', "a\\b", "a\nb = 1", "é\x7f"])
def test_an_odd_device_name_cannot_break_the_config(tmp_path, name):
    machine = Machine(tmp_path / "root")
    machine.hca(machine.nic(slot(machine, 0x10), at(0x11)), "rail", name=name)
    assert Subject(machine, tmp_path).learn().check().verdict == "pass"
