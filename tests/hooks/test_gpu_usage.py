"""The health checks during a job note what NVML counts, and the job's window gets the differences."""

import json
import os

import pytest

from gate.fleet.running import running_jobs
from gate.fleet.shapes import RECORD
from gate.hooks import healthcheck
from tests.lab.hooked import GPU, job

SECOND = 10**9


def check(node, after=300, power=0, thermal=0, replay=0, **levels):
    counters = {"power": power * SECOND, "thermal": thermal * SECOND, "replay": replay}
    reading = {
        "model": "H100",
        "busy": True,
        "clock": 1980,
        "temperature": 60,
        "power_limit": 700,
        "throttle": 4,
    }
    node.wait(after)
    node.record_facts("nvml-usage", {GPU: {**reading, "counters": counters, **levels}})
    assert not node.healthcheck()


def test_the_window_has_the_differences_and_nothing_from_before(node):
    check(node, power=5000, thermal=700, replay=90, temperature=95)
    with node.running():
        check(node, power=5100, thermal=900, replay=100)
        check(node, power=5300, thermal=960, replay=107, clock=1500, temperature=88, throttle=0x40)
        check(node, power=5400, thermal=960, replay=107, clock=345, busy=False, idle=True)
    assert node.last["window"]["gpus"] == [
        {
            **{"device": GPU, "model": "H100", "readings": 3, "busy": 2, "idle": 1, "slowed": 1},
            **{"clock": 1740, "clocks": 2, "temperature": 88, "power_limit": 700, "seconds": 600},
            **{"throttled": {"power": 300, "thermal": 60}, "nvlink_errors": {"replay": 7}},
        }
    ]
    RECORD(node.last)
    assert os.listdir(node.state / "gpus") == []


def test_a_cleared_counter_and_a_failed_reading_add_nothing(node):
    with node.running():
        check(node, power=5000)
        check(node, counters={})
        check(node, power=5400)
        check(node, power=10)
        check(node, power=30)
    [gpu] = node.last["window"]["gpus"]
    assert (gpu["seconds"], gpu["throttled"]["power"]) == (1200, 420)


def test_each_running_job_has_its_own_differences(node):
    first, second = job(), job()
    node.prolog(first)
    check(node, thermal=0)
    node.prolog(second)
    check(node, thermal=100)
    check(node, thermal=130)
    running = running_jobs(node.setup, node.setup.settings(), node.last["boot"])
    assert [each["window"]["gpus"][0]["throttled"]["thermal"] for each in running] == [130, 30]


def test_nvml_is_not_asked_for_usage_without_a_job(node, monkeypatch):
    asked = []
    monkeypatch.setattr(healthcheck, "read_usage", lambda *arguments: asked.append(arguments) or {})
    node.healthcheck()
    with node.running():
        assert asked == []
        node.healthcheck()
    assert len(asked) == 1 and "gpus" not in node.last["window"]


@pytest.mark.parametrize("damage", ["{", json.dumps({"gpus": 7})])
def test_damaged_notes_cost_only_themselves(node, damage):
    with node.running():
        check(node)
        [path] = (node.state / "gpus").iterdir()
        path.write_text(damage)
        check(node)
    assert node.last["window"]["gpus"][0]["readings"] == 1


def test_the_notes_of_a_lost_job_go(node):
    node.prolog()
    check(node)
    next((node.state / "snapshots").iterdir()).unlink()
    os.utime(next((node.state / "gpus").iterdir()), (0, 0))
    node.healthcheck()
    assert os.listdir(node.state / "gpus") == []
