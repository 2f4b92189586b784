"""Two QEMU guests with Debian's kernel, joined by two Soft-RoCE rails and a management network.

A guest has no disk. It mounts, read-only, this machine's /usr, the virtual environment's packages, and a
compiled copy of gate/. The cables are socket pairs, so nothing reaches a network.
"""

import shutil
import socket
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.lab.qemu.guest import Guest
from tests.lab.qemu.image import HERE, image
from tests.lab.qemu.machine import MANAGEMENT_NIC, RAILS, qemu_argv

COMMANDS = {"gate": "gate.cli.main", "gate-prolog": "gate.hooks.prolog", "gate-epilog": "gate.hooks.epilog"}
PYTHON = "/usr/bin/python3"


def _stage(folder):
    """What a guest sees as /lab. Compiling under emulation would take longer than the tests."""
    shutil.copytree(HERE.parents[2] / "gate", folder / "gate", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([PYTHON, "-m", "compileall", "-qq", folder / "gate"], check=True)
    shutil.copy(HERE / "agent.py", folder)
    shutil.copytree("/etc/libibverbs.d", folder / "etc/libibverbs.d")
    (folder / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (folder / "bin").mkdir()
    for name, module in COMMANDS.items():
        script = folder / "bin" / name
        script.write_text(f"#!{PYTHON} -S\nimport sys\nfrom {module} import main\nsys.exit(main())\n")
        script.chmod(0o755)


def bring_up(guest, rail):
    """Also puts right a NIC that was removed and found again."""
    n, host = rail.number, guest.address.rpartition(".")[2]
    guest.sh(f"""
        cd /sys/bus/pci/devices/{rail.nic}/virtio*/net
        ip link set * name {rail.netdev} mtu 4200 up
        rdma link add {rail.device} type rxe netdev {rail.netdev}
        ip address add 10.0.{n}.{host}/24 dev {rail.netdev}
        ip address add fd00:{n}::{host}/64 dev {rail.netdev} nodad
    """)


def _connect(guest):
    guest.wait_until_up()
    guest.sh(f"""
        cd /sys/bus/pci/devices/{MANAGEMENT_NIC}/net
        ip link set * name management up
        ip address add {guest.address}/24 dev management
        ip link set lo up
    """)
    for rail in RAILS:
        bring_up(guest, rail)
    guest.wait_for("grep -qx up /sys/class/net/management/operstate")


@contextmanager
def guests(folder):
    """Boots guests a and b. Their consoles are kept in folder."""
    _stage(folder / "lab")
    shares = {"usr": "/usr", "lab": folder / "lab", "packages": sysconfig.get_path("purelib")}
    with ExitStack() as stack:
        cables = [tuple(map(stack.enter_context, socket.socketpair())) for _ in (*RAILS, MANAGEMENT_NIC)]
        pair = []
        for host, (name, ends) in enumerate(zip("ab", zip(*cables)), 1):
            argv = qemu_argv(name, host, image(), shares, ends)
            pair.append(Guest(name, f"10.0.9.{host}", argv, ends, folder / f"{name}.console"))
            stack.callback(pair[-1].close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(_connect, pair))
        yield pair
