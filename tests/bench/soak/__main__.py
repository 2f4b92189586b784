"""python -m tests.bench.soak [MINUTES [SEED]]. It exits 1 if a promise was broken."""

import random
import sys
import time
from collections import Counter

from gate.store.ledger import LedgerFile
from tests.bench.soak.audit import PROMISES, Audit
from tests.bench.soak.cluster import SoakCluster
from tests.bench.soak.routines import ROUTINES
from tests.bench.soak.scenes import SCENES, pause, until
from tests.bench.soak.site import Site
from tests.lab.workload import UID

SECONDS_BETWEEN_SCENES = 6
LAST_SWEEPS = 6
# Longer than the 15 s after which slurmd reports a failed prolog again.
STEADY_SECONDS = 20


def _on_nodes(site, scene, nodes):
    yield from scene(site, *nodes)
    site.taken -= set(nodes)


def _scenes(site, playing, seconds):
    """Deals them like cards, so that a short soak has each too. Ends when the last one has."""
    began, deck = time.monotonic(), []
    while time.monotonic() < began + seconds:
        deck = deck or site.chance.sample(list(SCENES), len(SCENES))
        nodes = site.spare_nodes(SCENES[deck[0]])
        if len(nodes) == SCENES[deck[0]]:
            name = deck[0].__name__.replace("_", " ")
            print(f"{time.monotonic() - began:4.0f} s  {name}", *nodes, flush=True)
            site.record.done[f"scenes of {name}"] += 1
            site.taken.update(nodes)
            playing.append(_on_nodes(site, deck.pop(0), nodes))
        yield from pause(SECONDS_BETWEEN_SCENES)
    yield from until(lambda: not playing, 900)


def _run(site, lead, *others):
    """Steps the generators in turn until `lead` ends. Each of `others` is a list, which may grow meanwhile."""
    for _ in lead:
        for generators in others:
            for generator in list(generators):
                if next(generator, "ended") == "ended":
                    generators.remove(generator)
        site.look()
        time.sleep(0.3)


def _last_sweeps(site):
    """Everything is repaired, and nobody helps."""
    lab = site.lab

    def describe(node):
        last = lab.query("SELECT result, why FROM outcomes WHERE node = ? ORDER BY sweep DESC LIMIT 1", node)
        account = LedgerFile(str(lab.state_dir(node))).read().account
        runs = [event for event in lab.events("prolog") if event.node == node and event.status != "0"][-3:]
        return f"{node} is {' '.join(site.states[node])}; its last test: {last}; {account}; {runs}"

    def left():
        out = [describe(node) for node in lab.nodes if not site.in_service(node)]
        return out + [f"{name} is left" for name in lab.leftovers()]

    yield from until(lambda: not site.queue())
    for _ in range(LAST_SWEEPS):
        site.record.done["last sweeps"] += 1
        with lab.sweeping("--drained") as sweep:
            yield from until(lambda sweep=sweep: sweep.poll() is not None, 600)
        yield from pause(6)  # Slurm takes its time over a deleted reservation's flags
        if not (yield from until(left, STEADY_SECONDS)):
            break
    site.record.left_at_the_end = left()


def soak(site, seconds):
    playing, routines = [], [routine(site) for routine in ROUTINES]
    with site.cleanup:
        try:
            _run(site, _scenes(site, playing, seconds), playing, routines)
        finally:
            for generator in (*routines, *playing):
                generator.close()
        for node in list(site.tickets):
            site.admin_resumes(node)
        site.lab.run("scancel", "-u", UID, check=False)
        _run(site, _last_sweeps(site))


def report(audit):
    """Prints the counts, and returns whether a promise was broken."""
    record, cases = audit.record, Counter(audit.cases())
    record.done["jobs started"] = len({start[:2] for start in audit.starts})
    record.done["faults"] = len(record.faults)
    record.done["drains by the gate"] = len({(d.node, d.reason) for d in record.drains if d.check})
    record.done["resumes"] = len(audit.lab.query("SELECT 1 FROM outcomes WHERE result = 'resumed'"))
    print(*(f"{count:5} {what}" for what, count in sorted(record.done.items())), sep="\n")
    for number, promise in PROMISES.items():
        own = [(what, excuse, count) for (which, what, excuse), count in cases.items() if which == number]
        print(f"{number}. {promise}: {sum(count for _, excuse, count in own if not excuse)} violations")
        for what, excuse, count in own:
            print(f"     {what}" + f" ({count} times)" * (count > 1) + f" (excused: {excuse})" * bool(excuse))
    return any(not excuse for _, _, excuse in cases)


def main(minutes=10, seed=1):
    with SoakCluster() as lab:
        print(f"{lab.run('slurmd', '-V').stdout.strip()}, {minutes:g} minutes, seed {seed:g}", flush=True)
        site = Site(lab, random.Random(seed))
        soak(site, minutes * 60)
        return report(Audit(lab, site.record))


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
