"""gate doctor. Real Slurm is in tests/slurm/test_doctor_live.py; here scontrol and sinfo are stand-ins."""

import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from gate.admin import shipped
from gate.cli.main import main
from gate.config import setup
from gate.store.fleet import open_database
from tests.lab.machines import gpu_node
from tests.lab.slurm import write_script

DAY = 86400


class Site:
    """Sound, until a test changes it."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.bin, self.etc, self.config = folder / "bin", folder / "etc", folder / "gate.toml"
        self.defaults = {"GATE_CONFIG": self.config}
        self.slurm = {
            "Prolog": f"{self.etc}/prolog.d/*",
            "Epilog[0]": f"{self.etc}/epilog.d/*",
            "HealthCheckProgram": f"{self.etc}/healthcheck",
            "HealthCheckInterval": "300 sec",
            "PrologFlags": "Alloc,DeferBatch",
            "PrologEpilogTimeout": "65534",
            "BatchStartTimeout": "60 sec",
            "MessageTimeout": "10 sec",
            "SchedulerParameters": "nohold_on_prolog_fail",
            "SLURM_VERSION": "22.05.8",
        }
        self.gres = {"n1": "gpu:2", "n2": "gpu:2"}
        self.memlock, self.top, self.mode = -1, "", "enforce"
        shipped.write_out(shipped.slurm_files(str(self.etc), str(self.bin)))
        self.tools = ["ib_write_bw", "ib_write_lat", "nvbandwidth", "all_reduce_perf"]
        for name in (*self.tools, "gate-prolog", "gate-epilog", "gate-healthcheck"):
            write_script(self.bin / name, "echo '  --use_cuda_bus_id=<cuda full BUS id>'")
        self.root = gpu_node(folder / "root").root
        self.profile = self.gate("init", "--nodes", "n[1-2]", "--profile-only")[1]

    def gate(self, *argv, node="n1"):
        places = {"config": self.config, "root": self.root, "state-dir": self.folder / "state", "node": node}
        self.config.touch()
        status = main([*argv, *(f"--{flag}={value}" for flag, value in places.items())])
        return status, self.capsys.readouterr().out

    def write(self):
        listing = "".join(f"{key:<23} = {value}\n" for key, value in self.slurm.items())
        rows = "".join(
            f'echo "{gres}|{node}|idle|main|||none${{5##*reason:}}"\n' for node, gres in self.gres.items()
        )
        if self.slurm:
            write_script(self.bin / "scontrol", f"cat <<'END'\n{listing}END")
            write_script(self.bin / "sinfo", rows)
        tools = "".join(f'{tool} = "{self.bin}/{tool}"\n' for tool in self.tools)
        top = f'mode = "{self.mode}"\nslurm_bin = "{self.bin}"\n{self.top}'
        self.config.write_text(f"{top}\n{self.profile}\n[sweep.tools]\n{tools}")
        (self.folder / "defaults").write_text(
            "".join(f"{key}='{value}'\n" for key, value in self.defaults.items())
        )
        processes = {"services": [], "memlock": self.memlock, "strays": []}
        (self.root / "recorded").mkdir(exist_ok=True)
        (self.root / "recorded/processes.json").write_text(json.dumps(processes))

    def findings(self, node="n1", permissions=False):
        """Who owns the checkout and the test's folder is not the test's to choose."""
        self.write()
        status, output = self.gate("doctor", "--json", node=node)
        findings = json.loads(output)["findings"]
        assert status == any(each["severity"] == "problem" for each in findings)
        return [
            (each["severity"], each["check"], each["fix"].replace(str(self.folder), "~"))
            for each in findings
            if (each["check"] == "files.writable") == permissions
        ]

    def swept(self, **days_ago):
        with open_database(str(self.folder / "state/fleet.db"), write=True) as database, database:
            for kind, days in days_ago.items():
                database.execute(
                    "INSERT INTO sweeps VALUES (NULL, ?, 0, ?, NULL)", (kind, time.time() - days * DAY)
                )


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("GATE_DEFAULTS", str(tmp_path / "defaults"))
    return Site(tmp_path, capsys)


def test_a_sound_node_has_nothing_to_fix(site):
    assert site.findings() == []


@pytest.mark.parametrize(
    ("key", "value", "severity", "fix"),
    [
        ("PrologFlags", "(null)", "problem", "in slurm.conf: PrologFlags=Alloc,DeferBatch"),
        ("PrologFlags", "Alloc,X11", "problem", "in slurm.conf: PrologFlags=Alloc,X11,DeferBatch"),
        (
            "SchedulerParameters",
            "bf_continue",
            "warn",
            "SchedulerParameters=bf_continue,nohold_on_prolog_fail",
        ),
        ("JobRequeue", "0", "warn", "in slurm.conf: JobRequeue=1"),
        ("SLURM_VERSION", "21.08.5", "problem", "upgrade to Slurm 22.05 or later"),
        ("Prolog", "(null)", "problem", "in slurm.conf: Prolog=/etc/slurm/prolog.d/*"),
        ("Epilog[0]", "/bin/true", "problem", "in /bin/true: /etc/slurm/epilog.d/50-slurm-gate || exit 1"),
        ("HealthCheckProgram", "/usr/sbin/nhc", "warn", "HealthCheckProgram=/etc/slurm/healthcheck-nhc"),
        ("HealthCheckInterval", "0 sec", "warn", "in slurm.conf: HealthCheckInterval=300"),
        ("PrologEpilogTimeout", "60", "problem", "in ~/defaults: GATE_HOOK_TIMEOUT=55"),
        ("PrologEpilogTimeout", "20", "problem", "in slurm.conf: PrologEpilogTimeout=125"),
        ("EpilogTimeout", "20", "problem", "in slurm.conf: EpilogTimeout=125"),
        ("HealthCheckTimeout", "45 sec", "warn", "in ~/defaults: GATE_HEALTHCHECK_TIMEOUT=40"),
        ("BatchStartTimeout", "10 sec", "warn", "in slurm.conf: BatchStartTimeout=60"),
        ("MessageTimeout", "30 sec", "warn", "in ~/gate.toml: slurm_timeout = 30"),
    ],
)
def test_each_setting_of_slurm_comes_with_its_fix(site, key, value, severity, fix):
    site.slurm[key] = value
    assert {(each[0], each[2][-len(fix) :]) for each in site.findings()} == {(severity, fix)}


def test_the_entrys_limit_is_read_from_the_defaults_file(site):
    site.slurm["PrologEpilogTimeout"] = "60"
    site.defaults["GATE_HOOK_TIMEOUT"] = "55"
    assert site.findings() == []
    site.defaults["GATE_HOOK_TIMEOUT"] = "10s"
    assert set(site.findings()) == {("warn", "limits.entry", "in ~/defaults: GATE_HOOK_TIMEOUT=35")}
    site.defaults["GATE_HOOK_TIMEOUT"] = "soon"
    assert site.findings() == [("problem", "limits.entry", "in ~/defaults: GATE_HOOK_TIMEOUT=120")]


def test_a_defaults_file_with_windows_line_ends_is_a_problem(site):
    site.defaults["UNUSED"] = "\r"
    assert site.findings() == [("problem", "hooks.entry", "dos2unix ~/defaults")]


def test_hooks_are_found_behind_a_sites_script_and_behind_nhcs_entry(site):
    site.slurm["Prolog"] = write_script(site.folder / "prolog.sh", f"run-parts {site.etc}/prolog.d")
    site.slurm["HealthCheckProgram"] = site.etc / "healthcheck-nhc"
    assert site.findings() == []
    write_script(site.folder / "prolog.sh", f"# run-parts {site.etc}/prolog.d")
    assert [each[:2] for each in site.findings()] == [("problem", "hooks.wired")]


def test_what_makes_slurm_drain_at_every_job_is_a_problem(site):
    (site.etc / "prolog.d/README").write_text("")
    (site.etc / "epilog.d/50-slurm-gate").unlink()
    assert site.findings() == [
        ("problem", "hooks.runnable", "chmod +x ~/etc/prolog.d/README"),
        ("problem", "hooks.runnable", "gate files ~/etc"),
        ("problem", "hooks.wired", "gate files ~/etc"),
    ]


def test_entries_that_are_bypassed_or_lead_nowhere(site):
    site.slurm["Prolog"] = site.bin / "gate-prolog"
    (site.bin / "gate-epilog").unlink()
    site.defaults["GATE_CONFIG"] = "/other.toml"
    assert [each[:2] for each in site.findings()] == [
        ("problem", "hooks.entry"),
        ("warn", "hooks.entry"),
        ("warn", "hooks.config"),
    ]


@pytest.mark.parametrize(
    "name", ["gate.toml", "defaults", "etc/prolog.d", "etc/healthcheck", "bin/gate-epilog", "etc"]
)
def test_what_others_can_write_is_a_problem(site, name):
    before = site.findings(permissions=True)
    (site.folder / name).chmod(0o757)
    added = [each for each in site.findings(permissions=True) if each not in before]
    assert added == [("problem", "files.writable", f"chmod go-w ~/{name}")]


def test_a_sticky_folder_protects_its_files_but_not_a_pattern(site):
    before = site.findings(permissions=True)
    for name in ("etc", "etc/prolog.d"):
        (site.folder / name).chmod(0o1777)
    assert [each[2] for each in site.findings(permissions=True) if each not in before] == [
        "chmod go-w ~/etc/prolog.d"
    ]


def test_a_config_of_another_owner_is_a_problem(site):
    site.write()
    os.chown(site.config, os.getuid() or 4711, -1)
    assert ("problem", "files.writable", "chown root ~/gate.toml") in site.findings(permissions=True)


def test_nodes_in_no_profile_are_a_problem_if_they_have_gpus(site):
    site.gres = {"n1": "gpu:2", "g1": "gpu:h100:8(S:0-1)", "g2": "gpu:8", "c1": "(null)"}
    learn = "on a good one: gate init --profile-only --name NAME --nodes '{}' >> ~/gate.toml"
    assert site.findings() == [
        ("problem", "config.profiles", learn.format("g[1-2]")),
        ("warn", "config.profiles", learn.format("c1")),
        ("warn", "config.nodes", "in ~/gate.toml: take them out of profiles.gpu2.nodes"),
    ]


def test_a_config_without_profiles_is_a_problem(site):
    site.profile = ""
    assert site.findings() == [
        ("problem", "config.profiles", "on a good node: gate init --nodes 'n[1-2]' > ~/gate.toml")
    ]


def test_a_wrong_config_is_a_problem_and_not_a_crash(site, monkeypatch):
    site.top = "dedline = 5"
    monkeypatch.setenv("PATH", f"{site.bin}:/usr/bin:/bin")
    assert ("problem", "config.valid", "correct ~/gate.toml") in site.findings()


def test_state_on_a_network_file_system(site, monkeypatch):
    (site.folder / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nfiler:/x {site.folder}/state nfs4 rw 0 0\n")
    monkeypatch.setattr(setup, "MOUNTS", str(site.folder / "mounts"))
    assert site.findings() == [("problem", "state.network", "in ~/defaults: GATE_STATE_DIR=/run/slurm-gate")]
    assert ("problem", "state.network") in [each[:2] for each in site.findings("head")]


def test_gpus_without_nvml(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    ((severity, check, fix),) = site.findings()
    assert (severity, check) == ("warn", "hooks.nvml") and fix.endswith(" nvidia-ml-py")


def test_state_that_cannot_be_written(site):
    (site.folder / "state").write_text("")
    assert [each[:2] for each in site.findings()] == [("problem", "state.writable")]


@pytest.mark.parametrize(
    ("tool", "mode", "severity"),
    [
        ("ib_write_bw", "enforce", "problem"),
        ("ib_write_bw", "observe", "warn"),
        ("nvbandwidth", "enforce", "warn"),
    ],
)
def test_a_missing_tool(site, tool, mode, severity):
    (site.bin / tool).unlink()
    site.mode = mode
    ((found, check, fix),) = site.findings()
    assert (found, check) == (severity, "sweep.tools") and tool in fix


def test_a_perftest_without_cuda_and_a_low_memlock(site):
    write_script(site.bin / "ib_write_bw", "echo '  --report_gbits'")
    site.memlock = 64 << 10
    assert [each[:2] for each in site.findings()] == [("problem", "host.memlock"), ("warn", "sweep.cuda")]


@pytest.mark.parametrize(
    ("days_ago", "severities"),
    [
        ({}, ["warn"]),
        ({"drained": 0, "patrol": 1}, []),
        ({"drained": 1}, ["problem"]),
        ({"drained": 0, "patrol": 9}, ["warn"]),
    ],
)
def test_the_head_node_is_asked_for_its_sweeps_and_not_for_tools(site, days_ago, severities):
    site.swept(**days_ago)
    (site.bin / "ib_write_bw").unlink()
    (site.etc / "prolog.d/50-slurm-gate").unlink()
    assert [each[:2] for each in site.findings("head")] == [
        *((severity, "sweep.recent") for severity in severities),
        ("unknown", "hooks.wired"),
        ("unknown", "sweep.tools"),
    ]


def test_without_slurm_the_rest_is_still_examined(site, monkeypatch):
    site.slurm, site.memlock = {}, 0
    monkeypatch.setenv("PATH", "/nonexistent")
    assert [each[:2] for each in site.findings()] == [("problem", "host.memlock"), ("unknown", "slurm.reach")]
    status, output = site.gate("doctor")
    assert status == 1
    assert (
        "PROBLEM host.memlock: slurmd may lock only 0 KiB" in output
        and "\n        fix: systemctl edit" in output
    )
    assert output.endswith("unchecked: 1 (no Slurm, enforce)\n")


def test_a_scontrol_that_only_the_admins_path_has_is_a_problem(site, monkeypatch):
    site.slurm = {}
    monkeypatch.setenv("PATH", str(write_script(site.folder / "opt/scontrol", "").parent))
    assert ("problem", "slurm.commands", 'in ~/gate.toml: slurm_bin = "~/opt"') in site.findings()


def test_the_guide_lists_each_finding_and_the_shipped_lines():
    checkout = Path(__file__).parents[2]
    guide = (checkout / "docs/install.md").read_text()
    source = "".join(path.read_text() for path in (checkout / "gate/admin/doctor").glob("*.py"))
    table = "".join(re.findall(r"^\| (.*?) \|", guide.partition("| Finding |")[2].partition("\n\n")[0], re.M))
    assert set(re.findall(r"`(.*?)`", table)) == set(re.findall(r'"([a-z]+\.[a-z_]+)",', source))
    assert "".join(re.findall(r"^\w.*\n", (checkout / "slurm/slurm.conf").read_text(), re.M)) in guide
