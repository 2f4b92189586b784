"""Seeded faults in a rail-optimised fabric, and how many of them gate fabric names."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge
from gate.fabric.plan_file import parse_plan
from tests.lab.cabling import box_name


class Fault(NamedTuple):
    kind: str
    check: str
    ends: tuple  # the switches' ports that must be named
    nodes: frozenset = frozenset()
    words: str = ""  # what the finding must say


class Planter:
    """No two faults share a cable or a node, so that none undoes or hides another."""

    def __init__(self, fabric, rails, seed):
        self.fabric, self.random = fabric, random.Random(seed)
        hosts = defaultdict(list)
        for name, device in sorted(fabric.devices.items(), key=lambda each: each[1].description):
            if name[0] == "H" and "Mellanox" not in device.description:
                hosts[device.description.split()[0]].append(fabric.far[name, 1])
        self.nodes = {node: ends for node, ends in hosts.items() if len(ends) == rails}
        self.on_leaf = defaultdict(list)
        for node, ends in self.nodes.items():
            for leaf, _ in ends:
                self.on_leaf[leaf].append(node)
        trunks = [(a, b) for a, b in fabric.far.items() if a[0][0] == b[0][0] == "S"]
        self.uplinks = [a for a, _ in trunks if a[0] in self.on_leaf]
        self.upper = [
            a for a, b in trunks if a < b and not {a[0], b[0]} & self.on_leaf.keys()
        ] or self.uplinks
        self.slurm = defaultdict(list)
        for node, ends in self.nodes.items():
            self.slurm[ends[0][0]].append(node)
        self.taken = set()

    def plant(self, count):
        """Two are absent leaves, which take a rail from each of their nodes. The other kinds come in turn."""
        kinds = [
            self.swapped_pair, self.swapped_between_nodes, self.three_rotated, self.moved_cable, self.pulled_rail,
            self.pulled_uplink, self.slow_rail, self.slow_uplink, self.slow_upper_link, self.swapped_on_one_leaf,
            self.wrong_in_slurm,
        ]  # fmt: skip
        chosen = [self.absent_leaf] * (count // 100) + kinds * count
        return [Fault(kind.__name__.replace("_", " "), *kind()) for kind in chosen[:count]]

    def _take(self, among):
        choice = self.random.choice([each for each in among if each not in self.taken])
        self.taken.add(choice)
        return choice

    def _neighbours(self):
        node = self._take(n for n in self.nodes if len({*self.on_leaf[self.nodes[n][0][0]]} - self.taken) > 1)
        return node, self._take(self.on_leaf[self.nodes[node][0][0]])

    def _rails(self, count):
        node = self._take(self.nodes)
        return frozenset([node]), tuple(self.random.sample(self.nodes[node], count))

    def _slow(self, end):
        rate = self.random.choice(["2xHDR", "1xHDR", "4xEDR", "4xFDR", "4xSDR"])
        self.fabric.set_rate(end, rate)
        far = self.fabric.far[end]
        return "fabric.link", (end, far) if far[0][0] == "S" else (end,), frozenset(), rate

    def absent_leaf(self):
        leaf = self._take(leaf for leaf, nodes in self.on_leaf.items() if not self.taken.intersection(nodes))
        self.fabric.switch_off(leaf)
        self.taken.update(self.on_leaf[leaf], (end for end in self.uplinks if end[0] == leaf))
        return (
            "fabric.rail",
            (),
            frozenset(self.on_leaf[leaf]),
            box_name(self.fabric.devices[leaf].description),
        )

    def swapped_pair(self, count=2):
        nodes, ends = self._rails(count)
        self.fabric.rotate(*ends)
        return "fabric.crossed", ends, nodes

    def three_rotated(self):
        return self.swapped_pair(3)

    def swapped_between_nodes(self):
        nodes = self._neighbours()
        rails = self.random.sample(range(len(self.nodes[nodes[0]])), 2)
        ends = tuple(self.nodes[node][rail] for node, rail in zip(nodes, rails))
        self.fabric.rotate(*ends)
        return "fabric.crossed", ends, frozenset(nodes)

    def moved_cable(self):
        """To a port of another rail's leaf on which no leaf has an uplink."""
        ports = range(1, min(port for leaf, port in self.uplinks if leaf == self.uplinks[0][0]))
        free = {
            node: [(leaf, port) for leaf, _ in ends for port in ports if (leaf, port) not in self.fabric.far]
            for node, ends in self.nodes.items()
        }
        node = self._take(node for node, ends in free.items() if set(ends) - self.taken)
        to = self._take(free[node])
        end = self._take(end for end in self.nodes[node] if end[0] != to[0])
        self.fabric.connect(self.fabric.pull(end), to)
        return "fabric.crossed", (to,), frozenset([node])

    def pulled_rail(self):
        nodes, ends = self._rails(1)
        self.fabric.pull(ends[0])
        self.taken.update(ends)
        return "fabric.rail", ends, nodes

    def pulled_uplink(self):
        end = self._take(self.uplinks)
        self.fabric.pull(end)
        return "fabric.uplinks", (end,)

    def slow_rail(self):
        return self._slow(self._rails(1)[1][0])

    def slow_uplink(self):
        return self._slow(self._take(self.uplinks))

    def slow_upper_link(self):
        return self._slow(self._take(self.upper))

    def swapped_on_one_leaf(self):
        """Only the plan can tell."""
        nodes = self._neighbours()
        rail = self.random.randrange(len(self.nodes[nodes[0]]))
        ends = tuple(self.nodes[node][rail] for node in nodes)
        self.fabric.rotate(*ends)
        return "fabric.plan", ends, frozenset(nodes)

    def wrong_in_slurm(self):
        node = self._take(self.nodes)
        home = self.nodes[node][0][0]
        self.slurm[home].remove(node)
        self.slurm[self.random.choice([name for name in self.slurm if name != home])].append(node)
        return "fabric.topology", tuple(self.nodes[node]), frozenset([node])


def _ends(finding):
    return {(f"S-{place.switch_id[2:]}", place.port) for place in finding.places}


def _names(fault, findings):
    about = [each for each in findings if each.check == fault.check and fault.words in each.observed]
    if not fault.ends:
        return any(set(each.nodes) == fault.nodes for each in about)
    about = [each for each in about if _ends(each) & set(fault.ends)]
    ends, nodes = set().union(*map(_ends, about)), {node for each in about for node in each.nodes}
    return ends >= set(fault.ends) and nodes >= fault.nodes


def score(fabric, rails, count, seed):
    """The faults by kind, those that are not named to the port, and the findings that name anything else."""
    plan, before = parse_plan(fabric.plan()), judge(parse_dump(fabric.text())).findings
    planter = Planter(fabric, rails, seed)
    faults = planter.plant(count)
    findings = judge(parse_dump(fabric.text()), plan=plan, slurm=planter.slurm).findings
    true = {(fault.check, about) for fault in faults for about in (*fault.ends, *fault.nodes)}
    true |= {(each.check, end) for each in before for end in _ends(each)}
    # Every cable that is moved or pulled also differs from the plan.
    recabled = [fault for fault in faults if fault.check in ("fabric.crossed", "fabric.rail")]
    true |= {("fabric.plan", node) for fault in recabled for node in fault.nodes}

    def is_true(finding):
        if finding.check == "fabric.plan":
            return finding.nodes and all((finding.check, node) in true for node in finding.nodes)
        about = {end for end in _ends(finding) if end[1] is not None}
        about |= set() if finding.check == "fabric.link" else set(finding.nodes)
        return about and all((finding.check, each) in true for each in about)

    missed = [fault for fault in faults if not _names(fault, findings)]
    return Counter(fault.kind for fault in faults), missed, [each for each in findings if not is_true(each)]
