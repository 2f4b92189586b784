"""What the nodes of a profile reach while they are in service, and the marks that follow from that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from statistics import median_high
from typing import NamedTuple

from gate.blame.marks import ALIKE, APART, FLEET, PASS_SHARE, PEER_SHARE
from gate.policy.trials import Figure, Trial

Key = tuple[str, str, str]  # a step, and its figure's place and name


class Sample(NamedTuple):
    """One figure of a node in service: with its best partner, in the worse direction."""

    node: str
    key: Key
    value: float
    partners: tuple[str, ...] = ()


class Level(NamedTuple):
    """One figure over all peers. Higher is better here, so a latency is inverted."""

    nodes: frozenset[str]
    usual: float
    best: float
    broad: bool  # so many nodes and pairs that a few bad ones do not explain it


class OutOfReach(NamedTuple):
    """A figure whose mark no node in service reaches."""

    step: str
    figure: Figure  # its value is what they usually reach
    nodes: frozenset[str]


def _key(trial: Trial, figure: Figure) -> Key:
    return trial.step, figure.place, figure.name


def merit(figure: Figure, value: float) -> float:
    """The value on a scale on which higher is better. It is its own inverse."""
    return 1 / max(value, 1e-9) if figure.at_most else value


def samples_of(trials: Iterable[Trial]) -> list[Sample]:
    worst: dict[tuple[Key, frozenset[str]], float] = {}
    for trial in trials:
        for figure in trial.figures:
            run, value = (_key(trial, figure), frozenset(trial.nodes)), merit(figure, figure.value)
            worst[run] = min(value, worst.get(run, value))
    found: dict[tuple[str, Key], Sample] = {}
    for (key, nodes), value in worst.items():
        for node in nodes:
            so_far = found.get((node, key), Sample(node, key, value))
            partners = (*so_far.partners, *sorted(nodes - {node}))
            found[node, key] = Sample(node, key, max(value, so_far.value), partners)
    return list(found.values())


def _takes(groups: Collection[frozenset[str]], count: int) -> bool:
    """Whether it takes at least so many bad nodes for each of these groups to have one."""
    if count <= 0 or not groups:
        return count <= 0
    first = next(iter(groups))
    return all(_takes([group for group in groups if node not in group], count - 1) for node in first)


def _level(samples: list[Sample], in_service: int) -> Level:
    values = [sample.value for sample in samples]
    groups = {frozenset((each.node, partner)) for each in samples for partner in each.partners or [each.node]}
    # Of a small profile's pairs, all are slow as soon as all nodes but one are.
    most = in_service - (max(map(len, groups)) > 1)
    broad = _takes(groups, max(min(FLEET, most), 1))
    return Level(frozenset(sample.node for sample in samples), median_high(values), max(values), broad)


def _levels(samples: Iterable[Sample], in_service: int) -> dict[Key, Level]:
    """Later samples replace earlier."""
    by_key: dict[Key, dict[str, Sample]] = defaultdict(dict)
    for sample in samples:
        by_key[sample.key][sample.node] = sample
    return {key: _level(list(own.values()), in_service) for key, own in by_key.items()}


class Peers:
    """in_service counts the profile's nodes that could have given a sample. fresh are those of this sweep."""

    def __init__(
        self, stored: Iterable[Sample] = (), in_service: int = 0, fresh: Iterable[Sample] = ()
    ) -> None:
        self.in_service, self._stored, self._fresh = in_service, list(stored), list(fresh)
        self._earlier, self._today = _levels(self._stored, in_service), _levels(self._fresh, in_service)
        self._levels = _levels([*self._stored, *self._fresh], in_service)
        for key, today in self._today.items():
            if today.broad and APART * today.best < self._levels[key].best:  # the whole fleet has fallen
                self._levels[key] = today

    def including(self, samples: Iterable[Sample]) -> Peers:
        return Peers(self._stored, self.in_service, [*self._fresh, *samples])

    def usual(self, key: Key) -> float | None:
        """The median of the peers' merits."""
        return self._levels[key].usual if key in self._levels else None

    def is_out_of_reach(self, step: str, figure: Figure, tested: Collection[str] = ()) -> bool:
        """Whether all nodes in service miss a mark that the gate has computed."""
        level = self._levels.get((step, figure.place, figure.name))
        if not level or not level.broad or not figure.mark or figure.from_site:
            return False
        # One or two nodes cannot vouch for themselves.
        own_word = len(level.nodes) <= 2 and level.nodes.issuperset(tested)
        return level.best < merit(figure, figure.mark) and not own_word

    def mark(self, step: str, figure: Figure, tested: Collection[str] = ()) -> float | None:
        """The mark that holds for this figure of the tested nodes."""
        key = step, figure.place, figure.name
        level, mark = self._levels.get(key), merit(figure, figure.mark) if figure.mark else 0
        if not level:
            return figure.mark
        if self.is_out_of_reach(step, figure, tested):
            mark = PASS_SHARE * (level.usual if APART * level.usual >= level.best else level.best)
        elif mark and not figure.from_site and level.best >= mark:
            mark = min(mark, ALIKE * level.best)
        if not figure.at_most:
            mark = max(mark, PEER_SHARE * level.usual)
        return merit(figure, mark) if mark else None

    def _shortfall(self, trial: Trial, figure: Figure) -> str:
        mark = self.mark(trial.step, figure, trial.nodes)
        if not mark or not figure.misses(mark):
            return ""
        if figure.misses(figure.mark) and not self.is_out_of_reach(trial.step, figure, trial.nodes):
            return figure.shortfall()
        return figure._replace(mark=mark, note=", going by the profile's nodes in service").shortfall()

    def judge(self, trial: Trial) -> Trial:
        """The trial with what is wrong with its figures, by the marks that hold."""
        if not trial.figures:
            return trial
        shortfalls = (self._shortfall(trial, figure) for figure in trial.figures)
        return trial._replace(why=next(filter(None, shortfalls), ""))

    def lacks_mark(self, trial: Trial) -> bool:
        return any(not self.mark(trial.step, figure) for figure in trial.figures)

    def _is_settled(self, trial: Trial, figure: Figure) -> bool:
        key = _key(trial, figure)
        marks = [mark for mark in (figure.mark, self.mark(trial.step, figure, trial.nodes)) if mark]
        missed = [merit(figure, mark) for mark in marks if figure.misses(mark)]
        if not missed or (figure.from_site and figure.misses(figure.mark)):
            return bool(marks)
        # The fleet may have changed since its figures were stored, so they count once a pair has borne them out.
        today, earlier = self._today.get(key), self._earlier.get(key)
        if not today:
            return False
        unchanged = earlier and earlier.broad and earlier.best <= APART * today.best
        return bool(
            today.broad or today.best >= min(missed) or (unchanged and self._levels[key].best < min(missed))
        )

    def open_figures(self, trial: Trial) -> Iterator[Figure]:
        """Those that more peers could put in another light: they have no mark, or it may be out of reach."""
        return (figure for figure in trial.figures if not self._is_settled(trial, figure))

    def out_of_reach(self, trials: Iterable[Trial]) -> list[OutOfReach]:
        """Each figure once, of those that these trials have missed."""
        found = {}
        for trial in trials:
            for figure in trial.figures:
                key = _key(trial, figure)
                if figure.misses(figure.mark) and self.is_out_of_reach(trial.step, figure, trial.nodes):
                    level = self._levels[key]
                    usual = figure._replace(value=merit(figure, level.usual))
                    found[key] = OutOfReach(trial.step, usual, level.nodes)
        return list(found.values())
