import pytest

from gate.model.finding import Finding
from gate.model.window import no_window
from tests.lab.sample_fleet import DAY, HOUR, RAILS, on_rail, port, window
from tests.lab.slurm import write_script


def run_job(sample, ports, nodes=3, findings=(), ago=HOUR, restart=0, **more):
    """`ports` and `findings` are those of the second node."""
    for node in sample.nodes[:nodes]:
        odd = node == "gpu02"
        seen = window(sample.now - ago, ports=ports if odd else (), **more)
        sample.record(node, ago, "epilog", findings if odd else (), job="7", restart=restart, window=seen)
    return sample.save().json("--job", "7")


def kinds(document):
    return [each["kind"] for each in document["conclusions"]]


def odd_ones(document):
    return [(cell["node"], cell["rail"], *cell["odd"]) for cell in document["cells"] if cell["odd"]]


@pytest.mark.parametrize(
    ("moved", "kind", "measure"),
    [
        ({"symbol_error": 5000}, "link", "errors"),
        ({"link_downed": 1}, "link", "errors"),
        ({"packet_seq_err": 5000}, "path", "retries"),
        ({"port_xmit_wait": 3_000_000_000}, "congestion", "congestion"),
        ({"rp_cnp_handled": 90_000_000}, "congestion", "congestion"),
        ({"sent": 1000}, "idle", "traffic"),
        ({"symbol_error": 3, "packet_seq_err": 20, "port_xmit_wait": 900_000}, "nothing", None),
        ({"rnr_nak_retry_err": 10**6, "port_rcv_remote_physical_errors": 9000}, "nothing", None),
    ],
)
def test_conclusions(sample, moved, kind, measure):
    document = run_job(sample, [port(3, **moved)])
    assert kinds(document) == [kind]
    assert odd_ones(document) == ([("gpu02", "3", measure)] if measure else [])


def test_a_bad_link_explains_its_own_rail_and_no_other(sample):
    ports = [port(3, symbol_error=5000, packet_seq_err=9000), port(4, packet_seq_err=9000)]
    link, path = run_job(sample, ports)["conclusions"]
    assert [(link["kind"], link["at"][0]["rail"]), (path["kind"], *(at["rail"] for at in path["at"]))] == [
        ("link", "3"),
        ("path", "4"),
    ]


def test_congestion_everywhere_has_no_odd_one(sample):
    ports = [port(rail, port_xmit_wait=3_000_000_000 + rail) for rail in range(RAILS)]
    for node in sample.nodes[:2]:
        sample.record(node, HOUR, "epilog", job="7", window=window(sample.now, ports=ports))
    document = sample.save().json("--job", "7")
    assert (kinds(document), odd_ones(document)) == (["congestion"], [])
    assert "gpu[01-02] rail 0,1,2,3,4,5,6,7 had to wait" in document["conclusions"][0]["text"]


def test_a_job_with_part_of_a_node_may_leave_rails_idle(sample):
    assert kinds(run_job(sample, [port(3, sent=0)], whole_node=False)) == ["nothing"]


def test_faults_that_leave_the_counters_quiet(sample):
    slow = on_rail("link.rate", 3, "200Gb/s", "400Gb/s")
    xid = Finding("gpu.xid", "0000:13:00.0", "gpu0", "Xid79", "none", "fail")
    assert kinds(run_job(sample, [], findings=[xid, slow])) == ["link", "node"]
    assert kinds(run_job(sample, [], findings=[xid])) == ["node"]


def test_what_was_not_seen_is_no_all_clear(sample):
    sample.jobs.append("7|7|COMPLETED|gpu[01-05]|nobody|train")
    sample.record("gpu04", HOUR, "epilog", job="7", window=no_window("unreadable"))
    document = run_job(sample, [port(3, blind=["symbol_error"])])
    assert "as far as it could be seen" in document["conclusions"][0]["text"]
    assert document["unseen"] == [
        "the window of gpu04: unreadable",
        "the window of gpu05: no record of the job's end",
        "symbol_error of mlx5_3 on gpu02: at the ceiling, unreadable or reloaded",
    ]


def test_a_running_job_has_no_conclusion(sample):
    sample.jobs.append("7|7|RUNNING|gpu[01-02]|nobody|train")
    assert kinds(sample.save().json("--job", "7")) == ["unknown"]


def test_accounting_knows_a_task_that_the_controller_has_forgotten(sample):
    run_job(sample, [])
    refusal = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
    write_script(sample.folder / "bin/squeue", refusal)
    write_script(sample.folder / "bin/sacct", "echo '5_2|7|CANCELLED by 0|gpu[01-03]|nobody|train'")
    document = sample.json("--job", "5_2")
    assert (document["job"], document["state"], kinds(document)) == ("7", "CANCELLED by 0", ["nothing"])


def test_each_run_of_a_requeued_job(sample):
    run_job(sample, [port(3, symbol_error=5000)], ago=3 * HOUR)
    last = run_job(sample, [], nodes=2, restart=1)
    assert (kinds(last), last["nodeset"], last["restarts"]) == (["nothing"], "gpu[01-02]", [0, 1])
    assert kinds(sample.json("--job", "7", "--restart", "0")) == ["link"]


def test_an_older_job_with_the_same_number_is_left_out(sample):
    run_job(sample, [port(3, symbol_error=5000)], ago=30 * DAY)
    assert run_job(sample, [], nodes=1)["nodeset"] == "gpu01"


def test_a_large_job_shows_its_odd_node(sample):
    sample.record(
        "gpu40", HOUR, "epilog", job="7", window=window(sample.now, ports=[port(1, symbol_error=5000)])
    )
    run_job(sample, [], nodes=39)
    short, full = (sample.report("--job", "7", *more).out for more in ([], ["--all"]))
    assert "*5.0k" in short and (short.count(" traffic "), full.count(" traffic ")) == (16, 40)


def test_the_node_that_sent_a_job_back_to_the_queue_is_looked_for(sample, monkeypatch):
    asked = []
    monkeypatch.setattr("gate.report.builder.refresh", lambda _, nodes, hurry: asked.extend(nodes))
    sample.jobs.append("7|7|PENDING||nobody|train")
    sample.drain("gpu02", HOUR, [on_rail("pcie.width", 1, "x8", "x16")], "prolog", job="7")
    assert [each["node"] for each in sample.save().json("--job", "7")["refused"]] == ["gpu02"]
    assert set(asked) == set(sample.nodes)
