"""Doubles the size of the groups, and explains each loss before it goes on without the nodes behind it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from gate.blame.scale import leaves
from gate.blame.scale.mixing import SMALL, Mixing
from gate.blame.scale.rails import follow_rails
from gate.blame.scale.records import AllReduce, Layout, Loss, Measure, Measured, Nodes, Size
from gate.blame.scale.rounds import CLEARLY_GOOD, SLOW, STILL_SLOW, Rounds, under

# What a size keeps of the last good one, and of the best. Healthy figures sink slowly as latency adds up.
_OF_THE_LAST, _OF_THE_BEST = 0.8, 0.6
# Two nodes send the data once where a ring sends it twice, so they read up to twice as high.
_OF_A_PAIR = _OF_THE_LAST / 2
# Among many groups, one or two that reach this share of their peers may be slow by noise alone.
_MANY_GROUPS, _MOST_BY_NOISE, _BEYOND_NOISE = 8, 2, 0.8
# The losses after these are not followed to their rails.
_MOST_FOLLOWED = 5


def _nodes_of(measured: Iterable[Measured]) -> set[str]:
    return {node for each in measured for node in each.run.nodes}


class Search:
    """After run, or after measure has raised, sizes and losses have what was found."""

    def __init__(self, layout: Layout, measure: Measure) -> None:
        self.layout, self.rounds = layout, Rounds(measure)
        self.sizes: list[Size] = []
        self.losses: list[Loss] = []
        self._places = leaves.places(layout)  # of the nodes that no loss has been traced to
        self._good_sizes: list[int] = []
        self._doubted: list[Measured] = []  # the last size's groups that were slow, but maybe by noise

    def run(self) -> None:
        size = 1
        while size < len(self._places):
            size = min(2 * size, len(self._places))
            self._step(size)
            if not self.rounds.level(size) and self._has_general_loss():
                break  # Larger groups would only hang too.

    def _has_general_loss(self) -> bool:
        return any(loss.follows in ("spine", "rail", "size") for loss in self.losses)

    def _standard(self, size: int) -> tuple[float, float]:
        """What good groups of this size are expected to reach, and the least."""
        if levels := [self.rounds.level(each) for each in self._good_sizes if 2 < each < size]:
            return levels[-1], max(_OF_THE_LAST * levels[-1], _OF_THE_BEST * max(levels))
        least = max(self.layout.marks.get(None, 0), _OF_A_PAIR * self.rounds.level(2) if size > 2 else 0)
        return least, least

    def _falls_off(self, size: int) -> bool:
        level = self.rounds.level(size)
        return not level or level < self._standard(size)[1]

    def _double(self, size: int) -> list[Measured]:
        """Neighbours run together. Nodes that are left over get a round of their own, filled up with others."""
        nodes = tuple(self._places)
        measured = self.rounds.groups(nodes[n : n + size] for n in range(0, len(nodes) - size + 1, size))
        if size <= SMALL and size < len(nodes) < 2 * size:
            # No second group fits, so each node sits out once: else a slow one could be in every group.
            spare = len(nodes) - size
            for end in range(size, 0, -spare):
                start = max(end - spare, 0)
                measured += self.rounds.groups([nodes[:start] + nodes[start + spare :]])
        # What is left over for want of a culprit will be in the last group, and can wait for that.
        elif len(nodes) % size and len(self.layout.nodes) % size:
            measured += self.rounds.groups([nodes[-size:]])
        return measured

    def _sure(self, size: int, measured: list[Measured]) -> list[Measured]:
        """The slow groups, less those that may be noise: the next size tries their nodes again at no cost."""
        slow, far = self.rounds.slow(measured, SLOW), self.rounds.slow(measured, _BEYOND_NOISE)
        doubted = _nodes_of(self._doubted)
        again = [each for each in self.rounds.slow(measured) if not doubted.isdisjoint(each.run.nodes)]
        can_wait = len(slow) - len(far) <= _MOST_BY_NOISE and len(measured) >= _MANY_GROUPS
        return list(dict.fromkeys([*(far if can_wait else slow), *again]))

    def _step(self, size: int) -> None:
        measured, real = self._double(size), False
        sure = self._sure(size, measured)
        slow = list(dict.fromkeys([*sure, *self.rounds.slow(measured, SLOW)]))
        self.sizes.append(Size(size, measured, measured if self._falls_off(size) else slow))
        if sure and self.rounds.level(size):
            good = _nodes_of(each for each in measured if each not in slow)
            real = self._explain_some(size, sure, _nodes_of(slow) - good)
        if self._falls_off(size) and not self._has_general_loss():
            count = len(self._places)
            self._explain_all(size, measured)
            real |= len(self._places) < count
        if borne_out := [each for each in self._doubted if not self._unexplained([each])]:
            self.sizes[-2] = self.sizes[-2]._replace(slow=[*self.sizes[-2].slow, *borne_out])
        self._doubted = self._unexplained([each for each in slow if each not in sure])
        if not self._falls_off(size):
            self._good_sizes.append(size)
            kept = [each for each in slow if real and each not in self._doubted]
            self.sizes[-1] = Size(size, measured, kept)

    def _mix(self, size: int, suspects: Collection[str], at: int) -> Mixing:
        """Sets aside the nodes that the loss at this size stays with, in groups of another."""
        mixing = Mixing(self.rounds, dict(self._places), suspects, at)
        culprits, level = mixing.culprits(), self.rounds.level(at)
        good = [
            each.run.nodes
            for count, runs in list(self.rounds.by_size.items())
            for least in [CLEARLY_GOOD * self.rounds.level(count)]
            for each in runs
            if count >= at and not under(each, least) and not self._falls_off(count)
        ]
        parts = list(leaves.divide(self.layout, culprits, mixing.low, good))
        for part in parts:
            for node in part.nodes:
                self._places.pop(node, None)
        for follows, nodes in parts:
            shown_by = next(culprits[node] for node in nodes if node in culprits)
            self._add(Loss(follows, size, nodes, shown_by, level))
        self.losses = leaves.join_neighbours(self.layout, self.losses)
        return mixing

    def _add(self, loss: Loss, control: Nodes | None = None) -> None:
        """Follows the loss to its rails. It is on record before, in case that is cut short."""
        self.losses.append(loss)
        if loss.follows in ("leaf", "group"):
            loss = self._smallest(loss)
        if len(self.losses) <= _MOST_FOLLOWED:
            loss = follow_rails(self.rounds, self.layout, loss, control or self._control(loss))
        if loss.follows == "leaf":
            loss = loss._replace(switches=leaves.switches_of(self.layout, loss.nodes, loss.rails))
        self.losses[-1] = loss._replace(follows="rail") if loss.follows == "size" and loss.rails else loss

    def _control(self, loss: Loss) -> Nodes | None:
        """A good group of the size that shows the loss, best one that can run beside it."""
        nodes = set(loss.shown_by.run.nodes)
        if loss.follows == "size":
            return None
        runs, least = self.rounds.by_size[len(nodes)], STILL_SLOW * self.rounds.level(len(nodes))
        good = [each.run.nodes for each in runs if not under(each, least)]
        trusted = [group for group in good if all(node in self._places for node in group)]
        return min(trusted, key=lambda group: not nodes.isdisjoint(group), default=None)

    def _smallest(self, loss: Loss) -> Loss:
        """A switch may be slow only under the load of a whole round, so the run has to show it alone."""
        first = [
            each.run.nodes for each in self.sizes[-1].slow if not set(loss.nodes).isdisjoint(each.run.nodes)
        ]
        mixed = loss.shown_by.run.nodes
        for nodes in dict.fromkeys([mixed[:2], mixed, *first[:1]]):
            expected = max(self.rounds.level(len(nodes)), self._standard(len(nodes))[1])
            if under(alone := self.rounds.alone(AllReduce(nodes)), SLOW * expected):
                return loss._replace(shown_by=alone, expected=expected)
        return loss

    def _unexplained(self, measured: Sequence[Measured]) -> list[Measured]:
        return [each for each in measured if all(node in self._places for node in each.run.nodes)]

    def _again(self, measured: Sequence[Measured]) -> list[Measured]:
        """Runs those groups again that no loss explains, as far as they are disjoint."""
        groups, busy = [], set[str]()
        for each in self._unexplained(measured):
            if busy.isdisjoint(each.run.nodes):
                groups.append(each.run.nodes)
                busy.update(each.run.nodes)
        return self.rounds.groups(groups) if groups else []

    def _explain_some(self, size: int, slow: list[Measured], suspects: Collection[str]) -> bool:
        """Some groups are slower than others of their size. Returns whether that was more than chance."""
        count = len(self._places)
        mixing = self._mix(size, suspects, min(size, SMALL))
        slow = self.rounds.slow(self._again(slow))
        if not slow:
            return len(self._places) < count
        if self._blame_spine(size, mixing.crossing):
            return True
        if size > SMALL:
            self._mix(size, _nodes_of(slow).intersection(suspects), size)
        if (slow := self._unexplained(slow)) and not any(loss.follows == "route" for loss in self.losses):
            nodes = tuple(node for each in slow for node in each.run.nodes)
            worst = min(slow, key=lambda each: each.busbw)
            self._add(Loss("route", size, nodes, worst, self.rounds.level(size)))
        return True

    def _blame_spine(self, size: int, crossing: Nodes | None) -> bool:
        """Whether a small group from several leaves is slow with the fabric to itself."""
        if not crossing or self._falls_off(len(crossing)):
            return False
        if any(loss.follows == "spine" for loss in self.losses):
            return True
        expected = self.rounds.level(len(crossing))
        if not under(alone := self.rounds.alone(AllReduce(crossing)), STILL_SLOW * expected):
            return False
        self._add(self._smallest(Loss("spine", size, (), alone, expected)))
        return True

    def _explain_all(self, size: int, measured: list[Measured]) -> None:
        """No group of this size reaches what smaller ones promise."""
        crossing = None
        if len(self._places) > 2:
            small = SMALL if size >= SMALL and len(self._places) >= 2 * SMALL else 2
            crossing = self._mix(size, list(self._places), small).crossing
        last = max((each for each in self._good_sizes if each < size), default=0)
        if len(self._places) >= size and last > SMALL and self._unexplained(measured):
            self._cover(last)
        expected, least = self._standard(size)
        again = [each for each in self._again(measured) if under(each, least)]
        if not again or not self._falls_off(size) or self._blame_spine(size, crossing):
            return
        shown_by = again[0]
        while last and len(shown_by.run.nodes) - last > 1:
            middle = (last + len(shown_by.run.nodes)) // 2
            if under(tried := self.rounds.alone(AllReduce(shown_by.run.nodes[:middle])), least):
                shown_by = tried
            else:
                last = middle
        self._add(Loss("size", size, (), shown_by, expected), shown_by.run.nodes[:last] or None)

    def _cover(self, size: int) -> None:
        """Gives the nodes their run that were left over at this size."""
        tried = _nodes_of(self.rounds.by_size[size])
        if tried.issuperset(self._places):
            return
        if slow := self.rounds.slow(self.rounds.groups([tuple(self._places)[-size:]]), SLOW):
            self._explain_some(size, slow, _nodes_of(slow) - tried)
