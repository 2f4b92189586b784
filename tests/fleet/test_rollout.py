"""A fleet halfway through a roll-out, behind a real sshd."""

import json
from pathlib import Path

import pytest

from gate.cli import report
from gate.model.cluster import NodeState
from gate.report.sources import Sources
from gate.scheduler import lookup
from tests.lab.subject import gate

pytestmark = pytest.mark.system


def flash(fleet, node, version, device="mlx5_0"):
    Path(fleet.machines[node].root, "sys/class/infiniband", device, "fw_ver").write_text(f"{version}\n")


def test_the_overview_shows_mixed_versions_until_the_last_node_has_followed(fleet, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "200")
    states = {node: NodeState(node, "idle") for node in fleet.nodes}
    monkeypatch.setattr(
        Sources, "ask_slurm", lambda self, needed: setattr(self, "fleet", lookup.Fleet(states, {}))
    )

    def mixed():
        fleet.fetch()
        report.main(["--no-refresh"])
        return [line for line in capsys.readouterr().out.splitlines() if "mixed" in line]

    def install(node):
        Path(fleet.machines[node].root, "sys/module/nvidia/version").write_text("575.57.08\n")

    assert mixed() == []
    install("n3")
    flash(fleet, "n2", "28.43.1014")
    assert mixed() == [
        "Profile gpu2 has mixed versions of the 15b3:1021 adapters' firmware: 28.39.1002 on n[1-3]; 28.43.1014 on n2.",
        "Profile gpu2 has mixed versions of the nvidia driver: 570.86.15 on n[1-2]; 575.57.08 on n3.",
    ]
    install("n1")
    install("n2")
    flash(fleet, "n2", "28.39.1002")
    assert mixed() == []


def test_the_doctor_folds_what_nodes_share_and_names_those_that_differ(fleet, monkeypatch):
    for node in ("head", "n1", "n2"):
        (fleet.folder / f"{node}.toml").write_text(
            f"# {node}\nslurm_bin = '/nowhere'\n{fleet.config.read_text()}"
        )
    other = fleet.folder / "n2.toml"
    other.write_text(other.read_text().replace("rate = 400", "rate = 200"))
    monkeypatch.setenv("GATE_CONFIG", str(fleet.folder / "%n.toml"))
    fleet.sshd.refuse("n3")

    run = gate("doctor", "--nodes", "n[1-3]", "--json")
    places = {}
    for each in json.loads(run.out)["findings"]:
        places.setdefault(each["check"], set()).add(each["nodes"])
    assert (places["nodes.config"], places["nodes.reach"]) == ({"n2"}, {"n3"})
    assert places["sweep.tools"] == {"n[1-2]"}
    assert (
        "WARN    nodes.config on n2: the config there differs from that on head"
        in gate("doctor", "--nodes", "n2").out
    )
