"""A simulated InfiniBand subnet: the real ibsim, opensm and infiniband-diags.

Unless it is given another net, the nodes n1 and n2 have mlx5_0 on leaf-a, and mlx5_1 on leaf-b. The tools in `bin`
run on the node that the variable NODE names. Several subnets can share one `bin`.
"""

import glob
import os
import re
import shutil
import subprocess
import time
import uuid
import zlib
from pathlib import Path

import pytest

from gate.node.programs import SYSTEM_PATH, run

NET = """\
Hca 1 "manager"
[1] "leaf-a"[1]

Switch 8 "leaf-a"
[1] "manager"[1]
[3] "n1-mlx5_0"[1]
[4] "n2-mlx5_0"[1]
[8] "leaf-b"[8]

Switch 8 "leaf-b"
[5] "n1-mlx5_1"[1]
[6] "n2-mlx5_1"[1]
[8] "leaf-a"[8]

Hca 1 "n1-mlx5_0"
[1] "leaf-a"[3]

Hca 1 "n2-mlx5_0"
[1] "leaf-a"[4]

Hca 1 "n1-mlx5_1"
[1] "leaf-b"[5]

Hca 1 "n2-mlx5_1"
[1] "leaf-b"[6]
"""
TOOLS = ("smpquery", "perfquery", "ibnetdiscover", "ibqueryerrors", "ibtracert")
# A client of ibsim has one adapter, always called ibsim0, so "-C NAME" chooses which client this is.
TOOL = """#!/bin/sh
[ "$1" = -C ] || exit 255
export SIM_HOST=$NODE-$2
shift 2
echo "$SIM_HOST ${{0##*/}} $*" >>{bin}/calls
read -r IBSIM_SOCKNAME adapter <{bin}/$SIM_HOST && export IBSIM_SOCKNAME &&
  cd {folder} && LD_PRELOAD={library} exec {real} -C $adapter "$@"
"""


def net_file(cables, guids):
    """cables are (name, port, name, port). guids has each adapter's, and all other names are switches."""
    ports = {}
    for a, a_port, b, b_port in cables:
        ports.setdefault(a, {})[a_port] = b, b_port
        ports.setdefault(b, {})[b_port] = a, a_port
    text = ""
    for name, own in ports.items():
        if name in guids:
            text += f'caguid={guids[name]:#x}\nCa 1 "{name}" # "MT4129 ConnectX7   Mellanox Technologies"\n'
        else:
            text += f'switchguid={zlib.crc32(name.encode()) << 8:#x}\nSwitch 16 "{name}" # "{name}"\n'
        text += "".join(f'[{port}] "{far}"[{at}] # lid 0 4xHDR\n' for port, (far, at) in own.items()) + "\n"
    return text


def until(condition, what):
    ends = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < ends, f"never happened: {what}"
        time.sleep(0.05)


class Subnet:
    def __init__(self, folder, net=NET, bin=None):
        self.folder, self.net = Path(folder), net
        self.bin = bin or self.folder / "bin"
        self.adapters = re.findall(r'(?m)^(?:Hca|Ca) 1 "(\w+-\w+)"', net)
        self.socket = f"gate-{uuid.uuid4().hex[:8]}"
        self.processes = []

    def _start(self, argv, **more):
        with open(self.folder / f"{argv[0]}.out", "w") as log:
            process = subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log, text=True, **more)
        self.processes.append(process)
        return process

    def __enter__(self):
        libraries = glob.glob("/usr/lib/*/umad2sim/libumad2sim.so")
        if not libraries or not all(
            shutil.which(name, path=SYSTEM_PATH) for name in ("ibsim", "opensm", "smpquery")
        ):
            pytest.skip("ibsim, opensm or infiniband-diags is not installed")
        for folder in (self.folder, self.bin):
            os.makedirs(folder, exist_ok=True)
        (self.folder / "net").write_text(self.net)
        for adapter in self.adapters:
            self.attach(adapter)
        for name in TOOLS:
            real = shutil.which(name, path=SYSTEM_PATH)
            (self.bin / name).write_text(TOOL.format(**vars(self), library=libraries[0], real=real))
            (self.bin / name).chmod(0o755)
        try:
            simulated = {"PATH": SYSTEM_PATH, "IBSIM_SOCKNAME": self.socket}
            self.console = self._start(["ibsim", "-s", "net"], env=simulated, stdin=subprocess.PIPE).stdin
            until(lambda: self.socket in Path("/proc/net/unix").read_text(), "ibsim listens")
            places = dict.fromkeys(("OSM_TMP_DIR", "OSM_CACHE_DIR"), str(self.folder))
            self._start(["opensm", "-f", "stdout"], env={**simulated, **places, "LD_PRELOAD": libraries[0]})
            until(lambda: all(map(self.active, self.adapters)), "the subnet is up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

    def attach(self, adapter, device="ibsim0"):
        """Under any other name, the tools find no management device."""
        (self.bin / adapter).write_text(f"{self.socket} {device}\n")

    def runner(self, node):
        environment = {"PATH": f"{self.bin}:{SYSTEM_PATH}", "NODE": node}
        return lambda argv, seconds=30: run(argv, seconds, environment).output

    def active(self, adapter):
        node, name = adapter.split("-")
        return ".Active" in self.runner(node)(["smpquery", "-C", name, "-D", "portinfo", "0", "1"])

    def tell(self, command):
        print(command, file=self.console, flush=True)

    def unplug(self, adapter):
        self.tell(f'Unlink "{adapter}"[1]')
        until(lambda: not self.active(adapter), f"{adapter} is down")

    def settle(self):
        """Returns when ibsim has done all that it was told: its console is read in order."""
        mark = uuid.uuid4().hex
        self.tell(f'Dump "{mark}"')
        until(lambda: mark in (self.folder / "ibsim.out").read_text(), "ibsim has caught up")
