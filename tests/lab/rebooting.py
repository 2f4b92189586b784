"""Remedies for the labs: the shipped set, a stand-in for nvidia-smi, and a cluster whose nodes Slurm reboots."""

import re
import time
from pathlib import Path

from tests.lab.production import TieredCluster
from tests.lab.slurm import wait_for, write_script

PROJECT = Path(__file__).parents[2]
_EXAMPLE = re.search(r"^#\[sweep.remedies\]\n(?:#.+\n)+", (PROJECT / "conf/gate.toml").read_text(), re.M)[0]
SHIPPED_REMEDIES = re.sub("^#", "", _EXAMPLE, flags=re.M)
IN_USE = "GPU 00000000:13:00.0: In use by another client"


def install_nvidia_smi(lab, then="echo All done."):
    """A stand-in that notes its arguments, and then runs the shell commands. Returns what reads the notes."""
    notes = lab.tools / "resets"
    notes.touch()
    write_script(lab.tools / "nvidia-smi", f'echo "$*" >>{notes}\n{then}')
    return lambda: notes.read_text().splitlines()


def attempts(lab, node):
    rows = lab.query("SELECT step, result FROM attempts WHERE node = ? ORDER BY id", node)
    return [(row["step"], row["result"]) for row in rows]


class RemediedCluster(TieredCluster):
    def __init__(self, *arguments, resume_timeout=600, **named):
        super().__init__(*arguments, **named)
        self.resume_timeout = resume_timeout

    def edit_conf(self, text):
        return super().edit_conf(text).replace("ResumeTimeout=600", f"ResumeTimeout={self.resume_timeout}")

    def go_down(self, node):
        """Waits for Slurm to run the node's RebootProgram, and stops its slurmd until `boot`."""
        wait_for(lambda: self.asked_to_reboot(node), f"Slurm to reboot {node}")
        self.stop_slurmd(node)
        # Slurm counts in seconds, and waits for a boot that is later than its request.
        asked = time.time()
        wait_for(lambda: time.time() > asked + 2, "Slurm's clock to pass the request")
