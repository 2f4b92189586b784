"""Fabrics that a test can build, recable, and print as ibnetdiscover does. It shares no code with the gate's parser."""

import re
from collections import defaultdict
from typing import NamedTuple


class Device(NamedTuple):
    description: str
    ports: int
    model: str


class Cabling:
    """A device is known by its name in a dump, such as S-0002c90300000001. An end is (device, port)."""

    def __init__(self):
        self.devices, self.far, self.rates = {}, {}, {}

    def _add(self, kind, device):
        name = f"{kind}-{0x0002C90300000000 + 16 * len(self.devices):016x}"
        self.devices[name] = device
        return name

    def switch(self, description, ports=41):
        return self._add("S", Device(description, ports, "0xd2f0"))

    def adapter(self, description, end, rate="4xHDR", model="0x101b"):
        name = self._add("H", Device(description, 1, model))
        self.connect((name, 1), end, rate)
        return name

    def connect(self, a, b, rate="4xHDR"):
        assert a not in self.far and b not in self.far
        self.far.update({a: b, b: a})
        self.set_rate(a, rate)

    def set_rate(self, end, rate):
        self.rates[end] = self.rates[self.far[end]] = rate

    def pull(self, end):
        """Returns the other end."""
        other = self.far.pop(end)
        del self.far[other]
        return other

    def rotate(self, *ends):
        """Each of these ends gets the cable of the next. Two of them are a swap."""
        others = [self.pull(end) for end in ends]
        for end, other in zip(ends, others[1:] + others[:1]):
            self.connect(end, other, self.rates[other])

    def switch_off(self, device):
        for port in range(1, self.devices[device].ports + 1):
            if (device, port) in self.far:
                self.pull((device, port))

    def named(self, name):
        """The device with this description, or the managed switch of this name."""
        return next(
            id
            for id, each in self.devices.items()
            if each.description == name or f";{name}:" in each.description
        )

    def end_of(self, description):
        """The switch's end of this adapter's cable."""
        return self.far[self.named(description), 1]

    def describe(self, device, description):
        self.devices[device] = self.devices[device]._replace(description=description)

    def text(self):
        """Switches come first. A device with no cable is not discovered."""
        cabled = defaultdict(list)
        for device, port in sorted(self.far):
            cabled[device].append(port)
        lids = {device: lid % 49151 + 1 for lid, device in enumerate(self.devices)}
        lines = ["#", "# Topology file: generated on Mon Jan  5 09:00:00 2026", "#"]
        for name in sorted(cabled, reverse=True):
            (description, ports, model), guid = self.devices[name], name[2:].lstrip("0")
            lines += ["", "vendid=0x2c9", f"devid={model}", f"sysimgguid=0x{guid}"]
            if name[0] == "S":
                lines += [f"switchguid=0x{guid}({guid})"]
                lines += [
                    f'Switch\t{ports} "{name}"\t\t# "{description}" enhanced port 0 lid {lids[name]} lmc 0'
                ]
            else:
                lines += [f"caguid=0x{guid}", f'Ca\t{ports} "{name}"\t\t# "{description}"']
            for port in cabled[name]:
                far, far_port = self.far[name, port]
                own = "" if name[0] == "S" else f"lid {lids[name]} lmc 0 "
                lines.append(
                    f'{_port(name, port)}\t"{far}"{_port(far, far_port)}\t\t'
                    f'# {own}"{self.devices[far].description}" lid {lids[far]} {self.rates[name, port]}'
                )
        return "\n".join(lines) + "\n"

    def plan(self):
        """The hosts' cables, in UFM's CSV."""
        rows = ["#StartDevice,StartPort,EndDevice,EndPort,LinkType"]
        for (name, _), (switch, port) in self.far.items():
            adapter, box = self.devices[name].description, self.devices[switch].description
            if name[0] == "H" and "Mellanox" not in adapter:
                rows.append(f"{adapter.split()[0]},{adapter},{box_name(box)},Port {port},Data")
        return "\n".join(rows) + "\n"


def _port(name, port):
    return f"[{port}]" if name[0] == "S" else f"[{port}]({name[2:].lstrip('0')}) "


def box_name(description):
    return re.sub(r"^MF0;|:.*", "", description)


def read_dump(text):
    """From an unedited dump."""
    fabric = Cabling()
    for block in text.split("\n\n"):
        if head := re.search(r'devid=(\w+).*?^(?:Switch|Ca)\t(\d+) "(.*?)"\s*# "(.*?)"', block, re.M | re.S):
            model, ports, name, description = head.groups()
            fabric.devices[name] = Device(description, int(ports), model)
            for port, far, far_port, rate in re.findall(
                r'^\[(\d+)\].*?"(.*?)"\[(\d+)\].* (\S+)$', block, re.M
            ):
                fabric.far[name, int(port)], fabric.rates[name, int(port)] = (far, int(far_port)), rate
    return fabric


def fat_tree(nodes=16, rails=4, per_leaf=8, spines=4, leaf_of=lambda rail: rail, ports=41):
    """gpu001 has mlx5_0 on leaf-u0-r0 port 1. A leaf's uplinks start at port 33. leaf_of puts rails together."""
    fabric, leaves, used = Cabling(), {}, defaultdict(int)
    above = [fabric.switch(f"MF0;spine{number}:MQM8700/U1", ports) for number in range(spines)]
    for node in range(nodes):
        for rail in range(rails):
            name = f"leaf-u{node // per_leaf}-r{leaf_of(rail)}"
            if name not in leaves:
                leaves[name] = fabric.switch(f"MF0;{name}:MQM8700/U1", ports)
                for port, spine in enumerate(above, 33):
                    fabric.connect((leaves[name], port), (spine, len(leaves)))
            used[name] += 1
            fabric.adapter(f"gpu{node + 1:03} mlx5_{rail}", (leaves[name], used[name]))
    return fabric
