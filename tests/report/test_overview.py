import json
import re
import sqlite3

import pytest

from gate.model.finding import Finding
from gate.store.fleet import open_database
from gate.testbed.leftovers import new_name
from gate.testbed.locks import Locks
from tests.lab.sample_fleet import DAY, HOUR, MINUTE, on_rail, window
from tests.lab.slurm import write_script

NARROW = [on_rail("pcie.width", 1, "x8", "x16")]
DOWN = [on_rail("link.state", 1, "DOWN/Polling", "ACTIVE/LinkUp")]
DOUBT = [on_rail("link.retries", 1, "+900", "under-100", "warn", suspect=True)]


def names(document, kind="nodes"):
    return [entry["node"] for entry in document[kind]]


def test_the_fixed_keys(story):
    document = story.json()
    entries = {entry["node"]: entry for entry in document["nodes"]}
    fixed = ("state", "owner", "reason", "check", "since")
    assert document["schema"] == 1 and len(entries) == len(document["nodes"]) == 9
    assert [entries["gpu09"][key] for key in fixed] == [
        *("idle+drain", "other", "fan 3, ticket 4711", None, "2026-03-06T09:00:00Z")
    ]
    assert [entries["gpu07"][key] for key in fixed] == [
        *("idle+drain", "gate", story.states["gpu07"][3], "gpu.xid", "2026-03-10T06:00:00Z")
    ]


def test_a_healthy_fleet(sample):
    assert sample.save().report("--exit-code") == (0, "No node is drained.\n", "")


def test_a_resumed_nodes_old_reason_is_no_drain(sample):
    sample.drain("gpu01", HOUR, NARROW)
    sample.set_state("gpu01", "idle", HOUR, sample.states["gpu01"][3])
    assert sample.save().json()["nodes"] == []
    (entry,) = sample.json("gpu01")["nodes"]
    assert [entry[key] for key in ("state", "owner", "reason", "check", "since")] == ["idle", *[None] * 4]


def test_the_age_survives_the_sweeps_second_write_of_the_reason(sample):
    sample.drain("gpu01", 10 * HOUR, NARROW)
    sample.set_state("gpu01", "idle+drain", MINUTE, sample.states["gpu01"][3])
    (entry,) = sample.save().json()["nodes"]
    assert (entry["age"], entry["gpu_hours"]) == (10 * HOUR, 80)


def test_a_node_that_still_runs_a_job_has_lost_no_gpu_hours(sample):
    sample.set_state("gpu01", "allocated+drain", HOUR, "BIOS")
    assert sample.save().json()["nodes"][0]["gpu_hours"] == 0


def test_an_epilog_error_is_the_gates_only_if_the_journal_says_so(sample):
    sample.drain("gpu01", HOUR, NARROW, "epilog", action="failed-hook")
    sample.drain("gpu03", DAY, NARROW)
    for node in ("gpu01", "gpu02", "gpu03"):
        sample.set_state(node, "idle+drain", HOUR, "Epilog error")
    entries = sample.save().json("--no-refresh")["nodes"]
    assert [(e["owner"], e["check"]) for e in entries] == [("gate", "pcie.width"), *[("other", None)] * 2]


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("--check pcie", "gpu03 gpu11"),
        ("--check gpu.xid,link.errors", "gpu05 gpu07"),
        ("--check gpu.xid --check link.errors", "gpu05 gpu07"),
        ("--older-than 2d", "gpu03 gpu09"),
        ("--older-than 1h --newer-than 1d", "gpu05 gpu07"),
        ("--partition debug", ""),
        ("gpu[01-08] --check pcie.width", "gpu03"),
        ("gpu[20-22] --partition debug", "gpu21 gpu22"),
    ],
)
def test_filters(story, argv, expected):
    assert names(story.json(*argv.split())) == expected.split()


def test_filters_reach_the_notices_and_the_lists_below(story):
    document = story.json("--partition", "debug")
    assert (names(document, "observed"), document["suspects"], document["events"]) == (["gpu23"], [], [])
    assert story.json("--check", "pcie")["caps"] == []


@pytest.mark.parametrize(
    ("argv", "status"),
    [("", 1), ("--check roce", 0), ("gpu03", 1), ("--job 4211", 1), ("--rails", 1), ("gpu01 --rails", 0)],
)
def test_exit_code(story, argv, status):
    assert story.report(*argv.split(), "--exit-code").code == status


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("--check pcie.widht", 'did you mean "pcie.width"'),
        ("--partition mian", 'did you mean "main"'),
        ("--older-than 3", "not a time"),
        ("gpu[1-", "not a node set"),
        ("gpu[23-26]", "no node gpu[25-26]"),
        ("--job 12x", "not a job id"),
        ("--job 999", "know job 999"),
        ("--restart 1", "needs --job"),
        ("gpu01 --peer gpu02", "needs --bundle"),
        ("gpu[01-02] --bundle x.tar.gz", "for one node"),
        ("--json --csv", "--json does not go with --csv"),
        ("--job 4211 --check pcie", "--job does not go with --check"),
        ("--nccl-log /nowhere/job.out", "/nowhere/job.out: No such file"),
        ("--html /nowhere/page.html", "/nowhere/page.html"),
        ("--config /nowhere/gate.toml", "/nowhere/gate.toml: No such file"),
    ],
)
def test_bad_input(story, argv, cause):
    code, out, err = story.report(*argv.split())
    assert (code, out) == (2, "") and cause in err


def test_the_cap_on_all_checks_is_on_the_first_line(sample):
    sample.configure("max_drained = 15")
    for place, node in enumerate(sample.nodes[:20]):
        sample.drain(node, HOUR * (place + 1), NARROW if place % 3 else DOWN)
    assert sample.save().report().out.startswith("CAP REACHED for all checks (pcie.width, link.state)")


def test_a_node_whose_drain_a_slow_reboot_has_cleared_is_listed(sample):
    sample.set_state("gpu01", "down", HOUR, "gate:pcie.width id=a v=1 : reboot issued : reboot timed out")
    assert [(each["node"], each["owner"]) for each in sample.save().json()["nodes"]] == [("gpu01", "gate")]


def test_the_cap_opens_with_the_last_node_that_fits(sample):
    for node in sample.nodes[:7]:
        sample.drain(node, HOUR, NARROW)
    assert sample.save().json()["caps"] == []
    sample.drain("gpu08", HOUR, NARROW)
    assert [(cap["check"], cap["held"]) for cap in sample.save().json()["caps"]] == [("pcie.width", 8)]
    sample.set_state("gpu40", "idle+drain", HOUR, "an admin's")
    assert [(cap["size"], cap["limit"]) for cap in sample.save().json()["caps"]] == [(39, 7)]


def test_a_fault_over_the_cap_shows_until_it_is_gone(sample):
    sample.configure("max_drained = 0")
    sample.record("gpu01", HOUR, "prolog", NARROW, "capped")
    run = sample.save().report("--exit-code")
    assert run.code == 1 and run.out.startswith("CAP REACHED for pcie.width") and "over the cap" in run.out
    sample.record("gpu01", MINUTE, "healthcheck")
    assert sample.save().report("--exit-code").code == 0


@pytest.mark.parametrize(
    ("findings", "minutes", "events"),
    [
        (DOWN, [1, 2, 3], [("switch", "gpu[01-03]")]),
        (DOWN, [1, 2], []),
        (DOWN, [1, 20, 40], []),
        (DOWN, [1, 7, 13, 19, 25, 300], [("switch", "gpu[01-05]")]),
        (DOWN, [1, 2, 3, 300, 301, 302], [("switch", "gpu[04-06]"), ("switch", "gpu[01-03]")]),
        ([DOWN[0]._replace(observed="INIT/LinkUp")], [1, 1, 1], [("subnet manager", "gpu[01-03]")]),
        (NARROW, [1, 1, 1], []),
        ([on_rail("link.bandwidth", 1, "200Gb/s", "360Gb/s")], [1, 1, 1], []),
    ],
)
def test_events(sample, findings, minutes, events):
    for node, ago in zip(sample.nodes, minutes):
        sample.drain(node, ago * MINUTE, findings)
    assert [(event["cause"], event["nodes"]) for event in sample.save().json()["events"]] == events


def test_faults_on_different_rails_are_no_event(sample):
    for rail in range(4):
        sample.drain(
            sample.nodes[rail], MINUTE, [on_rail("link.state", rail, "DOWN/Polling", "ACTIVE/LinkUp")]
        )
    assert sample.save().json()["events"] == []


def test_a_long_node_set_is_whole_and_fits(sample):
    for node in sample.nodes[::2]:
        sample.set_state(node, "idle+drain", HOUR, "BIOS")
    lines = sample.save().report(columns=50).out.splitlines()
    assert max(map(len, lines)) <= 50
    assert f"gpu[{','.join(node[3:] for node in sample.nodes[::2])}]" in "".join(map(str.strip, lines))


@pytest.mark.parametrize(
    ("result", "ago", "shown"),
    [("passed", 20, "-"), ("resumed", 20, "-"), ("drained", 20, "drained"), ("passed", -20, "passed")],
)
def test_a_pass_from_just_before_a_drain_is_not_shown_beside_it(sample, result, ago, shown):
    sample.drain("gpu01", HOUR, NARROW)
    sample.add("outcomes", "gpu01", 1, sample.now - HOUR - ago, result, None)
    assert re.search(r"^gpu01 .* (\S+)$", sample.save().report().out, re.M)[1] == shown


def test_a_suspect_stays_until_a_sweep_passes_it(sample):
    for node in ("gpu01", "gpu02", "gpu03"):
        sample.record(node, 2 * HOUR, "epilog", DOUBT)
    sample.record("gpu04", 8 * DAY, "epilog", DOUBT)
    sample.add("outcomes", "gpu01", 2, sample.now - HOUR, "passed", None)
    sample.add("outcomes", "gpu02", 2, sample.now - HOUR, "untested", "no partner")
    sample.add("outcomes", "gpu03", 1, sample.now - DAY, "passed", None)
    assert names(sample.save().json(), "suspects") == ["gpu02", "gpu03"]


def test_a_fence_is_a_leftover_unless_a_sweep_holds_its_node(sample):
    sample.reserve("gate-sweep-pcie.width-gpu01", "gpu01")
    sample.reserve("maintenance", "gpu02")
    locks = Locks(str(sample.save().database))
    assert locks.take("gpu01")
    running = sample.report("--exit-code")
    locks.close()
    killed = sample.report("--exit-code")
    assert (running.code, running.out.splitlines()[0]) == (0, "A sweep is testing gpu01.")
    assert killed.code == 1 and killed.out.startswith(
        "Leftover of a killed sweep on gpu01: reservation gate-sweep-pcie"
    )


def test_a_killed_sweeps_job_shows_without_a_reservation(sample):
    sample.add("sweeps", 1, "drained", sample.now - HOUR, None, None)
    write_script(sample.save().folder / "bin/squeue", f"echo '31|PENDING||{new_name(str(sample.database))}'")
    assert sample.json()["fences"] == [{"kind": "job", "name": "31", "nodes": "", "leftover": True}]


def test_a_slow_fabric_shows_although_nobody_is_drained(sample):
    sample.patrol(1)
    found = {"profile": "gpu8", "rail": "3", "why": "slow"}
    body = json.dumps(
        {"groups": [{**found, "nodes": sample.nodes[:8]}], "slow_rails": [{**found, "rail": "4"}]}
    )
    sample.add("sweeps", 1, "patrol", sample.now - HOUR, sample.now, body)
    for shown in (sample.save().report().out, sample.report("--rails").out):
        assert "Slow fabric on rail 3, gpu[01-08]: slow" in shown and "rail 4, all of profile gpu8" in shown


def test_slurm_alone_is_enough(sample, monkeypatch):
    sample.drain("gpu01", 2 * HOUR, NARROW)
    sample.save().database.unlink()
    sample.config.write_text("mode = 7")
    monkeypatch.setenv("PATH", f"{sample.folder}/bin:/usr/bin:/bin")
    document = sample.json()
    (entry,) = document["nodes"]
    assert (entry["check"], entry["gpu_hours"], entry["repeats"]) == ("pcie.width", 16, None)
    assert [text.partition(":")[0] for text in document["unseen"]] == [
        "the config, and so the cap",
        "journals and sweeps",
    ]
    assert "1. Power-cycle the node" in sample.report("gpu01").out
    assert "could not see the config" in sample.report("--csv").err
    assert not sample.database.exists()


def test_a_damaged_database_is_named_and_left_alone(sample):
    sample.drain("gpu01", HOUR, NARROW)
    sample.save().database.write_text("not a database, " * 99)
    document = sample.json()
    assert names(document) == ["gpu01"] and "not a database" in document["unseen"][-1]
    assert sample.database.read_text().startswith("not a database")


def test_a_database_that_is_damaged_further_in(sample):
    sample.drain("gpu01", HOUR, NARROW)
    whole = sample.save().database.read_bytes()
    sample.database.write_bytes(whole[:4096].ljust(len(whole), b"\xff"))
    document = sample.json()
    assert names(document) == ["gpu01"] and "malformed" in document["unseen"][-1]
    assert "--check-database" in document["unseen"][-1]


def test_without_slurm_there_is_no_list_but_still_a_history(sample):
    sample.drain("gpu01", DAY, NARROW, lasted=HOUR)
    write_script(sample.save().folder / "bin/sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert sample.report("--json") == (2, "", "gate-report: sinfo: Unable to contact slurm controller\n")
    assert sample.report("gpu01", "--exit-code").code == 2
    document = sample.json("gpu01")
    assert len(document["nodes"][0]["drains"]) == 1 and "Unable to contact" in document["unseen"][0]


def test_old_and_missing_evidence_is_named(sample):
    sample.add(
        "nodes", "gpu01", sample.now, sample.now - DAY, "ssh: connect to host gpu01: refused", None, None
    )
    sample.add("nodes", "gpu02", sample.now - 3 * DAY, sample.now - 3 * DAY, None, None, None)
    sample.rows["nodes"].pop(2)
    assert sample.save().json()["unseen"] == [
        "news of gpu01: ssh: connect to host gpu01: refused",
        "the journal of gpu03: never fetched (see --refresh)",
        "news of gpu02: fetched up to 3d ago",
    ]


def test_a_node_set_has_one_entry_for_each_node(story):
    document = json.loads(story.report("gpu[01-04,09]", "--json").out)
    assert [(entry["node"], entry["owner"]) for entry in document["nodes"]] == [
        *(("gpu01", None), ("gpu02", None), ("gpu03", "gate"), ("gpu04", None), ("gpu09", "other"))
    ]
    assert "Not drained, and no finding known: gpu[01-02,04]" in story.report("gpu[01-04,09]").out


def test_a_hop_stays_marked_after_its_link_has_trained_again(sample):
    sample.drain(
        "gpu01",
        HOUR,
        [Finding("pcie.aer", "0000:13:00.0", "gpu0", "fatal+1", "none", "fail", "0000:12:00.0")],
    )
    (marked,) = (line for line in sample.save().report("gpu01").out.splitlines() if "<==" in line)
    assert marked.split()[0] == "0000:12:00.0"


def test_routine_jobs_do_not_push_a_bad_window_out_of_the_history(sample):
    for job in range(1, 10):
        end = sample.now - job * HOUR
        sample.record("gpu01", job * HOUR, "epilog", DOUBT * (job == 8), job=str(job), window=window(end, 60))
    sample.save()
    assert [each["job"] for each in sample.json("gpu01")["nodes"][0]["windows"]] == list("123458")
    assert len(sample.json("gpu01", "--all")["nodes"][0]["windows"]) == 9


def test_windows_dated_in_the_future_count_as_the_oldest(sample):
    for job, hours in enumerate((1, 2, 3, *range(-100, -95))):
        end = sample.now - hours * HOUR
        sample.record("gpu01", hours * HOUR, "epilog", job=str(job), window=window(end, 60))
    sample.save()
    assert [each["job"] for each in sample.json("gpu01")["nodes"][0]["windows"]] == list("01234")


def test_a_held_nodes_view_names_the_cable_and_the_release(story):
    shown = story.report("gpu05").out
    assert "Far end of the cable: leaf01-r2 port 5" in shown and "4. Let the sweep have it again" in shown


def test_no_query_for_one_node_reads_other_nodes_rows(story, monkeypatch, tmp_path):
    """Such a query, made for each node, would take the square of the fleet's size."""
    connect, queries = sqlite3.connect, set()

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(queries.add)
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", traced)
        assert story.report("--html", tmp_path / "page.html", "--no-refresh").code == 0
    with open_database(str(story.database)) as database:
        # The trace has each value in place, and writes infinity as Inf.
        texts = (re.sub(r"\bInf\b", "9e999", query) for query in queries if "node = '" in query)
        plans = {text: database.execute(f"EXPLAIN QUERY PLAN {text}").fetchone()["detail"] for text in texts}
    assert len(plans) > 10 and [query for query, plan in plans.items() if "(node=?" not in plan] == []


def test_the_repair_steps_lead_back_from_down_and_from_a_gpu_reset(sample):
    sample.drain("gpu01", HOUR, [Finding("gpu.xid", "0000:13:00.0", "gpu0", "Xid79", "none", "fail")])
    sample.set_state("gpu01", "down+drain", HOUR, sample.states["gpu01"][3])
    sample.drain("gpu02", HOUR, NARROW)
    down, narrow = ("\n".join(entry["repair"]) for entry in sample.save().json("gpu[01-02]")["nodes"])
    for words in ("ReturnToService=2", "--after-reset"):
        assert words in down and words not in narrow


@pytest.mark.parametrize("argv", [["gpu1"], ["gpu01", "--peer", "gpu1"]])
def test_no_bundle_is_written_for_a_mistyped_node(sample, argv):
    path = sample.folder / "typo.tar.gz"
    status, _, errors = sample.save().report(*argv, "--bundle", str(path))
    assert (status, errors, path.exists()) == (2, "gate-report: there is no node gpu1\n", False)
