"""A real sshd on loopback, with keys of its own, that stands for every node.

    with Sshd(folder) as sshd:
        config.write_text(f"[fleet]\n{sshd.fleet_keys}")

Any node name leads to it, and to no other host. Give the nodes their own trees with %n in GATE_ROOT and
GATE_STATE_DIR.
"""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")


def _bound():
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


class Sshd:
    def __init__(self, folder, prefix=()):
        """prefix is a command that starts the server, such as chroot."""
        self._prefix = prefix
        self.folder = Path(folder)
        self.client_config = self.folder / "ssh_config"
        self.ssh_options = ["-F", str(self.client_config)]
        self.fleet_keys = f"ssh_options = {json.dumps(self.ssh_options)}\n"
        self._detours = {}

    def __enter__(self):
        if not SSHD or not shutil.which("ssh"):
            pytest.skip("OpenSSH's server or client is not installed")
        self.folder.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # its service would have made this
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known_hosts").write_text("lab " + (self.folder / "host.pub").read_text())
        with _bound() as holder:
            self.port = holder.getsockname()[1]
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {self.folder}/user.pub\nStrictModes no\nUsePAM no\nMaxStartups 300\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv HOME={self.folder}\n"
        )
        self._write_client_config()
        log = self.folder / "log"
        log.write_text("")
        self.process = subprocess.Popen(
            [*self._prefix, SSHD, "-D", "-f", self.folder / "sshd_config", "-E", log]
        )
        while "Server listening" not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.01)
        return self

    def __exit__(self, *_):
        self.mend()
        self.process.terminate()
        self.process.wait()

    def _write_client_config(self):
        detours = [f"Host {node}\nPort {each.getsockname()[1]}\n" for node, each in self._detours.items()]
        self.client_config.write_text(
            "".join(detours) + f"Host *\nHostName 127.0.0.1\nPort {self.port}\nHostKeyAlias lab\n"
            f"IdentityFile {self.folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\nKexAlgorithms curve25519-sha256\n"
        )

    def refuse(self, node):
        """The node's port is closed."""
        self._detours[node] = _bound()
        self._write_client_config()

    def stall(self, node):
        """The node takes the connection, and never says a word."""
        self.refuse(node)
        self._detours[node].listen()

    def mend(self):
        while self._detours:
            self._detours.popitem()[1].close()
        self._write_client_config()
