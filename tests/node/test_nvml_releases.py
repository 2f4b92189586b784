"""The oldest and the newest nvidia-ml-py that we allow, over a stand-in for the C library, through to findings."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gate.checks.gpu import check_gpus
from gate.inspection import grade
from gate.model.facts import Facts
from gate.model.profile import Device, Profile
from gate.model.settings import Settings
from gate.node import nvml
from gate.node.isolation import in_child
from gate.node.nvml_usage import read_usage

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[2]
GPU = Device("gpu", "0000:13:00.0", nvlinks=18)
# The first release of the series that pyproject.toml starts at.
OLDEST = {"12": "12.535.77"}[re.search(r'"nvidia-ml-py>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    for driver in (535, 550, 580):
        options = [
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
            f"-DDRIVER={driver}",
            "-Wl,-soname,libnvidia-ml.so.1",
        ]
        subprocess.run(
            ["gcc", *options, "-o", folder / str(driver), ROOT / "tests/lab/standins/nvml.c"], check=True
        )
    return folder


@pytest.fixture(scope="module", params=[f"=={OLDEST}", ""], ids=["oldest", "newest"])
def binding(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("binding")
    install = ["install", "--quiet", "--no-deps", "--target", folder, f"nvidia-ml-py{request.param}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder


@pytest.fixture
def read(libraries, binding):
    def query(reader, driver, settings):
        import ctypes

        os.environ.update({f"NVML_{name}": str(value) for name, value in settings.items()})
        ctypes.CDLL(str(libraries / str(driver)))  # the binding then finds it by its soname
        sys.path.insert(0, str(binding))
        sys.modules.pop("pynvml", None)
        assert Path(__import__("pynvml").__file__).parent == binding
        nvml._SAMPLE_SECONDS = 0
        return reader("/", [GPU.address], 60)

    return lambda driver=580, reader=nvml.read_gpus, **settings: in_child(
        lambda: query(reader, driver, settings), 120
    )


def judged(found):
    findings, unknown = grade(check_gpus([GPU], found, Facts(), Profile("p", gpus=(GPU,))), Settings())
    return [f"{f.severity} {f.check} {f.observed}" for f in findings], {each.check for each in unknown}


@pytest.mark.parametrize("driver", [535, 550, 580])
def test_a_healthy_gpu_is_read_in_full_on_each_driver(read, driver):
    found = read(driver, processes=3)
    health = found[GPU.address]
    assert (health.fabric, health.nvlinks, health.recovery, health.pids) == ("ok", 18, 0, [100, 101, 102])
    assert judged(found) == ([], set())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"driver": 535, "fabric_state": 1}, ["fail gpu.fabric not-started"]),
        ({"driver": 550, "fabric_state": 2}, ["fail gpu.fabric in-progress"]),
        ({"fabric_status": 999}, ["fail gpu.fabric failed-with-status-999"]),
        ({"fabric_summary": 2, "fabric_mask": 0x19A}, ["fail gpu.fabric unhealthy:route-unhealthy"]),
        ({"driver": 550, "fabric_mask": 0x19A}, ["fail gpu.fabric unhealthy:route-unhealthy"]),
        ({"fabric_summary": 3, "fabric_mask": 0x1A9}, ["warn gpu.fabric limited:degraded-bandwidth"]),
        ({"fabric_state": 0}, []),
        ({"fabric_status": 3}, []),
        ({"GpuFabricInfo": 3, "RemappedRows": 3, "field_result": 2, "TotalEccErrors": 3}, []),
        ({"recovery": 6}, ["fail gpu.recovery bus-reset"]),
        ({"remap_pending": 1, "uncorrectable": 2}, ["drain gpu.remap pending", "drain gpu.ecc 2"]),
        ({"nvlinks": 17, "throttle": 0x40}, ["fail gpu.nvlink 17", "drain gpu.slowdown thermal"]),
        ({"usage": 90, "generation": 3}, ["fail pcie.speed 8GT/s"]),
    ],
    ids=str,
)
def test_what_the_driver_says_gives_its_finding(read, settings, expected):
    assert judged(read(**settings)) == (expected, set())


@pytest.mark.parametrize(
    ("settings", "observed"),
    [
        ({"Handle": 999}, "error-999"),
        ({"Handle": 8}, "no-power"),
        ({"Handle": 11}, "no-interrupts"),
        ({"Handle": 28}, "not-found"),
        ({"Init": 9}, "not-loaded"),
        ({"Init": 18}, "library-mismatch"),
        ({"Handle": 4}, None),
        ({"Init": 999}, None),  # as in a cgroup that denies the devices
    ],
    ids=str,
)
def test_a_driver_that_cannot_serve_warns_and_leaves_the_gpu_unproven(read, settings, observed):
    findings, unknown = judged(read(**settings))
    assert findings == ([f"warn gpu.driver {observed}"] if observed else [])
    assert "gpu.count" in unknown


@pytest.mark.parametrize(
    ("settings", "check"),
    [
        ({"RemappedRows": 999}, "gpu.remap"),
        ({"TotalEccErrors": 10}, "gpu.ecc"),
        ({"FieldValues": 999}, "gpu.recovery"),
        ({"field_result": 999, "recovery": 1}, "gpu.recovery"),
        ({"GpuFabricInfo": 999}, "gpu.fabric"),
        ({"GpuFabricInfoV": 10}, "gpu.fabric"),
        ({"NvLinkState": 999}, "gpu.nvlink"),
        ({"nvlinks": 0, "MigMode": 999}, "gpu.nvlink"),
        ({"CurrentClocksEventReasons": 4}, "gpu.slowdown"),
        ({"CurrPcieLinkGeneration": 999}, "pcie.speed"),
        ({"UtilizationRates": 999}, "pcie.speed"),
        ({"ComputeRunningProcesses": 4}, "gpu.stray"),
    ],
    ids=str,
)
def test_one_failed_query_is_unknown_and_no_fault(read, settings, check):
    assert judged(read(**settings)) == ([], {check})


@pytest.mark.parametrize(
    ("settings", "errors"),
    [
        ({}, {"replay": 161, "recovery": 162, "receive": 163}),
        ({"nvlink_generation": 5, "ViolationStatus": 13}, {"recovery": 215, "receive": 208}),
        ({"nvlink_generation": 3}, {"replay": 52, "recovery": 59, "receive": 45}),
        ({"nvlinks": 0}, {}),
        ({"NvLinkState": 999}, {}),
    ],
    ids=str,
)
def test_a_gpus_usage_on_each_generation(read, settings, errors):
    levels = {
        "model": "NVIDIA H100",
        "busy": True,
        "idle": False,
        "clock": 1980,
        "temperature": 61,
        "power_limit": 700,
    }
    counters = {"power": 90 * 10**9, "thermal": 5 * 10**9, **errors}
    found = read(reader=read_usage, usage=90, **settings)
    assert found == {GPU.address: {**levels, "throttle": 1, "counters": counters}}


@pytest.mark.parametrize(
    ("settings", "idle"),
    [({"usage": 0}, True), ({"usage": 5}, False), ({"UtilizationRates": 3}, None)],
    ids=str,
)
def test_a_gpu_is_idle_only_if_nvml_says_so(read, settings, idle):
    assert read(reader=read_usage, **settings)[GPU.address].get("idle") is idle


@pytest.mark.parametrize("settings", [{"Init": 9}, {"Handle": 15}], ids=str)
def test_a_gpu_that_does_not_answer_has_no_usage(read, settings):
    assert read(reader=read_usage, **settings) == {}
