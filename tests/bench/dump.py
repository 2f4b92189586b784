"""The time and memory of gate fabric, on Selene's dump and on ten times that: python -m tests.bench.dump

Exits 1 if Selene takes 2 s or 150 MB, or if a cost grows much faster than the fabric.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.bench.planted import SELENE
from tests.lab.cabling import Cabling, read_dump

GATE = Path(sys.executable).with_name("gate")
TIMES, RUNS = 10, 3
ALLOWANCE = 1.5  # a node may cost this many times more in the larger fabric


def multiplied(fabric):
    """One subnet: each copy has names of its own, and a link from one of its top switches to the last copy's."""
    whole = Cabling()

    def renamed(name, copy):
        return f"{name[:2]}{int(name[2:], 16) ^ copy << 36:016x}"

    top = next(name for name, device in fabric.devices.items() if "CORE" in device.description.upper())
    for copy in range(TIMES):
        for name, device in fabric.devices.items():
            description = re.sub(r"^(MF0;|(?!Mellanox|MT\d))", rf"\g<1>c{copy}-", device.description)
            whole.devices[renamed(name, copy)] = device._replace(description=description)
        for (name, port), (far, far_port) in fabric.far.items():
            whole.far[renamed(name, copy), port] = renamed(far, copy), far_port
            whole.rates[renamed(name, copy), port] = fabric.rates[name, port]
        if copy:
            whole.connect((renamed(top, copy), 42), (renamed(top, copy - 1), 43))
    return whole


def measure(path):
    """The medians of seconds, CPU seconds and peak MB."""
    runs = []
    for _ in range(RUNS):
        command = ["/usr/bin/time", "-f", "%e %U %S %M", GATE, "fabric", path, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        wall, user, system, peak = map(float, done.stderr.split()[-4:])
        runs.append((wall, user + system, peak / 1024))
    document, figures = json.loads(done.stdout), [median(column) for column in zip(*runs)]
    print(
        f"{document['design']['nodes']:>5} nodes, {len(document['findings']):>3} findings:",
        "{:.2f} s, {:.2f} s of CPU, {:.0f} MB".format(*figures),
    )
    return figures


def main():
    if not SELENE.exists():
        return print("../shared/captures is absent")
    with tempfile.NamedTemporaryFile("w") as file:
        print(multiplied(read_dump(SELENE.read_text())).text(), file=file, flush=True)
        small, large = measure(SELENE), measure(file.name)
    steep = any(more > ALLOWANCE * TIMES * less for less, more in zip(small, large))
    return int(steep or small[0] >= 2 or small[2] >= 150)


if __name__ == "__main__":
    sys.exit(main())
