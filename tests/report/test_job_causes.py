"""The causes that come from the sweeps and the fabric, a job of 512 nodes, and what --against makes of leaves."""

from pathlib import Path

import pytest

from gate.model.finding import Finding
from tests.lab.cabling import fat_tree
from tests.lab.sample_fabric import store_reading
from tests.lab.sample_fleet import DAY, HOUR, SampleFleet, port, window

WAITING = [port(3, port_xmit_wait=10**10)]


def run_job(sample, nodes, id="7", ago=HOUR, ports=()):
    for node in nodes:
        seen = window(sample.now - ago, ports=ports, multi_node=len(nodes) > 1)
        sample.record(node, ago, "epilog", job=id, window=seen)


def causes(document):
    return [(each["kind"], each.get("weight"), each.get("nodes")) for each in document["conclusions"]]


@pytest.mark.parametrize(
    ("nights", "nodes", "found"),
    [
        ([215, 215], 3, ("sweep", "likely", "gpu02")),
        ([392, 215], 3, ("sweep", "possible", "gpu02")),
        ([215, 392, 392], 3, ("nothing", None, None)),  # mended before the job
        ([215, 215], 1, ("nothing", None, None)),
    ],
)
def test_the_sweeps_before_and_after_the_job(sample, nights, nodes, found):
    sample.rails["gpu02", 1] = nights
    sample.patrol(4)
    run_job(sample, sample.nodes[1 : 1 + nodes], ago=DAY)
    assert causes(sample.save().json("--job", "7")) == [found]


def test_a_sweep_long_before_the_job_says_nothing_of_it(sample):
    sample.add("sweeps", 1, "patrol", sample.now - 20 * DAY, sample.now - 20 * DAY, "{}")
    sample.add("rails", "gpu02", "1", 1, sample.now - 20 * DAY, "suspect", 215, 360)
    run_job(sample, sample.nodes[:2])
    document = sample.save().json("--job", "7")
    assert causes(document) == [("nothing", None, None)]
    assert any(text.startswith("the sweep's figures on gpu[01-02]") for text in document["not_looked_at"])


def test_a_drain_whose_record_was_never_fetched(sample):
    run_job(sample, sample.nodes[:3])
    for node, ago in (("gpu02", 2 * HOUR), ("gpu03", HOUR / 2)):  # during the job, and after it
        sample.add("drains", node, "a41c07", "gpu.slowdown", "gate:gpu.slowdown", sample.now - ago, None)
    assert causes(sample.save().json("--job", "7")) == [("node", "likely", "gpu02")]


def test_a_leaf_short_of_uplinks_is_a_cause_once_ports_wait(sample):
    fabric = fat_tree(24, 8)
    fabric.pull((fabric.named("leaf-u1-r3"), 34))
    run_job(sample, ["gpu01", "gpu09"], ports=WAITING)
    store_reading(sample.save(), fabric, ago=4 * HOUR)
    congestion, uplinks = sample.json("--job", "7")["conclusions"]
    assert (congestion["kind"], uplinks["kind"]) == ("congestion", "fabric") and "leaf-u1-r3" in uplinks[
        "text"
    ]


@pytest.mark.parametrize(
    ("nodes", "ports", "follows", "first"),
    [
        (["gpu01", "gpu09"], WAITING, "placement", "congestion"),
        (["gpu01", "gpu09"], (), "placement", "placement"),
        (["gpu01", "gpu02", "gpu09"], (), "unknown", "nothing"),  # more nodes take more leaves
        (["gpu01", "gpu03"], (), "unknown", "nothing"),
        (["gpu01", "gpu02"], WAITING, "neither", "congestion"),
    ],
)
def test_whether_the_trouble_follows_placement(sample, nodes, ports, follows, first):
    run_job(sample, ["gpu01", "gpu02"], "6", ago=DAY)
    run_job(sample, nodes, ports=ports)
    store_reading(sample.save(), fat_tree(16, 8), ago=2 * DAY)
    document = sample.json("--job", "7", "--against", "6")
    assert (document["against"]["follows"], document["conclusions"][0]["kind"]) == (follows, first)
    assert document["against"]["leaves"]["job"] == [f"leaf-u1-r{n}" for n in range(8) if "gpu09" in nodes]


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ("--against 6", "--against needs --job"),
        ("--job 7 --against six", "'six' is not a job id"),
        ("--job 7 --against 7", "--against names the job itself"),
        ("--job 7 --against 6", "know job 6"),
    ],
)
def test_against_refuses(sample, argv, said):
    run_job(sample, ["gpu01"])
    run = sample.save().report(*argv.split())
    assert run.code == 2 and said in run.err


def test_a_user_without_the_database_is_told_that(sample):
    sample.jobs.append("7|7|COMPLETED|gpu[01-02]|nobody|train")
    sample.save().database.unlink()
    for job in ("7", "8"):  # Slurm has forgotten the second
        run = sample.report("--job", job, "--no-refresh")
        text = " ".join((run.out + run.err).split())
        assert "fleet's database, which this user cannot read" in text and "gate job" in text
        assert "no record of the job's end" not in text


def test_a_job_of_512_nodes_fits_on_two_screens(tmp_path):
    sample = SampleFleet(tmp_path, 512)
    hot = Finding("gpu.slowdown", "0000:13:00.0", "gpu0", "thermal", "none", "drain")
    for number, node in enumerate(sample.nodes):
        ports = [port(2, symbol_error=9000)] * (number % 7 == 0) + [port(5, sent=2e11)] * (number == 500)
        seen = window(sample.now - HOUR, ports=ports)
        sample.record(node, HOUR, "epilog", job="7", window=seen)
        if number % 3 == 0:
            sample.record(node, 2 * HOUR, "healthcheck", [hot], "capped")
    lines = sample.save().report("--job", "7").out.splitlines()
    assert len(lines) < 100 and max(map(len, lines)) <= 80
    assert any(line.startswith("gpu501 ") for line in lines)
    links, gpus, light = sample.json("--job", "7")["conclusions"]
    assert [len(each["folded"]) for each in (links, gpus, light)] == [74, 171, 0]
    assert (light["kind"], light["nodes"]) == ("light-rail", "gpu501")


def test_the_docs_show_the_comparison_as_it_is_printed(sample):
    for node in sample.nodes[:4]:
        sample.record(node, DAY, "epilog", job="4180", window=window(sample.now - DAY, HOUR))
    run_job(sample, ["gpu01", "gpu02", "gpu09", "gpu10"], "4240", ports=WAITING)
    store_reading(sample.save(), fat_tree(16, 8), ago=2 * DAY)
    out = sample.report("--job", "4240", "--against", "4180").out
    shown = out[out.index("Against job") : out.index("\nNot looked at")]
    assert f"...\n{shown}```" in (Path(__file__).parents[2] / "docs/slow-jobs.md").read_text(), shown
