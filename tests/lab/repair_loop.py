"""Drain, repair and resume on a busy production cluster: a test, and the demo's last chapter."""

from tests.lab import faults
from tests.lab.captures import CAPTURES, Dell
from tests.lab.gated import RAIL
from tests.lab.machines import gpu_node
from tests.lab.narration import say, show
from tests.lab.production import SLURMD_TIMEOUT, ProductionCluster
from tests.lab.slurm import wait_for
from tests.lab.workload import Workload

NODE = "n2"
REAL_TREE = CAPTURES.is_dir()
DRAINS = ("sinfo", "-hR", "-O", "nodelist:4,statecomplete:28,reason:")
QUEUE = ("squeue", "-o", "%.5i %.9P %.8u %.9T %R")


def machine(path, host):
    if REAL_TREE:
        Dell.unpack(path.parent).rename(path)
    else:
        gpu_node(path, gpus=8, host=host)


def cluster():
    return ProductionCluster(nodes=3, machine=machine, health_interval=300)


def _introduce(lab):
    tree = "the recorded tree of a real HGX H100"
    if not REAL_TREE:
        tree = "a constructed tree with eight GPUs, since ../shared/captures with the real H100's is absent"
    say(
        f"Each of three nodes has {tree}. Jobs in `urgent` preempt those in `batch`, memory is limited by"
        " MaxMemPerCPU, GPUs and NICs are GRES, and an unprivileged user keeps the queue full."
    )
    show(lab, "sinfo", "-O", "partition:10,prioritytier:11,preemptmode:14,gres:16,nodelist:10,statelong:")
    show(lab, *QUEUE)


def _lose_lanes(lab):
    say(f"A NIC of {NODE} falls to 8 PCIe lanes of 16. The next hook there drains the node.")
    fault = faults.narrow(lab.tree(NODE), Dell.RAILS[0] if REAL_TREE else RAIL)
    wait_for(lambda: {"idle", "drain"} == set(lab.node(NODE).state.split("+")) - {"planned"}, "the drain")
    show(lab, *DRAINS)
    return fault


def _repair(lab, fault):
    say(
        f"It is switched off for its repair. After SlurmdTimeout, here {SLURMD_TIMEOUT} s, Slurm sets it DOWN."
    )
    lab.stop_slurmd(NODE)
    wait_for(lambda: lab.is_down(NODE), f"{NODE} to be DOWN")
    show(lab, *DRAINS)
    say("The NIC is reseated and the node boots. With ReturnToService=2 it is up again, and still drained.")
    fault.undo()
    lab.boot(NODE)
    lab.wait_up(NODE)
    show(lab, *DRAINS)


def play(lab):
    """Prints the story, and returns a line for each thing that went wrong."""
    users, problems = Workload(lab), []
    with users.busy():
        _introduce(lab)
        fault = _lose_lanes(lab)
        starts = users.starts_on(NODE)
        _repair(lab, fault)
        if not lab.drained().get(NODE, "").startswith("gate:pcie.width") or users.starts_on(NODE) > starts:
            problems.append(f"{NODE} was not kept from jobs for pcie.width: {lab.node(NODE)}")
        say("The sweep needs a partner, so it waits its turn in the queue. Stand-ins play perftest.")
        verdict = show(lab, "gate-sweep", "--drained")
        if drained := lab.drained():
            problems.append(f"still drained: {drained}")
        else:
            wait_for(lambda: users.starts_on(NODE) > starts, f"a user's job on {NODE}")
            show(lab, *QUEUE)
    if f"resumed {NODE}: pcie.width" not in " ".join(verdict.split()):
        problems.append(f"the sweep did not resume {NODE}: {verdict}")
    problems += users.harm() + [f"left in Slurm: {name}" for name in lab.leftovers()]
    if not problems:
        say(
            f"{NODE} runs jobs again. All {len(users.jobs)} jobs of the user started once and completed; none was"
            " preempted or suspended. No job or reservation of the gate's is left."
        )
    return problems
