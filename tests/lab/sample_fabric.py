"""A constructed fabric for a SampleFleet, judged by the real checks and stored as a reading would store it."""

from gate.fabric.counters import Totals, linked_ends
from gate.fabric.errors import error_findings
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from gate.fabric.labels import chassis
from gate.model.settings import THRESHOLDS
from gate.store.fleet import cables, maps, open_database, switch_counters
from tests.lab.cabling import Cabling, fat_tree


def faulty_tree(nodes, per_leaf=8, spines=4):
    return _with_faults(fat_tree(nodes, 8, per_leaf, spines, ports=max(63, 16 * nodes // per_leaf + 3)))


def faulty_pods(nodes):
    """Three tiers, for a large fleet. A pod has 256 nodes on 64 leaves and 32 spines, each with 8 uplinks."""
    fabric, leaves = Cabling(), {}
    cores = [fabric.switch(f"MF0;core{number}:MQM8700/U1", 80) for number in range(256)]
    for node in range(nodes):
        unit, pod = node // 32, node // 256
        if node % 256 == 0:
            spines = [fabric.switch(f"MF0;spine-p{pod}-{number}:MQM8700/U1", 80) for number in range(32)]
            for number, core in enumerate(cores):
                fabric.connect((spines[number // 8], 65 + number % 8), (core, pod + 1))
        for rail in range(8):
            if node % 32 == 0:
                leaves[rail] = fabric.switch(f"MF0;leaf-u{unit}-r{rail}:MQM8700/U1", 80)
                for port, spine in enumerate(spines, 33):
                    fabric.connect((leaves[rail], port), (spine, unit % 8 * 8 + rail + 1))
            fabric.adapter(f"gpu{node + 1:03} mlx5_{rail}", (leaves[rail], node % 32 + 1))
    return _with_faults(fabric)


def _with_faults(fabric):
    """The third node is crossed, leaf-u1-r2 lacks an uplink, and leaf-u2-r5 is off."""
    fabric.rotate(fabric.end_of("gpu003 mlx5_1"), fabric.end_of("gpu003 mlx5_2"))
    fabric.pull((fabric.named("leaf-u1-r2"), 34))
    fabric.switch_off(fabric.named("leaf-u2-r5"))
    return fabric


def store_reading(sample, cabling, ago=240, counts=None):
    """counts has the totals of some ports, by (switch, port). All others are zero."""

    def joined(link):
        host, device = link.adapter.description.split()
        return link._replace(
            adapter=link.adapter._replace(node=sample.nodes[int(host[3:]) - 1], rail=device[5:])
        )

    fabric, now = parse_dump(cabling.text()), sample.now - ago
    fabric = fabric._replace(host_links=list(map(joined, fabric.host_links)))
    totals = {id: {} for id in fabric.switches}
    for id, port in linked_ends(fabric):
        totals[id][port] = {}
    for (name, port), counters in (counts or {}).items():
        totals[f"0x{cabling.named(name)[2:]}"][port] = counters
    with open_database(str(sample.database), write=True) as database:
        maps.keep_map(database, fabric, now)
        switch_counters.keep_rises(database, Totals(now, "sample", totals), 1000)
        errors = error_findings(fabric, switch_counters.errors_between(database, now - 1, now), THRESHOLDS, 3)
        _, findings, unknown = judge(fabric)
        maps.keep_findings(database, maps.Reading(now, [*findings, *errors], unknown), told=True)
        ends = (
            cables.Seen(a.node, a.rail, cables.Cable(id, chassis(fabric.switches[id]), None, port), now)
            for a, (id, port), *_ in fabric.host_links
        )
        cables.note_ends(database, ends)
