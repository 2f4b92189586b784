"""The perftest probes, running stand-in tools as real processes."""

import json
import os
import shlex
import threading
import time

import pytest

from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.probes.perftest import Settings, Side, bandwidth, bandwidth_together, gpu_bandwidth, latency
from gate.probes.records import RailEnd
from gate.probes.registry import find_tools
from tests.lab.standins import PATHS, LocalHost

GPU = "0000:1b:00.0"
END = RailEnd("mlx5_1", gpu=GPU)


def sides(*stations, end=END):
    return [Side(toolkit, end) for toolkit in stations]


def words(invocation):
    return shlex.split(invocation.command)


@pytest.mark.parametrize("slow", "ab")
def test_a_slow_end_gives_a_figure(toolkit, slow):
    a, b = (toolkit(name, devices={"mlx5_1": {"gbps": 180}} if name == slow else {}) for name in "ab")
    result = bandwidth(*sides(a, b))
    assert (result.status, result.figures) == (Status.OK, {"gbps": pytest.approx(180)})


def test_the_record_holds_both_commands(toolkit):
    before = time.time()
    sender = Side(toolkit("a"), RailEnd("mlx5_1", 2, gid_index=3, gid_ipv6=True))
    receiver = Side(toolkit("b"), RailEnd("rocep9s0", 1, gid_index=5, gid_ipv6=True))
    settings = Settings(base_port=20000, extra_arguments=("--tclass=96",))
    record = json.loads(json.dumps(bandwidth(sender, receiver, settings).as_dict()))
    tool, same = shlex.quote(PATHS["ib_write_bw"]), "--ipv6 -p 20000 -F -s 8388608 -q 4 -D 3 -f 1 --tclass=96"
    assert [list(end.values()) for end in record["ends"]] == [
        ["a", f"timeout -k 2 18 {tool} -d mlx5_1 -i 2 -x 3 {same} b", 0, "mlx5_1", 2, 3],
        ["b", f"timeout -k 2 48 {tool} -d rocep9s0 -i 1 -x 5 {same}", 0, "rocep9s0", 1, 5],
    ]
    assert (record["probe"], record["status"], record["message_bytes"]) == ("bandwidth", "ok", 8388608)
    assert before <= record["started"] < record["started"] + record["seconds"] <= time.time() + 0.01


def test_latency_has_a_tail(toolkit):
    result = latency(*sides(toolkit("a"), toolkit("b", p99_us=80)))
    assert (result.figures["typical_us"], result.figures["p99_us"]) == (1.9, 80)
    assert not {"-q", "-D", "-x"} & set(words(result.ends[0]))


def test_a_late_server_is_waited_for(toolkit, tmp_path):
    a, b = toolkit("a"), toolkit("b")
    refused, start_client, start_server = tmp_path / "refused", a.host.start, b.host.start
    tell = f'"$@"; status=$?; touch {shlex.quote(str(refused))}; exit $status'
    hold = f'until [ -e {shlex.quote(str(refused))} ]; do sleep 0.05; done; exec "$@"'
    a.host.start = lambda argv, *rest: start_client(["sh", "-c", tell, "sh", *argv], *rest)
    b.host.start = lambda argv, *rest: start_server(["sh", "-c", hold, "sh", *argv], *rest)
    assert bandwidth(*sides(a, b)).status is Status.OK
    assert len(a.host.started) >= 3


def test_all_rails_run_at_once_on_their_own_ports(toolkit):
    a, b = toolkit("a"), toolkit("b", devices={"mlx5_2": {"long_run_gbps": 200}})
    all_started, start = threading.Barrier(4, timeout=60), b.host.start
    b.host.start = lambda *args: (all_started.wait(), start(*args))[1]
    results = bandwidth_together([sides(a, b, end=RailEnd(f"mlx5_{n}")) for n in range(4)])
    assert [round(result.figures["gbps"]) for result in results] == [390, 390, 200, 390]
    assert all(f"-p {18515 + n} " in end.command for n, r in enumerate(results) for end in r.ends)
    assert bandwidth_together([]) == []


@pytest.mark.parametrize("node", "ab")
@pytest.mark.parametrize(
    ("fault", "status"), [("wire", Status.FAILED), ("down", Status.FAILED), ("crash", Status.CRASHED)]
)
def test_faults_are_told_apart(toolkit, node, fault, status):
    result = bandwidth(*sides(*(toolkit(name, fault=fault if name == node else None) for name in "ab")))
    assert (result.status, result.figures) == (status, {})
    assert result.detail.startswith("a: " if fault == "wire" else f"{node}: ")


@pytest.mark.parametrize(("sender", "receiver"), [("hang", None), (None, "hang"), ("deaf", "deaf")])
def test_a_hang_ends_at_the_deadline(toolkit, sender, receiver):
    pair = sides(toolkit("a", fault=sender), toolkit("b", fault=receiver))
    assert bandwidth(*pair, Settings(iterations=10, patience=4)).status is Status.TIMED_OUT


def test_the_server_is_stopped_if_the_client_cannot_be_started(toolkit):
    a, b = toolkit("a"), toolkit("b")

    def refuse(*_):
        raise GateError("the job has ended")

    a.host.start = refuse
    with pytest.raises(GateError, match="has ended"):
        bandwidth(*sides(a, b))
    assert b.host.started[-1].done()


def test_a_missing_tool_starts_nothing(toolkit, tmp_path):
    a, b = toolkit("a"), toolkit("b", paths={"ib_write_lat": str(tmp_path / "no such tool")})
    result = latency(*sides(a, b))
    assert (result.status, result.detail) == (Status.MISSING, "b: ib_write_lat is not installed")
    assert len(a.host.started) == 1


def test_a_tool_removed_since_the_survey_is_missing(toolkit, tmp_path):
    b = toolkit("b")._replace(tools={"ib_write_bw": str(tmp_path / "gone")})
    assert bandwidth(*sides(toolkit("a"), b)).status is Status.MISSING


def test_tools_are_found_on_the_path(tmp_path):
    host = LocalHost("a", tmp_path)
    host.env["PATH"] = f"{os.path.dirname(PATHS['nvbandwidth'])}:{host.env['PATH']}"
    assert PATHS.items() <= find_tools(host).tools.items()


def test_a_survey_that_fails_names_the_node(tmp_path):
    host = LocalHost("a", tmp_path)
    start = host.start
    host.start = lambda _, *rest: start(["sh", "-c", "echo no such job; exit 1"], *rest)
    with pytest.raises(GateError, match="on a: no such job"):
        find_tools(host)


def test_gpu_memory_uses_dmabuf_only_without_the_peer_memory_module(toolkit):
    a, b = toolkit("a", gpu_gbps=90)._replace(peer_memory=False), toolkit("b")._replace(peer_memory=True)
    result = gpu_bandwidth(*sides(a, b))
    assert result.figures == {"gbps": pytest.approx(90)}
    assert words(result.ends[0])[-3:] == [f"--use_cuda_bus_id={GPU}", "--use_cuda_dmabuf", "b"]
    assert words(result.ends[1])[-1] == f"--use_cuda_bus_id={GPU}"


def test_gpu_memory_needs_a_cuda_build_and_a_gpu(toolkit):
    result = gpu_bandwidth(Side(toolkit("a", cuda=False), END), Side(toolkit("b"), RailEnd("mlx5_1")))
    assert result.status is Status.MISSING
    assert result.detail == "a: ib_write_bw was built without CUDA; b: mlx5_1 has no GPU"


@pytest.mark.parametrize(
    ("tools", "numa_node", "cpus", "expected"),
    [
        ("numactl taskset", 1, "8-15", "numactl --cpunodebind=1 --preferred=1"),
        ("taskset", 1, "8-15,24-31", "taskset -c 8-13"),
        ("numactl taskset", 2, "8-15", "taskset -c 8-13"),
        ("numactl taskset", 1, "56-111", ""),
        ("numactl taskset", None, None, ""),
        ("", 1, "8-15", ""),
    ],
)
def test_pinning_keeps_to_what_the_job_may_use(toolkit, tools, numa_node, cpus, expected):
    node = toolkit("a")._replace(
        tools={tool: tool for tool in tools.split()}, cpus="0-13", memory_nodes="0-1"
    )
    assert node.pinning(RailEnd("mlx5_0", numa_node=numa_node, cpus=cpus)) == expected.split()


def test_a_pinned_run(toolkit):
    cpu = str(min(os.sched_getaffinity(0)))
    result = bandwidth(*sides(toolkit("a"), toolkit("b"), end=RailEnd("mlx5_0", cpus=cpu)))
    assert result.status is Status.OK
    assert all(f"taskset -c {cpu} " in end.command for end in result.ends)


def test_too_short_a_run_is_refused(toolkit):
    with pytest.raises(GateError, match="too short"):
        bandwidth(*sides(toolkit("a"), toolkit("b")), Settings(seconds=2))


def test_a_port_that_needs_a_global_route_header_gets_one(toolkit):
    result = bandwidth(*sides(toolkit("a"), toolkit("b", fault="grh")))
    assert (result.status, [end.gid_index for end in result.ends]) == (Status.OK, [0, 0])


def test_efa_connects_with_srd(toolkit):
    pair = toolkit("a", fault="efa"), toolkit("b", fault="efa")
    assert latency(*sides(*pair, end=END._replace(efa=True))).status is Status.OK


def test_data_direct_is_used_where_perftest_has_it(toolkit):
    a, b, early = toolkit("a")._replace(peer_memory=True), toolkit("b"), toolkit("c", cuda="early")
    end = END._replace(data_direct=True)
    result = gpu_bandwidth(*sides(a, b, end=end))
    assert (result.status, "--use_data_direct" in words(result.ends[0])) == (Status.OK, True)
    assert gpu_bandwidth(*sides(a, early, end=end)).status is Status.OK
