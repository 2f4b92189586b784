"""Puts a fault into any tree for `--root`, constructed or captured, by PCI address.

Every function returns a Change: call its `undo()`, or use it in a `with` block. Files are replaced by
rename, so a hook that is reading sees the old text or the new. Where a port has no PCI parent, the name
of its RDMA device stands for the address.
"""

import glob
import os
import re
import struct
import tempfile
import uuid
from pathlib import Path

from tests.lab import formats

ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_COUNT = re.compile(rb"[1-9]\d*$", re.M)


class Change:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.steps_back = []

    def undo(self):
        while self.steps_back:
            self.steps_back.pop()()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.undo()

    def add(self, other):
        self.steps_back.append(other.undo)
        return self

    def _spare_name(self):
        """Outside sys/ and proc/, where no reader lists it."""
        return self.root / f".{uuid.uuid4().hex}"

    def _replace(self, path, data):
        with tempfile.NamedTemporaryFile(dir=self.root, prefix=".", delete=False) as file:
            file.write(data)
        os.chmod(file.name, 0o644)
        os.replace(file.name, path)

    def write(self, path, value):
        old = path.read_bytes() if path.exists() else None
        self._replace(path, value if isinstance(value, bytes) else f"{value}\n".encode())
        self.steps_back.append(path.unlink if old is None else lambda: self._replace(path, old))
        return self

    def move(self, path, new_path):
        os.rename(path, new_path)
        self.steps_back.append(lambda: os.rename(new_path, path))
        return self

    def remove(self, path):
        return self.move(path, self._spare_name())

    def relink(self, path, target):
        def point(to):
            spare = self._spare_name()
            os.symlink(to, spare)
            os.replace(spare, path)

        old = os.readlink(path)
        point(target)
        self.steps_back.append(lambda: point(old))


def pci(root, address):
    return Path(root, "sys/bus/pci/devices", address).resolve(strict=True)


def chain(root, address):
    """The addresses from the root port down to the device."""
    return [part for part in pci(root, address).parts if ADDRESS.fullmatch(part)]


def rdma(root, address):
    if not ADDRESS.fullmatch(address):
        return Path(root, "sys/class/infiniband", address).resolve(strict=True)
    (device,) = (pci(root, address) / "infiniband").iterdir()
    return device


def port_folder(root, address, port=1):
    return rdma(root, address) / "ports" / str(port)


def netdevs(root, address, port=1):
    if not ADDRESS.fullmatch(address):
        return [Path(root, "sys/class/net", (rdma(root, address) / "parent").read_text().strip())]
    return [
        each for each in pci(root, address).glob("net/*") if int((each / "dev_port").read_text()) == port - 1
    ]


def _links(root):
    for folder, folders, files in os.walk(Path(root, "sys").resolve()):
        yield from (Path(folder, name) for name in folders + files if os.path.islink(f"{folder}/{name}"))


def _index_links(root, folder):
    """The links in sys/class and sys/bus that lead into `folder`."""
    patterns = ("class/*/*", "bus/pci/devices/*", "bus/pci/drivers/*/*")
    links = [link for pattern in patterns for link in Path(root, "sys").glob(pattern) if link.is_symlink()]
    return [link for link in links if folder.name in os.readlink(link).split("/")]


# PCIe


def link(root, hop, speed=None, width=None, capability=False):
    """Retrains the link whose lower end is `hop`, to GT/s and lanes. Both ends report it.

    With `capability`, the upper end also claims that it can do no better, as firmware may make it.
    """
    change = Change(root)
    lower = pci(root, hop)
    for end in (lower, lower.parent):
        if not (end / "config").exists():
            continue
        config = bytearray((end / "config").read_bytes())
        express = config[0x34]
        while config[express] != 0x10:
            express = config[express + 1]
        registers = {"current": 0x12, "max": 0x0C} if capability and end != lower else {"current": 0x12}
        for name, offset in registers.items():
            (word,) = struct.unpack_from("<H", config, express + offset)
            if speed is not None:
                word = word & ~0xF | formats.SPEED_CODES[speed]
                change.write(end / f"{name}_link_speed", formats.speed(speed))
            if width is not None:
                word = word & ~0x3F0 | width << 4
                change.write(end / f"{name}_link_width", width)
            struct.pack_into("<H", config, express + offset, word)
        change.write(end / "config", bytes(config))
    return change


def narrow(root, hop, width=8):
    return link(root, hop, width=width)


def slow(root, hop, speed=16):
    return link(root, hop, speed=speed)


def acs(root, bridge, word=0x001D):
    path = pci(root, bridge) / "config"
    config = bytearray(path.read_bytes())
    offset = 0x100
    while struct.unpack_from("<H", config, offset) != (0x000D,):
        offset = struct.unpack_from("<I", config, offset)[0] >> 20
        if offset < 0x100:
            raise ValueError(f"{bridge} has no ACS capability")
    struct.pack_into("<H", config, offset + 6, word)
    return Change(root).write(path, bytes(config))


def unprivileged(root):
    """Config space as all but root see it: it ends after 64 bytes."""
    change = Change(root)
    for path in Path(root).glob("sys/bus/pci/devices/*/config"):
        change.write(path, path.read_bytes()[:64])
    return change


def aer(root, address, kind="fatal", by=1):
    """`kind` is correctable, nonfatal or fatal. Raises the first error of the table, and the total."""
    path = pci(root, address) / f"aer_dev_{kind}"
    rows = [line.rsplit(" ", 1) for line in path.read_text().splitlines()]
    for row in (rows[0], rows[-1]):
        row[1] = str(int(row[1]) + by)
    return Change(root).write(path, "\n".join(" ".join(row) for row in rows))


# Devices


def remove(root, address):
    """The function, and all below it, is no longer enumerated."""
    change = Change(root)
    folder = pci(root, address)
    for each in _index_links(root, folder):
        change.remove(each)
        if (change.root / "proc/driver/nvidia/gpus" / each.name).exists():
            change.remove(change.root / "proc/driver/nvidia/gpus" / each.name)
    return change.remove(folder)


def unbind(root, address):
    """The function is on the bus, but its driver gave up: no RDMA device and no netdev."""
    change = Change(root)
    folder = pci(root, address)
    for each in _index_links(root, folder):
        if each.parent.name != "devices":
            change.remove(each)
    for path in (folder / "infiniband", folder / "net", folder / "driver"):
        if os.path.lexists(path):
            change.remove(path)
    return change


def fall_off_bus(root, address):
    """The function stays in sysfs, and every register reads as ones."""
    change = Change(root)
    folder = pci(root, address)
    change.write(folder / "config", b"\xff" * (folder / "config").stat().st_size)
    change.write(folder / "current_link_speed", "Unknown")
    return change.write(folder / "current_link_width", 63).write(folder / "max_link_width", 63)


def block(root, path):
    """Reads of the file wait until the undo, which hands them its text."""
    change = Change(root)
    data = Path(path).read_bytes()
    fifo = change._spare_name()
    os.mkfifo(fifo)
    keeper = change._spare_name()
    os.link(fifo, keeper)
    os.replace(fifo, path)

    def release():
        change._replace(path, data)
        pipe = os.open(keeper, os.O_RDWR)
        os.write(pipe, data)
        os.close(pipe)
        keeper.unlink()

    change.steps_back.append(release)
    return change


def hang(root, address, port=1):
    """An HCA's firmware stops answering port queries; any other device stops answering config reads."""
    if ADDRESS.fullmatch(address) and not (pci(root, address) / "infiniband").exists():
        return block(root, pci(root, address) / "config")
    return block(root, port_folder(root, address, port) / "state")


def move(root, address, bridge):
    """The card now sits below another bridge, at its old address."""
    change = Change(root)
    old, new = pci(root, address), pci(root, bridge) / address
    inner = [(each, each.resolve()) for each in old.iterdir() if each.is_symlink()]
    outer = [(each, each.resolve()) for each in _index_links(change.root, old)]
    change.move(old, new)
    for path, target in outer:
        change.relink(path, os.path.relpath(new / target.relative_to(old), path.parent))
    for path, target in inner:
        change.relink(new / path.name, os.path.relpath(target, new))
    return change.write(new / "numa_node", (new.parent / "numa_node").read_bytes())


def renumbered(text, by=1):
    """`text` with every address and host bridge in it `by` buses higher. Bus 0 and the last ones stay."""

    def shift(match):
        bus = int(match[2], 16)
        return f"{match[1]}:{bus + by if 0 < bus < 0xE0 else bus:02x}"

    return re.sub(r"([0-9a-f]{4,}):([0-9a-f]{2})(?=:[0-9a-f]{2}\.[0-7]|/|$)", shift, text)


def renumber(root, by=1):
    """The same devices in the same tree on other buses, as after a BIOS update. See `renumbered`."""
    change = Change(root)
    for path in list(_links(root)):
        change.relink(path, renumbered(os.readlink(path), by))
    for top in ("sys", "proc"):
        for folder, folders, files in os.walk(change.root / top, topdown=False):
            for name in sorted(folders + files, reverse=by > 0):
                if renumbered(name, by) != name:
                    change.move(Path(folder, name), Path(folder, renumbered(name, by)))
    return change


# Ports


def port_state(root, address, state, port=1):
    """DOWN, INIT, ARMED or ACTIVE."""
    change = Change(root)
    folder = port_folder(root, address, port)
    layer = (folder / "link_layer").read_text().strip()
    for name, text in formats.state_files(layer, state).items():
        change.write(folder / name, text)
    if state == "DOWN":
        change.write(folder / "rate", formats.rate_when_down(layer))
        change.add(carrier_down(root, address, port))
    return change


def port_down(root, address, port=1):
    return port_state(root, address, "DOWN", port)


def carrier_down(root, address, port=1):
    """The netdev alone: for one leg of a bond, whose RDMA port stays ACTIVE. Counts no event."""
    change = Change(root)
    for netdev in netdevs(root, address, port):
        change.write(netdev / "carrier", 0).write(netdev / "operstate", "down").write(netdev / "speed", -1)
        if (netdev / "bonding_slave").exists():
            change.write(netdev / "bonding_slave/mii_status", "down")
    return change


def port_rate(root, address, gbps=200, lanes=4, port=1):
    change = Change(root).write(port_folder(root, address, port) / "rate", formats.rate(gbps, lanes))
    for netdev in netdevs(root, address, port):
        change.write(netdev / "speed", int(gbps * 1000))
    return change


def link_layer(root, address, layer, port=1):
    return Change(root).write(port_folder(root, address, port) / "link_layer", layer)


def drop_gids(root, address, port=1, only_type=None):
    """The netdev lost its addresses: the link-local entries remain."""
    change = Change(root)
    folder = port_folder(root, address, port)
    for kind in sorted((folder / "gid_attrs/types").iterdir()):
        gid = folder / "gids" / kind.name
        if not gid.read_text().startswith("fe80") and only_type in (None, kind.read_text().strip()):
            change.write(gid, formats.NO_GID).remove(kind).remove(folder / "gid_attrs/ndevs" / kind.name)
    return change


def mtu(root, address, size=1500, port=1):
    change = Change(root)
    for netdev in netdevs(root, address, port):
        change.write(netdev / "mtu", size)
    return change


def counter_file(root, address, name, port=1):
    """A file of the port's counters/ or hw_counters/, or of its netdev, such as carrier_changes."""
    folder = port_folder(root, address, port)
    folders = [folder / "counters", folder / "hw_counters"]
    folders += [netdev / part for netdev in netdevs(root, address, port) for part in ("", "statistics")]
    for each in folders:
        if (each / name).exists():
            return each / name
    raise ValueError(f"{address} has no counter {name}")


def set_counter(root, address, name, value, port=1):
    return Change(root).write(counter_file(root, address, name, port), value)


def bump(root, address, name, by=1, port=1):
    return set_counter(
        root, address, name, int(counter_file(root, address, name, port).read_text()) + by, port
    )


# The kernel


def kmsg(root, text, priority=4):
    """Appends a record, stamped with the tree's uptime. A priority of 8 or more is from user space."""
    path = Path(root, "dev/kmsg")
    old = path.read_bytes()
    sequence = max((int(found) for found in re.findall(rb"^\d+,(\d+),", old, re.M)), default=-1) + 1
    microseconds = int(float(Path(root, "proc/uptime").read_text().split()[0]) * 1e6)
    return Change(root).write(path, old + f"{priority},{sequence},{microseconds},-;{text}\n".encode())


def xid(root, address, number, text="pid=4242, name=python3, Ch 00000008"):
    return kmsg(root, f"NVRM: Xid (PCI:{address.rsplit('.', 1)[0]}): {number}, {text}")


def uptime(root, seconds):
    return Change(root).write(Path(root, "proc/uptime"), f"{seconds:.2f} {seconds:.2f}")


def reboot(root, seconds_ago=3600):
    """A new boot id, an empty kernel log, and every counter at zero. Other faults stay."""
    change = uptime(root, seconds_ago)
    change.write(change.root / "proc/sys/kernel/random/boot_id", uuid.uuid4())
    change.write(change.root / "dev/kmsg", "5,0,0,-;Linux version 6.8.0")
    patterns = (
        "class/infiniband/*/ports/*/*counters/*",
        "class/net/*/statistics/*",
        "bus/pci/devices/*/aer_*",
    )
    for path in (
        path for pattern in patterns for path in glob.glob(f"{glob.escape(str(change.root))}/sys/{pattern}")
    ):
        with open(path, "rb", buffering=0) as file:
            text = file.read(1 << 16)
        if _COUNT.search(text) and not path.endswith("/lifespan"):
            change.write(Path(path), _COUNT.sub(b"0", text))
    for netdev in (change.root / "sys/class/net").iterdir():
        change.write(netdev / "carrier_changes", 2).write(netdev / "carrier_down_count", 1)
    return change
