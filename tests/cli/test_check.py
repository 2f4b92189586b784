"""gate check: its output, its exit status, and where it finds the config and the machine."""

import pytest

from tests.lab import faults, machines
from tests.lab.subject import Checked, Subject, gate


@pytest.fixture
def subject(tmp_path, monkeypatch):
    for variable in ("GATE_CONFIG", "GATE_ROOT", "GATE_STATE_DIR", "SLURMD_NODENAME"):
        monkeypatch.delenv(variable, raising=False)
    return Subject(machines.gpu_node(tmp_path / "n1"), tmp_path).learn()


def test_a_pass_is_one_line_and_changes_nothing(subject, tmp_path):
    assert subject.run("check") == (
        0,
        "n1: pass (GPUs: 2, rails: 2, other ports: 1; profile gpu2, observe)\n",
        "",
    )
    assert not (tmp_path / "state").exists()


def test_a_failure_names_the_path_and_the_next_step(subject):
    with faults.narrow(subject, "0000:24:00.0"):
        run, document = subject.run("check"), subject.check().document
    assert run.code == 1
    assert run.out.splitlines()[:2] == [
        "FAIL    pcie.width mlx5_1 0000:24:00.0 rail 1: x8, expected x16",
        "        next: Power-cycle the node (gate explain pcie.width)",
    ]
    assert document.items() >= {"schema": 1, "node": "n1", "verdict": "fail", "unknown": []}.items()
    promised = ("check", "severity", "device", "hop", "name", "observed", "expected", "action")
    assert [document["findings"][0][key] for key in promised] == [
        *("pcie.width", "fail", "0000:24:00.0", "0000:24:00.0"),
        *("mlx5_1", "x8", "x16", "Power-cycle the node"),
    ]


def test_the_environment_serves_where_there_is_no_flag(subject, monkeypatch, tmp_path):
    subject.config.rename(tmp_path / "n1.toml")
    monkeypatch.setenv("GATE_CONFIG", f"{tmp_path}/%n.toml")
    monkeypatch.setenv("GATE_ROOT", f"{tmp_path}/%n")
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    assert Checked(gate("check", "--json")).document["profile"] == "gpu2"


def test_a_flag_beats_the_environment_before_or_after_the_command(subject, monkeypatch):
    for variable in ("GATE_CONFIG", "GATE_ROOT", "SLURMD_NODENAME"):
        monkeypatch.setenv(variable, "nowhere")
    assert subject.check().document["profile"] == "gpu2"
    assert Checked(gate(*subject.flags, "check", "--json")).document["profile"] == "gpu2"


def test_only_the_default_config_may_be_absent(subject, monkeypatch, tmp_path):
    subject.config.unlink()
    assert subject.run("check") == (2, "", f"gate: {subject.config}: No such file or directory\n")
    monkeypatch.setattr("gate.config.setup.DEFAULT_CONFIG", str(subject.config))
    run = gate("check", "--root", subject.root)
    assert run.code == 0
    assert "no profile, so the hooks only record" in run.out


def test_a_wrong_config_is_exit_2(subject):
    run = subject.edit("mode =", "mdoe =").run("check", "--json")
    assert run == (2, "", f'gate: {subject.config}: mdoe: unknown key; did you mean "mode"?\n')


@pytest.mark.parametrize("command", ["check", "init", "topo"])
def test_a_mistyped_root_is_no_machine_without_devices(subject, command, tmp_path):
    run = gate(command, *subject.flags, "--root", tmp_path / "typo")
    assert (run.code, run.out) == (2, "")
    assert "is not the root of a machine" in run.err
