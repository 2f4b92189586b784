import os
import shutil

from gate.capture.tree import folder_entries
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL
from tests.lab.machines import gpu_node
from tests.lab.spare_trees import lending


def test_the_next_test_gets_the_same_tree_without_any_change(tmp_path_factory):
    first, second, store = map(tmp_path_factory.mktemp, ("first", "second", "store"))
    with lending(first, store, failed=bool):
        machine = gpu_node(first / "root", host=99)
        built, inode = dict(folder_entries(machine.root)), machine.root.stat().st_ino
        (machine.root / "proc/cmdline").write_text("rw quiet\n")  # in place, and of the same size
        (machine.root / "proc/cpuinfo").chmod(0)
        (machine.root / "proc/uptime").replace(machine.root / "dev/kmsg")
        shutil.rmtree(machine.root / "sys/module")
        machine.netdev(None, "extra")
        faults.remove(machine, GPU)
        faults.move(machine, RAIL, "0000:c0:01.0")
        faults.renumber(machine)
        os.mkfifo(machine.root / "pipe")
    with lending(second, store, failed=bool):
        machine = gpu_node(second / "root", host=99)
        assert (dict(folder_entries(machine.root)), machine.root.stat().st_ino) == (built, inode)
        assert (machine.root / "proc/cpuinfo").stat().st_mode & 0o400
        assert "extra" not in machine.netdevs and machine.netdevs["lo"].is_dir()
