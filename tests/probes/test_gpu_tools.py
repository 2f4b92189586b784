"""The nvbandwidth and nccl-tests probes, running stand-in tools as real processes."""

import shlex

import pytest

from gate.model.sweep import Status
from gate.probes import nccl_tests
from gate.probes.host import Outcome
from gate.probes.nccl_tests import Member, Settings, all_reduce
from gate.probes.nvbandwidth import copy_bandwidth
from gate.probes.records import RailEnd
from tests.lab.standins import launch

GPUS = ["0000:1b:00.0", "0000:9a:00.0"]
RAILS = [RailEnd("mlx5_1", gpu=GPUS[0]), RailEnd("mlx5_10", gpu=GPUS[1])]


def test_copies_are_named_by_pci_address(toolkit):
    node = toolkit("a", gpus=GPUS, devices={GPUS[1]: {"copy_gbytes": 27.5}})
    first, second = GPUS
    assert copy_bandwidth(node._replace(gpus=())).figures == {
        f"host>{first}": 55.3,
        f"{first}>host": 55.3,
        f"host>{second}": 27.5,
        f"{second}>host": 27.5,
        f"{first}>{second}": 370,
        f"{second}>{first}": 370,
    }


def test_nvbandwidth_faults(toolkit):
    assert copy_bandwidth(toolkit("a", gpus=GPUS, fault="crash")).status is Status.CRASHED
    assert "CUDA_ERROR_NO_DEVICE" in copy_bandwidth(toolkit("b")).detail
    assert copy_bandwidth(toolkit("c")._replace(tools={})).status is Status.MISSING


def test_the_caller_can_look_while_nvbandwidth_runs(toolkit):
    node, looks = toolkit("a", gpus=GPUS, fault="hang"), []
    result = copy_bandwidth(node, seconds=4, meanwhile=lambda: looks.append(node.host.started[-1].done()))
    assert result.status is Status.TIMED_OUT
    assert looks[0] is False


def pair(toolkit, rails, **behaviour):
    return [Member(toolkit("a", gpus=GPUS), rails), Member(toolkit("b", gpus=GPUS, **behaviour), rails)]


def test_one_rail_runs_on_its_own_hca_and_gpu(toolkit):
    result = all_reduce(pair(toolkit, RAILS[1:], devices={"mlx5_10": {"gbps": 200}}), launch)
    assert result.figures == {"bus_gbytes": 25, "algorithm_gbytes": 25, "gpudirect": 1}
    for end in result.ends:
        assert {"NCCL_IB_HCA==mlx5_10:1", "NCCL_NET=IB", "CUDA_VISIBLE_DEVICES=1"} <= set(
            shlex.split(end.command)
        )


def test_all_rails(toolkit):
    result = all_reduce(pair(toolkit, RAILS), launch)
    assert result.figures["bus_gbytes"] == 97.5
    assert [(end.node, end.device) for end in result.ends] == [(n, r.device) for n in "ab" for r in RAILS]


@pytest.mark.parametrize(
    ("behaviour", "status", "words"),
    [
        ({"fault": "socket"}, Status.UNPROVEN, "b: the traffic went over Socket"),
        ({"devices": {"mlx5_10": {"fault": "down"}}}, Status.UNPROVEN, "b: no traffic went over mlx5_10:1"),
        ({"fault": "wire"}, Status.FAILED, "network error"),
        ({"fault": "crash"}, Status.CRASHED, "exit status 139"),
    ],
)
def test_nccl_faults(toolkit, behaviour, status, words):
    result = all_reduce(pair(toolkit, RAILS, **behaviour), launch)
    assert (result.status, result.figures) == (status, {})
    assert words in result.detail


def test_a_hung_rank_is_no_failed_wire(toolkit):
    members = pair(toolkit, RAILS, fault="hang")

    def launch_with_a_late_start(tasks, seconds):
        """The hung rank meets its deadline first, and the other then reports a network error."""
        patient = tasks[0]._replace(argv=[*tasks[0].argv[:3], "15", *tasks[0].argv[4:]])
        return launch([patient, tasks[1]], seconds)

    assert all_reduce(members, launch_with_a_late_start, Settings(seconds=3)).status is Status.TIMED_OUT


def test_tasks_that_ran_apart_prove_nothing(toolkit):
    def apart(tasks, seconds):
        return Outcome(0, "".join(launch([task], seconds).output for task in tasks))

    result = all_reduce(pair(toolkit, RAILS), apart)
    assert result.status is Status.UNPROVEN
    assert "MPI" in result.detail


def test_a_run_on_another_gpu_proves_nothing(toolkit):
    a, b = pair(toolkit, RAILS[1:])
    result = all_reduce([a, b._replace(toolkit=b.toolkit._replace(gpus=(GPUS[1],)))], launch)
    assert (result.status, result.detail) == (
        Status.UNPROVEN,
        f"b: the test ran on GPU {GPUS[0]}, not on {GPUS[1]}",
    )


def test_wrong_values_fail(toolkit):
    def corrupting(tasks, seconds):
        return Outcome(1, launch(tasks, seconds).output.replace(": 0 OK", ": 12 FAILED"))

    assert all_reduce(pair(toolkit, RAILS), corrupting).status is Status.FAILED


def test_nccl_needs_the_tool_and_a_gpu(toolkit):
    members = [Member(toolkit("a")._replace(tools={}), RAILS), Member(toolkit("b"), RAILS)]
    result = all_reduce(members, launch=None)
    assert result.status is Status.MISSING
    assert result.detail == "a: all_reduce_perf is not installed; b: no GPU belongs to the rail"


def test_a_gid_index_is_given_only_if_all_rails_share_it(toolkit):
    node = toolkit("a", gpus=GPUS)
    ends = [rail._replace(gid_index=index, gid_ipv6=True) for rail, index in zip(RAILS, (3, 5))]
    assert nccl_tests.environment(Member(node, ends[:1]))["NCCL_IB_GID_INDEX"] == "3"
    both = nccl_tests.environment(Member(node, ends))
    assert "NCCL_IB_GID_INDEX" not in both
    assert both["NCCL_IB_ADDR_FAMILY"] == "AF_INET6"


def test_libfabric_is_rdma_unless_it_runs_over_tcp(toolkit):
    members = pair(toolkit, [RAILS[0]._replace(efa=True)], network="AWS Libfabric", fault="efa")
    outputs = []

    def recording(tasks, seconds):
        outputs.append(launch(tasks, seconds))
        return outputs[0]

    assert all_reduce(members, recording).figures["gpudirect"] == 1
    over_tcp = Outcome(0, outputs[0].output.replace("provider is efa", "provider is tcp"))
    assert all_reduce(members, lambda *_: over_tcp).detail == "b: the traffic went over Socket"


def test_the_verbs_plugin_and_data_directs_names_are_rdma(toolkit):
    members = pair(toolkit, RAILS, network="NCCL RDMA Plugin v10", hca_suffix="_dma")
    assert all_reduce(members, launch).status is Status.OK
