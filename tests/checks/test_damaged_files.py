"""Whatever happens to any one file of a healthy machine, it does not fail."""

import os

import pytest

from gate.config.cluster import load
from gate.inspection import inspect
from gate.model.finding import DRAINING
from gate.node.reader import Request
from tests.lab import faults
from tests.lab.catalogue import HEALTHY

KNOWN_TO_THE_KERNEL = ("vendor", "device", "class", "numa_node", "runtime_status")
# Of two like devices, one is enough.
SECOND = ("0000:2", "mlx5_1", "mlx5_bond_1", "ens1", "bond1", "rxe1", "rail1")


def unreadable(root, path):
    """A folder opens and then refuses the read, as a sysfs file does with EINVAL. Root ignores modes."""
    change = faults.Change(root).remove(path)
    path.mkdir()
    change.steps_back.append(path.rmdir)
    return change


DAMAGE = {
    "missing": lambda root, path: faults.Change(root).remove(path),
    "empty": lambda root, path: faults.Change(root).write(path, b""),
    "garbled": lambda root, path: faults.Change(root).write(path, b"\xff\xfe\x00GT/s:(\n"),
    "absurd": lambda root, path: faults.Change(root).write(path, "9" * 30),
    "unreadable": unreadable,
}


def prepare(build, name, learned):
    """The machine, its settings and the files that a check of it reads."""
    machine, subject = build(HEALTHY[name])
    settings = load(str((subject.learn() if learned else subject).config)).settings_for("n1")
    trail = inspect(str(machine), settings, Request(None, trail=True)).facts.paths
    paths = sorted({path for path in trail if not any(part in path for part in SECOND)})
    files = [(machine.root / path).resolve() for path in paths if (machine.root / path).is_file()]
    assert len(files) > 8
    return machine, settings, files


def failures(machine, settings):
    inspection = inspect(str(machine), settings)
    assert "the reader failed" not in str(inspection.facts.failure)
    return {(each.check, each.device) for each in inspection.findings if each.severity in DRAINING}


@pytest.mark.parametrize(
    ("name", "learned"),
    [("bonds", True), ("soft_roce", True), ("roce_node", False), ("kvm_guest", False), ("gh200", False)],
)
def test_a_damaged_file_fails_nothing(build, name, learned):
    machine, settings, files = prepare(build, name, learned)
    wrong = {}
    for path in files:
        for kind, damage in DAMAGE.items():
            with damage(machine, path):
                if found := failures(machine, settings):
                    wrong[kind, os.path.relpath(path, machine)] = found
    assert wrong == {}


@pytest.mark.parametrize(("name", "learned"), [("bonds", True), ("kvm_guest_on_root_ports", False)])
def test_only_a_file_of_the_device_itself_that_blocks_is_a_hung_device(build, monkeypatch, name, learned):
    """The reads never return, so an inspection that ends has kept a deadline."""
    monkeypatch.setattr("gate.node.reader._REPORTING_SECONDS", 0.05)
    machine, settings, files = prepare(build, name, learned)
    wrong = {}
    for path in files:
        owner = [part for part in path.parts if faults.ADDRESS.fullmatch(part)][-1:]
        own = owner and "net" not in path.parts and path.name not in KNOWN_TO_THE_KERNEL
        allowed = {("device.hung", owner[0])} if own else set()
        with faults.block(machine, path):
            # On a busy machine a healthy read can miss so short a deadline, so a surprise gets a longer one.
            for deadline in (0.03, 1):
                found = failures(machine, settings._replace(deadline=deadline))
                if found <= allowed:
                    break
            else:
                wrong[os.path.relpath(path, machine)] = found
    assert wrong == {}
