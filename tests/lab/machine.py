"""Builds a constructed machine: a tree for `--root`, laid out as the kernel lays out sysfs and procfs.

Two things cannot be had from plain files. A read that the kernel refuses with EINVAL, as of an empty
GID slot's type, is an absent file here, and `config` is whole for every user.
"""

from __future__ import annotations

import ipaddress
import os
import struct
import uuid
from dataclasses import dataclass
from pathlib import Path

from tests.lab import formats
from tests.lab.formats import DOWNSTREAM, ENDPOINT, ROOT_PORT, UPSTREAM

# vendor, device, class
H100 = (0x10DE, 0x2330, 0x030200)
CX7_INFINIBAND = (0x15B3, 0x1021, 0x020700)
CX7_ETHERNET = (0x15B3, 0x1021, 0x020000)
INTEL_ROOT_PORT = (0x8086, 0x352A, 0x060400)
BROADCOM_GEN5 = (0x1000, 0xC030, 0x060400)

GEN3, GEN4, GEN5, GEN6 = (8, 16), (16, 16), (32, 16), (64, 16)  # GT/s, lanes
GID_SLOTS = 8


@dataclass
class Place:
    """A host bridge or a PCI function: what a further function can sit below."""

    path: Path
    numa: int

    @property
    def address(self):
        return self.path.name


def write(folder, **files):
    """The suite writes so many files that this goes without pathlib and file objects."""
    folder = os.fspath(folder)
    os.makedirs(folder, exist_ok=True)
    for name, value in files.items():
        descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        os.write(descriptor, value if isinstance(value, bytes) else f"{value}\n".encode())
        os.close(descriptor)


def symlink(path, target):
    os.makedirs(path.parent, exist_ok=True)
    os.symlink(os.path.relpath(target, path.parent), path)


class Machine:
    """Stands for its own root wherever a path is wanted. `host` keeps two machines' addresses apart."""

    def __init__(self, root, host=1, cpu_flags="fpu sse2", vendor="Example Systems", product="GPU server"):
        self.root = Path(root).resolve()
        self.host = host
        self.gpus = []  # PCI addresses
        self.roles = {}  # (PCI address, or netdev where there is none; port number): what the port is for
        self.netdevs = {}
        boot = uuid.uuid4()
        write(self.root / "proc/sys/kernel/random", boot_id=boot)
        write(self.root / "proc/sys/kernel", osrelease="6.8.0")
        cpuinfo = f"processor\t: 0\n{'flags' if 'sse2' in cpu_flags else 'Features'}\t\t: {cpu_flags}\n"
        write(self.root / "proc", uptime="864000.00 1700000.00", cpuinfo=cpuinfo, cmdline="ro quiet")
        write(self.root / "dev", kmsg="5,0,0,-;Linux version 6.8.0")
        write(self.root / "sys/devices/virtual/dmi/id", sys_vendor=vendor, product_name=product)
        symlink(self.root / "sys/class/dmi/id", self.root / "sys/devices/virtual/dmi/id")
        os.makedirs(self.root / "sys/bus/pci/devices")
        self.netdev(None, "lo", mtu=65536, kind=772, operstate="unknown")

    def __fspath__(self):
        return str(self.root)

    __str__ = __fspath__

    def ports(self, role):
        return [device for (device, _), given in self.roles.items() if given == role]

    @property
    def rails(self):
        return self.ports("rail")

    def host_bridge(self, bus, numa=0, below="sys/devices"):
        """`bus` is as in `0000:15`."""
        return Place(self.root / below / f"pci{bus}", numa)

    def function(
        self, above, address, ids, link=GEN5, now=None, kind=ENDPOINT, acs=None, driver=None, **more
    ):
        """`link` is the capability, `now` the status and `acs` the control word; None means there is none."""
        place = Place(above.path / address, above.numa)
        now = now or link
        files = formats.identity_files(ids, more.pop("subsystem", (ids[0], 0)))
        files["config"] = formats.config_space(ids, kind, link, now, acs)
        if link:
            files.update(formats.link_files(link, now), **formats.aer_files(kind))
        write(place.path, **{**files, "numa_node": above.numa, **more})
        write(place.path / "power", runtime_status="active")
        symlink(self.root / "sys/bus/pci/devices" / address, place.path)
        if driver:
            folder = self.root / "sys/bus/pci/drivers" / driver
            symlink(folder / address, place.path)
            symlink(place.path / "driver", folder)
        return place

    def root_port(self, host_bridge, address, link=GEN5, ids=INTEL_ROOT_PORT, acs=0, **more):
        return self.function(
            host_bridge, address, ids, link, kind=ROOT_PORT, acs=acs, driver="pcieport", **more
        )

    def upstream(self, above, address, link=GEN5, ids=BROADCOM_GEN5, **more):
        return self.function(above, address, ids, link, kind=UPSTREAM, driver="pcieport", **more)

    def downstream(self, switch, address, link=GEN5, ids=BROADCOM_GEN5, acs=0, **more):
        return self.function(switch, address, ids, link, kind=DOWNSTREAM, acs=acs, driver="pcieport", **more)

    def gpu(self, above, address, link=GEN5, ids=H100, **more):
        nvidia = ids[0] == H100[0]
        place = self.function(above, address, ids, link, driver="nvidia" if nvidia else "amdgpu", **more)
        if nvidia:
            information = formats.gpu_information(address, len(self.gpus), self.host)
            write(self.root / "proc/driver/nvidia/gpus" / address, information=information)
            write(self.root / "sys/module/nvidia", version="570.86.15")
            write(self.root / "sys/module/nvidia_peermem", version="570.86.15")
        self.gpus.append(address)
        return place

    def nic(self, above, address, link=GEN5, ids=CX7_INFINIBAND, driver="mlx5_core", vpd=None, **more):
        """The PCI function alone; `hca` gives it an RDMA device."""
        fields = {"PN": "MCX75310AAS-NEAT", "SN": f"MT{self.host:04}{address[-7:-5]}", **(vpd or {})}
        return self.function(above, address, ids, link, driver=driver, vpd=formats.vpd(fields), **more)

    def virtual_function(self, physical, address, index, ids=(0x15B3, 0x101E, 0x020000)):
        above = Place(physical.path.parent, physical.numa)
        place = self.function(above, address, ids, GEN5, now=(0, 0), driver="mlx5_core")
        config = bytearray((place.path / "config").read_bytes())
        struct.pack_into("<I", config, 0, 0xFFFFFFFF)  # a healthy VF has no vendor or device id of its own
        write(place.path, config=bytes(config))
        symlink(place.path / "physfn", physical.path)
        symlink(physical.path / f"virtfn{index}", place.path)
        write(physical.path, sriov_numvfs=index + 1)
        return place

    def _class_device(self, function, kind, name):
        folder = (function.path if function else self.root / "sys/devices/virtual") / kind / name
        os.makedirs(folder)
        symlink(self.root / "sys/class" / kind / name, folder)
        if function:
            symlink(folder / "device", function.path)
        return folder

    def netdev(self, function, name, up=True, mtu=9000, gbps=400, kind=1, port=1, operstate=None):
        folder = self.netdevs[name] = self._class_device(function, "net", name)
        write(folder, mtu=mtu, type=kind, dev_port=port - 1, ifindex=len(self.netdevs), carrier=int(up))
        write(folder, operstate=operstate or ("up" if up else "down"), speed=int(gbps * 1000) if up else -1)
        write(folder, carrier_changes=1 + up, carrier_down_count=1, carrier_up_count=int(up))
        write(folder / "statistics", rx_crc_errors=0, rx_errors=0, tx_errors=0, rx_bytes=0, tx_bytes=0)
        return name

    def stack(self, name, lower, **more):
        """A netdev on top of others, as a VLAN is."""
        self.netdev(None, name, **more)
        for below in lower:
            symlink(self.netdevs[name] / f"lower_{below}", self.netdevs[below])
            symlink(self.netdevs[below] / f"upper_{name}", self.netdevs[name])
        return name

    def bond(self, name, legs, **more):
        self.stack(name, legs, **more)
        write(self.netdevs[name] / "bonding", slaves=" ".join(legs), mode="802.3ad 4", mii_status="up")
        for leg in legs:
            symlink(self.netdevs[leg] / "master", self.netdevs[name])
            write(self.netdevs[leg] / "bonding_slave", mii_status="up", state="active", link_failure_count=0)
        return name

    def rdma_device(self, function, name, **files):
        """`function` is None for a software device."""
        folder = self._class_device(function, "infiniband", name)
        guid = f"a088:c203:{self.host:04x}:{len(os.listdir(self.root / 'sys/class/infiniband')):04x}"
        usual = {"node_type": "1: CA", "fw_ver": "28.39.1002", "node_guid": guid, "sys_image_guid": guid}
        if function and (function.path / "driver").resolve().name == "mlx5_core":
            usual.update(hca_type="MT4129", board_id="MT_0000000838")
        write(folder, **{**usual, **files})
        return folder

    def port(self, device, role, number=1, layer="InfiniBand", gbps=400, lanes=4, up=True, **more):
        """One port of an RDMA device. On Ethernet, `netdev` and `addresses` fill the GID table."""
        folder = device / "ports" / str(number)
        routed = layer == "InfiniBand" and up
        write(folder, link_layer=layer, **formats.state_files(layer, "ACTIVE" if up else "DOWN"))
        write(folder, rate=formats.rate(gbps, lanes) if up else formats.rate_when_down(layer))
        write(folder, lid=hex(self.host * 64 + len(self.roles) if routed else 0), sm_lid=hex(int(routed)))
        for group, names in (("counters", formats.COUNTERS), ("hw_counters", formats.MLX5_COUNTERS)):
            if more.get(group, names):
                write(folder / group, **dict.fromkeys(more.get(group, names), 0))
        if (folder / "hw_counters").exists():
            write(folder / "hw_counters", lifespan=12)
        guid = (device / "node_guid").read_text().strip()
        self._gids(folder, f"fe80::{guid}", more.get("netdev"), more.get("addresses"), more.get("v1", True))
        owner = (device / "device").resolve().name if (device / "device").exists() else more["netdev"]
        self.roles[owner, number] = role
        return folder

    def _gids(self, port, link_local, netdev, addresses, v1):
        entries = [(link_local, "IB/RoCE v1", None)]
        if netdev:
            if addresses is None:
                addresses = [f"198.18.{len(self.roles)}.{self.host}"]
            places = [
                each if isinstance(each, tuple) else (each, netdev) for each in [link_local, *addresses]
            ]
            versions = ["IB/RoCE v1", "RoCE v2"] if v1 else ["RoCE v2"]
            entries = [(address, version, where) for address, where in places for version in versions]
        write(port / "gids", **{str(slot): formats.NO_GID for slot in range(GID_SLOTS)})
        write(port / "gid_attrs/ndevs")
        for slot, (address, version, where) in enumerate(entries):
            gid = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}")
            write(port / "gids", **{str(slot): gid.packed.hex(":", 2)})
            write(port / "gid_attrs/types", **{str(slot): version})
            if where:
                write(port / "gid_attrs/ndevs", **{str(slot): where})

    def hca(self, function, role, layer="InfiniBand", name=None, netdev=None, gbps=400, up=True, **more):
        """The usual mlx5 function: one RDMA device, one port, one netdev. Names follow the order of calls."""
        index = len(self.roles)
        device = self.rdma_device(function, name or f"mlx5_{index}")
        if layer == "Ethernet":
            more["netdev"] = self.netdev(function, netdev or f"ens{index}", up, gbps=gbps)
        else:
            # IPoIB is often left down on rails that work.
            self.netdev(function, netdev or f"ib{index}", up=False, mtu=4092, kind=32)
        return self.port(device, role, layer=layer, gbps=gbps, up=up, **more)
