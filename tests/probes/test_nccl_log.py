"""Reading NCCL's logs in pieces, and telling its warnings apart."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.errors import GateError
from gate.probes import nccl_log
from gate.probes.nccl_lines import Message, messages
from gate.probes.nccl_process import WANTED
from gate.probes.nccl_warnings import OTHERS, classify
from tests.lab.nccl_logs import CLOSED, MEMLOCK, NO_MEMORY, PORT_DOWN, JobLog

JOB = JobLog(nodes=2, gpus=2)
COMPLETION = "NET/IB: Got completion from peer 192.0.2.2<54862> with "


def read(*pieces):
    log = nccl_log.Log()
    log.add(pieces)
    return log.close()


@pytest.mark.parametrize(
    ("text", "kind", "adapter", "peer"),
    [
        ("NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129", "ib-retries", None, None),
        (f"{COMPLETION}error 4, opcode 0, len 0, vendor err 81 (Send)", "ib-protection", None, "192.0.2.2"),
        (
            f"{COMPLETION}status=12 opcode=0 len=0 vendor err 129 (Recv) localGid fd00::2 remoteGidsfd00::3",
            *("ib-retries", "fd00::2", "192.0.2.2"),
        ),
        (
            f"{COMPLETION}status=5 opcode=0 len=0 vendor err 249 (Recv) localGid ::2 remoteGids::3 hca mlx5_10",
            *("ib-flushed", "mlx5_10", "192.0.2.2"),
        ),
        (
            f"{COMPLETION}status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129  hca ibp24s0",
            *("ib-retries", "ibp24s0", "192.0.2.2"),
        ),
        (f"{COMPLETION}status=1 opcode=0 len=12 vendor err 104 (Send)", "ib-completion", None, "192.0.2.2"),
        (MEMLOCK, "memlock", None, None),
        ("Call to ibv_create_cq failed with error Cannot allocate memory", "memlock", None, None),
        ("Call to ibv_reg_mr_iova2 failed with error Bad address", "registration", None, None),
        (
            "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_3:1, curr state INIT",
            *("ib-connect", "mlx5_3", None),
        ),
        ("NET/IB : Got async event : port error", "port-down", None, None),
        ("NET/IB : mlx5_1:1 Got async error event: port error", "port-down", "mlx5_1", None),
        (PORT_DOWN, "port-down", "mlx5_2", None),
        ("NET/IB : mlx5_1:1 Got async event : client reregistration", "port-changed", "mlx5_1", None),
        ("NET/IB : mlx5_1:1 async fatal event: local catastrophic error", "ib-fatal", "mlx5_1", None),
        (
            "NET/IB : mlx5_1:1 async fatal event on QP (0x7f): local access violation",
            "ib-queue",
            "mlx5_1",
            None,
        ),
        ("NET/IB : Unable to open device mlx5_4", "no-verbs", "mlx5_4", None),
        (CLOSED.format(peer="gpu02-ib.example.org"), "peer-closed", None, "gpu02-ib.example.org"),
        (
            "socketProgressOpt: Call to recv from fe80::1%ib0<4711> failed : Connection reset by peer",
            *("peer-closed", None, "fe80::1%ib0"),
        ),
        (
            "socketPollConnect: connect to 192.0.2.7<4711> returned Connection refused, exceeded error retry count",
            *("no-connection", None, "192.0.2.7"),
        ),
        ("Bootstrap : no socket interface found", "no-network", None, None),
        (NO_MEMORY, "gpu-memory", None, None),
        ("Cuda failure 'uncorrectable NVLink error detected during the execution'", "gpu-fault", None, None),
        ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 13000", "same-gpu", None, None),
        ("Error while creating shared memory segment /dev/shm/nccl-a (size 9637888)", "shm", None, None),
        (
            "[Proxy Service 3] Failed to execute operation Setup from rank 3, retcode 1",
            "aftermath",
            None,
            None,
        ),
        ("NET/OFI aws-ofi-nccl initialization failed", "ofi-start", None, None),
        (
            "NET/OFI Request 0x7f completed with error. RC: 103. Error: 4126 (Unresponsive receiver).",
            *("ofi-peer", None, None),
        ),
        ("Topology detection : could not read /sys/x, ignoring", "unknown", None, None),
    ],
)
def test_the_forms_of_a_warning(text, kind, adapter, peer):
    found = classify(text)
    assert (found.kind.id, found.adapter, found.peer) == (kind, adapter, peer)


@pytest.mark.parametrize(
    ("before", "place", "time"),
    [
        ("", "misc/socket.cc:49", None),
        (" 12: ", "misc/socket.cc:49", None),
        ("[default3]:[2026-03-10 02:00:00] ", "misc/socket.cc:49 (socketProgress)", 1773108000),
        ("2026-03-10T01:59:00Z [rank3]: [2026-03-10 02:00:00.250] ", "ib_plugin.c:1615", 1773108000.25),
        ("Tue Mar 10 02:00:00 2026[1,3]<stdout>:", "init.cc:1", 1773108000),
        ("[2026-13-40 02:00:00] ", "int nccl_net_ofi_ep_t::listen(void*, int [4]):969", None),
        ("gpu09:1:2 [0] NCCL INFO Trees [0] 1/-1 ", "init.cc:1", None),
    ],
)
def test_what_launchers_put_before_a_warning(before, place, time):
    found = list(messages([f"{before}gpu02:41:42 [3] {place} NCCL WARN Text\r\n"], WANTED))
    assert found == [Message("gpu02", 41, 3, "Text", True, time)]


def test_a_warning_that_has_lost_its_prefix_is_nobodys():
    found = list(messages(["gpu09:1:2 [0] NCCL INFO Trees et.cc:49 NCCL WARN Text"], WANTED))
    assert found == [Message("", 0, -1, "Text", True)]


TEXT = JOB.text() + "NCCL version 2.19.3+cuda12.3\n" + "x" * 5000 + JOB.warn(1, MEMLOCK, at="02:00:00")


@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(0, len(TEXT)), max_size=30))
def test_the_pieces_may_be_cut_anywhere(cuts):
    edges = [0, *sorted(cuts), len(TEXT)]
    whole = list(messages([TEXT], WANTED))
    assert len(whole) == 4 * 12 + 2
    assert list(messages((TEXT[a:b] for a, b in zip(edges, edges[1:])), WANTED)) == whole


def test_a_name_without_its_start_is_no_new_host():
    cut = JOB.info(3, "cudaDriverVersion 12080")[2:]
    assert read(cut, JOB.text()).ranks() == read(JOB.text()).ranks()


def test_a_long_figure_stuck_to_a_name_is_cut():
    [rank] = read("9" * 120 + JOB.info(0, "Using network IB")).ranks()
    assert rank.host == "9" * 59 + "gpu01"


def test_a_host_whose_name_ends_in_anothers_stays_apart():
    job = JobLog(nodes=2, gpus=1)
    job.nodes = ["gpu1", "bgpu1"]
    assert [rank.host for rank in read(job.text()).ranks()] == job.nodes


def test_endless_kinds_and_places_are_counted_but_not_kept(monkeypatch):
    monkeypatch.setattr(nccl_log, "MAX_UNKNOWN_KINDS", 3)
    monkeypatch.setattr(nccl_log, "MAX_PLACES", 100)
    kinds = (JOB.warn(0, f"Odd {'x' * n} at 0x{m}f") for n in range(10) for m in range(2))
    peers = (JOB.warn(0, CLOSED, peer=n) for n in range(500))
    log = read(*kinds, *peers, JOB.warn(3, NO_MEMORY))
    kept = [(kind.id, folded.count, len(folded.places)) for kind, folded in log.warnings.items()]
    assert kept == [
        *[("unknown", 2, 1)] * 3,
        (OTHERS.id, 14, 1),
        ("peer-closed", 500, 96),
        ("gpu-memory", 1, 1),
    ]
    assert log.places_dropped


def test_too_many_facts_are_refused_before_the_end(monkeypatch):
    monkeypatch.setattr(nccl_log, "MAX_FACTS", 1000)
    lines = (f"n{n}:1:1 [0] NCCL INFO Using network IB\n" for n in range(10**9))
    with pytest.raises(GateError, match="more than 1,000 distinct facts"):
        nccl_log.Log().add(lines)
