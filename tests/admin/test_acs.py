"""gate acs clear on trees of files. The QEMU tests run it on real config space and among live processes."""

import errno
import json
import os

import pytest

from gate.admin.acs import clear, job_processes
from gate.config.learn import learn
from gate.config.render import render_config
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.node.config_space import acs_control
from gate.node.reader import Request, read_node
from tests.lab import faults
from tests.lab.captures import unpack
from tests.lab.machines import gpu_node
from tests.lab.slurm import USER, Cluster, wait_for

ABOVE_GPU, ABOVE_RAIL, ABOVE_OTHER_GPU = "0000:12:00.0", "0000:12:01.0", "0000:22:00.0"
ROOT_PORT = "0000:10:01.0"


def learned(root, folder, **changes):
    survey = read_node(str(root), Request(None), 60)
    profile = learn(survey)[0]._replace(name="gpu", nodes="n1", **changes)
    (folder / "gate.toml").write_text(render_config(profile, survey, "observe"))
    return Setup(str(folder / "gate.toml"), str(root), str(folder / "state"), "n1")


@pytest.fixture
def root(tmp_path):
    gpu_node(tmp_path / "root")
    return tmp_path / "root"


@pytest.fixture
def node(root, tmp_path):
    """A node whose first GPU hangs on a port that redirects."""
    setup = learned(root, tmp_path)
    faults.acs(root, ABOVE_GPU)
    return setup


def word(root, bridge):
    return acs_control(str(faults.pci(root, bridge) / "config"))


def config_space(root):
    return {path.parent.name: path.read_bytes() for path in root.glob("sys/bus/pci/devices/*/config")}


def record_processes(root, *names):
    (root / "recorded").mkdir(exist_ok=True)
    (root / "recorded/processes.json").write_text(
        json.dumps({"services": names, "memlock": -1, "strays": []})
    )


def test_only_the_redirect_bits_of_bridges_between_peers_change(root, node, capsys):
    faults.acs(root, ROOT_PORT)
    faults.acs(root, ABOVE_OTHER_GPU, 0x0011)
    with faults.acs(root, ABOVE_GPU, 0x0011), faults.acs(root, ABOVE_RAIL, 0x0053):
        expected = config_space(root)
    faults.acs(root, ABOVE_RAIL, 0x007F)
    assert clear(node, dry_run=False, force=False) == 0
    assert config_space(root) == expected
    assert capsys.readouterr().out.splitlines() == [
        f"cleared {ABOVE_GPU} above gpu0: 0x001d -> 0x0011",
        f"cleared {ABOVE_RAIL} above mlx5_0: 0x007f -> 0x0053",
    ]
    assert clear(node, dry_run=False, force=False) == 0
    assert capsys.readouterr().out == "Nothing to clear: none of the 4 bridges between peers redirects.\n"


def test_a_dry_run_writes_nothing(root, node, capsys):
    assert clear(node, dry_run=True, force=False) == 0
    assert capsys.readouterr().out == f"would clear {ABOVE_GPU} above gpu0: 0x001d -> 0x0011\n"
    assert word(root, ABOVE_GPU) == 0x001D


@pytest.mark.parametrize("wanted", ["on", "ignore"])
def test_not_even_force_clears_what_the_profile_keeps(root, tmp_path, capsys, wanted):
    faults.acs(root, ABOVE_GPU)
    assert clear(learned(root, tmp_path, acs=wanted), dry_run=False, force=True) == 0
    assert f'acs = "{wanted}"' in capsys.readouterr().out
    assert word(root, ABOVE_GPU) == 0x001D


def test_a_node_in_no_profile_is_refused(root, node):
    with pytest.raises(GateError, match="n2 is in no profile"):
        clear(node._replace(node="n2"), dry_run=False, force=True)
    assert word(root, ABOVE_GPU) == 0x001D


def test_a_mistyped_root_is_refused(node, tmp_path):
    with pytest.raises(GateError, match="not the root of a machine"):
        clear(node._replace(root=str(tmp_path)), dry_run=False, force=False)


def test_a_stale_profile_is_followed(root, node):
    faults.renumber(root)
    assert clear(node, dry_run=False, force=False) == 0
    assert word(root, faults.renumbered(ABOVE_GPU)) == 0x0011


def test_it_works_before_the_drivers_are_loaded(root, node):
    for nic in ("0000:14:00.0", "0000:24:00.0"):
        faults.unbind(root, nic)
    assert clear(node, dry_run=False, force=False) == 0
    assert word(root, ABOVE_GPU) == 0x0011


@pytest.mark.parametrize("fault", [faults.remove, faults.fall_off_bus])
def test_a_lost_device_is_told_and_the_rest_is_cleared(root, node, capsys, fault):
    fault(root, "0000:23:00.0")
    assert clear(node, dry_run=False, force=False) == 1
    assert "only 3 of the profile's 4" in capsys.readouterr().err
    assert word(root, ABOVE_GPU) == 0x0011


def test_words_that_cannot_be_read_are_no_success(root, node, capsys):
    faults.unprivileged(root)
    assert clear(node, dry_run=False, force=False) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("cannot be read (it takes root)")) == ("", 4)


def locked_down(*_):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize(
    ("pwrite", "words"),
    [(lambda *_: 2, "reads 0x001d after 0x0011 was written"), (locked_down, "not locked down")],
)
def test_a_write_that_does_not_hold_is_no_success(node, capsys, monkeypatch, pwrite, words):
    monkeypatch.setattr(os, "pwrite", pwrite)
    assert clear(node, dry_run=False, force=False) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert ABOVE_GPU in err and words in err


def test_a_recorded_job_holds_it_up_unless_forced(root, node, capsys):
    record_processes(root, "slurmd", "slurmstepd")
    with pytest.raises(GateError, match=r"jobs are running on n1 .* --force"):
        clear(node, dry_run=False, force=False)
    assert clear(node, dry_run=True, force=False) == 1
    assert "jobs are running" in capsys.readouterr().err
    assert word(root, ABOVE_GPU) == 0x001D
    assert clear(node, dry_run=False, force=True) == 0
    assert word(root, ABOVE_GPU) == 0x0011
    assert clear(node, dry_run=False, force=False) == 0


def test_a_real_machine_keeps_the_redirection_towards_its_nvswitches(tmp_path):
    root = next(unpack("nodes/dell-hgx-h100.tar.gz", tmp_path / "tree").glob("**/sys/bus")).parents[1]
    node, healthy = learned(root, tmp_path), config_space(root)
    above_gpu = faults.pci(root, "0000:19:00.0").parent.name
    with faults.acs(root, above_gpu, 0x0011):
        expected = config_space(root)
    assert expected != healthy
    faults.acs(root, above_gpu)
    assert clear(node, dry_run=False, force=False) == 0
    assert config_space(root) == expected
    assert word(root, "0000:82:00.0") & 0x04


@pytest.mark.slurm
def test_on_real_slurm_a_users_job_counts_and_roots_does_not(root, node):
    record_processes(root, "slurmd")
    with Cluster(nodes=2) as cluster:
        jobs = [cluster.submit("echo $$; exec sleep 600", user=user) for user in (USER, None)]
        users, roots = (int(wait_for(lambda job=job: cluster.output(job), "the job")) for job in jobs)
        found = job_processes()
        assert users in found and roots not in found
        assert clear(node, dry_run=False, force=False) == 0, "this machine's jobs are not the tree's"
