"""The marks that whole machines get: real trees, and constructed ones."""

import json

import pytest

from gate.config.setup import Setup
from gate.model.sweep import SweepSettings
from gate.probes import expected
from gate.probes.reading import NodeReading
from gate.probes.step import Assignment
from gate.testbed.local_node import LocalNode
from gate.testbed.protocol import Lease
from tests.lab.captures import unpack
from tests.lab.catalogue import guests
from tests.lab.machine import GEN5, Machine
from tests.lab.machines import at, switch
from tests.lab.subject import Subject


def work_on(root, folder):
    subject, lease = Subject(root, folder / "gate").learn(), Lease("n1")
    node = LocalNode(Setup(str(subject.config), str(root), str(folder / "state"), "n1"))
    lease.reading = NodeReading(json.loads(json.dumps(node.look())))
    return Assignment("", [lease], list(lease.reading.rails), False, SweepSettings(), 0, None), lease.reading


def real(name, folder):
    return work_on(unpack(f"nodes/{name}.tar.gz", folder) / name, folder)


@pytest.mark.parametrize("guest", [guests.kvm_guest, guests.kvm_guest_on_root_ports])
def test_invented_links_give_no_mark(tmp_path, guest):
    work, reading = work_on(guest(tmp_path / "root").root, tmp_path)
    assert set(reading.marks.values()) == {360}
    assert work.gpu_mark(work.rails[0]) in (360, None)
    assert expected.copy_mark(reading.sound_links(reading.profile.gpus[0])) is None


def test_gpu_memory_does_not_cross_the_uplink_of_a_shared_switch(tmp_path):
    """As on an HGX B300: a GPU and an 800G port at Gen6, below an uplink at Gen5."""
    machine, gen6 = Machine(tmp_path / "root"), (64, 16)
    for_gpu, for_nic = switch(machine, 0x10, links=(gen6, gen6), uplink=GEN5)
    machine.gpu(for_gpu, at(0x13), gen6)
    machine.hca(machine.nic(for_nic, at(0x14), gen6), "rail", gbps=800)
    work, _ = work_on(machine.root, tmp_path)
    assert (work.mark("0"), work.gpu_mark("0")) == (pytest.approx(382, abs=1), 720)


def test_a_real_card_with_two_ports_is_not_asked_for_more_than_its_link_carries(tmp_path):
    _, reading = real("lassen", tmp_path)
    links = {label: reading.sound_links(rail) for label, rail in reading.rails.items()}
    assert 2 * max(expected.together_marks(reading.marks, links).values()) < 0.8 * expected.capacity(16, 8)
    assert expected.copy_mark(reading.sound_links(reading.profile.gpus[0])) is None  # NVLink joins them


def test_a_real_roce_node_with_small_packets(tmp_path):
    marks = real("lenovo-h100-roce", tmp_path)[1].marks
    assert marks and all(mark == pytest.approx(335, abs=1) for mark in marks.values())


def test_a_real_efa_guest(tmp_path):
    _, reading = real("aws-p5", tmp_path)
    links = {label: reading.sound_links(rail) for label, rail in reading.rails.items()}
    assert set(expected.together_marks(reading.marks, links).values()) == {72}
    assert all(reading.end(rail).efa for rail in reading.rails)
