"""`make demo`: the gate on a private cluster of real Slurm daemons and constructed nodes."""

from __future__ import annotations

import sys

from tests.lab import faults, repair_loop
from tests.lab.cabling import fat_tree
from tests.lab.gated import OTHER_RAIL, RAIL
from tests.lab.narration import say, show
from tests.lab.slurm import USER, wait_for
from tests.lab.swept import SweptCluster

JOB = 'echo "the script ran on $SLURM_JOB_NODELIST"'


def submit(lab, *options):
    print(f"\nhead$ sbatch {' '.join(options)} job.sh")
    job = lab.submit(JOB, *options, user=USER)
    print(f"  Submitted batch job {job}", flush=True)
    return job


def show_output(lab, job):
    lab.wait_job(job)
    show(lab, "cat", f"{job}.out")


def healthy_cluster(lab):
    say("Four nodes have two GPUs and two InfiniBand rails each. `gate init` has learned their profile.")
    show(lab, "gate", "topo")
    show(lab, "gate", "check")
    show_output(lab, submit(lab, "--nodes=2"))
    say(f"The job's prologs and epilogs passed, and made {len(lab.calls())} calls to Slurm.")


def bad_node_at_job_start(lab):
    say("A NIC of n2 now trains at 8 PCIe lanes of 16. Its port is up; a job would merely be slow.")
    faults.narrow(lab.tree("n2"), RAIL)
    job = submit(lab, "--nodes=2")
    wait_for(lambda: lab.events("prolog", "1", job), "the prolog to refuse the job")
    say("The prolog has drained n2 and requeued the job, before its script could start.")
    show(lab, "sinfo", "-R", "-o", "%N %E")
    show(lab, "squeue", "-h", "-j", job, "-O", "admin_comment:")
    show_output(lab, job)


def errors_during_a_job(lab):
    say("A cable of n3 goes bad during a job, while the other rail is only congested.")
    with lab.running("--nodelist=n3") as job:
        faults.bump(lab.tree("n3"), OTHER_RAIL, "symbol_error", 5000)
        faults.bump(lab.tree("n3"), RAIL, "port_xmit_wait", 900_000_000)
    say(f"The epilog has compared the counters with the prolog's snapshot, and tied the errors to job {job}.")
    show(lab, "gate", "history", "--job", job, node="n3")


def report(lab):
    say("The report says what is drained, why, and what to do.")
    show(lab, "gate-report")


def repair_and_resume(lab):
    say("The NIC of n2 is reseated. The cable of n3 is changed too, but for one that carries half the rate.")
    faults.narrow(lab.tree("n2"), RAIL, width=16)
    lab.behave("n3", devices={"mlx5_1": {"gbps": 190}})
    say("The sweep tests each rail alone, inside a reservation. Stand-ins play ib_write_bw and ib_write_lat.")
    show(lab, "gate-sweep", "--drained")
    say("With a good cable, n3 gets its proof too.")
    lab.behave("n3")
    show(lab, "gate-sweep", "--nodes", "n3")
    show(lab, "sinfo", "-o", "%N %T")


def swapped_cables(lab):
    say("In a repair, two cables of n3 change places. Both links come up, so the node sees nothing wrong.")
    fabric = fat_tree(nodes=4, rails=2, spines=2)
    fabric.rotate(fabric.end_of("gpu003 mlx5_0"), fabric.end_of("gpu003 mlx5_1"))
    dump = lab.work / "fabric.txt"
    dump.write_text(fabric.text().replace("gpu00", "n"))
    say("The switches know. This dump is constructed, in the form that ibnetdiscover prints.")
    show(lab, "gate", "fabric", dump.name)


CHAPTERS = [
    healthy_cluster,
    bad_node_at_job_start,
    errors_during_a_job,
    report,
    repair_and_resume,
    swapped_cables,
]


def small_cluster():
    say(
        "Starting munged, slurmctld and four slurmd. The daemons are real; the hardware is constructed files."
    )
    with SweptCluster() as lab:
        for number, chapter in enumerate(CHAPTERS, 1):
            say(f"=== {number}. {chapter.__name__.replace('_', ' ').capitalize()} ===")
            chapter(lab)


def main():
    small_cluster()
    say(f"=== {len(CHAPTERS) + 1}. A repair on a busy cluster ===")
    with repair_loop.cluster() as lab:
        problems = repair_loop.play(lab)
    say("The clusters are stopped and their files are removed.")
    return "\n".join(problems) or 0


if __name__ == "__main__":
    sys.exit(main())
