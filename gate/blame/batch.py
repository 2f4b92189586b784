"""Holds the nodes of one acceptance against each other, and chooses the partners that settle a doubt."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gate.blame.marks import PASS_SHARE, PEER_SHARE
from gate.blame.peers import Key, merit, samples_of
from gate.model.acceptance import AT_SIZE, PartJson
from gate.policy.trials import Figure, Trial, by_partner

Test = tuple[str, str]  # a step, and its rail or GPU
LEAST_BATCH = 3
# A way across the spines takes up to twice as long as one within a leaf.
LATENCY_SHARE = 0.5
_WITNESSES, _MOST_PARTNERS, _MOST_WITHOUT_WITNESS = 2, 5, 3
# A test under load has failed if it is bad in this share of its rounds, and in two at least.
_DIPS_SHARE = 0.1


class Dip(NamedTuple):
    round: int
    trial: Trial


class Cabling(NamedTuple):
    """What the last reading of the fabric says of a node."""

    unread: str | None = None  # why it says nothing
    failures: Sequence[str] = ()
    doubts: Sequence[str] = ()
    warnings: Sequence[str] = ()


class NodeRecord:
    """What an acceptance has seen of one node. Another thread may read it at any time."""

    def __init__(self, node: str, profile: str | None, borrowed: bool = False) -> None:
        self.node, self.profile = node, profile
        self.borrowed = borrowed  # only a partner, which gets no result
        self.state: str | None = None
        self.rails: Mapping[str, str] = {}  # each one's device
        self.parts: list[PartJson] = []
        self.trials: list[Trial] = []
        self.met: list[str] = []
        self.failures: list[str] = []
        self.doubts: list[str] = []
        self.warnings: list[str] = []
        self.passed: list[str] = []  # the tests that are no step
        self.not_tested: dict[str, str] = {}
        self.steps: list[str] = []  # those that it has the devices for
        self.cabling = Cabling()
        self.out: str | None = None  # why it takes no further part
        self.retested = False  # it has had all the partners that its doubts call for
        self.load_rounds = 0
        self.load_runs: Counter[Test] = Counter()
        self.dips: dict[Test, list[Dip]] = {}
        self.least: dict[Key, float] = {}  # the merit of its worst figure under load, without the dips

    def note_load(self, trials: Sequence[Trial]) -> None:
        """Keeps the round's bad trials, and little of the others, since there may be hundreds of rounds."""
        self.load_rounds += 1
        for test, results in by_partner(self.node, trials).items():
            self.load_runs[test] += 1
            for trial in (trial for trial in results.values() if trial.complaint(self.node)):
                self.dips.setdefault(test, []).append(Dip(self.load_rounds, trial))
        for node, key, value, _ in samples_of(trial for trial in trials if not trial.why):
            if node == self.node:
                self.least[key] = min(value, self.least.get(key, value))


def _share(step: str, figure: Figure) -> float:
    """Of the batch's level. Small messages depend on the CPU, and scatter more."""
    return LATENCY_SHARE if figure.at_most else PEER_SHARE if AT_SIZE in step else PASS_SHARE


class Batch:
    """One profile's records at one moment. A figure is held against the batch's at this quantile."""

    def __init__(self, records: Iterable[NodeRecord], quantile: float = 0.5) -> None:
        self.records = {record.node: record for record in records}
        self._own = {node for node, each in self.records.items() if not (each.borrowed or each.out)}
        own = {node: list(record.trials) for node, record in self.records.items()}
        self.best: dict[str, dict[Key, float]] = defaultdict(dict)  # merits
        values = defaultdict(list)
        for node, key, value, _ in samples_of(t for name in own for t in own[name] if t.a == name):
            self.best[node][key] = value
            if node in self.records and not self.records[node].borrowed:
                values[key].append(value)
        self.levels = {
            key: sorted(found)[int(quantile * len(found))]
            for key, found in values.items()
            if len(found) >= LEAST_BATCH
        }
        self.results = {node: by_partner(node, list(map(self.judge, own[node]))) for node in own}
        # For each node, the tests that were bad with every partner.
        self.open = {
            node: {test for test, met in results.items() if all(t.complaint(node) for t in met.values())}
            for node, results in self.results.items()
        }

    def mark(self, step: str, figure: Figure) -> float | None:
        level = self.levels.get((step, figure.place, figure.name))
        return merit(figure, _share(step, figure) * level) if level else None

    def judge(self, trial: Trial) -> Trial:
        for figure in () if trial.why else trial.figures:
            if figure.misses(mark := self.mark(trial.step, figure)):
                held = figure._replace(mark=mark, note=", going by its batch")
                return trial._replace(why=held.shortfall())
        return trial

    def is_witness(self, node: str, tests: Collection[Test]) -> bool:
        """Whether it has passed all of these, so that a bad result with it is the partner's."""
        return all(test in self.results.get(node, ()) and test not in self.open[node] for test in tests)

    def paired_doubts(self, node: str) -> set[Test]:
        return {test for test in self.open[node] if None not in self.results[node][test]}

    def lacks_witness(self, nodes: Collection[str]) -> bool:
        """Whether one of them has a doubt that none of the others can settle."""
        tests = {test for node in nodes for test in self.paired_doubts(node)}
        return any(not any(self.is_witness(node, [test]) for node in nodes) for test in tests)

    def _owes_a_pair(self, node: str) -> bool:
        """Of three nodes, a slow one that met both others would make all look alike. So all three pairs meet."""
        partners = {partner for met in self.results[node].values() for partner in met if partner}
        return len(self._own) == LEAST_BATCH and node in self._own and len(partners) < 2

    def wants(self, node: str, step: str, rail: str) -> bool:
        """Whether this step on this rail is still of use to the node, or to those that it was borrowed for."""
        if self.records[node].borrowed:
            return any(not tests.isdisjoint([(step, rail), (step, "")]) for tests in self.open.values())
        rails = {target for name, target in self.results[node] if name == step}
        unrun = rail not in rails and rails != {""}
        return unrun or self._owes_a_pair(node) or not self.open[node].isdisjoint([(step, rail), (step, "")])

    def _candidates(self, node: str, nodes: Sequence[str]) -> list[str]:
        """The partners that it should still meet, the best first."""
        record, doubts = self.records[node], self.paired_doubts(node)
        strangers = [other for other in nodes if other != node and other not in record.met]
        if not record.met:
            fresh = [other for other in strangers if not self.records[other].met]
            # Two borrowed nodes vouch for each other first.
            fresh.sort(key=lambda other: self.records[other].borrowed != record.borrowed)
            return [*fresh, *sorted(set(strangers) - set(fresh), key=lambda n: (len(self.open[n]), n))]
        if self._owes_a_pair(node) and (others := [other for other in strangers if other in self._own]):
            return others
        seen = {test: sum(self.is_witness(met, [test]) for met in record.met) for test in doubts}
        unsure = [test for test in doubts if seen[test] < _WITNESSES]
        if not unsure or len(record.met) >= _MOST_PARTNERS:
            return []
        worth = {other: sum(self.is_witness(other, [test]) for test in unsure) for other in strangers}
        if witnesses := [other for other in strangers if worth[other]]:
            return sorted(witnesses, key=lambda other: -worth[other])
        return strangers if len(record.met) < _MOST_WITHOUT_WITNESS else []

    def next_pairs(self, nodes: Sequence[str]) -> list[tuple[str, str]]:
        """Each node meets one other. One with a doubt goes on until it has had two witnesses."""
        pairs, busy = [], set[str]()
        for node in sorted(nodes, key=lambda node: len(self.records[node].met)):
            free = (
                ()
                if node in busy
                else (other for other in self._candidates(node, nodes) if other not in busy)
            )
            if partner := next(iter(free), None):
                pairs.append((node, partner))
                busy |= {node, partner}
        return pairs

    def own_dips(self, node: str) -> dict[Test, list[Dip]]:
        """Its bad results under load, less those with a partner that has had more of them."""

        def count(other: str | None, test: Test) -> int:
            return len(self.records[other].dips.get(test, ())) if other in self.records else 0

        found = {
            test: [dip for dip in dips if count(dip.trial.partner(node), test) <= len(dips)]
            for test, dips in dict(self.records[node].dips).items()
        }
        return {test: dips for test, dips in found.items() if dips}

    def fails_under_load(self, node: str, test: Test, dips: Sequence[Dip]) -> bool:
        """Often, or in its last two rounds, as when it has grown too warm."""
        record = self.records[node]
        to_the_end = len(dips) > 1 and dips[-2].round == record.load_rounds - 1
        return to_the_end or len(dips) >= max(2, _DIPS_SHARE * record.load_runs[test])


def rotation(nodes: Sequence[str], round: int) -> list[tuple[str, ...]]:
    """A round of all against all. Of an odd number, another node is alone in each round."""
    seats = [*nodes, *[""] * (len(nodes) % 2)]
    turn = round % max(len(seats) - 1, 1)
    seats[1:] = seats[1 + turn :] + seats[1 : 1 + turn]
    return [tuple(filter(None, (seats[at], seats[-1 - at]))) for at in range(len(seats) // 2)]
