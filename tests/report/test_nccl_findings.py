"""What an NCCL log says beyond its ranks' ways: warnings, who failed first, differences, rings and merged adapters."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.lab.captures import capture
from tests.lab.nccl_logs import CLOSED, MEMLOCK, NO_MEMORY, PORT_DOWN, RETRIES, JobLog
from tests.lab.sample_fleet import HOUR, window

JOB = JobLog()
SECOND_NODE = range(8, 16)
STRANGE = "Something that no release has said"


@pytest.fixture
def saved(tmp_path):
    def save(*texts):
        folder = tmp_path / f"logs{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for number, text in enumerate(texts):
            (folder / f"{number}.log").write_text(text)
        return folder

    return save


@pytest.fixture
def follow(story, saved):
    return lambda *texts: story.json("--nccl-log", saved(*texts))["nccl"]


def said(run):
    return " ".join(run.out.split())


def test_a_clean_log_says_what_it_looked_at(story, saved):
    run = story.report("--nccl-log", saved(JOB.text()), "--exit-code")
    assert run.code == 0
    for words in (
        "Nothing wrong",
        "No ring crosses rails, in 24 connections between nodes.",
        "NCCL_IB_TIMEOUT=20,",
    ):
        assert words in said(run)


@pytest.mark.parametrize("text", [RETRIES, MEMLOCK, STRANGE])
def test_a_log_with_any_warning_is_not_clean(story, saved, text):
    run = story.report("--nccl-log", saved(JOB.text() + JOB.warn(9, text)), "--exit-code")
    assert run.code == 1 and "Nothing wrong" not in run.out
    assert text.format(peer="10.0.0.1") in said(run)


def test_warnings_fold_by_kind_with_rank_node_adapter_and_peer(follow):
    warned = [JOB.warn(rank, RETRIES, peer=1, at="02:00:07") for rank in (2, 2, 18)]
    [row] = follow(JOB.text() + "".join(warned))["warnings"]
    assert (row["kind"], row["count"], row["ranks"], row["nodes"]) == ("ib-retries", 3, "2,18", "gpu[01,03]")
    assert "NCCL_IB_GID_INDEX" in row["cause"]
    where = {
        "rank": 2,
        "node": "gpu01",
        "pid": 7002,
        "gpu": 2,
        "adapter": "mlx5_2",
        "rail": "2",
        "peer": "gpu02",
    }
    assert row["at"][0] == {**where, "time": "2026-03-10T02:00:07"}


def test_warnings_alone_are_a_log(story, saved):
    document = story.json("--nccl-log", saved(JOB.warn(9, NO_MEMORY) + f"NCCL WARN {MEMLOCK}", "loss 2.3\n"))
    assert [row["kind"] for row in document["nccl"]["warnings"]] == ["gpu-memory", "memlock"]
    assert "Failed first: process 7001 on gpu02." in document["nccl"]["first_failure"]["text"]
    assert "NCCL_DEBUG=INFO" in document["unseen"][0] and "1.log" in document["unseen"][1]


FAILURES = {
    "the witnesses are printed first": (
        [(0, CLOSED, 1), (16, CLOSED, 1), (11, NO_MEMORY)],
        ("own", "11", "gpu02"),
    ),
    "a witness fails on its way out": (
        [(0, CLOSED, 1), (0, NO_MEMORY), (11, MEMLOCK)],
        ("own", "11", "gpu02"),
    ),
    "the time beats the order": (
        [(3, MEMLOCK, 0, "02:00:09"), (20, MEMLOCK, 0, "02:00:01")],
        ("own", "20", "gpu03"),
    ),
    "a chain of witnesses": (
        [(0, RETRIES, 2), (16, RETRIES, 1)],
        ("silent", "8-15", "gpu02"),
    ),
    "one rank is killed, and its neighbours notice": (
        [(0, CLOSED, "gpu02-ib.example.org"), *((rank, CLOSED, 1) for rank in SECOND_NODE if rank != 13)],
        ("silent", "13", "gpu02"),
    ),
    "a failure long after the loss": (
        [(0, RETRIES, 1, "02:00:00"), (20, NO_MEMORY, 0, "02:10:00")],
        ("silent", "8-15", "gpu02"),
    ),
    "one node is cut off": (
        [(2, RETRIES, 1), (10, RETRIES, 2), (18, RETRIES, 1), (10, RETRIES, 0)],
        ("common", "", "gpu02"),
    ),
    "its port went down": (
        [(10, PORT_DOWN, 0, "02:00:00"), (2, RETRIES, 1, "02:00:30"), (10, RETRIES, 2, "02:00:30")],
        ("port", "10", "gpu02"),
    ),
    "a port went down hours before": (
        [(18, PORT_DOWN, 0, "00:00:00"), (2, RETRIES, 1, "02:00:30")],
        ("silent", "8-15", "gpu02"),
    ),
    "two lost each other": ([(2, RETRIES, 1), (10, RETRIES, 0)], ("unclear", "", "")),
    "the job outlived a port": ([(10, PORT_DOWN)], None),
    "an unknown warning, and then its node is lost": (
        [(0, CLOSED, 1), (11, STRANGE), (12, CLOSED, 1)],
        ("own", "11", "gpu02"),
    ),
    "an unknown warning before a known failure": (
        [(11, STRANGE, 0, "02:00:00"), (0, CLOSED, 1, "02:00:01"), (20, NO_MEMORY, 0, "02:00:02")],
        ("own", "11", "gpu02"),
    ),
    "an unknown warning on a node that nobody lost": (
        [(20, STRANGE), (0, CLOSED, 1)],
        ("silent", "8-15", "gpu02"),
    ),
    "an unknown warning long before the loss": (
        [(11, STRANGE, 0, "01:40:00"), (0, CLOSED, 1, "02:00:00")],
        ("silent", "8-15", "gpu02"),
    ),
    "an unknown warning that a witness outlived": (
        [(0, STRANGE), (11, STRANGE), (0, CLOSED, 1)],
        ("silent", "8-15", "gpu02"),
    ),
    "an unknown warning about a peer": (
        [(11, STRANGE + " to {peer}<4>", 2), (0, CLOSED, 1)],
        ("silent", "8-15", "gpu02"),
    ),
    "an unknown warning alone": ([(11, STRANGE)], None),
}


@pytest.mark.parametrize("case", FAILURES)
@pytest.mark.parametrize("files", ["one", "one a rank"])
def test_who_failed_first(follow, case, files):
    warnings, expected = FAILURES[case]
    if files == "one":
        texts = [JOB.text() + "".join(JOB.warn(*each) for each in warnings)]
    else:
        own = ("".join(JOB.warn(*each) for each in warnings if each[0] == rank) for rank in range(JOB.size))
        texts = [JOB.start(rank) + text for rank, text in enumerate(own)]
    first = follow(*texts)["first_failure"]
    assert (first and (first["how"], first["ranks"], first["nodes"])) == expected


def test_the_order_of_files_is_not_that_of_failures(follow):
    first = follow(*(JOB.start(rank) + JOB.warn(rank, MEMLOCK) for rank in (3, 9)))["first_failure"]
    assert first["ranks"] == "3,9" and "in an order that the logs do not show" in first["text"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            ("Loaded net plugin NCCL RDMA Plugin v10 (v10)", "Could not find: libnccl-net.so."),
            "network plugin is none, against NCCL RDMA Plugin v10 (v10)",
        ),
        (("Using network NCCL RDMA Plugin v10", "Using network IB"), "network is IB, against NCCL RDMA"),
        (("2.27.7+", "2.26.2+"), "NCCL version is 2.26.2+cuda12.9, against 2.27.7+cuda12.9"),
        (("12080", "12040"), "CUDA driver is 12040, against 12080"),
        (("to 20.", "to 14."), "NCCL_IB_TIMEOUT is 14, against 20"),
        (("NCCL_IB_TIMEOUT set", "Other"), "NCCL_IB_TIMEOUT is not set, against 20"),
        (("NCCL_IB_TIMEOUT", "NCCL_PROTO"), "against 20; NCCL_PROTO is 20, against not set"),
    ],
)
def test_a_node_that_is_unlike_the_rest(follow, change, words):
    [problem] = follow(JOB.text(change, SECOND_NODE))["problems"]
    assert (problem["kind"], problem["nodes"]) == ("differs", "gpu02")
    assert "ranks 8-15 on gpu02" in problem["text"] and words in problem["text"]


@pytest.mark.parametrize(
    "more",
    [
        [JOB.info(rank, f"NCCL_IB_HCA set to mlx5_{rank % 8}") for rank in range(JOB.size)],
        [JOB.info(rank, f"NCCL_HOSTID set by environment to {rank // 8}") for rank in range(JOB.size)],
        [JOB.info(0, "NCCL_ALGO set by environment to Ring")],
        [JOB.info(rank, "NCCL_IB_SL set by environment to 1.") for rank in (1, 9, 17)],
        [
            JOB.info(rank, "NCCL_NET set by environment to IB")[: -1 - (rank == 9)] + JOB.info(0, "A")
            for rank in (8, 9)
        ],
    ],
    ids=["by local rank", "by node", "only rank 0 says", "one rank a node says", "cut short"],
)
def test_settings_that_only_seem_to_differ(follow, more):
    assert follow(JOB.text() + "".join(more))["differences"] == []


def test_the_bare_versions_of_older_releases(follow):
    old = ("NCCL version 2.27.7+cuda12.9", "Other")
    texts = [
        f"NCCL version 2.{21 - (rank in SECOND_NODE)}.5+cuda12.4\n" + JOB.start(rank).replace(*old)
        for rank in range(JOB.size)
    ]
    assert [each["nodes"] for each in follow(*texts)["differences"][0]["values"]] == ["gpu[01,03]", "gpu02"]
    assert "2.21.5+cuda12.4, against 2.20.5" in follow("".join(texts))["problems"][0]["text"]


def test_a_ring_that_crosses_rails(follow):
    log = follow(JOB.text(("[receive] via NET/NCCL RDMA Plugin v10/2", "[receive] via NET/IB/3"), [10]))
    crossing = {"sender": "gpu01", "receiver": "gpu02", "sent_on": "rail 2", "received_on": "rail 3"}
    assert log["rings"] == {"connections": 24, "by_name": False, "crossed": [crossing]}
    assert [problem["kind"] for problem in log["problems"]] == ["crossed"]


def test_all_to_all_may_cross_rails(follow):
    send = JOB.info(1, "Channel 00/1 : 1[1] -> 10[2] [send] via NET/IB/1/GDRDMA/Shared")
    receive = JOB.info(10, "Channel 00/1 : 1[1] -> 10[2] [receive] via NET/IB/2/GDRDMA/Shared")
    assert follow(JOB.text() + send + receive)["problems"] == []


def test_the_rings_and_setup_of_a_real_log(story):
    log = story.json("--nccl-log", capture("nccl-info/nebius-ib-sharp-2.19.3.txt"))["nccl"]
    assert log["rings"]["connections"] > 32 and log["rings"]["crossed"] == []
    assert (log["setup"]["NCCL version"], log["setup"]["network"]) == ("2.19.3+cuda12.3", "IBext")


@pytest.mark.parametrize(
    "line",
    [
        "NET/IB : Made virtual device [8] name=mlx5_0+mlx5_1 speed=400000 ndevs=2",
        "NET/IB : Using [8]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [RO]; OOB eth0:10.0.0.2<0>",
    ],
)
def test_merged_adapters(story, saved, line):
    run = story.report("--nccl-log", saved(JOB.text() + JOB.info(8, line)))
    assert "NCCL merged adapters on gpu02: mlx5_0+mlx5_1." in said(run)


def quoted(label, warning, between=""):
    """As PyTorch ends a rank."""
    result = "ncclSystemError: System call failed."
    return f"{label}{result}\n{label}Last error:\n{between}{label}{warning}\n"


def test_a_warning_that_only_pytorch_quotes(follow):
    failure = quoted(" 1: [rank11]: ", MEMLOCK, between=" 0: step 5\n")
    log = follow(JOB.text() + failure)
    assert [(each["kind"], each["ranks"], each["nodes"]) for each in log["warnings"]] == [
        ("memlock", "11", "gpu02")
    ]
    assert follow(failure)["first_failure"]["text"].startswith("Failed first: rank 11. ")
    assert follow(quoted("", ""))["warnings"][0]["example"] == "ncclSystemError: NCCL gave no reason"


@pytest.mark.parametrize("logged", ["", JOB.warn(11, STRANGE)], ids=["only quoted", "logged too"])
def test_an_unknown_warning_with_which_pytorch_ends_a_rank(follow, logged):
    failure = JOB.text() + JOB.warn(3, STRANGE) * bool(logged) + logged + quoted("[rank11]: ", STRANGE)
    assert follow(failure)["first_failure"]["text"] == f"Failed first: rank 11 on gpu02. {STRANGE}."


def test_a_remote_error_is_not_the_ranks_own(follow):
    failure = quoted("[rank11]: ", STRANGE).replace("ncclSystemError", "ncclRemoteError")
    assert follow(JOB.text() + failure)["first_failure"] is None


def test_an_unknown_warning_before_a_completed_start_was_not_fatal(follow):
    assert (
        follow(JOB.warn(11, STRANGE) + JOB.text() + JOB.warn(0, CLOSED, 1))["first_failure"]["how"]
        == "silent"
    )


def test_an_unknown_warning_before_the_others_time_out(follow):
    timeout = "[rank0]: 2026-03-10 02:10:00 Watchdog caught collective operation timeout: Work\n"
    first = follow(JOB.text() + JOB.warn(11, STRANGE, at="02:00:00") + timeout)["first_failure"]
    assert (first["how"], first["ranks"]) == ("own", "11") and "taken for fatal" in first["text"]


@pytest.mark.parametrize(("at", "how"), [("02:00:00", "own"), (None, "silent")])
def test_where_peers_are_only_addresses_an_unknown_warning_needs_its_time(follow, at, how):
    assert follow(JOB.warn(11, STRANGE, at=at) + JOB.warn(0, CLOSED, 1, at))["first_failure"]["how"] == how


def test_a_warning_counts_once_and_not_every_last_error_is_nccls(follow):
    log = follow(JOB.text() + "Last error:\nno such file\n" + JOB.warn(11, MEMLOCK) + quoted("", MEMLOCK))
    assert [(each["kind"], each["count"]) for each in log["warnings"]] == [("memlock", 1)]


def test_ranks_that_timed_out_did_not_fail_first(follow):
    timeout = (
        "[rank{0}]:[E ProcessGroupNCCL.cpp:563] [Rank 0] Watchdog caught collective operation timeout: Work\n"
    )
    waited = "".join(timeout.format(rank) for rank in range(JOB.size) if rank != 13)
    first = follow(JOB.text() + waited + JOB.warn(20, CLOSED, 0))["first_failure"]
    assert (
        first["how"] == "unclear" and "23 ranks waited" in first["text"] and "Only rank 13 " in first["text"]
    )


def test_lines_that_name_no_process_or_no_real_gpu(follow):
    log = follow(f"NCCL WARN {RETRIES.format(peer='192.0.2.2')}\nNCCL WARN {MEMLOCK}\n")
    assert log["first_failure"]["how"] == "own"
    log = follow("gpu01:7:8 [909195890] alloc.h:39 NCCL WARN Cuda failure 'driver shutting down'\n")
    assert log["warnings"][0]["at"][0]["gpu"] is None


def test_the_jobs_conclusion_has_the_logs_causes(sample, saved):
    for node in ("gpu01", "gpu02", "gpu03", "gpu04"):
        sample.record(node, HOUR, "epilog", job="7", window=window(sample.now))
    logs = saved(JOB.text(("12080", "12040"), SECOND_NODE) + JOB.warn(0, CLOSED, 1) + JOB.warn(11, MEMLOCK))
    document = sample.save().json("--job", "7", "--nccl-log", logs)
    assert [(each["kind"], each["weight"], each["nodes"]) for each in document["conclusions"]] == [
        ("nccl-failed", "strong", "gpu02"),
        ("nccl-warning", "strong", "gpu02"),
        ("nccl-differs", "likely", "gpu02"),
        ("nccl-warning", "possible", "gpu01"),
    ]
    assert "the NCCL log on gpu04: none of its ranks is in the files" in document["not_looked_at"]
    assert said(sample.report("--job", "7", "--nccl-log", logs)).count("Failed first: rank 11 on gpu02") == 1


SMALL = JobLog(nodes=2, gpus=1)
WHOLE = (
    SMALL.text()
    + SMALL.warn(0, RETRIES, 1, "02:00:00")
    + SMALL.warn(1, CLOSED, "gpu01")
    + SMALL.warn(1, PORT_DOWN)
)


@settings(max_examples=20, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 60), st.text(max_size=5)), max_size=20))
def test_a_damaged_log_still_gives_a_report(story, saved, damages):
    text = WHOLE
    for at, length, other in damages:
        text = text[:at] + other + text[at + length :]
    run = story.report("--nccl-log", saved(text + SMALL.warn(0, "Last")), "--exit-code")
    assert (run.code, run.err) == (1, "")
