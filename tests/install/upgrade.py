"""A busy cluster goes from the first release's deb to this one, the head first. `make test-install` runs this.

It runs in the head's root. The nodes share the root /nodes, in which their slurmd and an sshd run.
The tests follow each other. Slurm is real, the nodes are constructed trees, and the test tools are stand-ins.
"""

import json
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from gate import __version__
from tests.lab import faults, standins
from tests.lab.gated import ENTRIES, OTHER_RAIL, RAIL, SLURM
from tests.lab.slurm import USER
from tests.lab.sshd import Sshd
from tests.lab.swept import SweptCluster

NODES = ("chroot", "/nodes")
[NEW_DEB] = Path("/checkout/build/install").glob("slurm-gate_*-2_all.deb")
OLD = "0.1.0"


class TwoRoots(SweptCluster):
    def prepare(self):
        for folder in ("/dev", "/proc", "/sys", "/tmp", "/checkout"):
            subprocess.run(["mount", "--rbind", folder, f"/nodes{folder}"], check=True)
        Path("/nodes/run/sshd").mkdir(exist_ok=True)
        self.sshd = self._cleanup.enter_context(Sshd(self.folder / "ssh", NODES))
        super().prepare()
        self.on_node("n1", "gate", "files", "/etc/slurm")
        for entry in ENTRIES.values():
            wrapper = self.folder / "etc" / entry
            wrapper.write_text(wrapper.read_text().replace(str(SLURM), "/etc/slurm"))
        self.install(*standins.PATHS)

    def configure(self, tables="", **settings):
        super().configure(f"[fleet]\n{self.sshd.fleet_keys}\n{tables}", max_drained=3, **settings)

    def _start_slurmd(self, node):
        return self._spawn(*NODES, "slurmd", "-D", "-N", node)

    def on_node(self, node, *argv):
        return self.run(*NODES, *argv, env={**self.gate_env, "SLURMD_NODENAME": node}).stdout

    def healthcheck(self, *nodes):
        for node in nodes:
            self.on_node(node, self.folder / "etc/healthcheck")

    def on_head(self, *argv, status=0):
        done = self.run(*argv, env=self.sweep_env, check=False)
        print("$", *argv, f"\n{done.stdout[:6000]}{done.stderr}")
        assert done.returncode == status and "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def json(self, *argv, **how):
        return json.loads(self.on_head(*argv, "--json", **how))

    def releases(self):
        return [
            text.split()[1]
            for text in (self.on_head("gate", "--version"), self.on_node("n1", "gate", "--version"))
        ]

    def journal(self, node):
        return {
            each["id"]: each
            for each in json.loads(self.on_node(node, "gate", "history", "--json"))["records"]
        }

    def tables(self):
        names = [row["name"] for row in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: self.query(f"SELECT * FROM {name}") for name in names}

    def query(self, sql, *values):
        """Without the checkout's store, which would add its own tables."""
        database = sqlite3.connect(f"file:{self.database}?mode=ro", uri=True)
        database.row_factory = sqlite3.Row
        rows = [dict(row) for row in database.execute(sql, values)]
        database.close()
        return rows


@pytest.fixture(scope="module")
def lab():
    """Under the first release: n1 has come back, n2 to n4 are drained, and jobs run on n5 and n6."""
    with TwoRoots(nodes=7) as lab, ExitStack() as lab.jobs:
        assert lab.releases() == [OLD, OLD]
        lab.good_job = lab.submit("sleep 1", "--nodelist=n[5-6]", user=USER)
        assert lab.wait_job(lab.good_job) == "COMPLETED"
        lab.long_job = lab.jobs.enter_context(lab.running("--nodelist=n[5-6]", "--exclusive"))
        lab.drain_by_fault("n1")
        assert lab.sweep("--drained")["n1"][0] == "resumed"
        lab.narrow = {node: faults.narrow(lab.tree(node), RAIL) for node in ("n2", "n3", "n4")}
        lab.healthcheck(*lab.narrow)
        lab.reasons = lab.drained()
        assert sorted(lab.reasons) == ["n2", "n3", "n4"]
        lab.on_head("gate-report", "--refresh")
        yield lab


def test_the_head_is_upgraded_and_its_database_opens_whole(lab):
    before, config = lab.tables(), Path("/etc/slurm-gate/gate.toml")
    shutil.copy(lab.config, config)
    lab.run("dpkg", "--force-confold", "--install", NEW_DEB)
    assert lab.releases() == [__version__, OLD]
    assert config.read_text() == lab.config.read_text()
    report = lab.json("gate-report", "--no-refresh")
    assert {row["node"]: row["reason"] for row in report["nodes"] if row["owner"] == "gate"} == lab.reasons
    lab.on_head("gate-report", "--refresh")
    after = lab.tables()
    assert len(after) > len(before) and all(len(after[name]) >= len(rows) for name, rows in before.items())
    for name in ("records", "outcomes", "sweeps"):
        assert before[name] and all(row in after[name] for row in before[name])


def test_the_new_head_fetches_from_old_nodes_and_reports(lab):
    job = lab.submit("true", "--nodelist=n1,n7", user=USER)
    lab.wait_job(job)
    assert "n7" in lab.on_head("gate-report", "--refresh", "--job", job)
    assert "x8" in lab.on_head("gate-report", "n2")
    lab.on_head("gate-report", "--job", job, "--against", lab.good_job)
    assert "slurm-gate is older there" in lab.on_head("gate-report", "--job", lab.long_job)
    lab.on_head("gate-report", "--rails")
    lab.on_head("gate-report", "--html", lab.work / "report.html")
    assert "n[2-4]: fail" in lab.on_head("gate", "check", "--nodes", "n[1-7]", status=1)


def test_the_new_head_resumes_an_old_nodes_drain(lab):
    lab.narrow["n2"].undo()
    document = lab.json("gate-sweep", "--drained")
    assert (document["unreachable"], document["problems"]) == ([], [])
    assert {row["node"]: row["result"] for row in document["nodes"]}["n2"] == "resumed"
    assert sorted(lab.drained()) == ["n3", "n4"]
    lab.healthcheck("n2")
    assert "n2" not in lab.drained()


def test_since_has_the_drains_of_both_releases(lab):
    drains = lab.json("gate-report", "--since", "1d")["drains"]
    ended = {row["node"]: bool(row["until"]) for row in drains}
    assert ended == {"n1": True, "n2": True, "n3": False, "n4": False}


def test_a_remedy_repairs_an_old_node(lab):
    repair = f"from tests.lab import faults; faults.link('{lab.tree('n3')}', '{RAIL}', width=16)"
    # A list of steps is new, so only the head's config has it. Each host finds its own by %n.
    steps = json.dumps([["/usr/bin/env", "-C", "/checkout", "python3", "-Bc", repair], "person"])
    for node in lab.nodes:
        (lab.work / f"{node}.toml").symlink_to(lab.config)
    (lab.work / "head.toml").write_text(f'{lab.config.read_text()}[sweep.remedies]\n"pcie.width" = {steps}\n')
    result, why = lab.sweep("--nodes", "n3", "--config", lab.work / "%n.toml")["n3"]
    assert result == "resumed" and "the remedy /usr/bin/env" in why, why


def test_the_patrol_passes_old_nodes(lab):
    found = lab.sweep()
    assert {node for node, (result, _) in found.items() if result == "passed"} == {"n1", "n2", "n3", "n7"}, (
        found
    )


def test_accept_tests_old_nodes_and_says_what_they_lack(lab):
    rows = lab.json("gate-sweep", "accept", "n[1-2]", "--for", "2s")["nodes"]
    assert [row["result"] for row in rows] == ["passed", "passed"]
    for row in rows:
        lacking = {each["what"] for each in row["not_tested"] if "slurm-gate is older" in each["why"]}
        assert lacking == {"versions", "throttling"}


def test_scale_runs_on_old_nodes(lab):
    document = lab.json("gate-sweep", "scale", "n[1-3,7]")
    assert (document["sizes"][-1]["nodes"], document["first_slow"]) == (4, None)


def test_the_doctor_says_which_nodes_are_old(lab):
    done = lab.run("gate", "doctor", "--nodes", "n[1-7]", "--json", env=lab.sweep_env, check=False)
    print(done.stdout)
    [finding] = [each for each in json.loads(done.stdout)["findings"] if each["check"].startswith("nodes.")]
    assert "older" in finding["what"] and "upgrade" in finding["fix"]


def test_a_preview_tells_that_old_nodes_would_refuse_a_new_setting(lab):
    new = lab.work / "new.toml"
    new.write_text(f'{lab.config.read_text()}[sweep.remedies]\n"gpu.xid" = ["reset", "reboot"]\n')
    said = lab.on_head("gate", "check", "--nodes", "n[1-7]", "--config", new, status=2)
    assert said.startswith("n[1-7]: not checked: the new config: sweep.remedies.gpu.xid")


def test_the_nodes_are_upgraded_and_their_journals_open_whole(lab):
    before = {node: lab.journal(node) for node in lab.nodes}
    lab.run(*NODES, "dpkg", "--force-confold", "--install", NEW_DEB)
    lab.on_node("n1", "gate", "files", "/etc/slurm", "--force")
    assert lab.releases() == [__version__, __version__]
    for node, records in before.items():
        now = lab.journal(node)
        assert records and all(record.items() <= now[id].items() for id, record in records.items())
    lab.healthcheck(*lab.nodes)
    assert lab.drained() == {"n4": lab.reasons["n4"]}


def test_a_job_of_the_old_prolog_ends_with_its_window(lab):
    faults.bump(lab.tree("n6"), OTHER_RAIL, "port_xmit_data", 1000)
    lab.jobs.close()
    assert lab.job(lab.long_job) == "COMPLETED"
    for node, sent in {"n5": 0, "n6": 4000}.items():
        [window] = [
            r["window"] for r in lab.journal(node).values() if str(r["job"]) == lab.long_job and r["window"]
        ]
        assert window["missing"] is None
        assert sum(port["sent"] for port in window["ports"]) == sent
    assert "n6" in lab.on_head("gate-report", "--refresh", "--job", lab.long_job)


def test_a_fault_in_an_old_ledger_is_proven_gone_under_the_new_release(lab):
    ledger = lab.state_dir("n4") / "ledger.json"
    assert json.loads(ledger.read_text())["faults"]
    lab.narrow["n4"].undo()
    assert lab.sweep("--nodes", "n4")["n4"][0] == "resumed"
    assert not json.loads(ledger.read_text()).get("faults")
    assert (lab.drained(), lab.leftovers()) == ({}, [])


def test_the_doctor_has_nothing_more_to_say_of_releases(lab):
    done = lab.run("gate", "doctor", "--nodes", "n[1-7]", "--json", env=lab.sweep_env, check=False)
    assert [each for each in json.loads(done.stdout)["findings"] if each["check"].startswith("nodes.")] == []
    assert "Traceback" not in lab.complaints()
