"""The real nvidia-ml-py, on a stand-in for the C library beneath it."""

import os
import subprocess
import sys

import pynvml
import pytest

from gate.model.health import GpuHealth
from gate.node import nvml

GPU = "0000:13:00.0"
SUCCESS, NOT_SUPPORTED, NOT_FOUND, GPU_LOST = 0, 3, 6, 15


class StandInLibrary:
    """`answers` gives a call's error code, the values of its last arguments, or a function of them all."""

    def __init__(self, **answers):
        self.answers = {
            "HandleByPciBusId_v2": [],
            "RemappedRows": [3, 0, 0, 0],
            "TotalEccErrors": [0],
            "NvLinkState": lambda gpu, link, state: (
                self.fill([state], [1]) if self.number(link) < 18 else NOT_SUPPORTED
            ),
            "MaxPcieLinkGeneration": [5],
            "CurrPcieLinkGeneration": [5],
            "CurrentClocksEventReasons": [1],
            "UtilizationRates": [],
            "ComputeRunningProcesses_v3": [],
            **answers,
        }

    @staticmethod
    def number(argument):
        return getattr(argument, "value", argument)

    @staticmethod
    def fill(pointers, values):
        for pointer, value in zip(pointers[::-1], values[::-1]):
            pointer._obj.value = value
        return SUCCESS

    def __getattr__(self, name):
        answer = self.answers.get(
            name.removeprefix("nvmlDeviceGet"), NOT_SUPPORTED if "Device" in name else SUCCESS
        )
        if callable(answer):
            return answer
        return lambda *arguments: self.fill(arguments, answer) if isinstance(answer, list) else answer


@pytest.fixture
def read(monkeypatch):
    def with_library(seconds=60, lock=None, **answers):
        monkeypatch.setattr(pynvml, "nvmlLib", StandInLibrary(**answers))
        return nvml.read_gpus("/", [GPU], seconds, lock)

    monkeypatch.setattr(nvml, "_SAMPLE_SECONDS", 0)
    return with_library


def test_a_healthy_gpu(read):
    known = {
        "remap_pending": 0,
        "remap_failed": 0,
        "uncorrectable": 0,
        "nvlinks": 18,
        "throttle": 1,
        "busy": False,
    }
    assert read() == {GPU: GpuHealth(**known, generation=5, max_generation=5, pids=[])}


def recovery(gpu, count, fields):
    fields._obj[0].value.uiVal = 2
    return SUCCESS


def fabric(gpu, info):
    info._obj.state = 2
    return SUCCESS


@pytest.mark.parametrize(
    ("answers", "field", "value"),
    [
        ({"HandleByPciBusId_v2": NOT_FOUND}, "lost", True),
        ({"HandleByPciBusId_v2": 4}, "lost", None),
        ({"TotalEccErrors": GPU_LOST}, "lost", True),
        ({"RemappedRows": [0, 1, 1, 0]}, "remap_pending", 1),
        ({"RemappedRows": [0, 1, 0, 1]}, "remap_failed", 1),
        ({"RemappedRows": NOT_SUPPORTED}, "remap_failed", None),
        ({"TotalEccErrors": [4]}, "uncorrectable", 4),
        ({"NvLinkState": NOT_SUPPORTED}, "nvlinks", None),
        ({"FieldValues": recovery}, "recovery", 2),
        ({"GpuFabricInfo": fabric}, "fabric", "in progress"),
    ],
)
def test_each_answer_lands_in_its_field(read, answers, field, value):
    assert getattr(read(**answers)[GPU], field) == value


def test_a_slowdown_that_flashes_once_does_not_count(read):
    samples = [0x8, 0x0]
    flashing = {"CurrentClocksEventReasons": lambda gpu, bits: StandInLibrary.fill([bits], [samples.pop()])}
    assert read(**flashing)[GPU].throttle == 0


def test_without_a_driver_nothing_is_known(read):
    assert "NVML did not start" in read(nvmlInitWithFlags=9)


def test_a_wedged_driver_is_abandoned_and_its_queries_do_not_pile_up(read, tmp_path, monkeypatch):
    monkeypatch.setattr(nvml, "_LOCK_SECONDS", 0)
    gate = tmp_path / "wedged"
    os.mkfifo(gate)
    lock = str(tmp_path / "lock")
    assert "no answer" in read(0.05, lock, nvmlInitWithFlags=lambda _: len(gate.read_bytes()))
    with open(gate, "wb"):  # returns once the abandoned child is inside the driver
        assert "still waiting" in read(lock=lock)


def test_without_the_binding_nothing_is_known():
    script = "import sys; sys.modules['pynvml'] = None; from gate.node.nvml import *; print(read_gpus('/', [], 60))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True)
        == "nvidia-ml-py is not installed\n"
    )
