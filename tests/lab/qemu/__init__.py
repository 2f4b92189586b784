"""Two QEMU guests with Debian's kernel, joined by two Soft-RoCE rails and a management network.

A guest has no disk. It mounts this machine's /usr and the virtual environment's packages read-only, and
has a copy of gate/. The cables are socket pairs, so nothing reaches a network.
"""

import shutil
import socket
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.lab.qemu.guest import Guest
from tests.lab.qemu.image import HERE, archive, image
from tests.lab.qemu.machine import MANAGEMENT_NIC, RAILS, qemu_argv
from tests.lab.subject import tomllib

CHECKOUT = HERE.parents[2]
PYTHON = Path("/usr/bin/python3")
UNUSED = ("config-*", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "test", "tkinter")


def _own_files(root):
    """Python's modules go into the guest's memory, compiled: else each start takes many seconds."""
    lab = root / "lab"
    shutil.copytree(CHECKOUT / "gate", lab / "gate", ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([PYTHON, "-m", "compileall", "-qq", lab / "gate"], check=True)
    library = Path("/usr/lib", PYTHON.resolve().name)
    shutil.copytree(library, lab / library.name, symlinks=True, ignore=shutil.ignore_patterns(*UNUSED))
    shutil.copy(HERE / "agent.py", lab)
    shutil.copy(HERE / "init", root)
    shutil.copytree("/etc/libibverbs.d", root / "etc/libibverbs.d")
    (lab / "bin").mkdir()
    for name, entry in tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"].items():
        module, main = entry.split(":")
        script = lab / "bin" / name
        script.write_text(f"#!{PYTHON} -S\nimport sys\nfrom {module} import {main}\nsys.exit({main}())\n")
        script.chmod(0o755)
    return archive(root)


def bring_up(guest, rail):
    """Also puts right a NIC that was removed and found again."""
    n, host = rail.number, int(guest.address.rpartition(".")[2])
    # RDMA waits only a second for ARP, which a busy machine can miss.
    peer, fixed = 3 - host, f"lladdr 02:00:00:00:0{n}:0{3 - host} dev {rail.netdev} nud permanent"
    guest.sh(f"""
        cd /sys/bus/pci/devices/{rail.nic}/virtio*/net
        ip link set * name {rail.netdev} mtu 4200 up
        rdma link add {rail.device} type rxe netdev {rail.netdev}
        ip -batch - <<END
            address add 10.0.{n}.{host}/24 dev {rail.netdev}
            address add fd00:{n}::{host}/64 dev {rail.netdev} nodad
            neighbour replace 10.0.{n}.{peer} {fixed}
            neighbour replace fd00:{n}::{peer} {fixed}\nEND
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
    initrd = folder / "initrd"
    initrd.write_bytes((image() / "initrd").read_bytes() + _own_files(folder / "root"))
    shares = {"usr": "/usr", "packages": sysconfig.get_path("purelib")}
    with ExitStack() as stack:
        cables = [tuple(map(stack.enter_context, socket.socketpair())) for _ in (*RAILS, MANAGEMENT_NIC)]
        pair = []
        for host, (name, ends) in enumerate(zip("ab", zip(*cables)), 1):
            argv = qemu_argv(name, host, image() / "vmlinux", initrd, shares, ends)
            pair.append(Guest(name, f"10.0.9.{host}", argv, ends, folder / f"{name}.console"))
            stack.callback(pair[-1].close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(_connect, pair))
        yield pair
