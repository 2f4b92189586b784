"""Links, ACS and locality in the PCI tree."""

import re

import pytest

from tests.lab import faults
from tests.lab.captures import Dell
from tests.lab.catalogue import HEALTHY

GPU, RAIL = Dell.GPUS[1], Dell.RAILS[1]
ROOT_PORT, UPLINK, GPU_PORT, RAIL_PORT = "0000:37:01.0", "0000:38:00.0", "0000:39:01.0", "0000:39:02.0"


@pytest.mark.parametrize(
    ("fault", "check", "hop", "devices", "observed"),
    [
        (faults.narrow, "pcie.width", RAIL, [RAIL], ("x8", "x16")),
        (faults.narrow, "pcie.width", GPU, [GPU], ("x8", "x16")),
        (faults.narrow, "pcie.width", UPLINK, [GPU, RAIL], ("x8", "x16")),
        (faults.slow, "pcie.speed", RAIL, [RAIL], ("16GT/s", "32GT/s")),
        (faults.slow, "pcie.speed", UPLINK, [GPU, RAIL], ("16GT/s", "32GT/s")),
    ],
)
def test_a_degraded_link_names_its_hop(either, fault, check, hop, devices, observed):
    with fault(either, hop):
        result = either.check()
    assert result.faults == {(check, device, hop) for device in devices}
    assert {(each["observed"], each["expected"]) for each in result.findings} == {observed}


def test_only_a_profile_knows_that_a_capability_was_lowered(dell, bare):
    with faults.link(dell, RAIL, width=8, capability=True):
        assert dell.check().faults == {("pcie.width", RAIL, RAIL)}
        assert bare.check().faults == set()


def test_without_figures_a_profile_expects_what_both_ends_can_do(dell):
    dell.config.write_text(re.sub(r"\nlinks = .*", "", dell.config.read_text()))
    assert dell.check().verdict == "pass"
    with faults.slow(dell, RAIL):
        assert dell.check().faults == {("pcie.speed", RAIL, RAIL)}


@pytest.mark.parametrize("speed", [2.5, 16])
def test_an_idle_gpu_may_be_slow_unless_the_profile_says_otherwise(dell, bare, speed):
    with faults.slow(dell, GPU, speed):
        for result in (bare.check(), dell.check()):
            assert (result.verdict, result.at("info")) == ("pass", {("pcie.speed", GPU, GPU)})
        dell.edit("gpus_hold_speed = false", "gpus_hold_speed = true")
        assert dell.check().faults == {("pcie.speed", GPU, GPU)}


def test_an_idle_gpu_may_not_lose_lanes(either):
    with faults.link(either, GPU, speed=2.5, width=4):
        assert either.check().faults == {("pcie.width", GPU, GPU)}


def test_a_suspended_gpu_does_not_hide_the_uplink_of_its_rail(build):
    machine, subject = build(HEALTHY["suspended_gpu"])
    with faults.narrow(machine, "0000:11:00.0"):
        assert subject.check().faults == {("pcie.width", machine.rails[0], "0000:11:00.0")}


def test_links_off_the_data_path_are_left_alone(either):
    with faults.narrow(either, Dell.STORAGE[0], 1), faults.narrow(either, "0000:83:00.0", 1):
        assert either.check().verdict == "pass"


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("name", "kind", "steps_up"),
    [
        ("dgx_a100", "rails", 2),  # between two Broadcom switches, where only siblings tell
        ("dgx_a100", "rails", 4),
        ("made_up_inner_links", "rails", 2),  # the slot of a card with a switch of its own
        ("hgx_b300", "rails", 2),
        ("gb200", "rails", 0),
        ("intel_vmd", "rails", 0),
        ("kernel_older_than_its_links", "rails", 0),
        ("slots_of_two_kinds", "gpus", 0),
        ("azure", "gpus", 0),
        ("omni_path", "rails", 0),
    ],
)
def test_lost_lanes_on_other_kinds_of_machine(build, name, kind, steps_up, learned):
    machine, subject = build(HEALTHY[name])
    if learned:
        subject.learn()
    device = getattr(machine, kind)[-1]
    hop = faults.chain(machine, device)[-1 - steps_up]
    with faults.narrow(machine, hop, 4):
        found = subject.check().faults
    assert ("pcie.width", device, hop) in found
    assert {(check, at) for check, _, at in found} == {("pcie.width", hop)}


@pytest.mark.parametrize(("bridge", "device"), [(GPU_PORT, GPU), (RAIL_PORT, RAIL)])
def test_redirection_between_peers(either, bridge, device):
    with faults.acs(either, bridge):
        result = either.check()
    assert result.faults == {("pcie.acs", device, bridge)}
    assert [(each["observed"], each["expected"]) for each in result.findings] == [("0x001d", "0x0011")]


@pytest.mark.parametrize("bit", [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40])
def test_only_three_acs_bits_count(dell, bit):
    with faults.acs(dell, RAIL_PORT, bit):
        assert dell.check().verdict == ("fail" if bit in (0x04, 0x08, 0x20) else "pass")


def test_redirection_off_the_peer_path_is_no_fault(either):
    storage_port, empty_port = "0000:17:03.0", "0000:39:00.0"
    with faults.acs(either, ROOT_PORT), faults.acs(either, storage_port), faults.acs(either, empty_port):
        assert either.check().verdict == "pass"


def test_redirection_on_the_upper_level_of_a_switch(build):
    machine, subject = build(HEALTHY["dgx_a100"])
    bridge = faults.chain(machine, machine.rails[0])[2]
    with faults.acs(machine, bridge):
        assert subject.check().faults == {("pcie.acs", machine.rails[0], bridge)}


@pytest.mark.parametrize("wanted", ["on", "ignore"])
def test_a_profile_may_allow_redirection(dell, wanted):
    with faults.acs(dell, RAIL_PORT):
        assert dell.edit('acs = "off"', f'acs = "{wanted}"').check().faults == set()


def test_data_direct_warns_when_redirection_was_cleared(build):
    machine, subject = build(HEALTHY["data_direct"])
    assert subject.learn().profile["acs"] == "on"
    bridge = faults.chain(machine, machine.gpus[0])[-2]
    with faults.acs(machine, bridge, 0):
        assert subject.check().warnings == {("pcie.acs", machine.gpus[0], bridge)}


def test_without_root_acs_is_unknown(build):
    machine, subject = build(HEALTHY["gpu_node"])
    with faults.acs(machine, "0000:12:00.0"), faults.unprivileged(machine):
        result = subject.check()
    assert (result.verdict, result.findings) == ("warn", [])
    assert {each["check"] for each in result.unknown} == {"pcie.acs"}


@pytest.mark.parametrize(("bridge", "path"), [("0000:4a:00.0", "NODE"), ("0000:b9:00.0", "SYS")])
def test_a_rail_on_another_switch(either, bridge, path):
    with faults.move(either, RAIL, bridge):
        result = either.check()
    assert result.faults == {("topo.locality", GPU, None)}
    assert result.findings[0]["observed"] == f"{path}:{RAIL}"


def test_a_machine_without_switches_is_held_to_its_own_wiring(build):
    machine, subject = build(HEALTHY["no_switches"])
    assert [gpu["locality"] for gpu in subject.learn().profile["gpus"]] == ["NODE", "NODE", "SYS", "SYS"]
    numa = faults.pci(machine, machine.rails[0]) / "numa_node"
    with faults.Change(machine).write(numa, 1):
        assert subject.check().faults == {("topo.locality", gpu, None) for gpu in machine.gpus[:2]}
    with faults.Change(machine).write(numa, -1):
        assert subject.check().faults == set()
