"""No text crashes a parser, and the log formats that the captures lack."""

import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.probes import nccl_log, nccl_tests, nvbandwidth, perftest, perftest_output
from gate.probes.host import Outcome, finished
from gate.probes.records import MAX_TOOL_OUTPUT

INFO = "n1:7:8 [0] NCCL INFO "
SAMPLES = [
    " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n 64 10 1.00 2.00 0.1\n",
    " #bytes t_typical[usec] \n 2 10 1.0 9.0 2.0 2.1 0.1 3.0 4.0\n",
    "Device 0: H100 (00000000:1b:00)\nRunning host_to_device_memcpy_ce.\n 0 \n 0 55.1 \n"
    "SUM host_to_device_memcpy_ce 55.1\nRunning device_to_host_memcpy_ce.\n 0 \n 0 55.1 \n"
    "SUM device_to_host_memcpy_ce 55.1\n",
    f"{INFO}NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:10.0.0.1<0>\n{INFO}Using network IB\n"
    f"{INFO}comm 0x1 rank 0 nranks 2 cudaDev 0 busId 1b000 - Init COMPLETE\n"
    f"{INFO}Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n"
    "# size count type time algbw busbw #wrong\n 8 2 float 1.0 2.0 3.0 0\n"
    "# Out of bounds values : 0 OK\n# Avg bus bandwidth : 3.0\n",
]
ODD_WORDS = st.sampled_from(["nan", "inf", "-1", "1e999", "9" * 5000, "²", "٣", "\n", "\n{", "", INFO])
patient = settings(deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))


@st.composite
def damaged(draw):
    words = draw(st.sampled_from(SAMPLES)).split(" ")
    for _ in range(draw(st.integers(0, 4))):
        words[draw(st.integers(0, len(words) - 1))] = draw(ODD_WORDS | st.text(max_size=8))
    text = " ".join(words)
    return text[: draw(st.none() | st.integers(0, len(text)))]


def verdicts(text, exit_status=0):
    end = finished("a", "", Outcome(exit_status, text), overdue=False)
    return [perftest.judge(end, end), nvbandwidth.judge(end, ["0000:1b:00.0"]), nccl_tests.judge(end, [])]


@patient
@given(st.text() | damaged(), st.sampled_from([0, 0, 0, 1, 124, 127, -9]))
def test_any_text_gives_a_verdict(text, exit_status):
    for verdict in verdicts(text, exit_status):
        assert all(math.isfinite(figure) and figure >= 0 for figure in verdict.figures.values())
        assert (verdict.status is Status.OK) != bool(verdict.detail)
        assert verdict.status is not Status.OK or exit_status == 0
    assert all(math.isfinite(row.p99_us) for row in perftest_output.latency_rows(text))
    assert all(set(rank.used) <= set(rank.offered) for rank in nccl_log.parse(text))


KEYS = st.sampled_from(["testcases", "name", "status", "bandwidth_matrix", "GPU Device list"])
LEAVES = st.none() | st.floats() | st.integers() | st.sampled_from(["Passed", nvbandwidth.TO_GPU, "1.5"])


@patient
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner)))
def test_any_json_gives_a_verdict(document):
    assert verdicts(json.dumps({"nvbandwidth": document}))[1].status is Status.CRASHED


def test_output_over_the_limit_is_a_crash_that_says_so():
    for verdict in verdicts(SAMPLES[0] + " " * MAX_TOOL_OUTPUT)[:2]:
        assert verdict.status is Status.CRASHED
        assert "the limit is 4,194,304" in verdict.detail


def test_a_log_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(nccl_log, "MAX_NCCL_LOG", 10)
    with pytest.raises(GateError, match="the limit is 10"):
        nccl_log.parse(SAMPLES[3])


def test_a_timed_run_that_delivered_nothing_failed():
    assert verdicts(SAMPLES[0].replace("10 1.00 2.00", "0 0.00 0.00"))[0].status is Status.FAILED


def test_no_bandwidth_from_delivered_messages_is_no_figure():
    assert verdicts(SAMPLES[0].replace("10 1.00 2.00", "221 0.00 0.00"))[0].status is Status.CRASHED


@pytest.mark.parametrize(
    "devices",
    [
        ["NET/IB : Using [2]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [RO]; OOB eth0:10.0.0.1<0>"],
        [
            "NET/IB : Using [0]mlx5_0:1/RoCE [1]mlx5_1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>",
            "NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 speed=400000 ndevs=2",
        ],
    ],
)
def test_a_merged_device_uses_all_its_hcas(devices):
    lines = [*devices, "Channel 00 : 3[1b000] -> 4[9a000] [receive] via NET/IB/2"]
    [rank] = nccl_log.parse("".join(f"{INFO}{line}\n" for line in lines))
    assert (rank.rank, rank.used, rank.gpudirect) == (4, (("mlx5_0", 1), ("mlx5_1", 1)), False)


def test_a_cut_line_gives_no_fact_and_no_new_host():
    cut = f"{INFO}Channel 01/0 : 0[0] -> 1[0] [send] via NET/Socket/1"
    assert nccl_log.parse(cut + SAMPLES[3]) == nccl_log.parse(SAMPLES[3])


def test_a_rank_is_numbered_in_its_largest_communicator():
    lines = [
        f"comm 0x1 rank {r} nranks {n} cudaDev 0 busId 100001b000 - Init START" for r, n in ((9, 16), (1, 2))
    ]
    [rank] = nccl_log.parse("".join(f"{INFO}{line}\n" for line in lines))
    assert (rank.rank, rank.gpu) == (9, "10000:1b:00.0")
