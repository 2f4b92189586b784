"""A stand-in for all_reduce_perf with NCCL_DEBUG=INFO, on any number of nodes."""

import argparse
import os
import sys
import time

from standin_node import NODE, accept, behaviour, connect, exchange, misbehave

ENV = os.environ
TASK = int(ENV.get("PMI_RANK", ENV.get("SLURM_PROCID", 0)))
TASKS = int(ENV.get("PMI_SIZE", ENV.get("SLURM_NTASKS", 1)))
JOB = ENV.get("PMI_JOBID", f"{ENV.get('SLURM_JOB_ID')}.{ENV.get('SLURM_STEP_ID')}")


def fail(words, status):
    print(f"{NODE}: Test {words}\n .. {NODE} pid {os.getpid()}: Test failure common.cu:1100")
    sys.exit(status)


def meet():
    """The first task's connections to all others, in their order, or another's to the first."""
    if TASK == 0:
        return [accept(f"{JOB}-{task}") for task in range(1, TASKS)]
    while not (peer := connect(None, f"{JOB}-{TASK}")):
        time.sleep(0.02)
    return [peer]


def gather(peers, mine):
    """What each task has said, with None for one that has gone."""
    if TASK:
        return (exchange(peers[0], mine) and exchange(peers[0], "ready")) or [None] * TASKS
    said = [mine, *(exchange(peer, "ready") for peer in peers)]
    for peer in peers:
        exchange(peer, said)
    return said


def print_log(gpus, hcas, first_rank, ranks, network):
    def info(device, words):
        if ENV.get("NCCL_DEBUG") == "INFO":
            print(f"{NODE}:{os.getpid()}:{os.getpid() + 1} [{device}] NCCL INFO {words}", flush=True)

    suffix = behaviour("all_reduce_perf").get("hca_suffix", "") + ":"
    offers = "".join(f" [{n}]{hca.replace(':', suffix)}/IB" for n, hca in enumerate(hcas))
    if "Libfabric" in network:
        info(0, f"NET/OFI Selected provider is efa, fabric is efa-direct (found {len(hcas)} nics)")
    else:
        info(0, f"NET/IB : Using{offers} [RO]; OOB lo:127.0.0.1<0>" if hcas else "NET/IB : No device found.")
    for device, gpu in enumerate(gpus):
        rank, bus_id = first_rank + device, int(gpu.replace(":", "").replace(".", ""), 16)
        info(device, f"Using network {network if hcas else 'Socket'}")
        info(
            device,
            f"ncclCommInitRank comm 0x55d0c0de0000 rank {rank} nranks {ranks} cudaDev {device} "
            f"nvmlDev {device} busId {bus_id:x} commId 0x1f2e3d4c5b6a7988 - Init START",
        )
        other = (rank + len(gpus)) % ranks
        ways = (
            [f"{network}/{n}/GDRDMA" for n in range(len(hcas))][device :: len(gpus)] if hcas else ["Socket/0"]
        )
        for channel, way in enumerate(ways if TASKS > 1 else []):
            info(
                device, f"Channel {channel:02}/0 : {rank}[{device}] -> {other}[{device}] [send] via NET/{way}"
            )


def print_table(size, ranks, bus):
    algorithm = bus * ranks / max(2 * (ranks - 1), 1)
    half = f"  {size / algorithm / 1e3:7.0f}  {algorithm:6.2f}  {bus:6.2f}       0"
    print("#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2)
    print("#        (B)    (elements)                          " + "     (us)  (GB/s)  (GB/s)        " * 2)
    print(f"{size:12}  {size // 4:12}     float     sum      -1{half}{half}")
    print(f"# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {bus:g} \n#")


def inside(node, gpus, args):
    """Without an adapter."""
    if ENV.get("NCCL_DEBUG") == "VERSION":
        print("NCCL version 2.23.4+cuda12.6")
    if len(gpus) < args.g:
        fail("CUDA failure common.cu:1030 'no CUDA-capable device is detected'", 2)
    if node["fault"] == "ecc":
        fail("CUDA failure common.cu:297 'uncorrectable ECC error encountered'", 2)
    misbehave(node["fault"])
    print_table(args.e, len(gpus), node.get("inside_gbytes", 480.0))


def main(tool):
    parser = argparse.ArgumentParser(tool, description="A stand-in: it reduces nothing.")
    for flag in "befgcnw":
        parser.add_argument(f"-{flag}", type=int, default=1)
    args = parser.parse_args()
    node = behaviour(tool)
    visible = ENV.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    gpus = [gpu for n, gpu in enumerate(sorted(node["gpus"])) if str(n) in visible][: args.g]
    if "NCCL_IB_HCA" not in ENV:
        return inside(node, gpus, args)
    named = {hca: behaviour(tool, hca.split(":")[0]) for hca in ENV["NCCL_IB_HCA"].lstrip("=").split(",")}
    hcas = [hca for hca, rail in named.items() if rail["fault"] not in ("down", "socket")]
    faults = [rail["fault"] for rail in named.values()]
    gbps = len(hcas) * min(rail.get("gpu_gbps", rail["gbps"]) for rail in named.values()) or 25
    if len(hcas) > 1 and ENV.get("NCCL_CROSS_NIC") != "0":
        gbps = min(gbps, node.get("crossing_gbps", gbps))
    if node.get("slow_from", TASKS + 1) <= TASKS:
        gbps /= 2
    mine = {"gpus": len(gpus), "gbps": gbps, "wire": "wire" in faults}
    peers = meet()
    if len(gpus) < args.g:
        fail("CUDA failure common.cu:1030 'no CUDA-capable device is detected'", 2)
    network = node.get("network", "IB")
    if node["fault"] == "efa" and ENV.get("NCCL_NET", network) != network:
        fail("NCCL failure common.cu:1102 'invalid usage (run with NCCL_DEBUG=WARN for details) / '", 3)
    ends = [end or {**mine, "wire": True} for end in gather(peers, mine)]
    ranks = sum(end["gpus"] for end in ends)
    print_log(gpus, hcas, sum(end["gpus"] for end in ends[:TASK]), ranks, network)
    if node["fault"] == "ecc":
        fail("CUDA failure common.cu:297 'uncorrectable ECC error encountered'", 2)
    for fault in faults:
        misbehave(fault)
    if peers and (any(end["wire"] for end in ends) or not all(gather(peers, "done"))):
        fail("NCCL failure common.cu:401 'remote process exited or there was a network error / '", 3)
    if TASK == 0:
        print_table(args.e, ranks, min(end["gbps"] for end in ends) / 8)
