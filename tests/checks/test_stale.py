"""The profile's devices at other addresses."""

import re

import pytest

from tests.lab import faults, machines
from tests.lab.captures import Dell
from tests.lab.catalogue import guests
from tests.lab.machine import Machine
from tests.lab.machines import at, slot, switch
from tests.lab.subject import Subject

EVERY = (*Dell.GPUS, *Dell.RAILS, *Dell.STORAGE)


def learned_before(subject, by):
    """The profile of a machine whose buses have since gone up by so many: quicker than moving the tree."""
    subject.config.write_text(faults.renumbered(subject.config.read_text(), -by))
    return subject


def test_a_renumbered_machine_only_warns(dell):
    with faults.renumber(dell):
        result = dell.check()
    assert result.warnings == {("profile.stale", faults.renumbered(device), None) for device in EVERY}
    assert (result.faults, result.unknown) == (set(), [])


# With 16 and 17, devices land on the old addresses of their siblings.
@pytest.mark.parametrize("by", [1, -2, 16, 17])
def test_a_renumbered_machine_is_still_checked(dell, by):
    rail, gpu = Dell.RAILS[2], Dell.GPUS[5]
    learned_before(dell, by)
    assert dell.check().faults == set()
    with faults.narrow(dell, gpu), faults.port_down(dell, rail):
        result = dell.check()
    assert result.faults == {("pcie.width", gpu, gpu), ("link.state", rail, None)}
    assert [each["rail"] for each in result.findings if each["check"] == "link.state"] == ["2"]


@pytest.mark.parametrize("by", [1, 16])
@pytest.mark.parametrize("gone", [[Dell.RAILS[6]], [Dell.GPUS[1]], [Dell.GPUS[4], Dell.RAILS[2]]])
def test_the_right_device_is_missed_on_a_renumbered_machine(dell, by, gone):
    with faults.Change(dell) as change:
        for device in gone:
            change.add(faults.remove(dell, device))
        result = learned_before(dell, by).check()
    assert result.faults == {("device.missing", faults.renumbered(device, -by), None) for device in gone}


def test_a_hung_device_is_found_at_its_new_address(dell):
    with faults.hang(dell, Dell.RAILS[2]):
        assert learned_before(dell, 1).prepend("deadline = 1").check().faults == {
            ("device.hung", Dell.RAILS[2], None)
        }


def with_a_spare(path, up, bus):
    """Like a rail in model and place, on a switch of its own."""
    machine = machines.gpu_node(path, gpus=4)
    machine.hca(machine.nic(switch(machine, bus)[1], at(bus + 4)), "unused", up=up)
    return machine


@pytest.mark.parametrize("up", [True, False])
@pytest.mark.parametrize("bus", [0x02, 0x70])
@pytest.mark.parametrize("listed", [True, False])
def test_a_spare_does_not_stand_in_for_a_dead_rail(build, up, bus, listed):
    machine, subject = build(with_a_spare, up=up, bus=bus)
    with faults.Change(machine) if listed else faults.remove(machine, at(bus + 4)):
        subject.learn()
    dead = machine.rails[1]
    with faults.remove(machine, dead):
        assert subject.check().at("fail", "warn") == {("device.missing", dead, None)}


def test_another_model_in_the_same_slot_only_warns(dell):
    with faults.Change(dell).write(faults.pci(dell, Dell.RAILS[1]) / "device", "0x1023"):
        result = dell.check()
    assert (result.faults, result.warnings) == (set(), {("profile.stale", Dell.RAILS[1], None)})


def test_a_profile_without_ids_places_or_pairs(dell):
    text = re.sub(r'\n(id|place) = "[^"]*"', "", dell.config.read_text())
    dell.config.write_text(re.sub(r'(address = "[^"]*")\nrail = "\d"', r"\1", text))
    assert dell.check().verdict == "pass"
    with faults.remove(dell, Dell.RAILS[3]):
        assert dell.check().faults == {("device.missing", Dell.RAILS[3], None)}
    assert {check for check, _, _ in learned_before(dell, 1).check().at("fail", "warn")} == {"profile.stale"}


def test_the_one_adapter_of_a_cpu_node_is_followed_any_distance(tmp_path):
    def node(bus):
        machine = Machine(tmp_path / str(bus))
        machine.hca(machine.nic(slot(machine, bus), at(bus + 1)), "rail")
        return Subject(machine, tmp_path / f"config{bus}")

    moved = node(0xA0)
    moved.config.write_text(node(0x10).learn().init.out)
    assert moved.check().at("fail", "warn") == {("profile.stale", at(0xA1), None)}


def test_a_guest_whose_addresses_are_dealt_anew(tmp_path):
    """The front-end adapter is of the rails' model, and now sorts first. The NUMA nodes have swapped places."""

    def guest(name, domains):
        machine = Machine(tmp_path / name, cpu_flags=guests.GUEST)
        for n, domain in enumerate(domains):
            address = at(0, domain=domain)
            bus = guests.hyperv_bus(machine, address, n % 2)
            if n < 2:
                machine.gpu(bus, address)
            else:
                nic = machine.nic(bus, address, ids=guests.INFINIBAND_VF, now=(0, 0))
                machine.hca(nic, None, "InfiniBand" if n < 4 else "Ethernet", gbps=400 if n < 4 else 100)
        return Subject(machine, tmp_path / f"{name}-config")

    second = guest("second", [1, 2, 0x9002, 0x9001, 0x500])
    second.config.write_text(guest("first", [1, 2, 0x101, 0x102, 0x7870]).learn().init.out)
    assert {check for check, _, _ in second.check().at("fail", "warn")} == {"profile.stale"}
    with faults.remove(second, at(0, domain=0x9001)):
        assert {check for check, _, _ in second.check().faults} == {"device.missing"}
