"""A failing GPU against a tool that cannot use it. The lines follow each tool's own format strings."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.model.sweep import Status
from gate.probes import nvbandwidth
from gate.probes.cuda import gpu_failure
from gate.probes.host import Finished
from tests.lab.captures import capture


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("[CUDA_ERROR_ECC_UNCORRECTABLE] uncorrectable ECC error encountered", Status.FAILED),
        ("[cudaErrorNvlinkUncorrectable] uncorrectable NVLink error detected", Status.FAILED),
        ("[CUDA_ERROR_LAUNCH_FAILED] unspecified launch failure", Status.FAILED),
        ("[CUDA_ERROR_ILLEGAL_ADDRESS] an illegal memory access was encountered", Status.FAILED),
        ("[CUDA_ERROR_UNKNOWN] unknown error", Status.FAILED),
        ("NVML_ERROR: [GPU is lost]", Status.FAILED),
        ("Invalid value when checking the pattern", Status.FAILED),
        ("[CUDA_ERROR_SYSTEM_DRIVER_MISMATCH] system has unsupported display driver", Status.CRASHED),
        ("[cudaErrorNoKernelImageForDevice] no kernel image is available", Status.CRASHED),
        ("[cudaErrorUnsupportedPtxVersion] the provided PTX was compiled", Status.CRASHED),
        ("[CUDA_ERROR_OUT_OF_MEMORY] out of memory", Status.CRASHED),
        ("[CUDA_ERROR_DEVICE_UNAVAILABLE] CUDA-capable device(s) is/are busy", Status.CRASHED),
        ("error while loading shared libraries: libboost_program_options.so", Status.CRASHED),
    ],
)
def test_nvbandwidths_errors(words, status, as_json):
    line = f"{words} in expression cuCtxSynchronize() in run() : memcpy.cpp:1\n"
    output = json.dumps({"nvbandwidth": {"error": line}}, indent=1) if as_json else line
    verdict = nvbandwidth.judge(Finished("n1", "", 1, output, False), [])
    assert (verdict.status, verdict.failed_on) == (status, ("n1",))
    assert status is Status.CRASHED or verdict.detail == f"n1: {words}"


@pytest.mark.parametrize(("line", "failed"), [("cuMemAlloc error=214", True), ("cuMemAlloc error=2", False)])
def test_perftests_numbers(line, failed):
    assert bool(gpu_failure(line)) == failed


def test_no_real_run_shows_a_failing_gpu():
    folders = map(capture, ("nvbandwidth", "nccl-tests", "nccl-info", "perftest"))
    files = [path for folder in folders for path in folder.iterdir() if path.suffix != ".gz"]
    assert files and not [path for path in files if gpu_failure(path.read_text())]


@settings(max_examples=25)
@given(st.text(), st.text())
def test_wrong_data_is_found_amid_anything(before, after):
    assert gpu_failure(f"{before}Invalid value when checking the pattern{after}")
