import json
import os

import pytest

from tests.lab import faults
from tests.lab.subject import gate

pytestmark = pytest.mark.system


def new_config(fleet, old="", new=""):
    path = fleet.folder / "new.toml"
    path.write_bytes(fleet.config.read_text().replace(old, new).replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def test_a_good_config_and_a_node_that_is_down(fleet, monkeypatch):
    monkeypatch.setenv("GATE_ROOT", "/nowhere")
    faults.slow(fleet.machines["n2"], "0000:13:00.0", 2.5)  # an idle GPU
    fleet.sshd.refuse("n3")
    run = gate(
        "check", "--nodes", "n[1-3]", "--config", new_config(fleet), "--root", fleet.folder / "roots/%n"
    )
    lines = run.out.splitlines()
    assert run.code == 2
    assert lines[0] == "n[1-2]: pass (GPUs: 2, rails: 2, other ports: 1; profile gpu2, observe)"
    assert lines[1].startswith("n3: not checked: ssh: connect to host 127.0.0.1")
    assert lines[2:] == ["No node that answered would be drained."]
    assert os.environ["GATE_ROOT"] == "/nowhere"
    monkeypatch.setenv("GATE_ROOT", str(fleet.folder / "roots/%n"))
    assert gate("check", "--nodes", "n1").code == 0


def test_a_config_that_would_drain_beyond_the_cap(fleet):
    path = new_config(fleet, "rate = 400", "rate = 800")
    run = gate("check", "--nodes", "n[1-3]", "--config", path)
    assert run.code == 1
    assert run.out.startswith("n[1-3]: fail (")
    assert run.out.count("link.rate mlx5_0 0000:14:00.0 rail 0: ") == 1
    assert run.out.endswith(
        "Would drain 3 of the 3 nodes of profile gpu2: n[1-3]\n"
        "  That is beyond the cap of 2 for each check and 2 in all: 1 would stay in service.\n"
        "  Only observed until the mode is enforce: n[1-3]\n"
    )
    assert not os.path.exists(fleet.folder / "state")


def test_json_of_one_bad_node_within_the_cap(fleet):
    faults.port_down(fleet.machines["n2"], "0000:14:00.0")
    path = new_config(fleet, 'mode = "observe"', 'mode = "enforce"')
    document = json.loads(gate("check", "--nodes", "n[1-3]", "--config", path, "--json").out)
    assert (document["schema"], document["verdict"], document["unreachable"]) == (1, "fail", [])
    assert [(group["nodes"], group["verdict"]) for group in document["groups"]] == [
        ("n2", "fail"),
        ("n[1,3]", "pass"),
    ]
    assert [(each["nodes"], each["over_cap"], each["observing"]) for each in document["drains"]] == [
        ("n2", 0, None)
    ]


def test_a_broken_config_reaches_no_node(fleet):
    run = gate("check", "--nodes", "n[1-3]", "--config", new_config(fleet, "mode =", "mod ="))
    assert run.code == 2 and 'did you mean "mode"' in run.err
    assert "Accepted" not in (fleet.sshd.folder / "log").read_text()
