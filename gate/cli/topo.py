"""gate topo"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from gate.cli.options import print_json, warn
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.model.text import printable
from gate.report.terminal import print_columns

if TYPE_CHECKING:
    from gate.admin.topo import NodeMap, PortEntry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON")
    add("--matrix", action="store_true", help="print every pair's path class, as nvidia-smi topo -m does")
    add("--rail", help="print only the NCCL_IB_HCA setting that selects this rail")
    layout = "NCCL's topology file (default: where NCCL looks, on a flat guest)"
    parser.add_argument("--topo-file", metavar="FILE", help=layout)


def _print_matrix(document: NodeMap) -> None:
    names = {gpu["address"]: gpu["gpu"] for gpu in document["gpus"]}
    names.update({port["address"]: port["nic"] for port in document["ports"] if port["address"]})
    paths = {frozenset((pair["a"], pair["b"])): pair["path"] for pair in document["pairs"]}
    rows = ([name, *(paths.get(frozenset((a, b)), "X") for b in names)] for a, name in names.items())
    print_columns(["", *names.values()], rows)


def _nccl_settings(entry: NodeMap | PortEntry) -> str:
    return " ".join(filter(None, (entry["nccl_ib_hca"], entry["nccl_ib_gid_index"])))


def _print_table(document: NodeMap) -> None:
    cpus = {gpu["gpu"]: gpu["cpus"] for gpu in document["gpus"]}
    rows: list[list[str | int | None]] = [
        [
            port["gpu"],
            port["gpu_address"],
            port["nic"] + (f":{port['port']}" if port["port"] > 1 else ""),
            port["address"],
            port["rail"] or port["role"],
            port["netdev"],
            port["gid_index"],
            port["numa"],
            port["path"],
            port["label"],
            cpus.get(port["gpu"] or ""),
        ]
        for port in document["ports"]
    ]
    shown = {port["gpu"] for port in document["ports"]}
    rows += [
        [gpu["gpu"], gpu["address"], *[None] * 5, gpu["numa"], None, None, gpu["cpus"]]
        for gpu in document["gpus"]
        if gpu["gpu"] not in shown
    ]
    print_columns(
        ["GPU", "AT", "NIC", "AT", "RAIL", "NETDEV", "GID", "NUMA", "PATH", "SMI", "GPU'S CPUS"], rows
    )
    if document["from_topology_file"]:
        print("\nThe path classes come from NCCL's topology file.")
    direct = {port["nic"]: port["data_direct"] for port in document["ports"] if port["data_direct"]}
    if direct:
        print()
        print_columns(["NIC", "DATA DIRECT AT"], list(direct.items()))
    rails = {port["rail"]: port for port in document["ports"] if port["rail"] and port["nccl_ib_hca"]}
    if rails:
        print()
        settings = [[rail, _nccl_settings(port)] for rail, port in rails.items()]
        settings.append(["all", _nccl_settings(document)])
        print_columns(["RAIL", "TO USE IT ALONE"], settings)
        if not document["nccl_ib_gid_index"] and any(port["nccl_ib_gid_index"] for port in rails.values()):
            print("\nThe rails' GID indexes differ, so leave NCCL_IB_GID_INDEX unset when you use several.")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.topo import map_node

    document = map_node(setup, arguments.topo_file)
    for path in document["blocked"]:
        warn(f"gate topo: /{path} does not answer, so the map may be wrong")
    if arguments.rail is not None:
        rails = {port["rail"]: port["nccl_ib_hca"] for port in document["ports"] if port["rail"]}
        if arguments.rail not in rails:
            raise GateError(
                f'there is no rail "{arguments.rail}" here; the rails are: {", ".join(rails) or "none"}'
            )
        if not (setting := rails[arguments.rail]):
            raise GateError(f'rail "{arguments.rail}" has no RDMA device, so NCCL_IB_HCA cannot select it')
        print(printable(setting))
    elif arguments.json:
        print_json(document)
    elif arguments.matrix:
        _print_matrix(document)
    else:
        _print_table(document)
    return 0
