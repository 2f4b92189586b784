"""A stand-in for ib_write_bw and ib_write_lat."""

import argparse
import re
import sys
import time

from standin_node import accept, behaviour, connect, exchange, misbehave

VERSION = "Version: 6.06"
RULE = "-" * 87
NO_SOCKET = "Unable to open file descriptor for socket connection Unable to init the socket connection"
PEER_LEFT = (
    "ethernet_read_keys: Couldn't read remote address\n Unable to read to socket/rdma_cm\n"
    " Failed to exchange data between server and clients"
)
RETRIES_EXCEEDED = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81"


def arguments(tool, cuda, words=None):
    parser = argparse.ArgumentParser(tool, description="A stand-in: it moves no data.", allow_abbrev=False)
    parser.add_argument("server", nargs="?")
    parser.add_argument("-d", default="mlx5_0")
    numbers = {"-i": 1, "-x": None, "-p": 18515, "-s": 65536, "-n": 5000, "-D": 0, "-f": 0, "-q": 1, "-u": 14}
    for flag, default in {**numbers, "--tclass": 0, "--sl": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument("-c", default="RC")
    for flag in ("-F", "--ipv6", "--ipv6-addr"):
        parser.add_argument(flag, action="store_true")
    parser.set_defaults(use_cuda_bus_id=None, use_data_direct=False)
    if cuda:
        parser.add_argument("--use_cuda_bus_id")
        parser.add_argument("--use_cuda_dmabuf", action="store_true")
        if cuda != "early":
            parser.add_argument("--use_data_direct", action="store_true")
    args = parser.parse_args(words)
    given = [
        word.partition("=")[0] if word[1] == "-" else word[:2] for word in words or sys.argv if word[0] == "-"
    ]
    for option in given:
        if given.count(option) > 1:
            sys.exit(f" Duplicated argument: {option} ")
    if args.use_data_direct and not args.use_cuda_dmabuf:
        sys.exit(" DMABUF must be enabled in order to use Data Direct ")
    if tool == "ib_write_lat" and args.q > 1:
        sys.exit(" Multiple QPs only available on bw tests")
    return args


def meet(args):
    if args.server:
        anyone = re.fullmatch(r"[\d.]+|.*:.*|localhost", args.server)
        peer = connect(None if anyone else args.server, args.p)
        return peer or sys.exit(f"Couldn't connect to {args.server}:{args.p}\n{NO_SOCKET}")
    print(f"\n{'*' * 36}\n* Waiting for client to connect... *\n{'*' * 36}")
    return accept(args.p) or sys.exit(f"Couldn't listen to port {args.p}\n{NO_SOCKET}")


def bandwidth_table(args, ends):
    gbps = min(end["gbps"] for end in ends)
    rate = gbps * 1e9 / 8 / args.s
    count = round(rate * (args.D - 2 * args.f)) if args.D else args.n * args.q
    mib = gbps * 1e9 / 8 / 2**20
    return (
        " #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]",
        f" {args.s:<7}    {count:<10}       {0 if args.D else mib:<7.2f}            {mib:<7.2f}"
        f"\t\t     {rate / 1e6:<7.6f}",
    )


def latency_table(args, ends):
    typical = max(end["latency_us"] for end in ends)
    tail = max(typical, *(end["p99_us"] for end in ends))
    figures = (typical * 0.95, tail * 1.5, typical, typical * 1.01, typical * 0.03, tail, tail * 1.2)
    return (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]"
        "   99% percentile[usec]   99.9% percentile[usec] ",
        f" {args.s:<7} {args.n}          " + "      \t".join(f"{figure:<7.2f}" for figure in figures),
    )


def for_this_run(mine, args):
    cases = {"long_run_gbps": args.D >= 5, "gpu_gbps": args.use_cuda_bus_id, "small_gbps": args.s <= 4096}
    for key, applies in cases.items():
        if applies:
            mine["gbps"] = mine.get(key, mine["gbps"])
    return mine


def unrouted(ends):
    """Whether these are two rails of one node, on a fabric that keeps its rails apart."""
    return ends[0]["node"] == ends[1]["node"] and not all(end["routed"] for end in ends)


def report(tool, args, ends):
    """What is printed before the run, and what after it."""
    title, table = ("BW", bandwidth_table) if tool == "ib_write_bw" else ("Latency", latency_table)
    header, row = table(args, ends)
    before = (
        f"{RULE}\n                    RDMA_Write {title} Test\n"
        f" Dual-port       : OFF\t\tDevice         : {args.d}\n"
        f" Number of qps   : {args.q}\t\tTransport type : IB\n{RULE}\n{header}"
    )
    return before, f"{row}\n{RULE}"


def main(tool):
    args = arguments(tool, behaviour(tool)["cuda"])
    mine = for_this_run(behaviour(tool, args.d), args)
    if mine["fault"] == "down":
        sys.exit(f" Port number {args.i} state is Down\n Couldn't set the link layer")
    peer = meet(args)
    if mine["fault"] == "ecc" and args.use_cuda_bus_id:
        sys.exit("cuMemAlloc error=214\nFailed to create MR")
    if mine["fault"] == "efa" and args.c != "SRD":
        sys.exit("Unable to create QP.\nFailed to create QP.")
    ends = (mine, exchange(peer, mine) or sys.exit(PEER_LEFT))
    if mine["fault"] in ("efa", "grh") and args.x is None:
        sys.exit("Failed to modify QP 301 to RTR\n Unable to Connect the HCA's through the link")
    before, after = report(tool, args, ends)
    print(before)
    misbehave(mine["fault"])
    if "overhead" in mine:
        time.sleep(args.D + mine["overhead"])
    if args.server and (unrouted(ends) or any(end["fault"] == "wire" for end in ends)):
        sys.exit(RETRIES_EXCEEDED)
    if not exchange(peer, "done"):
        sys.exit(PEER_LEFT)
    print(after)
