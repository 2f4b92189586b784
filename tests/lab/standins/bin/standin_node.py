"""What the stand-ins share: the node's behaviour, and meeting the other end."""

import fcntl
import json
import os
import resource
import signal
import socket

NODE = os.environ.get("SLURMD_NODENAME")
FOLDER = os.environ.get("GATE_STANDINS")
HEALTHY = {
    "gbps": 390.0,
    "latency_us": 1.9,
    "p99_us": 2.4,
    "cuda": True,
    "gpus": [],
    "copy_gbytes": 55.3,
    "peer_gbytes": 370.0,
    "fault": None,
    "routed": False,
}


def behaviour(tool, device=None, name=NODE, folder=FOLDER):
    try:
        with open(f"{folder}/{name}.json") as file:
            node = json.load(file)
    except FileNotFoundError:
        node = {}
    return {
        **HEALTHY,
        "node": name,
        **node,
        **node.get("tools", {}).get(tool, {}),
        **node.get("devices", {}).get(device, {}),
    }


def misbehave(fault):
    if fault == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.raise_signal(signal.SIGSEGV)
    if fault == "deaf":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while fault in ("hang", "deaf"):
        signal.pause()


def accept(key):
    """One connection, or None if the key is taken. The file's lock tells a live server from a killed one."""
    with open(f"{FOLDER}/{NODE}@{key}.port", "a") as notice, socket.create_server(("127.0.0.1", 0)) as server:
        try:
            fcntl.lockf(notice, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except OSError:
            return None
        notice.truncate(0)
        print(server.getsockname()[1], file=notice, flush=True)
        fcntl.lockf(notice, fcntl.LOCK_EX, 1, 1)
        return server.accept()[0]


def connect(node, key):
    """A connection to that node's server, or to any if node is None, its own last. None if there is none."""
    for name in sorted(os.listdir(FOLDER), key=lambda name: name.startswith(f"{NODE}@")):
        owner, _, rest = name.partition("@")
        if rest == f"{key}.port" and node in (None, owner):
            with open(f"{FOLDER}/{name}") as notice:
                try:
                    fcntl.lockf(notice, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 1)
                except OSError:
                    peer = socket.socket()
                    if peer.connect_ex(("127.0.0.1", int(notice.read()))) == 0:
                        return peer
    return None


def exchange(peer, mine):
    """What the other end sent, or None if it has gone."""
    try:
        peer.sendall(json.dumps(mine).encode() + b"\n")
        return json.loads(peer.makefile("rb", buffering=0).readline() or "null")
    except OSError:
        return None
