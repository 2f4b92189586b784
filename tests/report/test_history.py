"""gate-report --since, on a fleet whose drains are recorded as a sweep records them."""

import csv
import io
import os
import re
from pathlib import Path

import pytest

from gate.model.cluster import NodeState
from gate.model.finding import Finding
from gate.model.remedy import Attempt
from gate.store.fleet import attempts, open_database
from gate.store.fleet.drains import note_drains
from tests.lab.sample_fleet import DAY, HOUR, MINUTE, SampleFleet, on_rail, window

FLAP = [on_rail("link.flap", 2, "lost:3", "under-3")]
XID = [Finding("gpu.xid", "0000:63:00.0", "gpu5", "Xid79", "none", "fail")]


def ours(id):
    return f"gate:link.state mlx5_0 rail=0 got=DOWN by=prolog id={id} v=1"


def reading(sample, ago, **out):
    """Slurm as it was then. `out` has the state, the reason and its age for each node that was out of service."""
    states = {node: NodeState(node, "idle") for node in sample.nodes}
    for node, (state, reason, age) in out.items():
        base, *flags = state.split("+")
        states[node] = NodeState(node, base, tuple(flags), reason, "root", sample.now - age)
    with open_database(str(sample.save().database), write=True) as database:
        note_drains(database, states, sample.now - ago)


def history(sample, *argv, since="30d"):
    return sample.save().json("--since", since, *argv)


def costs(document):
    return [(each["node"], each["owner"], each["gpu_hours"]) for each in document["drains"]]


def words(sample, *argv):
    return " ".join(sample.save().report(*argv).out.split())


@pytest.mark.parametrize(("lasted", "shown"), [(2 * HOUR, "176"), (10, "0.2"), (1, "&lt;0.1")])
def test_the_page_counts_eleven_drains_that_have_ended(sample, tmp_path, lasted, shown):
    for day, node in enumerate(sample.nodes[:11], 1):
        sample.drain(node, day * DAY, FLAP, lasted=lasted)
    assert sample.save().report("--html", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert (
        f">{shown}</b>GPU-hours lost in 30d" in page
        and f"{shown} GPU-hours lost, {shown} in 11 drains" in page
    )


def test_a_drain_is_cut_to_the_period_and_split_among_its_weeks(sample):
    """It is Tuesday, 09:00."""
    sample.drain("gpu01", 12 * DAY, FLAP, lasted=11 * DAY)
    sample.drain("gpu02", 20 * DAY, FLAP, lasted=DAY)
    document = history(sample, since="10d")
    assert costs(document) == [("gpu01", "gate", 9 * 24 * 8)]
    assert (document["drains"][0]["since"], document["repairs"]["median"]) == (
        "2026-02-26T09:00:00Z",
        11 * DAY,
    )
    assert {week["week"]: week["gate"] / 8 for week in document["weeks"]} == {
        "2026-02-23": 39,
        "2026-03-02": 168,
        "2026-03-09": 9,
    }


def test_a_calendar_month(sample):
    """February ended 9 days and 9 hours ago."""
    march = 9 * DAY + 9 * HOUR
    sample.drain("gpu01", march + 29 * DAY, FLAP, lasted=2 * DAY)
    sample.drain("gpu02", march + HOUR, FLAP, "prolog", lasted=DAY, job="1")
    sample.drain("gpu03", march, FLAP, "prolog", job="2")
    february = ("--since", "2026-02-01", "--until", "2026-03-01")
    document = sample.save().json(*february)
    assert costs(document) == [("gpu01", "gate", 24 * 8), ("gpu02", "gate", 8)]
    assert (document["jobs_moved"], document["repairs"]["ended"], len(document["weeks"])) == (1, 1, 5)
    assert "From 2026-02-01 00:00 to 2026-03-01 00:00 UTC: 200 GPU-hours" in words(sample, *february)


def test_other_peoples_drains_are_recorded_and_counted_apart(sample):
    reading(
        sample, 9 * HOUR, gpu01=("idle+drain", "fan", 10 * HOUR), gpu02=("down", "Not responding", 9 * HOUR)
    )
    reading(sample, 8 * HOUR, gpu01=("down+drain", "fan : Not responding", 8 * HOUR))
    reading(sample, 7 * HOUR, gpu03=("idle+drain", ours("a"), 7 * HOUR))
    reading(sample, 6.5 * HOUR)
    document = history(sample)
    assert costs(document) == [("gpu01", "other", 24), ("gpu02", "other", 8), ("gpu03", "gate", 4)]
    assert document["gpu_hours"] == {"gate": 4, "other": 32}
    assert [each["cause"] for each in document["causes"]] == ["link.state", "fan", "Not responding"]


def test_drains_that_overlap_count_once(sample):
    reading(sample, 10 * HOUR, gpu01=("idle+drain", "Epilog error", 10 * HOUR))
    sample.drain("gpu01", 10 * HOUR + 1, FLAP, "epilog", action="failed-hook")
    reading(sample, 9 * HOUR, gpu01=("idle+drain", "Epilog error", 10 * HOUR))
    reading(sample, 8 * HOUR)
    sample.set_state("gpu01", "idle", 0, "none")
    sample.drain("gpu02", 5 * HOUR, FLAP, lasted=2 * HOUR)
    sample.drain("gpu02", 4 * HOUR, XID, lasted=2 * HOUR)
    assert costs(history(sample)) == [("gpu01", "gate", 16.002), ("gpu02", "gate", 16), ("gpu02", "gate", 8)]


def test_a_person_who_takes_a_drain_over_has_the_rest_of_it_and_the_repair_goes_on(sample):
    reading(sample, 10 * HOUR, gpu01=("idle+drain", ours("a"), 10 * HOUR))
    reading(sample, 4 * HOUR, gpu01=("idle+drain", "ticket 12", 9 * HOUR))
    reading(sample, 3 * HOUR)
    document = history(sample)
    assert costs(document) == [("gpu01", "gate", 8), ("gpu01", "other", 48)]
    assert (document["repairs"]["median"], document["repairs"]["endings"]) == (7 * HOUR, {"person": 1})


def test_the_time_for_which_a_job_still_ran_is_not_lost(sample):
    for ago, base in ((9, "allocated"), (6, "mixed"), (5, "idle"), (4, "allocated")):
        reading(sample, ago * HOUR, gpu01=(f"{base}+drain", ours("a"), 10 * HOUR))
    sample.set_state("gpu01", "idle+drain", 10 * HOUR, ours("a"))
    assert costs(history(sample)) == [("gpu01", "gate", 48)]
    assert sample.json()["nodes"][0]["gpu_hours"] == 48


def test_a_nodes_wrong_clock_does_not_date_its_drain(sample):
    reading(sample, 3 * HOUR)
    sample.add("drains", "gpu01", "a", "link.state", ours("a"), 5, None)
    reading(sample, 2.5 * HOUR, gpu01=("idle+drain", ours("a"), 2.75 * HOUR))
    reading(sample, 2 * HOUR)
    assert costs(history(sample)) == [("gpu01", "gate", 6)]


def test_a_reader_gets_what_slurm_shows_now_and_a_node_that_is_gone_costs_no_more(sample):
    reading(sample, 5 * HOUR, gpu01=("idle+drain", ours("a"), 6 * HOUR))
    del sample.states["gpu01"]
    sample.set_state("gpu02", "idle+drain", HOUR, "fan")
    assert costs(history(sample, "--no-refresh")) == [("gpu01", "gate", 8), ("gpu02", "other", 8)]
    sample.database.unlink()
    document = sample.json("--since", "1d")
    assert costs(document) == [("gpu02", "other", 8)] and document["recorded_since"] is None


def test_it_says_where_the_record_begins_and_has_gaps(sample):
    fan = ("idle+drain", "fan", 50 * HOUR)
    for hours in (50, 49.5, 49):
        reading(sample, hours * HOUR, gpu01=fan, gpu02=fan)
    reading(sample, HOUR, gpu02=fan)
    reading(sample, HOUR / 2)
    text = words(sample, "--since", "30d")
    assert "The record begins at 2026-03-08 07:00 UTC" in text
    assert "1 gap, 2d in all, the longest from 2026-03-08 08:00 to 2026-03-10 08:00" in text
    assert f"up to {48 * 8} GPU-hours too high" in text
    assert "The record" not in words(sample, "--since", "50m").partition("The patrol")[0]
    assert "The record begins" in sample.report("--since", "30d", "--csv").err


@pytest.mark.parametrize(
    ("findings", "course", "ending"),
    [
        (FLAP, ["resumed"], "sweep"),
        (FLAP, ["failed", "resumed"], "repair"),
        (FLAP, ["failed", "command", "resumed"], "remedy"),
        (FLAP, ["command", "failed", "resumed"], "repair"),
        (FLAP, ["held", "resumed"], "held"),
        (FLAP, ["by name"], "person"),
        (FLAP, ["failed"], "person"),
        (XID, ["resumed"], "repair"),
        (XID, ["reset", "failed", "reboot", "resumed"], "remedy"),
        (XID, ["reboot", "person", "resumed"], "held"),
    ],
)
def test_which_drains_needed_no_person(sample, findings, course, ending):
    sample.drain("gpu01", 2 * HOUR, findings, lasted=HOUR)
    id, time = sample.rows["drains"][0][1], sample.now - 2 * HOUR
    for sweep, step in enumerate(course, 1):
        time += 10 * MINUTE
        if step in ("command", "reset", "reboot", "person"):
            with open_database(str(sample.save().database), write=True) as database, database:
                attempts.add(
                    database, Attempt("gpu01", id, findings[0].check, step, time, "done", "", time + 1)
                )
        else:
            sample.add("sweeps", sweep, "nodes" if step == "by name" else "drained", time, time, None)
            sample.add("outcomes", "gpu01", sweep, time, step.replace("by name", "resumed"), None)
    repairs = history(sample)["repairs"]
    assert (repairs["endings"], repairs["no_person"]) == ({ending: 1}, ending in ("sweep", "remedy"))
    assert repairs["median"] == (HOUR if course == ["failed"] else 10 * MINUTE * len(course))


def test_a_job_that_two_nodes_refused_has_moved_once(sample):
    for node, action, job in (("gpu01", "drained", "7"), ("gpu02", "held", "7"), ("gpu02", "taken", "8")):
        sample.record(node, HOUR * int(job), "prolog", FLAP, action, job)
    sample.record("gpu03", HOUR, "prolog", FLAP, "capped", "9")
    sample.record("gpu04", HOUR, "prolog", [FLAP[0]._replace(severity="drain")], "drained", "10")
    sample.record("gpu05", HOUR, "epilog", FLAP, "drained", "11")
    sample.record("gpu06", 31 * DAY, "prolog", FLAP, "drained", "1")
    assert (history(sample)["jobs_moved"], history(sample, "gpu01")["jobs_moved"]) == (2, 1)


def test_repeat_offenders_by_node_and_by_part(sample):
    for node, days, findings in (
        ("gpu01", 1, XID),
        ("gpu01", 2, FLAP),
        ("gpu02", 3, XID),
        ("gpu03", 4, FLAP),
    ):
        sample.drain(node, days * DAY, findings, lasted=HOUR)
        sample.add("cables", node, "2", sample.now, "0x1", "leaf-7", 1, int(node[3:]))
    sample.drain("gpu04", DAY, [XID[0]._replace(device="0000:13:00.0", name="gpu0")], lasted=HOUR)
    document = history(sample)
    assert [(each["node"], each["drains"], each["gpu_hours"]) for each in document["repeat_nodes"]] == [
        ("gpu01", 2, 16)
    ]
    assert {each["part"]: each["nodes"] for each in document["repeat_parts"]} == {
        "gpu5 0000:63:00.0": ["gpu01", "gpu02"],
        "rail 2": ["gpu01", "gpu03"],
        "switch leaf-7": ["gpu01", "gpu03"],
    }
    codes = [sample.report("--since", "30d", "--exit-code", *more).code for more in ([], ["gpu04"])]
    assert codes == [1, 0]
    assert [each["node"] for each in history(sample, "--check", "link")["drains"]] == ["gpu03", "gpu01"]


def test_the_nodes_that_the_patrol_has_not_reached(sample):
    def patrol(number, days, nodes, result="passed"):
        sample.add("sweeps", number, "patrol", sample.now - days * DAY, None, None)
        for node in nodes:
            sample.add("outcomes", node, number, sample.now - days * DAY, result, None)

    patrol(2, 2, sample.nodes[3:])
    patrol(3, 1, ["gpu02"], "untested")
    assert history(sample)["unreached"] is None
    patrol(1, 21, sample.nodes[1:])
    sample.set_state("gpu03", "idle+drain", DAY, "fan")
    assert [(each["node"], each["age"]) for each in history(sample)["unreached"]] == [
        ("gpu01", None),
        ("gpu02", 21 * DAY),
    ]
    assert "gpu02 2026-02-17 21d" in words(sample, "--since", "7d")


def test_the_sweeps_own_jobs_do_not_crowd_out_users(sample):
    for job in range(1, 10):
        ago = (10 - job) * HOUR
        sample.record("gpu01", ago, "epilog", job=str(job), window=window(sample.now - ago, 60))
        # The first has an id that the sweep had a month ago.
        if job != 2:
            sample.add("sweep_jobs", str(job), sample.now - (30 * DAY if job == 1 else ago))
    assert [each["job"] for each in sample.save().json("gpu01")["nodes"][0]["windows"]] == ["2", "1"]
    assert len(sample.json("gpu01", "--all")["nodes"][0]["windows"]) == 9


def test_each_table_as_csv(story):
    def table(*argv):
        return list(csv.DictReader(io.StringIO(story.report("--since", "30d", "--csv", *argv).out)))

    (summary,) = table("--table", "summary")
    total = float(summary["gate_gpu_hours"]) + float(summary["other_gpu_hours"])
    assert (round(total), summary["jobs_moved"], summary["median_repair"]) == (1558, "1", str(6 * HOUR))
    for rows in (table(), table("--table", "causes")):
        assert sum(float(row["gpu_hours"]) for row in rows) == pytest.approx(total)
    assert sum(
        float(row["gate"]) + float(row["other"]) for row in table("--table", "weeks")
    ) == pytest.approx(total)
    assert [row["node"] for row in table("--table", "nodes")] == ["gpu05"]
    assert table("--table", "parts")[0]["nodes"] == "gpu13 gpu14 gpu15 gpu16"


def test_a_persons_reason_stays_text(sample, tmp_path):
    sample.set_state("gpu01", "idle+drain", HOUR, "=1+1 <script>\x1b[2J")
    sample.save().report("--html", tmp_path / "page.html", "--since", "1d")
    assert not re.search("<script|\x1b", (tmp_path / "page.html").read_text())
    assert "\x1b" not in words(sample, "--since", "1d")
    assert "\"'=1+1" in sample.report("--since", "1d", "--csv", "--table", "causes").out


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        ("--since 30", "not a time such as"),
        ("--since 0d", "longer than nothing"),
        ("--since 2026-02-30", "not a date"),
        ("--since 2026-03-11", "longer than nothing"),
        ("--since 2d --until 3d", "longer than nothing"),
        ("--until 3d", "needs --since"),
        ("--since 1d --rails", "does not go with"),
        ("--since 1d --job 4", "does not go with"),
        ("--since 1d --table weeks", "needs --since and --csv"),
        ("--since 1d nowhere", "no node nowhere"),
    ],
)
def test_what_cannot_work_is_refused(sample, argv, complaint):
    run = sample.save().report(*argv.split())
    assert run.code == 2 and complaint in run.err


def test_a_period_longer_than_the_epoch(story):
    assert len(story.json("--since", "999999999d")["weeks"]) == 2


def test_the_docs_show_its_output(tmp_path):
    """UPDATE_STORED=1 writes that anew."""
    fleet = SampleFleet(tmp_path).tell_story(nights=20)
    page, shown = Path(__file__).parents[2] / "docs/history.md", fleet.report("--since", "30d").out
    block = re.compile(r"(?s)(?<=\$ gate-report --since 30d\n).*?(?=```)")
    if os.environ.get("UPDATE_STORED"):
        page.write_text(block.sub(lambda _: shown, page.read_text(), 1))
    assert block.search(page.read_text())[0] == shown and max(map(len, shown.splitlines())) <= 80
