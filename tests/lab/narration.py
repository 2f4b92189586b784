"""How the demo talks, and shows a command."""

import shlex
import shutil
import sys
import textwrap

from tests.lab.gated import BIN
from tests.lab.swept import HEAD


def say(text):
    print(f"\n{textwrap.fill(text, 100)}", flush=True)


def show(lab, name, *argv, node="n1"):
    """Runs a command of Slurm or of the gate, and prints it as typed, with its output."""
    ours = name.startswith("gate")
    node = node if name == "gate" else HEAD
    print(f"\n{node}$ {shlex.join([name, *argv])}")
    env = {**lab.sweep_env, "SLURMD_NODENAME": node, "COLUMNS": str(shutil.get_terminal_size((120, 24))[0])}
    done = lab.run(BIN / name if ours else name, *argv, env=env, check=not ours)
    print(textwrap.indent((done.stdout + done.stderr).rstrip(), "  "), flush=True)
    if done.returncode > 1:
        sys.exit(f"{name} could not run")
    return done.stdout
