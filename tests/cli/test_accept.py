"""gate-sweep accept as a command, on the fake testbed: its table, its page, and two runs side by side."""

import json
import re

import pytest

from gate.cli import report, workflow
from gate.cli.sweep import main
from gate.report import sources
from gate.testbed.countdown import Countdown
from tests.lab import faults
from tests.lab.gated import RAIL
from tests.lab.testbed import FakeCluster
from tests.sweep.test_accept import QUICK, only_sizes
from tests.sweep.test_switches import WholeFleet


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    lab = FakeCluster(tmp_path, monkeypatch, size=3)
    lab.configure('[sweep]\nskip = ["all-rails"]')
    monkeypatch.setattr("gate.probes.perftest._HEAD_START", 0)
    monkeypatch.setattr(workflow, "open_testbed", lambda setup, config, kind, *_: lab.testbed(kind))
    only_sizes(monkeypatch, "64KiB")
    monkeypatch.setenv("COLUMNS", "120")

    def command(*words):
        places = ["--config", lab.setup.config, "--state-dir", lab.setup.state_dir, "--node", "head"]
        status, said = main(["accept", *map(str, words), *places]), capsys.readouterr()
        return status, said.out + said.err

    lab.command = command
    return lab


def test_a_run_before_and_one_after_a_firmware_upgrade(lab, tmp_path):
    status, text = lab.command("n[1-3]", "--json")
    before = json.loads(text)
    assert (status, before["schema"], before["sweep"]) == (0, 1, 1)
    assert [(row["node"], row["result"]) for row in before["nodes"]] == [(n, "passed") for n in lab.nodes]

    (faults.rdma(lab.tree("n2"), RAIL) / "fw_ver").write_text("28.43.<b>\n")
    lab.behave("n2", devices={"mlx5_0": {"gbps": 195}})
    status, text = lab.command("n[1-3]", "--against", "last", "--html", tmp_path / "page.html")
    assert status == 1
    for line in (
        r"n1 +passed +390 +1.9",
        r"n2 +failed +\*195 +1.9",
        r" +bandwidth on rail 0 \(mlx5_0\): 195 Gb/s, expected 360 \(with n1, n3\)",
        r"firmware +28.39.1002, 28.43.<b> +n2",
        r" +n2 rail 0: 390 to 195, 50% worse",
        r"n2 +result +passed +failed",
        r"n2 +mlx5_0 firmware +28.39.1002 +28.43.<b>",
        r"n\[1-3\] +gpu-copy +nvbandwidth is not installed",
    ):
        assert re.search(f"^{line}$", text, re.M), text

    assert "fall short" not in text

    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"<script|<link|src=|href=\"[^#]|28.43.<b>", page)
    for words in ("28.43.&lt;b&gt;", "bandwidth@64KiB", "570.86.15", "6.06", "nvbandwidth is not installed"):
        assert words in page

    lab.model.calls.clear()
    assert (
        lab.command("n[1-3]", "--show", "last", "--against", "last", "--html", tmp_path / "again.html")[0]
        == 1
    )
    assert (tmp_path / "again.html").read_text() == page and not lab.model.calls
    status, text = lab.command("n1", "--show", "2", "--json")
    assert (status, [row["node"] for row in json.loads(text)["nodes"]]) == (0, ["n1"])
    assert lab.command("n1", "--show", "1", "--against", "last") == (
        2,
        "gate-sweep: the database has no earlier acceptance that measured n1\n",
    )
    assert lab.command("n9", "--show", "1") == (2, "gate-sweep: acceptance 1 did not have n9\n")


def test_a_batch_that_is_slow_as_a_whole_is_called_so_and_each_suspect_keeps_its_reason(
    lab, monkeypatch, capsys
):
    lab.configure(QUICK)
    only_sizes(monkeypatch)
    monkeypatch.setattr("gate.testbed.watch.NodeWatch._read_versions", lambda *_: None)
    for node, gbps in zip(lab.nodes, (100, 200, 200)):
        lab.behave(node, devices={"mlx5_1": {"gbps": gbps}})
    status, text = lab.command("n[1-3]")
    assert status == 1 and "All of n[1-3] fall short in bandwidth. Look first at what they share" in text
    assert re.search(r"n\[1-3\] +nccl, nccl-inside, scale +all_reduce_perf is not installed", text)

    monkeypatch.setattr(sources, "connect", lambda settings: WholeFleet(lab.model))
    report.main(["--config", lab.setup.config, "--state-dir", lab.setup.state_dir, "--node", "head"])
    said = capsys.readouterr().out
    assert re.search("n1: it failed its acceptance: .* 100 Gb/s", said)
    assert re.search("n2: it failed its acceptance: .* 200 Gb/s", said)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--for", "4"], "'4' is not a time such as"),
        (["--for", "400d"], "more than the limit of 30d"),
        (["--against", "yesterday"], "neither a run's number nor last"),
        (["--against", "last"], "no acceptance"),
        (["--show", "1", "--for", "1h"], "--show tests nothing"),
        (["--html", "/no/such/folder/page.html"], "no file can be written there"),
    ],
)
def test_a_mistake_is_named_before_any_node_is_taken(lab, words, error):
    status, text = lab.command("n1", *words)
    assert status == 2 and error in text
    assert not lab.model.calls


def test_the_time_left_follows_what_runs_have_taken():
    countdown = Countdown(load_seconds=3600)
    assert countdown.seconds_left() == 0  # the load alone would be a wrong estimate
    countdown.expect({"bandwidth": 16, "nccl": 2})
    for _ in range(4 * 6):
        countdown.ran(4, "bandwidth", 5)
    countdown.ran(1, "nccl", 30)
    assert countdown.seconds_left() == 10 * 5 + 30 + 3600
