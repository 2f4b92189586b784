"""The tutorial's own commands take a cluster that has a prolog from nothing to enforcing.

The lab's folder stands for /etc, and ssh, scp and perftest are stand-ins. What would install something on this
machine is left out: tests/lab/install-steps.sh runs that too.
"""

import re
from pathlib import Path

import pytest

from tests.lab import faults, standins, tutorial
from tests.lab.gated import BIN, ENTRIES, RAIL
from tests.lab.machines import gpu_node
from tests.lab.slurm import SYSTEM_PATH, Cluster, wait_for, write_script

INSTALLS = ("As a deb", "In a virtual environment")
SSH = 'while [ "${1#-}" != "$1" ]; do shift; done\nexport SLURMD_NODENAME=$1\nshift\nexec sh -c "$*"'
# These depend on who owns the checkout, and on the limits under which the tests run.
OF_THIS_MACHINE = {"files.writable", "host.memlock"}


class Site(Cluster):
    def prepare(self):
        super().prepare()
        self.prologs, self.tools = self.folder / "log/own-prolog", self.folder / "tools"
        prolog = write_script(self.folder / "prolog.sh", f"echo $SLURM_JOB_ID >>{self.prologs}")
        self.conf.append(f"Prolog={prolog}")
        for number, node in enumerate(self.nodes, 1):
            gpu_node(self.folder / node, host=number)
        write_script(self.tools / "ssh", SSH)
        write_script(self.tools / "scp", ": the hosts share their files")
        for tool in ("ib_write_bw", "ib_write_lat"):
            (self.tools / tool).symlink_to(standins.PATHS[tool])
        (self.folder / "gate").mkdir()
        (self.folder / "gate/gate.toml").touch()
        self.places = {
            "GATE_CONFIG": f"{self.folder}/gate/gate.toml",
            "GATE_ROOT": f"{self.folder}/%n",
            "GATE_STATE_DIR": f"{self.folder}/state/%n",
        }
        self.defaults = self.folder / "defaults"
        self.defaults.write_text("".join(f"{name}={value}\n" for name, value in self.places.items()))
        self.to_do = {
            heading: text for heading, text in tutorial.commands().items() if heading not in INSTALLS
        }

    def follow(self, heading):
        """Runs the page's next commands, which must stand below this heading. Returns what they print."""
        assert heading == next(iter(self.to_do))
        script = re.sub(r"^.*(apt-get|systemctl) .*\n", "", self.to_do.pop(heading), flags=re.M)
        script = script.replace("/etc/slurm-gate/", f"{self.folder}/gate/")
        script = script.replace("/etc/slurm", str(self.folder))
        assert "/etc/" not in script
        script = re.sub(r"^gate doctor.*", r"\g<0> || [ $? = 1 ]", script, flags=re.M)
        env = {
            **self.places,
            "GATE_DEFAULTS": str(self.defaults),
            "PATH": f"{self.tools}:{BIN}:{SYSTEM_PATH}",
            "SLURMD_NODENAME": "head",
            "NODES": "n[1-2]",
            "GOOD": "n1",
            "PAIR": "n[1-2]",
            standins.VARIABLE: str(self.tools),
        }
        output = self.run("bash", "-ec", script, env=env).stdout
        assert set(re.findall(r"^PROBLEM ([\w.]+)", output, re.M)) <= OF_THIS_MACHINE, output
        return output

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


@pytest.mark.slurm
@pytest.mark.system  # the doctor looks for the real perftest
def test_from_nothing_to_enforcing():
    with Site(nodes=2) as site:
        site.follow("1. Name the nodes")
        site.follow("2. Reach them over ssh")
        site.follow("4. Learn what a good node looks like")
        site.follow("5. Wire it into Slurm")
        for entry in ENTRIES.values():
            site.edit(entry, "/etc/default/slurm-gate", str(site.defaults))
        site.follow("If you have a prolog already")
        own = re.search(r"^SchedulerParameters=.*", (site.folder / "slurm.conf").read_text(), re.M)[0]
        site.edit("slurm.conf", own, "")
        site.edit("slurm-gate.conf", "\nSchedulerParameters=", f"\n{own},")
        site.follow("Change slurm.conf")
        wait_for(lambda: "DeferBatch" in site.run("scontrol", "show", "config", check=False).stdout, "Slurm")

        assert "head,n[1-2]: problems: " in site.follow("6. Run a job, and ask the doctor")
        site.wait_job("1")
        history = site.run(BIN / "gate", "history", "--node=n1", env=site.places).stdout
        assert "job 1: pass" in history
        assert site.prologs.read_text() == "1\n"
        with faults.narrow(site.folder / "n1", RAIL):
            assert site.wait_job(site.submit("true", "--nodelist=n1")) == "COMPLETED"
            assert re.search(r"would have drained.*\nn1 +pcie.width", site.follow("7. Read the report"), re.S)
        assert re.search(r"^passed +n\[1-2\]", site.follow("8. Start the sweep"), re.M)

        site.follow("9. Enforce")
        faults.narrow(site.folder / "n2", RAIL)
        job = site.submit("echo ran", "--nodelist=n2")
        assert wait_for(site.drained, "the drain")["n2"].startswith("gate:pcie.width")
        site.wait_job(job, ["PENDING"])
        assert (site.output(job), site.to_do) == ("", {})


def test_the_install_test_follows_every_step_in_order():
    steps = (Path(tutorial.__file__).with_name("install-steps.sh")).read_text()
    assert re.findall(r'\bfollow "(.*?)"', steps) == list(tutorial.commands())
