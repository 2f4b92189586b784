"""What a job sees of a node beyond its sysfs: stand-ins for the device files, and each NUMA node's CPUs."""

import os
from pathlib import Path

from tests.lab.machine import write


def with_device_files(tree, cpus=("0", "1")):
    """Plain files stand for the devices. `cpus` are those of each NUMA node."""
    root = Path(tree)
    gpus = len(list(root.glob("proc/driver/nvidia/gpus/*")))
    write(root / "dev", null="", nvidiactl="", **{f"nvidia{minor}": "" for minor in range(gpus)})
    for number, name in enumerate(sorted(os.listdir(root / "sys/class/infiniband"))):
        write(root / f"sys/class/infiniband_verbs/uverbs{number}", ibdev=name)
        write(root / "dev/infiniband", **{f"uverbs{number}": ""})
    for file in (*root.glob("dev/nvidia*"), *root.glob("dev/infiniband/*")):
        file.chmod(0o666)
    for function in root.glob("sys/bus/pci/devices/*"):
        write(function, local_cpulist=cpus[int((function / "numa_node").read_text())])
    return tree
