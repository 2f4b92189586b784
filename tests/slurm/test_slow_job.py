"""gate-report --job on real Slurm with slurmdbd: a job that runs, and one that only the accounting knows."""

import json
import time

import pytest

from tests.lab import faults
from tests.lab.accounted import AccountedCluster
from tests.lab.gated import RAIL
from tests.lab.slurm import wait_for
from tests.lab.sshd import Sshd
from tests.lab.swept import HEAD

pytestmark = [pytest.mark.slurm, pytest.mark.system]


class ForgetfulCluster(AccountedCluster):
    settings = (*AccountedCluster.settings, "MinJobAge=5")


def test_a_running_job_against_one_that_only_the_accounting_knows(tmp_path):
    with ForgetfulCluster(nodes=3) as lab, Sshd(tmp_path) as sshd:
        lab.configure(f"[fleet]\n{sshd.fleet_keys}")

        def report(*argv):
            return json.loads(lab.command("gate-report", "--json", *argv, node=HEAD).stdout)

        before = time.time()
        with lab.running("--nodelist=n[1-2]") as good:
            pass
        after = time.time()
        for record in lab.folder.glob("**/journal/clean/*.json"):
            record.unlink()

        with lab.running("--nodelist=n[1,3]", "--gres=gpu:2") as slow:
            faults.aer(lab.tree("n3"), RAIL, "correctable", 100_000)
            wait_for(lambda: lab.run("squeue", "-tall", "-j", good, check=False).returncode, "a purge")
            seen = report("--job", slow, "--against", good)
        assert (seen["running"], seen["nodeset"], len(seen["cells"])) == (True, "n[1,3]", 4)
        assert [(each["kind"], each["weight"], each["nodes"]) for each in seen["conclusions"]] == [
            ("pcie", "likely", "n3")
        ]
        compared = seen["against"]
        assert (compared["nodes"], compared["follows"]) == (
            {"both": "n1", "job": "n3", "against": "n2"},
            "hardware",
        )
        assert 0 <= compared["seconds"] <= after - before + 1
        earliest, latest = (
            time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(each)) for each in (before, after)
        )
        assert earliest <= compared["start"] <= latest
        assert (
            f"the window of job {good} on n[1-2]: no journal that was fetched has it" in seen["not_looked_at"]
        )
