"""A simulated InfiniBand subnet: the real ibsim, opensm and infiniband-diags.

The nodes n1 and n2 have mlx5_0 on leaf-a, and mlx5_1 on leaf-b. The tools in `bin` run on the node that the
variable NODE names.
"""

import glob
import os
import shutil
import subprocess
import time
import uuid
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
ADAPTERS = ("n1-mlx5_0", "n2-mlx5_0", "n1-mlx5_1", "n2-mlx5_1")
# A client of ibsim has one adapter, always called ibsim0, so "-C NAME" chooses which client this is.
TOOL = """#!/bin/sh
export SIM_HOST=$NODE-$2 IBSIM_SOCKNAME={socket}
shift 2
cd {folder} && LD_PRELOAD={library} exec {real} -C ibsim0 "$@"
"""


def until(condition, what):
    ends = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < ends, f"never happened: {what}"
        time.sleep(0.05)


class Subnet:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.bin = self.folder / "bin"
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
        os.makedirs(self.bin)
        (self.folder / "net").write_text(NET)
        for name in ("smpquery", "perfquery"):
            real = shutil.which(name, path=SYSTEM_PATH)
            (self.bin / name).write_text(TOOL.format(**vars(self), library=libraries[0], real=real))
            (self.bin / name).chmod(0o755)
        try:
            simulated = {"PATH": SYSTEM_PATH, "IBSIM_SOCKNAME": self.socket}
            self.console = self._start(["ibsim", "-s", "net"], env=simulated, stdin=subprocess.PIPE).stdin
            until(lambda: self.socket in Path("/proc/net/unix").read_text(), "ibsim listens")
            places = dict.fromkeys(("OSM_TMP_DIR", "OSM_CACHE_DIR"), str(self.folder))
            self._start(["opensm", "-f", "stdout"], env={**simulated, **places, "LD_PRELOAD": libraries[0]})
            until(lambda: all(map(self.active, ADAPTERS)), "the subnet is up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()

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
