"""Output of real machines, read by the parsers and judged as the probes judge it."""

import re
import statistics
from collections import Counter, defaultdict

import pytest

from gate.model.sweep import Status
from gate.probes import nccl_log, nccl_tests, nvbandwidth, perftest
from gate.probes.host import Outcome, finished
from gate.probes.perftest_output import bandwidth_rows, latency_rows
from gate.probes.records import RailEnd
from gate.probes.toolkit import Toolkit
from tests.lab.captures import capture, unpack
from tests.lab.standins import LocalHost

MIB = 2**20 * 8 / 1e9


def text(name):
    return capture(name).read_text(encoding="utf-8")


def ended(output, exit_status=0, node="a"):
    return finished(node, "", Outcome(exit_status, output), overdue=False)


def member(name, gpus, devices):
    toolkit = Toolkit(LocalHost(name, ""), {}, frozenset(), False, "", "", tuple(gpus))
    return nccl_tests.Member(toolkit, [RailEnd(device, gpu=gpu) for device, gpu in zip(devices, gpus)])


@pytest.mark.parametrize(
    ("name", "count", "size", "gbps"),
    [
        ("perftest/write-bw-azure-sweep.txt", 23, 8388608, 196.55),
        ("perftest/write-bw-loopback-8m.txt", 2, 8388608, 24056.72 * MIB),
        ("perftest/write-bw-loopback-all-sizes.txt", 24, 8388608, 23240.68 * MIB),
        ("perftest/write-bw-run-infinitely.txt", 5, 65536, 92.57),
        ("soft-roce/ib_write_bw-rail0-client.txt", 1, 65536, 10.79 * MIB),
        ("soft-roce/ib_write_bw-rail0-server.txt", 1, 65536, 10.79 * MIB),
    ],
)
def test_bandwidth(name, count, size, gbps):
    rows = bandwidth_rows(text(name))
    assert (len(rows), rows[-1].message_bytes, rows[-1].gbps) == (count, size, pytest.approx(gbps))
    assert bandwidth_rows(text(name).replace("\n", "\r\n")) == rows
    assert latency_rows(text(name)) == []


def test_latency():
    assert latency_rows(text("perftest/read-lat-azure.txt")) == [
        (2, 1000, 5.35, 11.78, 5.49, 5.5, 5.74, 11.78)
    ]
    client = text("soft-roce/ib_write_lat-rail0-client.txt")
    [row] = latency_rows(client)
    assert (row.typical_us, row.p99_us) == (651.2, 4885.05)
    assert latency_rows(client.replace("961.67", "-nan")) == [row]
    assert len(latency_rows(text("soft-roce/ib_write_lat-rail0-server.txt"))) == 1


def session(title):
    """Each command of one section of the transcript, as it ended."""
    section = text("soft-roce/perftest-failures.txt").split(f"## {title}\n")[1].split("\n## ")[0]
    commands = re.findall(r"^([ab])\$ ([^\n]*)\n(.*?)\[exit (\d+),", section, re.MULTILINE | re.DOTALL)
    wanted = [found for found in commands if re.match("timeout|until", found[1])]
    return [ended(output, int(status), node) for node, _, output, status in wanted]


BLACK_HOLE = "data path black hole on rail1, TCP exchange on rail0"


@pytest.mark.parametrize(
    ("title", "first", "status", "words"),
    [
        ("IPv6 GID", 0, Status.OK, ""),
        ("no -x", 0, Status.OK, ""),
        ("empty gid index", 0, Status.CRASHED, "Incompatibility"),
        ("size mismatch", 0, Status.FAILED, "a: Failed status 10"),
        (BLACK_HOLE, 0, Status.TIMED_OUT, "a: stopped at its deadline"),
        (BLACK_HOLE, 2, Status.FAILED, "to RTR"),
        ("black hole again, permanent neighbour entry", 0, Status.TIMED_OUT, "deadline"),
    ],
)
def test_runs_with_both_ends(title, first, status, words):
    verdict = perftest.judge(*session(title)[first : first + 2])
    assert verdict.status is status
    assert words in verdict.detail
    assert bool(verdict.figures) == (status is Status.OK)


@pytest.mark.parametrize(
    ("title", "status", "words"),
    [
        ("no server", Status.CRASHED, "Couldn't connect to 10.0.0.2:18515"),
        ("wrong device", Status.CRASHED, "mlx5_9 not found"),
        ("IPv6 server address", Status.CRASHED, "Address family"),
        ("local link down before start", Status.FAILED, "state is Down"),
    ],
)
def test_clients_that_never_met_their_server(title, status, words):
    verdict = perftest.judge(session(title)[0], ended("", 143, "b")._replace(stopped=True))
    assert verdict.status is status
    assert words in verdict.detail


def test_the_server_that_could_not_listen_is_the_cause():
    server = session("port in use; server with no client")[0]
    assert perftest.judge(session("no server")[0], server).detail.startswith("b: Couldn't listen")
    assert perftest.judge(session("no -x")[0], server).status is Status.CRASHED


@pytest.mark.parametrize("exit_status", [124, 137, 139, -11])
def test_a_server_that_went_away_is_no_failed_wire(exit_status):
    verdict = perftest.judge(session("size mismatch")[0], ended("", exit_status, "b"))
    assert verdict.status is (Status.TIMED_OUT if exit_status == 124 else Status.CRASHED)
    assert verdict.detail.startswith("b: ")


def test_nvbandwidth_text():
    gpus = [f"0000:{bus}0:00.0" for bus in range(1, 9)]
    output = text("nvbandwidth/v0.2-8xh800-full.txt")
    figures = nvbandwidth.judge(ended(output), gpus).figures
    to_gpu, to_host = [figures[f"host>{gpu}"] for gpu in gpus], [figures[f"{gpu}>host"] for gpu in gpus]
    assert (min(to_gpu), max(to_gpu), sum(to_gpu)) == (55.28, 55.34, pytest.approx(442.52, abs=0.05))
    assert (min(to_host), max(to_host)) == (55.09, 55.15)
    assert len(figures) == 8 + 8 + 8 * 7
    assert "host>cuda7" in nvbandwidth.judge(ended(output), gpus[:7]).figures
    cut_short = output[: output.index("SUM device_to_host_memcpy_ce")]
    assert nvbandwidth.judge(ended(cut_short), gpus).status is Status.CRASHED


def test_nvbandwidth_json():
    output = text("nvbandwidth/v0.5-1gpu.json")
    assert Counter(c.status for c in nvbandwidth.parse(output).cases.values()) == {"Passed": 15, "Waived": 17}
    verdict = nvbandwidth.judge(ended(f"srun: a warning\n{output}\nand another"), ["0000:01:00.0"])
    assert verdict.figures == {"host>0000:01:00.0": 12.3964, "0000:01:00.0>host": 13.2001}
    assert nvbandwidth.judge(ended(output.replace("Waived", "Error", 1)), []).status is Status.CRASHED


@pytest.mark.parametrize(
    ("name", "mean", "gib", "bus"),
    [
        ("nccl-tests/azure-ipoib.txt", 1.38997, 8, 3.15),
        ("nccl-tests/azure-rdma.txt", 56.3994, 8, 187.22),
        ("nccl-tests/oci-2node-h100.txt", 464.075, 16, 471.22),
        ("nccl-tests/old-allgather-8xa100.txt", 58.2651, 8, 223.39),
        ("nccl-tests/old-allreduce-8xa100.txt", 68.4048, 8, 235.26),
        ("nccl-tests/old-allreduce-deepops.txt", 113.289, 4, 191.05),
        ("nccl-info/roce-gdr-disabled-2.26.6.txt", 0.201051, 1, 0.45),
    ],
)
def test_nccl_tables(name, mean, gib, bus):
    table = nccl_tests.parse(text(name))
    assert (table.mean_bus_bandwidth, table.wrong_values) == (mean, 0)
    assert (table.largest.message_bytes, table.largest.bus_bandwidth) == (gib * 2**30, bus)


def test_a_debug_line_inside_a_row():
    output = text("nccl-tests/oci-2node-h100.txt")
    torn = output.replace("-1    68359", "-1node-14:7:9 [0] NCCL INFO Connected all rings\n    68359")
    assert torn != output
    assert nccl_tests.parse(torn) == nccl_tests.parse(output)


def test_pairwise_logs(tmp_path):
    by_node = defaultdict(list)
    logs = list(unpack("nccl-tests/pairwise-10node-uniform.tar.gz", tmp_path).glob("*.log"))
    for log in logs:
        _, _, gpus, *nodes = log.stem.split("_")
        for node in nodes:
            by_node[gpus, node].append(nccl_tests.parse(log.read_text()).mean_bus_bandwidth)
    assert len(logs) == 180
    expected = {"G1": (37.6, 38.3), "G2": (70.2, 70.5), "G4": (83.1, 85.0), "G8": (91.6, 91.8)}
    for group, span in expected.items():
        medians = [statistics.median(values) for (gpus, _), values in by_node.items() if gpus == group]
        assert (min(medians), max(medians)) == pytest.approx(span, abs=0.051)


def test_nccl_network_failure():
    output = text("nccl-tests/v2.17.6-network-failure.txt")
    assert nccl_tests.parse(output) == ([], None, None)
    assert nccl_tests.judge(ended(output, 3), []).status is Status.FAILED
    assert nccl_tests.judge(ended(output, 139), []).status is Status.CRASHED


def test_a_fast_table_without_a_log_proves_nothing():
    members = [member(name, ["0000:0f:00.0"], ["mlx5_0"]) for name in "ab"]
    assert nccl_tests.judge(ended(text("nccl-tests/azure-rdma.txt")), members).status is Status.UNPROVEN


@pytest.mark.parametrize(("device", "status"), [("mlx5_0", Status.OK), ("mlx5_2", Status.UNPROVEN)])
def test_an_hca_that_was_only_offered_is_not_proven(device, status):
    members = [member(name, ["0000:08:00.0"], [device]) for name in "ab"]
    assert nccl_tests.judge(ended(text("nccl-info/roce-gdr-disabled-2.26.6.txt")), members).status is status


def test_log_of_sixteen_ranks_on_infiniband():
    log = text("nccl-info/nebius-ib-sharp-2.19.3.txt")
    ranks = nccl_log.parse(log)
    hcas = tuple((f"mlx5_{n}", 1) for n in range(8))
    assert [(r.rank, r.host) for r in ranks] == [(n, f"worker-{n // 8}") for n in range(16)]
    assert {(r.network, r.offered, r.gpudirect) for r in ranks} == {("IB", hcas, True)}
    assert {hca for r in ranks[:8] for hca in r.used} == set(hcas)
    assert (ranks[0].gpu, ranks[15].gpu) == ("0000:8d:00.0", "0000:b7:00.0")
    assert ("mlx5_6", 1) in ranks[2].used
    assert nccl_log.parse("".join(f"[rank3]: {line}\r\n" for line in log.splitlines())) == ranks


def test_log_of_roce_without_gpudirect():
    ranks = nccl_log.parse(text("nccl-info/roce-gdr-disabled-2.26.6.txt"))
    assert [(r.rank, r.host) for r in ranks] == [(0, "node01"), (1, "node02")]
    offered, used = (("mlx5_0", 1), ("mlx5_2", 1)), (("mlx5_0", 1),)
    assert {(r.network, r.offered, r.used, r.gpudirect) for r in ranks} == {("IB", offered, used, False)}


def test_log_of_a_socket_fallback():
    ranks = nccl_log.parse(text("nccl-info/socket-fallback-graph-2.28.9.txt"))
    assert {(r.host, r.offered, r.used) for r in ranks} == {("node01", (), ())}
    assert "Socket" in {r.network for r in ranks} <= {"Socket", None}
    assert (ranks[0].rank, ranks[0].gpu) == (1, "0000:41:00.0")
