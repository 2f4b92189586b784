"""Jobs and nodes that rightly carry little or nothing, beside those that should have carried more."""

import re

import pytest

from tests.lab.sample_fleet import HOUR, RAILS, gpu_usage, port, window

CLEAR = [("nothing", None, None)]
# What the health checks saw of a node's GPUs.
AT_WORK, IDLE, UNREAD = {}, {"busy": 0, "idle": 25, "clock": None, "clocks": 0}, None
FULL = 10**12


def report(sample, *nodes):
    """Each node is its GPUs, and the bytes that each of its rails sent, or a list of them."""
    for name, (gpus, sent) in zip(sample.nodes, nodes):
        amounts = sent if isinstance(sent, list) else [sent] * RAILS
        seen = window(
            sample.now,
            ports=[port(rail, sent=amount) for rail, amount in enumerate(amounts)],
            gpus=[] if gpus is UNREAD else [gpu_usage(number, **gpus) for number in range(RAILS)],
        )
        sample.record(name, HOUR, "epilog", job="7", window=seen)
    return sample.save().json("--job", "7")


def causes(document):
    return [(each["kind"], each.get("weight"), each.get("nodes")) for each in document["conclusions"]]


def notes(document):
    return " ".join(document["not_looked_at"])


@pytest.mark.parametrize("gpus", [(IDLE, IDLE), (IDLE, IDLE, UNREAD), (IDLE, AT_WORK)])
def test_silent_rails_are_no_cause_unless_two_nodes_may_have_used_gpus(sample, gpus):
    document = report(sample, *((each, 0) for each in gpus))
    assert causes(document) == CLEAR and "nothing moved, but" in notes(document)


def test_nodes_without_gpus_have_no_nccl_to_fall_back(sample, monkeypatch):
    without_gpus = re.sub(r"(?s)\[\[profiles.gpu8.gpus\]\].*?\n\n", "", sample.learned)
    monkeypatch.setattr(sample, "learned", without_gpus)
    sample.configure()
    document = report(sample, (UNREAD, 0), (UNREAD, 0))
    assert causes(document) == CLEAR and "nothing moved, but" in notes(document)


@pytest.mark.parametrize(
    ("gpus", "said"),
    [
        (AT_WORK, "NCCL has probably"),
        ({"busy": 1}, "NCCL has probably"),
        ({"busy": 0, "idle": 0}, "If the job used GPUs"),  # as under MIG, where NVML gives no load
        (UNREAD, "If the job used GPUs, NCCL has probably"),
    ],
)
def test_silent_rails_say_whether_gpus_were_seen_at_work(sample, gpus, said):
    document = report(sample, (gpus, 0), (gpus, 0))
    assert causes(document) == [("silent", "likely", "gpu[01-02]")]
    assert document["conclusions"][0]["action"].startswith(said)


@pytest.mark.parametrize(("gpus", "found"), [(IDLE, CLEAR), (AT_WORK, [("idle", "likely", "gpu[01-02]")])])
def test_a_job_without_gpus_may_use_one_rail(sample, gpus, found):
    assert causes(report(sample, *[(gpus, [FULL, *[0] * 7])] * 2)) == found


WORKER = AT_WORK, FULL
LIGHT_NODES = {
    "a head node": ([(IDLE, 0), WORKER, WORKER, WORKER], None),
    "a head node whose GPUs were not read": ([(UNREAD, FULL / 100), WORKER, WORKER], None),
    "a head node on one rail": ([(UNREAD, [FULL, *[0] * 7]), WORKER, WORKER], None),
    "a head node on most rails": ([(IDLE, [*[FULL / 10] * 6, 0, 0]), WORKER, WORKER], None),
    "a node that only serves data": ([WORKER, WORKER, (IDLE, FULL / 2), WORKER], ("possible", "gpu03")),
    "one that serves on one rail": ([WORKER, WORKER, (IDLE, [FULL, *[0] * 7])], ("possible", "gpu03")),
    "a node whose ranks never started": ([WORKER, WORKER, (IDLE, 0), WORKER], ("possible", "gpu03")),
    "a head node before a pipeline": (
        [(IDLE, 0), (AT_WORK, FULL / 2), WORKER, WORKER, (AT_WORK, FULL / 2)],
        None,
    ),
    "too little for a member of the collectives": (
        [WORKER, (AT_WORK, FULL / 10), WORKER],
        ("possible", "gpu02"),
    ),
    "a first node at work": ([(AT_WORK, 0), WORKER, WORKER], ("possible", "gpu01")),
    "half of next to nothing": (
        [(AT_WORK, 10**9), (AT_WORK, 10**9 / 2), (AT_WORK, 10**9)],
        ("possible", "gpu02"),
    ),
    "half": ([WORKER, (AT_WORK, FULL / 2), WORKER], ("likely", "gpu02")),
    "half on the first node": ([(UNREAD, FULL / 2), WORKER, WORKER], ("likely", "gpu01")),
    "half beside a head node": ([(IDLE, 0), WORKER, WORKER, (AT_WORK, FULL / 2)], ("likely", "gpu04")),
    "half in a job without GPUs": ([(IDLE, FULL), (IDLE, FULL / 2), (IDLE, FULL)], ("likely", "gpu02")),
}


@pytest.mark.parametrize("case", LIGHT_NODES)
def test_which_light_node_is_a_cause(sample, case):
    nodes, found = LIGHT_NODES[case]
    document = report(sample, *nodes)
    assert causes(document) == ([("light-node", *found)] if found else CLEAR)
    assert found or "the lighter traffic on gpu0" in notes(document)
