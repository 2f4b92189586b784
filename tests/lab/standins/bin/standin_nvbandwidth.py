"""A stand-in for nvbandwidth -j."""

import argparse
import json
import sys

from standin_node import NODE, behaviour, misbehave

ARROWS = {"host_to_device_memcpy_ce": "->", "device_to_host_memcpy_ce": "<-"}


def case(name, gpus):
    if name in ARROWS:
        rows, what = [[gpu["copy_gbytes"] for gpu in gpus]], f"CPU(row) {ARROWS[name]}"
    elif name != "device_to_device_memcpy_write_ce":
        return {"name": name, "status": "ERROR"}
    elif len(gpus) < 2:
        return {"name": name, "status": "Waived"}
    else:
        rows = [[None if a is b else min(a["peer_gbytes"], b["peer_gbytes"]) for b in gpus] for a in gpus]
        what = "GPU(row) <-"
    return {
        "bandwidth_description": f"memcpy CE {what} GPU(column) bandwidth (GB/s)",
        "bandwidth_matrix": [["N/A" if cell is None else f"{cell:g}" for cell in row] for row in rows],
        "name": name,
        "status": "Passed",
        "sum": sum(cell or 0 for row in rows for cell in row),
    }


def fail(words):
    print(json.dumps({"nvbandwidth": {"error": f"{words} in doMemcpy() : memcpy.cpp:1\n"}}, indent="\t"))
    sys.exit(1)


def main(tool):
    parser = argparse.ArgumentParser(tool, description="A stand-in: it copies nothing.")
    parser.add_argument("-j", "--json", action="store_true", required=True)
    parser.add_argument("-t", nargs="+", required=True)
    parser.add_argument("-b", type=int)
    parser.add_argument("-i", type=int)
    args = parser.parse_args()
    node = behaviour(tool)
    misbehave(node["fault"])
    addresses = sorted(node["gpus"])
    if not addresses:
        sys.exit("[CUDA_ERROR_NO_DEVICE] no CUDA-capable device is detected in expression cuInit(0)")
    if node["fault"] == "pattern":
        print(" Invalid value when checking the pattern at 0x7f3a40000000\n Current offset : 4096 ")
        fail("ASSERT in expression h_errorFlag == 0")
    elif node["fault"] == "ecc":
        fail(
            "[CUDA_ERROR_ECC_UNCORRECTABLE] uncorrectable ECC error encountered in expression cuCtxSynchronize()"
        )
    devices = [f"{n}: NVIDIA H100 80GB HBM3 ({gpu[:-2]:0>14}): ({NODE})" for n, gpu in enumerate(addresses)]
    cases = [case(name, [behaviour(tool, gpu) for gpu in addresses]) for name in args.t]
    report = {"GPU Device list": devices, "testcases": cases, "version": "v0.8"}
    print(json.dumps({"nvbandwidth": report}, indent="\t", separators=(",", " : ")))
