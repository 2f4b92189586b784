import pytest

from tests.lab.captures import capture
from tests.lab.sample_fleet import HOUR, port, window

NODES = ["gpu01", "gpu02"]


def follow(fleet, *argv):
    return fleet.json("--nccl-log", *argv)["nccl"]


def kinds(log):
    return [problem["kind"] for problem in log["problems"]]


def test_the_real_log_with_eight_rails_and_gpudirect(story):
    log = follow(story, capture("nccl-info/nebius-ib-sharp-2.19.3.txt"))
    assert log["problems"] == []
    assert [(rank["rank"], rank["gpudirect"]) for rank in log["ranks"]] == [
        (rank, True) for rank in range(16)
    ]
    assert {hca for rank in log["ranks"] for hca in rank["hcas"]} == {f"mlx5_{n}:1" for n in range(8)}


def test_the_real_log_without_gpudirect(story):
    log = follow(story, capture("nccl-info/roce-gdr-disabled-2.26.6.txt"))
    assert [(problem["kind"], problem["nodes"]) for problem in log["problems"]] == [
        ("gpudirect", "node[01-02]")
    ]
    assert [rank["offered"] for rank in log["ranks"]] == [["mlx5_0:1", "mlx5_2:1"]] * 2


def test_the_real_log_with_sockets(story):
    assert kinds(follow(story, capture("nccl-info/socket-fallback-graph-2.28.9.txt"))) == ["socket"]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, []),
        ({"gpus": [2, 3]}, []),
        ({"suffix": ""}, ["gpudirect"]),
        ({"through": lambda gpu: gpu ^ 1}, ["far"]),
        ({"through": lambda gpu: gpu ^ 1, "suffix": "(1)/GDRDMA"}, []),
        ({"through": lambda gpu: min(gpu, 6)}, ["far", "unused"]),
    ],
)
def test_problems(story, how, expected):
    assert kinds(follow(story, story.nccl_log(NODES, **how))) == expected


def test_no_nic_is_far_while_the_rails_have_no_names(sample):
    sample.rows.clear()
    document = sample.save().json("--nccl-log", sample.nccl_log(NODES))
    assert document["nccl"]["problems"] == [] and "which HCA is beside which GPU" in document["unseen"][0]


def test_the_names_of_the_jobs_own_window_count(sample):
    swapped = [{**port(0), "name": "mlx5_1"}, {**port(1), "name": "mlx5_0"}]
    sample.record("gpu01", HOUR, "epilog", job="7", window=window(sample.now, ports=swapped))
    path = sample.save().nccl_log(["gpu01.example.org"], through=lambda gpu: gpu ^ 1, gpus=[0, 1])
    log = follow(sample, path, "--job", "7")
    assert (log["problems"], [rank["rails"] for rank in log["ranks"]]) == ([], [["0"], ["1"]])


def test_one_file_a_node_as_windows_saves_it(story, tmp_path):
    for node in NODES:
        text = story.nccl_log([node], suffix="").read_text()
        (tmp_path / node).write_bytes(text.strip().replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\xff")
    log = follow(story, *(tmp_path / node for node in NODES))
    assert (len(log["ranks"]), log["problems"][0]["nodes"]) == (16, "gpu[01-02]")


def test_a_log_without_nccl_lines_is_refused(story, tmp_path):
    (tmp_path / "job.out").write_text("epoch 1: loss 2.3\n")
    code, _, err = story.report("--nccl-log", tmp_path / "job.out")
    assert code == 2 and "NCCL_DEBUG=INFO" in err
