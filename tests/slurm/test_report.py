"""gate-report on real Slurm, from what the real hooks and the real sweep have written, fetched over a real sshd."""

import json
import os
import pwd
import tarfile

import pytest

from gate.scheduler import lookup
from gate.scheduler.commands import Commands
from gate.scheduler.slurm import Slurm
from tests.lab import faults
from tests.lab.gated import BIN, OTHER_RAIL, RAIL
from tests.lab.slurm import USER, Cluster
from tests.lab.sshd import Sshd
from tests.lab.swept import HEAD, cluster_fixture

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture()

PATIENT = '[report]\nrefresh_deadline = 60\n[sweep]\nskip = ["latency", "all-rails"]\nshare = "100%"'


@pytest.fixture
def sshd(lab, tmp_path):
    with Sshd(tmp_path) as server:
        server.fleet_table = f"[fleet]\n{server.fleet_keys}"
        lab.configure(f"{server.fleet_table}{PATIENT}")
        yield server


def report(lab, *argv, **how):
    return lab.command("gate-report", *argv, node=HEAD, **how).stdout


def document(lab, *argv, **how):
    return json.loads(report(lab, "--json", *argv, **how))


def test_from_a_slow_job_to_the_cable_and_the_ticket(lab, sshd):
    with lab.running("--nodelist=n[1-2]", "--job-name=[red]a|b") as job:
        faults.bump(lab.tree("n2"), OTHER_RAIL, "symbol_error", 5000)
        faults.bump(lab.tree("n1"), RAIL, "port_xmit_wait", 900_000_000)

    seen = document(lab, "--job", job)
    assert (seen["name"], seen["nodeset"], seen["unseen"]) == ("[red]a|b", "n[1-2]", [])
    assert [(each["kind"], each["at"]) for each in seen["conclusions"]] == [
        ("link", [{"node": "n2", "rail": "1", "name": "mlx5_1"}]),
        ("congestion", [{"node": "n1", "rail": "0", "name": "mlx5_0"}]),
    ]
    assert sorted(row["node"] for row in lab.query("SELECT node FROM nodes")) == ["n1", "n2"]

    (node,) = document(lab, "n2")["nodes"]
    assert [(each["check"], each["job"]) for each in node["findings"]] == [("link.errors", job)]
    assert (len(node["drains"]), node["windows"][0]["errors"], node["repeats"]) == (1, 5000, 1)

    report(lab, "n2", "--bundle", lab.work / "n2.tar.gz")
    with tarfile.open(lab.work / "n2.tar.gz") as bundle:
        assert b"link.errors" in bundle.extractfile("n2-bundle/summary.txt").read()


def test_observe_mode_shows_at_the_first_glance_and_a_silent_node_is_named(lab, sshd):
    lab.configure(f"{sshd.fleet_table}{PATIENT}", mode="observe")
    faults.narrow(lab.tree("n3"), RAIL)
    lab.healthcheck("n3")
    sshd.refuse("n4")
    seen = document(lab)
    assert (seen["nodes"], [(each["node"], each["check"]) for each in seen["observed"]]) == (
        [],
        [("n3", "pcie.width")],
    )
    assert [text.partition(":")[0] for text in seen["unseen"]] == ["news of n4"]

    # The fleet's own deadline is longer than the lab lets a command run.
    lab.configure(f"{sshd.fleet_table}deadline = 3600\n[report]\nrefresh_deadline = 1", mode="observe")
    for node in lab.nodes:
        sshd.stall(node)
    seen = document(lab)
    assert len(seen["observed"]) == 1 and seen["unseen"][0].startswith("news of n")
    tried = lab.query("SELECT tried FROM nodes")
    report(lab, "--no-refresh")
    assert lab.query("SELECT tried FROM nodes") == tried


def test_what_the_sweep_has_written(lab):
    lab.configure(PATIENT)
    lab.drain_by_fault("n4", repair=False)
    lab.behave("n2", devices={"mlx5_0": {"gbps": 120}})
    lab.sweep()

    seen = document(lab)
    assert [(each["node"], each["last_sweep"]["result"]) for each in seen["nodes"]] == [("n4", "failed")]
    assert [(each["node"], each["rail"], each["observed"]) for each in seen["suspects"]] == [
        ("n2", "0", "120Gb/s")
    ]
    assert (seen["fences"], seen["fabric"]) == ([], [])
    cells = document(lab, "--rails")["cells"]
    assert (len(cells), [(cell["node"], cell["rail"]) for cell in cells if cell["low"]]) == (6, [("n2", "0")])
    assert "Sweep: still fails pcie.width" in report(lab)
    assert "rail 0 suspect at 120 of 360 Gb/s" in " ".join(report(lab, "n2").split())
    report(lab, "--html", lab.work / "page.html")
    assert "n2 rail 0: 120 Gb/s, expected 360" in (lab.work / "page.html").read_text()


def as_user(lab, *argv):
    """Drops root after the imports, since that user may not be able to read the interpreter or the checkout."""
    user = pwd.getpwnam(USER)
    script = (
        "import os, sys, concurrent.futures.thread, gate.cli.report as report\n"
        f"os.setgroups([]); os.setgid({user.pw_gid}); os.setuid({user.pw_uid})\n"
        "sys.exit(report.main())"
    )
    env = {**lab.gate_env, "SLURMD_NODENAME": HEAD}
    return json.loads(lab.run(BIN / "python", "-c", script, "--json", *argv, env=env).stdout)


def test_any_user_and_the_help_desk(lab, sshd):
    lab.drain_by_fault("n1", repair=False)
    report(lab, "n1")
    lab.config.chmod(0o600)
    seen = as_user(lab)
    assert [(each["node"], each["owner"], each["check"]) for each in seen["nodes"]] == [
        ("n1", "gate", "pcie.width")
    ]
    assert ["Permission denied" in text for text in seen["unseen"]] == [True, True]

    lab.configure(sshd.fleet_table, slurm_bin="/usr/bin")
    os.chown(lab.database, 0, pwd.getpwnam(USER).pw_gid)
    before = lab.database.read_bytes()
    seen = as_user(lab, "n1")
    assert [
        hop["address"] for path in seen["nodes"][0]["paths"] for hop in path["hops"] if hop["faults"]
    ] == [RAIL]
    assert (seen["unseen"], lab.database.read_bytes()) == ([], before)


def test_gpus_and_array_tasks_as_slurm_prints_them(monkeypatch):
    conf = [
        "GresTypes=gpu,shard",
        "NodeName=g1 NodeAddr=127.0.0.1 Port={} Gres=gpu:a100:2,gpu:h100:4,shard:64",
    ]

    class WithGpus(Cluster):
        def prepare(self):
            super().prepare()
            self.conf = [line.format(self._free_port()) for line in conf]

    with WithGpus(nodes=1) as cluster:
        monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
        slurm = Slurm(Commands(None, 60))
        fleet = lookup.fleet(slurm)
        assert (fleet.gpus("g1"), fleet.gpus("n1"), fleet.nodes.keys()) == (6, 0, {"g1", "n1"})

        job = cluster.submit("sleep 600", "--array=1-2", "--nodelist=n1")
        cluster.wait_job(f"{job}_1", ["RUNNING"])
        task = lookup.job(slurm, f"{job}_1")
        assert (task.nodes, task.state) == ("n1", "RUNNING") and task.id != job
        assert lookup.job(slurm, task.id) == task and lookup.job(slurm, "99999") is None
        cluster.run("scancel", job)
