"""The README, the tutorial and the recipes show real output. UPDATE_STORED=1 writes it into them anew."""

import os
import re
import shlex
from pathlib import Path

import pytest

from gate.cli import sweep, workflow
from tests.lab import faults
from tests.lab.cabling import fat_tree
from tests.lab.hooked import GPU, RAIL
from tests.lab.machines import gpu_node
from tests.lab.rebooting import install_nvidia_smi
from tests.lab.subject import gate
from tests.lab.testbed import FakeCluster

ROOT = Path(__file__).parents[2]


def shows(name, command, output, first="", end=None):
    """The page has the output below the command: from the text `first` on, and up to the text `end`."""
    start, stop = output.index(first), output.index(end) if end else None
    excerpt = "...\n" * bool(start) + output[start:stop].rstrip() + "\n" + "...\n" * bool(end)
    page, block = ROOT / name, re.compile(rf"(?s)(?<=\$ {re.escape(command)}\n).*?(?=```|^\$ )", re.M)
    if os.environ.get("UPDATE_STORED"):
        page.write_text(block.sub(lambda _: excerpt, page.read_text(), 1))
    assert block.search(page.read_text())[0] == excerpt


def test_the_readmes_check(tmp_path):
    tree = tmp_path / "root"
    gpu_node(tree, gpus=8)
    faults.narrow(tree, "0000:44:00.0")
    (tmp_path / "empty.toml").touch()
    flags = ["--root", tree, "--config", tmp_path / "empty.toml", "--state-dir", tmp_path, "--node", "gpu017"]
    shows("README.md", "gate check", gate("check", *flags).out)


def test_the_readmes_fabric(tmp_path):
    fabric = fat_tree()
    fabric.rotate(fabric.end_of("gpu003 mlx5_1"), fabric.end_of("gpu003 mlx5_2"))
    (tmp_path / "fabric.txt").write_text(fabric.text())
    shows("README.md", "gate fabric fabric.txt", gate("fabric", tmp_path / "fabric.txt").out)


@pytest.mark.parametrize(
    ("page", "words", "first"),
    [
        ("tutorial.md", "--check pcie.acs", "Observe mode"),
        ("recipes/node-drained.md", "--check link.errors", "NODES"),
        ("recipes/node-drained.md", "gpu05", "Repair, in this order"),
        ("recipes/switch-down.md", "--check link.state", "NODES"),
        ("recipes/slow-job.md", "--job 4211", "Conclusion"),
    ],
)
def test_reports(story, page, words, first):
    shows(f"docs/{page}", f"gate-report {words}", story.report(*words.split()).out, first)


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    lab = FakeCluster(tmp_path, monkeypatch)
    lab.configure('[sweep]\nskip = ["latency", "all-rails"]', link_grace=0)
    monkeypatch.setattr("gate.probes.perftest._HEAD_START", 0)
    monkeypatch.setattr(workflow, "open_testbed", lambda setup, config, kind, *_: lab.testbed(kind))
    monkeypatch.setenv("COLUMNS", "100")

    def accept(words):
        places = ["--config", lab.setup.config, "--state-dir", lab.setup.state_dir, "--node", "head"]
        sweep.main(["accept", *shlex.split(words), *places])
        return capsys.readouterr().out

    lab.accept_text = accept
    return lab


def sweep_text(lab, *what):
    """Without the last line, which has the sweep's duration."""
    lab.sweep(*what)
    return "\n".join([*list(sweep.result_lines(lab.document))[:-1], "..."])


def test_a_node_is_drained(lab):
    lab.drain_by_fault("n1")
    lab.drain("n[3-4]", "maintenance")
    shows("docs/recipes/node-drained.md", "gate-sweep --nodes n1", sweep_text(lab, "nodes", "n1"))


def test_a_switch_is_down(lab):
    for node in ("n1", "n2"):
        with faults.port_down(lab.tree(node), RAIL):
            lab.healthcheck(node)
    shows("docs/recipes/switch-down.md", "gate-sweep --drained", sweep_text(lab, "drained"))


def test_new_nodes(lab):
    lab.drain("n[1-4]", "new, not accepted")
    lab.behave("n3", devices={"mlx5_1": {"gbps": 190}})
    shows(
        "docs/recipes/new-nodes.md", "gate-sweep accept 'n[1-4]'", lab.accept_text("n[1-4]"), end="Not tested"
    )


def test_a_firmware_upgrade(lab):
    lab.accept_text("n[1-3]")
    (faults.rdma(lab.tree("n2"), RAIL) / "fw_ver").write_text("28.43.1014\n")
    lab.behave("n2", devices={"mlx5_0": {"gbps": 195}})
    words = "'n[1-3]' --against last"
    text = lab.accept_text(words)
    shows(
        "docs/recipes/upgrade.md",
        f"gate-sweep accept {words}",
        text,
        "NODES  WHAT             ",
        "Acceptance 2",
    )


def test_automatic_repair(lab):
    page = "docs/recipes/automatic-repair.md"
    lab.configure(re.search(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.S)[1])
    install_nvidia_smi(lab)
    lab.drain("n[3-4]", "maintenance")
    for node, code in {"n1": 119, "n2": 79}.items():
        lab.record_nvml(node)
        faults.xid(lab.tree(node), GPU, code)
        lab.healthcheck(node)
    shows(page, "gate-sweep --drained", sweep_text(lab, "drained"))
