"""Real lldpd on the nodes of a Cabled lab and on their leaves, each in a network namespace of its own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from gate.node.programs import SYSTEM_PATH
from tests.lab.cabled import end_of
from tests.lab.ibsim import until

ENVIRONMENT = {"PATH": SYSTEM_PATH}


def ip(*words):
    subprocess.run(["ip", *words], check=True, env=ENVIRONMENT)


class Switched(ExitStack):
    def __init__(self, lab):
        super().__init__()
        self.lab, self.tag, self.daemons = lab, uuid.uuid4().hex[:6], {}
        self.leaves = {}

    def __enter__(self):
        if os.geteuid() or not shutil.which("lldpd", path=SYSTEM_PATH):
            pytest.skip("this takes root and lldpd")
        # lldpcli drops its rights, so it must be able to reach the sockets.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gate-lldp-")))
        self.folder.chmod(0o755)
        rails = [(node, rail) for node in self.lab.nodes for rail in (0, 1)]
        try:
            for name in (*self.lab.nodes, *{end_of(*rail)[0] for rail in rails}):
                self._start(name)
            for node, rail in rails:
                self.plug(node, rail, *end_of(node, rail))
            self.wait()
        except BaseException:
            self.close()
            raise
        return self

    def _space(self, name):
        return f"gate-{self.tag}-{name}"

    def _start(self, name):
        ip("netns", "add", self._space(name))
        self.callback(ip, "netns", "delete", self._space(name))
        base = self.folder / name
        settings = [f"system hostname {name}", f"system chassisid id-{name}", "lldp tx-interval 1"]
        settings += ["lldp tx-hold 60", "lldp portidsubtype ifname"]
        base.with_suffix(".conf").write_text("".join(f"configure {each}\n" for each in settings))
        command = ["lldpd", "-d", "-u", f"{base}.socket", "-O", f"{base}.conf", "-p", f"{base}.pid"]
        self.daemons[name] = subprocess.Popen(
            ["ip", "netns", "exec", self._space(name), *command], env=ENVIRONMENT, stderr=subprocess.DEVNULL
        )
        self.callback(self.stop, name)
        if name in self.lab.nodes:
            (self.lab.tree(name) / "run").mkdir(exist_ok=True)
            (self.lab.tree(name) / "run/lldpd.socket").symlink_to(f"{base}.socket")

    def stop(self, name):
        self.daemons[name].terminate()
        self.daemons[name].wait()

    def plug(self, node, rail, leaf, port):
        self.leaves[node, rail] = leaf
        peer = ("peer", "name", f"swp{port}", "netns", self._space(leaf))
        ip("-n", self._space(node), "link", "add", f"ens{rail}", "up", "type", "veth", *peer)
        ip("-n", self._space(leaf), "link", "set", f"swp{port}", "up")

    def unplug(self, node, rail):
        """Without the wait, lldpd would keep the old neighbour beside the new one."""
        ip("-n", self._space(node), "link", "set", f"ens{rail}", "down")
        until(lambda: f"ens{rail}." not in self.heard(node), "the neighbour is gone")
        ip("-n", self._space(node), "link", "delete", f"ens{rail}")

    def heard(self, node):
        command = ["lldpcli", "-u", self.folder / f"{node}.socket", "-f", "keyvalue", "show", "neighbors"]
        return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True).stdout

    def wait(self):
        """Until each node hears the leaves that it is plugged into."""

        def hears(node, rail):
            return f"ens{rail}.chassis.name={self.leaves[node, rail]}\n" in self.heard(node)

        until(lambda: all(hears(*rail) for rail in self.leaves), "neighbours")
