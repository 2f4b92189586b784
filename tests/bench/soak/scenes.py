"""What befalls the site. A scene is a generator that yields while it waits, so that several run side by side."""

import time
from contextlib import ExitStack

from tests.bench.soak.record import Span
from tests.lab import faults
from tests.lab.gated import GPU, OTHER_RAIL, RAIL

PARTS = {
    "pcie.width": lambda tree: faults.narrow(tree, RAIL).undo,
    "link.rate": lambda tree: faults.port_rate(tree, OTHER_RAIL).undo,
    "device.missing": lambda tree: faults.fall_off_bus(tree, GPU).undo,
    "pcie.acs": lambda tree: faults.acs(tree, faults.chain(tree, GPU)[-2]).undo,
}
LATE_PROLOG_SECONDS = 70


def until(condition, seconds=60):
    """Returns whether it came true in time. A scene goes on either way: judging is the audit's job."""
    ends = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < ends:
        yield
    return met


def pause(seconds):
    yield from until(lambda: False, seconds)


def _bad_part(site, node):
    check = site.chance.choice(sorted(PARTS))
    return site.broken(node, check, PARTS[check])


def _bad_gpu(site, node):
    def cause(tree):
        faults.xid(tree, GPU, site.chance.choice((48, 79, 95)))
        return lambda: faults.reboot(tree)

    return site.broken(node, "gpu.xid", cause)


def _emptied(site, node):
    return until(lambda: set(site.states[node].state.split("+")) - {"planned"} == {"idle", "drain"}, 40)


def _reboot(site, node, fault):
    """Ends the fault's block. A node that takes jobs would never be idle, and is rebooted in its tree alone."""
    lab = site.lab
    if not (yield from _emptied(site, node)):
        return
    lab.run("scontrol", "reboot", node)
    if not (yield from until(lambda: lab.asked_to_reboot(node), 120)):
        lab.run("scontrol", "cancel_reboot", node, check=False)
        if not (yield from until(lambda: lab.asked_to_reboot(node), 5)):
            return
    lab.stop_slurmd(node)
    fault.mending = time.time()
    lab.boot(node)
    site.record.done["reboots by scontrol"] += 1


def _late_job(site, nodes, submit):
    """Yields until a job waits before the gate's prolog on all these nodes. Returns what lets it go on."""
    lab, hold = site.lab, ExitStack()
    job = yield from submit(site, "--hold", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}")
    if job:
        hold.enter_context(lab.slow_site_prolog(job))
        lab.run("scontrol", "release", job, check=False)  # a crash may have lost it
        if (yield from until(lambda: len(lab.events("prolog", "waiting", job)) >= len(nodes))):
            site.record.done["jobs held up before the gate's prolog"] += 1
        else:
            lab.run("scancel", job, check=False)
    return hold


def _by_sbatch(site, *options, requeueable=True):
    yield
    return site.submit(*options, requeueable=requeueable)


def _by_no_requeue(site, *options):
    return _by_sbatch(site, *options, requeueable=False)


def _by_srun(site, *options):
    name = f"srun{site.chance.getrandbits(32)}"
    site.srun(f"--job-name={name}", *options)
    found = yield from until(lambda: site.queue(f"--name={name}"), 15)
    return found and found[0]


def part_repaired_in_place(site, node):
    with _bad_part(site, node):
        yield from _emptied(site, node)
        yield from pause(site.chance.uniform(0, 15))


def node_off_for_its_repair(site, node):
    with _bad_part(site, node):
        if off := (yield from _emptied(site, node)):
            site.lab.stop_slurmd(node)
            site.record.done["nodes DOWN"] += yield from until(lambda: "down" in site.states[node].state, 90)
    if off:
        site.lab.boot(node)


def xid_and_reboot(site, node):
    with _bad_gpu(site, node) as fault:
        yield from _emptied(site, node)
        yield from pause(site.chance.uniform(0, 20))
        yield from _reboot(site, node, fault)


def xid_behind_a_late_prolog(site, node):
    hold = yield from _late_job(site, [node], _by_sbatch)
    with _bad_gpu(site, node) as fault:
        with hold:
            site.health_check(node)
            yield from pause(LATE_PROLOG_SECONDS)
        # Long enough for a sweep to find the node empty.
        yield from until(lambda: site.in_service(node), 30)
        yield from _reboot(site, node, fault)


def crash_after_a_drain(site, node):
    with _bad_gpu(site, node) as fault:
        site.lab.healthcheck(node)
        site.restart_controller(crash=True)
        site.record.done["drains lost in a crash"] += not site.lab.node(node).drained
        yield from pause(5)
        site.health_check(node)
        yield from pause(10)
        yield from _reboot(site, node, fault)


def _two_nodes_refuse(site, first, second, submit):
    hold = yield from _late_job(site, [first, second], submit)
    with _bad_part(site, first), _bad_part(site, second):
        hold.close()
        yield from _emptied(site, first)
        yield from _emptied(site, second)


def two_nodes_refuse_an_srun(site, first, second):
    return _two_nodes_refuse(site, first, second, _by_srun)


def two_nodes_refuse_a_no_requeue_job(site, first, second):
    return _two_nodes_refuse(site, first, second, _by_no_requeue)


def switch_reboot(site):
    lab = site.lab
    yield from until(lambda: all(span.ended < time.time() for span in site.record.switch_reboots))
    span = Span(time.time())
    site.record.switch_reboots.append(span)
    with ExitStack() as links:
        for node in lab.nodes:
            links.enter_context(faults.port_down(lab.tree(node), RAIL))
            faults.bump(lab.tree(node), RAIL, "link_downed")
        lab.healthcheck(*site.chance.sample(lab.nodes, 2))
        yield from pause(2)
    span.ended = time.time()


def controller_restart(site):
    site.restart_controller(crash=False)
    yield


# Each with the count of nodes that it breaks.
SCENES = {
    part_repaired_in_place: 1,
    node_off_for_its_repair: 1,
    xid_and_reboot: 1,
    xid_behind_a_late_prolog: 1,
    crash_after_a_drain: 1,
    two_nodes_refuse_an_srun: 2,
    two_nodes_refuse_a_no_requeue_job: 2,
    switch_reboot: 0,
    controller_restart: 0,
}
