"""Swept clusters with the settings of a production site, whose nodes can be switched off."""

from tests.lab import faults
from tests.lab.slurm import wait_for, write_script
from tests.lab.swept import SweptCluster

SLURMD_TIMEOUT = 20
TIERS = """\
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=10 PreemptMode=OFF"""
# A stand-in that only leaves a note. slurmd does not name its node, but has that as its last argument.
REBOOT = """\
pid=$$
until [ "$(cat /proc/$pid/comm)" = slurmd ]; do
    pid=$(sed -n 's/^PPid:\\s*//p' /proc/$pid/status) || exit
done
touch "{notes}/$(tr '\\0' '\\n' </proc/$pid/cmdline | tail -1)"
"""


class TieredCluster(SweptCluster):
    """A job in `urgent` preempts those in `batch`. A node that is off goes DOWN, and comes back by itself."""

    def prepare(self):
        super().prepare()
        self._reboots = self.folder / "reboots"
        self._reboots.mkdir()
        stand_in = write_script(self.folder / "etc/reboot", REBOOT.format(notes=self._reboots))
        self.conf += [f"RebootProgram={stand_in}", "ResumeTimeout=600"]
        self.conf += [f"SlurmdTimeout={SLURMD_TIMEOUT}", "ReturnToService=2"]

    def edit_conf(self, text):
        return text.replace("PartitionName=main Nodes=ALL Default=YES", TIERS)

    def asked_to_reboot(self, node):
        return (self._reboots / node).exists()

    def boot(self, node):
        """Starts the node's slurmd again, and shows both Slurm and the gate a fresh boot."""
        (self._reboots / node).unlink(missing_ok=True)
        faults.reboot(self.tree(node), seconds_ago=120)
        self.slurmd[node] = self._spawn("slurmd", "-D", "-b", "-N", node)

    def is_down(self, node):
        return self.node(node).state.startswith("down")

    def wait_up(self, node):
        wait_for(
            lambda: not self.is_down(node) and "respond" not in self.node(node).state, f"{node} to be up"
        )

    def preemptions(self):
        """What the controller has logged of them."""
        lines = (self.folder / "log/slurmctld.log").read_text(errors="replace").splitlines()
        return [line for line in lines if "preempted JobId" in line]


class ProductionCluster(TieredCluster):
    """Also limits memory, and counts eight GPUs and eight NICs on each node."""

    def edit_conf(self, text):
        devices = self.folder / "dev"
        devices.mkdir()
        for name in ("gpu", "nic"):
            for index in range(8):
                (devices / f"{name}{index}").symlink_to("/dev/null")  # Slurm wants a device file for each
        gres = f"Name=gpu File={devices}/gpu[0-7]\nName=nic File={devices}/nic[0-7]\n"
        (self.folder / "gres.conf").write_text(gres)
        text = super().edit_conf(text).replace("=CR_CPU\n", "=CR_CPU_Memory\n")
        text = text.replace("CPUs=4", "CPUs=4 RealMemory=16000 Gres=gpu:8,nic:8")
        return text + "GresTypes=gpu,nic\nDefMemPerCPU=1000\nMaxMemPerCPU=2000\n"
