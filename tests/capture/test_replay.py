"""A capture gives what the machine gave, redacted or not."""

import json
import os
import subprocess
import tarfile
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest

from gate.capture.manifest import vouch_for
from gate.capture.redact import redact
from gate.capture.replay import read_capture, replay
from gate.config.cluster import load
from gate.config.setup import locate
from gate.node.reader import Request, read_node
from tests.lab import faults, machines
from tests.lab.captures import Dell
from tests.lab.catalogue import HEALTHY
from tests.lab.machine import write
from tests.lab.subject import Subject, gate

GPU, RAIL, SWITCH, BRIDGE = "0000:13:00.0", "0000:14:00.0", "0000:11:00.0", "0000:12:01.0"
CHECK, OTHERS = ("check", "--json", "--full"), (("topo", "--json"), ("init",))
FAULTS = {
    "narrow": lambda root: faults.narrow(root, SWITCH),
    "slow": lambda root: faults.slow(root, RAIL),
    "link": lambda root: faults.link(root, RAIL, width=8, capability=True),
    "acs": lambda root: faults.acs(root, BRIDGE),
    "unprivileged": faults.unprivileged,
    "remove": lambda root: faults.remove(root, GPU),
    "unbind": lambda root: faults.unbind(root, RAIL),
    "fall_off_bus": lambda root: faults.fall_off_bus(root, GPU),
    "move": lambda root: faults.move(root, RAIL, "0000:c0:01.0"),
    "renumber": faults.renumber,
    "port_down": lambda root: faults.port_down(root, RAIL),
    "port_state": lambda root: faults.port_state(root, RAIL, "INIT"),
    "port_rate": lambda root: faults.port_rate(root, RAIL),
    "link_layer": lambda root: faults.link_layer(root, RAIL, "InfiniBand"),
    "drop_gids": lambda root: faults.drop_gids(root, RAIL),
    "mtu": lambda root: faults.mtu(root, RAIL),
}
# gate check does not see these; the hooks do.
EVENTS = (
    faults.reboot,
    lambda root: faults.uptime(root, 77),
    lambda root: faults.aer(root, RAIL),
    lambda root: faults.bump(root, RAIL, "symbol_error", 500),
    lambda root: faults.set_counter(root, RAIL, "carrier_changes", 9),
    lambda root: faults.carrier_down(root, RAIL),
    lambda root: faults.kmsg(root, "sshd: a user's secret"),
    lambda root: faults.xid(root, GPU, 79),
    lambda root: faults.kmsg(root, "NVRM: Xid (PCI:0000:13:00): 48, forged", priority=12),
)


def captured(subject, path, *flags):
    run = subject.run("capture", path, *flags)
    assert run.code == 0 and "changed" not in run.err, run.err
    return path


def without_names(run):
    return run.code, {**json.loads(run.out), "node": None, "profile": None}


def assert_replays(subject, folder, commands=OTHERS):
    check = subject.run("check", "--json", "--full")
    archive = captured(subject, folder / "plain.tar.gz")
    assert gate("check", "--json", "--full", "--root", archive) == check
    for command in commands:
        assert gate(*command, "--root", archive)[:2] == subject.run(*command)[:2]
    redacted = captured(subject, folder / "redacted.tar.gz", "--redact")
    assert without_names(gate("check", "--json", "--full", "--root", redacted)) == without_names(check)
    return archive, redacted


@contextmanager
def replaying(tree):
    """Commands run as with --root ARCHIVE, but all on one copy of the tree."""
    vouch_for(tree)
    with replay(tree, locate()) as setup, mock.patch("gate.cli.main.at_root", lambda *_: nullcontext(setup)):
        yield


def assert_replays_once_unpacked(subject, folder):
    """As assert_replays, with one capture, which is read once. It is for the tests that have many cases."""
    tree = read_capture(str(captured(subject, folder / "plain.tar.gz")))
    check, others = subject.run(*CHECK), [subject.run(*command)[:2] for command in OTHERS]
    with replaying(tree):
        assert gate(*CHECK) == check
        assert [gate(*command)[:2] for command in OTHERS] == others
    with replaying(redact(tree)):
        assert without_names(gate(*CHECK)) == without_names(check)


@pytest.fixture
def roce(tmp_path):
    return Subject(machines.gpu_node(tmp_path / "root", link_layer="Ethernet"), tmp_path).learn()


@pytest.mark.parametrize("name", HEALTHY)
def test_every_healthy_machine(name, tmp_path):
    subject = Subject(HEALTHY[name](tmp_path / "root"), tmp_path).learn()
    assert_replays_once_unpacked(subject, tmp_path)


def test_the_real_machine(tmp_path):
    subject = Subject(Dell.unpack(tmp_path), tmp_path).learn()
    faults.narrow(subject, Dell.RAILS[1])
    archive, redacted = assert_replays(subject, tmp_path)
    assert gate("init", "--root", redacted, "--node", "n1").out == subject.run("init").out
    assert subject.check().verdict == "fail"
    assert archive.stat().st_size < 100_000


@pytest.mark.parametrize("name", FAULTS)
def test_every_fault(name, roce, tmp_path):
    FAULTS[name](roce.root)
    assert roce.check().verdict != "pass"
    assert_replays_once_unpacked(roce, tmp_path)


@pytest.mark.parametrize("device", [GPU, RAIL])
def test_a_hung_device(device, roce, tmp_path):
    roce.prepend("deadline = 1")
    with faults.hang(roce.root, device):
        check = roce.check()
        archive = captured(roce, tmp_path / "hung.tar.gz", "--redact")
    assert check.faults == {("device.hung", device, None)}
    assert json.loads(gate("check", "--json", "--root", archive).out)["findings"] == check.findings


def test_a_node_in_no_profile_and_a_folder_that_cannot_be_listed(tmp_path):
    subject = Subject(machines.gpu_node(tmp_path / "root"), tmp_path)
    ports = faults.rdma(subject.root, RAIL) / "ports"
    faults.Change(subject.root).remove(ports).write(ports, "")
    faults.narrow(subject.root, SWITCH)
    assert subject.check().verdict == "fail"
    assert_replays(subject, tmp_path)


def test_this_machine_through_its_real_kernel(tmp_path):
    assert_replays(Subject("/", tmp_path), tmp_path)


def unpacked(archive, folder):
    folder.mkdir()
    subprocess.run(["tar", "xzf", archive, "-C", folder], check=True)
    return folder / "capture"


def test_the_unpacked_folder_replays_with_all_that_the_hooks_read(roce, tmp_path):
    for event in EVENTS:
        event(roce.root)
    write(roce.root / "recorded/ethtool", **{"ens0.json": '{"rx_crc_errors_phy": 7}'})
    write(roce.root / "recorded", **{"nvml.json": json.dumps({GPU: {"remap_failed": 1}})})
    write(roce.root / "recorded", **{"processes.json": '{"services": [], "memlock": 65536, "strays": []}'})
    archive, redacted = assert_replays(roce, tmp_path, ())
    assert {"gpu.remap", "host.memlock"} <= {
        finding["check"]
        for finding in json.loads(gate("check", "--full", "--json", "--root", archive).out)["findings"]
    }

    def hooks_see(root):
        request = Request(load(roce.config).profile_for("n1"), True, (None, -1))
        facts = read_node(str(root), request, 30)
        return facts.counters, facts.log, facts.uptime

    folder = unpacked(archive, tmp_path / "plain")
    assert hooks_see(folder) == hooks_see(roce.root) == hooks_see(unpacked(redacted, tmp_path / "redacted"))
    assert hooks_see(folder)[0][f"{RAIL}/1"]["rx_crc_errors_phy"] == 7
    assert b"secret" not in (folder / "dev/kmsg").read_bytes()
    for root in (folder, folder.parent):
        assert gate("check", "--root", root) == roce.run("check")


def test_config_space_is_read_sparingly_and_a_short_read_stays_short(roce, tmp_path):
    def bridge_config(name):
        folder = unpacked(captured(roce, tmp_path / f"{name}.tar.gz"), tmp_path / name)
        return (faults.pci(folder, BRIDGE) / "config").read_bytes()

    assert not any(bridge_config("root-user")[64:256])
    faults.unprivileged(roce.root)
    assert len(bridge_config("other-user")) == 64


def test_the_flag_config_outweighs_the_captured_settings(roce, tmp_path):
    faults.mtu(roce.root, RAIL)
    archive = captured(roce, tmp_path / "a.tar.gz")
    roce.prepend('levels = { "roce.mtu" = "off" }')
    assert "roce.mtu" in gate("check", "--root", archive).out
    assert "n1: pass" in gate("check", "--root", archive, "--config", roce.config).out


def test_redaction_leaves_nothing_that_names_the_machine(tmp_path):
    machine = machines.gpu_node(tmp_path / "root", link_layer="Ethernet", host=77)
    nic = machine.nic(machines.slot(machine, 0x70), "0000:71:00.0")
    machine.hca(nic, "other", "Ethernet", netdev="enxb8cef6112233", addresses=["fd12:3456::99"], gbps=100)
    root = machine.root
    write(
        root / "proc", cmdline='iommu=pt ip=10.9.8.7::10.9.8.1 hostname=falcon42 note="at falcon42 here" ro'
    )
    write(root / "proc/driver/nvidia", version="NVRM version: Open Kernel Module  570.86.15  (root@falcon42)")
    write(root / "sys/class/dmi/id", product_serial="SVCTAG9")
    write(root / "recorded", **{"nvml.json": json.dumps({GPU: {"serial": "1650123456789"}})})
    write(
        root / "recorded", **{"processes.json": '{"services": ["acme-agent"], "memlock": -1, "strays": []}'}
    )
    faults.xid(root, GPU, 31, "pid=4242, name=alicetrain, Ch 00000008")
    faults.kmsg(root, "mlx5_core 0000:14:00.0: falcon42 has address b8:ce:f6:11:22:33")
    subject = Subject(root, tmp_path)
    subject.flags[-1] = "falcon42"
    subject.learn()
    boot = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
    secrets = ["falcon42", "10.9.8.7", "SVCTAG9", "1650123456789", "acme-agent", "alicetrain", "b8cef6112233"]
    secrets += ["b8:ce:f6", "a088:c203", "c612:004d", "fd12:3456", "MT0077", "GPU-0000004d", boot]

    def leaks(*flags):
        with tarfile.open(captured(subject, tmp_path / "out.tar.gz", *flags)) as archive:
            archive.fileobj.seek(0)
            everything = archive.fileobj.read().decode("latin-1")
        assert "iommu=pt" in everything and "MCX75310AAS" in everything
        return [secret for secret in secrets if secret in everything]

    assert leaks() == secrets
    assert leaks("--redact") == []
    assert gate("diff", root, tmp_path / "out.tar.gz", "--config", subject.config).code == 0


def test_an_archive_is_private_and_a_failed_write_is_clear(roce, tmp_path):
    assert os.stat(captured(roce, tmp_path / "a.tar.gz")).st_mode & 0o777 == 0o600
    run = roce.run("capture", tmp_path / "nowhere/a.tar.gz")
    assert run.code == 2 and "nowhere/a.tar.gz: No such file" in run.err
