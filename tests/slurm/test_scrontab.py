"""The shipped scrontab and sweep.sbatch on a real controller. n3 is the sweep's host."""

import re
import shutil

import pytest

from gate.admin.shipped import slurm_files, write_out
from tests.lab.gated import BIN, SLURM
from tests.lab.slurm import wait_for
from tests.lab.swept import SweptCluster, cluster_fixture

HOST = "n3"


class ScronCluster(SweptCluster):
    def prepare(self):
        self.conf.append("ScronParameters=enable")
        super().prepare()
        self.shipped, self.log = self.folder / "shipped", self.folder / "log/sweep"
        own = {
            "/etc/default/slurm-gate": self.folder / "sweep-defaults",
            "/var/log/slurm-gate-sweep.log": self.log,
        }
        own["=HOST"] = f"={HOST}"
        texts = slurm_files(str(self.shipped), str(BIN))
        write_out(
            {
                path: re.sub("|".join(own), lambda found: str(own[found[0]]), text)
                for path, text in texts.items()
            }
        )
        lines = (f"{name}='{value}'\n" for name, value in self.sweep_env.items())
        (self.folder / "sweep-defaults").write_text("".join(lines))

    def cron_job(self, name, field):
        return self.run("squeue", "-h", f"--name={name}", f"-O{field}:").stdout.strip()

    def summaries(self):
        """The last line of each sweep that has ended."""
        return re.findall(r".* \([\d.]+ s\)$", self.log.read_text(), re.M) if self.log.exists() else []


shared_lab = cluster_fixture(nodes=3, kind=ScronCluster)


def test_the_lines_say_what_the_timers_say():
    def unit(name, pattern):
        return re.search(pattern, (SLURM.parent / "packaging/systemd" / name).read_text())[1]

    times = {"minutely": "* * * * *", "*-*-* 02:00": "0 2 * * *"}
    expected = [
        times[unit(f"{name}.timer", "OnCalendar=(.*)")]
        + " exec timeout --foreground 235m /etc/slurm/sweep.sbatch"
        + unit(f"{name}.service", " sh gate-sweep(.*)")
        for name in ("slurm-gate-sweep", "slurm-gate-sweep-drained")
    ]
    assert re.findall(r"^[^#\n].*", (SLURM / "scrontab").read_text(), re.M) == expected


@pytest.mark.slurm
@pytest.mark.skipif(not shutil.which("scrontab"), reason="Debian 12's Slurm comes without scrontab")
def test_slurm_takes_both_lines_and_their_sweeps_resume_a_repaired_node(lab):
    table = lab.shipped / "scrontab"
    lab.drain_by_fault("n1")
    try:
        lab.run("scrontab", table)
        assert lab.cron_job("slurm-gate-sweep", "eligibletime").endswith("T02:00:00")
        table.write_text(table.read_text().replace("\n0 2 ", "\n* * "))  # no test can wait for the night
        lab.run("scrontab", table)
        wait_for(lambda: len(lab.summaries()) >= 2, "both sweeps", 240)
        assert {row["kind"] for row in lab.query("SELECT kind FROM sweeps")} == {"drained", "patrol"}
        assert "resumed   n1: pcie.width proven gone, tested with n2" in lab.log.read_text()
        assert not lab.drained()
        wait_for(lambda: lab.cron_job("slurm-gate-drained", "state") == "PENDING", "the next minute's job")
    finally:
        lab.run("scrontab", "-r")


@pytest.mark.slurm
def test_the_signal_before_a_batch_sweeps_time_limit_leaves_no_fence_or_job(lab):
    reason = lab.drain_by_fault("n1")
    with lab.holding_tools("n1") as wait_until_held:
        job = lab.run("sbatch", "--parsable", f"--nodelist={HOST}", lab.shipped / "sweep.sbatch", "--drained")
        wait_until_held()
        assert "gate-sweep-pcie.width-n1" in lab.leftovers()
        lab.run("scancel", "--batch", "--signal=TERM", job.stdout.strip())
        lab.wait_job(job.stdout.strip())
        assert (lab.reservations(), lab.drained()) == ([], {"n1": reason})
        wait_for(lambda: not lab.leftovers(), "the epilogs")
