"""What a job sees of a node beyond its sysfs: stand-ins for the device files, and each NUMA node's CPUs."""

import os
import shutil
from pathlib import Path

import ClusterShell

import gate
from tests.lab.machine import write

PYTHON = "/usr/bin/python3"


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


def public_gate(folder):
    """A gate command that any user can run, though the checkout may be in a closed home. It serves gate job."""
    for package in (gate, ClusterShell):
        shutil.copytree(
            package.__path__[0], folder / package.__name__, ignore=shutil.ignore_patterns("shipped")
        )
    command = folder / "gate-command"
    command.write_text(f"#!{PYTHON}\nfrom gate.cli.main import main\nraise SystemExit(main())\n")
    command.chmod(0o755)
    return command
