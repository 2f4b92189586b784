"""gate doctor. Real Slurm is in tests/slurm/test_doctor_live.py; here scontrol and sinfo are stand-ins."""

import os
import re
import sys
from pathlib import Path

import pytest

from gate.config import setup
from gate.store.fleet.replacement import replace
from tests.lab.slurm import write_script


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
        ("PrologFlags", "Alloc,DeferBatch,NoHold", "problem", "in slurm.conf: PrologFlags=Alloc,DeferBatch"),
        ("PrologFlags", "Alloc,NoHold,Serial", "problem", "PrologFlags=Alloc,Serial,DeferBatch"),
        ("SLURM_VERSION", "22.05.8", "warn", "upgrade to Slurm 23.02 or later"),
        ("RebootProgram", "/sbin/reboot", "warn", "in slurm.conf: ResumeTimeout=1800"),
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


@pytest.mark.parametrize(
    ("passed", "kept", "line"),
    [
        ("ALL", "(null)", "PropagateResourceLimitsExcept=MEMLOCK"),
        ("(null)", "CORE", "PropagateResourceLimitsExcept=CORE,MEMLOCK"),
        ("(null)", "NONE", "PropagateResourceLimitsExcept=MEMLOCK"),
        ("STACK,RLIMIT_MEMLOCK", "(null)", "PropagateResourceLimits=STACK"),
        ("MEMLOCK", "(null)", "PropagateResourceLimits=NONE"),
        ("NONE", "(null)", None),
        ("STACK", "(null)", None),
        ("(null)", "ALL", None),
    ],
)
def test_a_job_must_not_inherit_a_limit_on_locked_memory(site, passed, kept, line):
    site.slurm.update(PropagateResourceLimits=passed, PropagateResourceLimitsExcept=kept)
    assert site.findings() == [("warn", "slurm.memlock", f"in slurm.conf: {line}")] * bool(line)


POWER = {
    "SuspendProgram": "/off",
    "ResumeProgram": "/on",
    "SuspendTime": "600 sec",
    "ResumeTimeout": "900 sec",
}
KEEP_DRAINED = "in slurm.conf: SuspendExcStates=DRAIN"


@pytest.mark.parametrize(
    ("settings", "partition", "fixes"),
    [
        ({}, "", [KEEP_DRAINED]),
        ({"SuspendExcStates": "DOWN"}, "", ["in slurm.conf: SuspendExcStates=DOWN,DRAIN"]),
        ({"SuspendExcStates": "DOWN,DRAIN", "SlurmctldParameters": "idle_on_node_suspend"}, "", []),
        (
            {"SlurmctldParameters": "enable_configless,idle_on_node_suspend"},
            "",
            [KEEP_DRAINED, "in slurm.conf: take idle_on_node_suspend out of SlurmctldParameters"],
        ),
        ({"SuspendTime": "INFINITE"}, "", []),
        ({"SuspendTime": "INFINITE"}, "SuspendTime=600", [KEEP_DRAINED]),
        ({}, "SuspendTime=INFINITE", []),
        ({"SuspendExcParts": "main"}, "", []),
        ({"SuspendExcNodes": "n[1-2]"}, "", []),
        ({"SuspendExcNodes": "n[1-2]:1"}, "", [KEEP_DRAINED]),
        (
            {"SLURM_VERSION": "22.05.8", "SuspendExcNodes": "n1"},
            "",
            ["in slurm.conf: SuspendExcNodes=n2,n1; or from Slurm 23.02 on: SuspendExcStates=DRAIN"],
        ),
    ],
)
def test_power_saving_must_leave_drained_nodes_on(site, settings, partition, fixes):
    site.slurm.update({**POWER, **settings})
    site.partition = partition
    assert [each for each in site.findings() if each[1] != "slurm.skipped_prologs"] == [
        ("problem", "slurm.power_saving", fix) for fix in fixes
    ]


@pytest.mark.parametrize(
    ("overall", "partition", "boot", "place"),
    [
        (60, "", 20, "in slurm.conf"),
        (60, "ResumeTimeout=900", 20, None),
        (900, "ResumeTimeout=60", 20, "in slurm.conf, on the partition's line"),
        (400, "", 500, "in slurm.conf"),
        (400, "", 200, None),
        (400, "", 86400, None),
    ],
)
def test_a_node_needs_time_to_boot(site, overall, partition, boot, place):
    site.slurm.update({**POWER, "SuspendExcStates": "DRAIN", "ResumeTimeout": f"{overall} sec"})
    site.partition, site.boot = partition, site.slurmd_start - boot
    assert site.findings() == [("warn", "slurm.resume_timeout", f"{place}: ResumeTimeout=1800")] * bool(place)


def test_a_failing_site_check_runs_twice_except_in_the_health_check(site):
    site.top = 'site_checks = [{name = "a", command = "/bin/true", hooks = ["epilog", "healthcheck"]}]'
    site.defaults.update(GATE_HOOK_TIMEOUT="45", GATE_HEALTHCHECK_TIMEOUT="45")
    assert site.findings() == [("warn", "limits.entry", "in ~/defaults: GATE_HOOK_TIMEOUT=58")]


def test_a_damaged_database_and_one_that_was_set_aside(site):
    site.swept(drained=0)
    database = site.folder / "state/fleet.db"
    database.write_text("not a database, " * 99)
    assert [each for each in site.findings("head") if each[0] != "unknown"] == [
        ("problem", "state.database", "gate-sweep --drained --check-database")
    ]
    replace(str(database))
    site.swept(drained=0)
    assert [each[:2] for each in site.findings("head") if each[0] != "unknown"] == [
        ("warn", "state.database")
    ]


def test_a_sweep_dated_in_the_future_does_not_hide_that_none_has_followed(site):
    site.swept(drained=-365)
    site.swept(drained=1)
    assert site.findings("head")[0][:2] == ("problem", "sweep.recent")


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


def test_state_folders_are_listed_in_one_order(site):
    (site.folder / "state").write_text("")
    for name in "abxy":
        (site.folder / name).write_text("")
        site.defaults["GATE_STATE_DIR"] = str(site.folder / name)
        site.findings()
        assert re.findall(r"~/(\w+) cannot be written", site.said) == sorted([name, "state"])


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


@pytest.mark.parametrize("python", [sys.executable, "/nonexistent/python", "/bin/false"])
def test_the_sweeps_python_must_have_the_gate(site, python):
    site.profile += f'\n[sweep]\npython = "{python}"'
    found = [each[:2] for each in site.findings()]
    assert found == ([] if python == sys.executable else [("problem", "sweep.python")])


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
    guide, tutorial = ((checkout / "docs" / name).read_text() for name in ("install.md", "tutorial.md"))
    source = "".join(path.read_text() for path in (checkout / "gate/admin/doctor").glob("*.py"))
    table = "".join(re.findall(r"^\| (.*?) \|", guide.partition("| Finding |")[2].partition("\n\n")[0], re.M))
    assert set(re.findall(r"`(.*?)`", table)) == set(re.findall(r'"([a-z]+\.[a-z_]+)",', source))
    assert "".join(re.findall(r"^\w.*\n", (checkout / "slurm/slurm.conf").read_text(), re.M)) in tutorial
