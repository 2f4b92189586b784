"""What goes on all through a soak. Like a scene, a routine is a generator; it never ends by itself."""

import itertools

from tests.bench.soak.scenes import pause, until
from tests.lab import faults
from tests.lab.gated import GPU, RAIL

WAITING_JOBS = 4


def users(site):
    while True:
        for _ in range(WAITING_JOBS - len(site.queue("--states=pending", "--name=queued"))):
            options = ("--job-name=queued", f"--nodes={site.chance.choice((1, 1, 2, 3))}")
            kind = site.chance.choice(["sbatch"] * 6 + ["no-requeue", "srun"])
            if kind == "srun":
                site.srun(*options)
            else:
                site.submit(*options, requeueable=kind == "sbatch")
        yield from pause(1)


def noise(site):
    """Congestion, and what a job can cause. None of it may drain."""
    while True:
        tree = site.lab.tree(site.chance.choice(site.lab.nodes))
        faults.bump(tree, RAIL, site.chance.choice(("port_xmit_wait", "rnr_nak_retry_err")), 10**5)
        faults.xid(tree, GPU, site.chance.choice((13, 31, 43)))
        yield from pause(3)


def health_checks(site):
    """In slurmd's place, so that the record has their times. A node that is off has none."""
    for node in itertools.cycle(site.lab.nodes):
        if site.lab.slurmd[node].is_running():
            site.health_check(node)
        yield from pause(2)


def admin(site):
    """Mostly drains a node that a sweep is testing, at any point of that test."""

    def tested():
        return [node for node, state in site.states.items() if "maintenance" in state.state]

    for number in itertools.count(1):
        yield from pause(site.chance.uniform(2, 12))
        node = site.chance.choice((yield from until(tested, 10)) or site.lab.nodes)
        yield from pause(site.chance.uniform(0, 2))
        site.record.done["drains by the admin during a test"] += site.fenced(node)
        site.record.done["drains by the admin"] += 1
        site.admin_drains(node, f"ticket {number}")
        yield from pause(site.chance.uniform(5, 15))
        # A person's resume would end the fault, and leave nothing to judge.
        yield from until(lambda node=node: node not in site.taken, 600)
        site.admin_resumes(node)


def sweeps(site):
    while True:
        site.record.done["sweeps"] += 1
        with site.lab.sweeping(*site.chance.choice([["--drained"]] * 3 + [[]])) as sweep:
            patience = site.chance.uniform(1, 10) if site.chance.random() < 0.2 else 180
            ended = yield from until(lambda sweep=sweep: sweep.poll() is not None, patience)
            site.record.done["sweeps killed"] += not ended
        yield from pause(2)


# A timer does not wait for the other one's sweep.
ROUTINES = (users, noise, health_checks, admin, sweeps, sweeps)
