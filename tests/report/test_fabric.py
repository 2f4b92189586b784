"""The fabric in the views, on the page and in the bundle."""

import json
import re
import tarfile

import pytest

from gate.store.fleet import maps
from tests.lab.cabling import fat_tree
from tests.lab.sample_fabric import faulty_tree, store_reading
from tests.lab.sample_fleet import DAY, HOUR, on_rail, port, window


@pytest.fixture
def faulty(sample):
    store_reading(sample.save(), faulty_tree(40))
    return sample


def checks(findings):
    return [each["check"].removeprefix("fabric.") for each in findings]


def test_the_findings_are_shown_and_filtered_and_are_no_drain(faulty):
    run = faulty.report("--exit-code")
    assert run.code == 0 and max(map(len, run.out.splitlines())) <= 80
    assert "The fabric, as read 4m ago: 3 findings" in run.out
    assert "Swap the cables at leaf-u0-r2 port 3 and leaf-u0-r1 port 3" in " ".join(run.out.split())
    assert checks(faulty.json("--check", "fabric.uplinks")["fabric_reading"]["findings"]) == ["uplinks"]


def test_a_node_has_the_findings_of_its_own_cables_and_of_its_leaves(faulty):
    named = "gpu[03-04,09,17]"
    found = {entry["node"]: checks(entry["fabric"]) for entry in faulty.json(named)["nodes"]}
    assert found == {"gpu03": ["crossed"], "gpu04": [], "gpu09": ["uplinks"], "gpu17": ["rail"]}
    assert "no finding known: gpu[04,09]" in faulty.report(named).out


def test_an_old_reading_is_not_shown(sample):
    store_reading(sample.save(), faulty_tree(40), ago=8 * DAY)
    assert sample.json()["fabric_reading"] is None


def test_the_page_draws_each_leaf_and_keeps_a_switchs_name_as_text(sample):
    fabric = faulty_tree(40)
    fabric.describe(fabric.named("leaf-u1-r2"), "<i>leaf")
    store_reading(sample.save(), fabric)
    assert sample.report("--html", sample.folder / "page.html").code == 0
    page = (sample.folder / "page.html").read_text()
    boxes = re.findall(r'class="leaf( \w+|)".*?<b>(.*?)</b>', page)
    assert len(boxes) == 40 and "3 of 4" in page and "<i>leaf" not in page
    assert [box for box in boxes if box[0]] == [
        (" wrong", "leaf-u0-r1"),
        (" wrong", "leaf-u0-r2"),
        (" wrong", "&lt;i&gt;leaf"),
        (" absent", "absent"),
    ]


def test_the_bundle_has_the_nodes_findings(faulty):
    assert faulty.report("gpu03", "--no-refresh", "--bundle", faulty.folder / "b.tar.gz").code == 0
    with tarfile.open(faulty.folder / "b.tar.gz") as archive:
        files = {
            each.name.split("/")[-1]: archive.extractfile(each).read() for each in archive if each.isreg()
        }
    assert b"fabric.crossed" in files["summary.txt"]
    assert checks(json.loads(files["bundle.json"])["report"]["fabric"]) == ["crossed"]


def job_across_leaves(sample, counts, ports=(), fabric=None):
    for node in ("gpu01", "gpu09"):
        sample.record(node, HOUR, "epilog", job="7", window=window(sample.now - HOUR, ports=ports))
    fabric = fabric or fat_tree(16, 8)
    store_reading(sample.save(), fabric, ago=3 * HOUR + 60)
    store_reading(sample, fabric, ago=HOUR - 60, counts=counts)
    return sample.json("--job", "7")


@pytest.mark.parametrize("ports", [[], [port(3, packet_seq_err=5000)]])
def test_a_jobs_conclusion_names_the_uplink_whose_errors_rose(sample, ports):
    counts = {("leaf-u1-r3", 34): {"symbol_error": 90_000}, ("leaf-u0-r3", 5): {"symbol_error": 99_000}}
    document = job_across_leaves(sample, counts, ports)
    (conclusion,) = document["conclusions"]
    assert (
        "leaf-u1-r3 port 34 to spine1 port 12, on a possible path: symbol_error +90000" in conclusion["text"]
    )
    assert len(document["path"]["found"]) == 1  # port 5 is another node's
    assert "only the first and last links are certain" in " ".join(sample.report("--job", "7").out.split())


def test_a_jobs_waiting_is_followed_downstream(sample):
    waits = dict.fromkeys([("leaf-u0-r3", 33), ("spine0", 12), ("leaf-u1-r3", 6)], {"port_xmit_wait": 10**10})  # noqa: RUF024
    (conclusion,) = job_across_leaves(sample, waits, [port(3, port_xmit_wait=10**10)])["conclusions"]
    assert "The waiting ends at gpu14 rail 3" in conclusion["text"]


def test_a_few_errors_and_a_short_leaf_are_shown_and_conclude_nothing(sample):
    fabric = fat_tree(24, 8)
    for leaf in ("leaf-u1-r2", "leaf-u2-r2"):
        fabric.pull((fabric.named(leaf), 34))
    document = job_across_leaves(sample, {("leaf-u1-r3", 34): {"symbol_error": 2}}, fabric=fabric)
    assert [(each["kind"], each["check"]) for each in document["path"]["found"]] == [
        ("errors", None),
        ("finding", "fabric.uplinks"),
    ]
    assert [each["kind"] for each in document["conclusions"]] == ["nothing"]


def test_the_pages_jobs_share_a_map_until_a_cable_changes(sample, monkeypatch):
    doubt = on_rail("link.retries", 1, "+900", "under-100", "warn", suspect=True)
    for days in range(1, 5):
        for node in (f"gpu0{days}", f"gpu1{days}"):
            seen = window(sample.now - days * DAY)
            sample.record(node, days * DAY, "epilog", [doubt], job=str(days), window=seen)
    fabric = fat_tree(16, 8)
    sample.save()
    for days in (3.5, 2.5, 1.5):  # the oldest job ran before the first reading
        store_reading(sample, fabric, ago=days * DAY)
        if days == 3.5:
            fabric.pull((fabric.named("leaf-u1-r3"), 34))
    loaded, load = [], maps.stored_map

    def counting(*arguments):
        found = load(*arguments)
        loaded.append(len(found.switch_links))
        return found

    monkeypatch.setattr(maps, "stored_map", counting)
    assert sample.report("--html", sample.folder / "page.html").code == 0
    assert loaded == [63, 63, 64]  # for the leaves, the two latest jobs, and the two before
