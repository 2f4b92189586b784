"""Tests nodes in service among themselves, where a drained node's figure needs peers to be judged by."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from itertools import combinations

from gate.blame.marks import FLEET
from gate.model.catalogue import BANDWIDTH
from gate.model.errors import GateError
from gate.policy.trials import Trial
from gate.sweep.context import ProfileContext
from gate.testbed.availability import not_available
from gate.testbed.protocol import Lease, Unavailable

_MOST_NODES = 2 * FLEET
_MOST_PAIRS = 15
Group = Sequence["str | None"]  # None is whichever busy node the queue gives


class Controls:
    """A slow figure with one partner after another does not show whether the partners do better."""

    def __init__(self, context: ProfileContext, partners: Sequence[str]) -> None:
        self.context, self.testbed = context, context.testbed
        self._partners = [node for node in partners if node in context.in_service]
        self._asked: set[str] = set()  # steps, each once a sweep
        self._trials: list[Trial] = []

    def _open(self, trials: Iterable[Trial]) -> list[Trial]:
        return [trial for trial in trials if any(self.context.peers.open_figures(trial))]

    def can_tell_more(self, trials: Iterable[Trial]) -> bool:
        return any(trial.step not in self._asked for trial in self._open(trials))

    def _groups(self, size: int, may_queue: bool) -> list[Group]:
        nodes: list[str | None] = [*self.testbed.idle(self._partners)[:_MOST_NODES]]
        nodes += [None] * may_queue * (min(size * FLEET, len(self._partners)) - len(nodes))
        if size == 1:
            return [[node] for node in nodes]
        apart = list(zip(nodes[::2], nodes[1::2]))
        # Too few pairs may each have one slow end, so their nodes then meet anew.
        anew = [pair for pair in combinations(nodes, 2) if None in pair or pair not in apart]
        return [*apart, *(anew[:_MOST_PAIRS] if len(apart) < FLEET else ())]

    def _take(self, node: str | None, others: Collection[str], stack: ExitStack) -> Lease:
        if node:
            lease = self.testbed.take_idle(node)
        else:
            free = [each for each in self._partners if each not in others]
            obstacles = self.testbed.obstacles(free, not_available)
            if len(obstacles) == len(free):
                raise Unavailable("no other node is in service")
            lease = self.testbed.take_next_free([each for each in free if each not in obstacles])
        stack.callback(self.testbed.give_back, lease)
        return lease

    def _test(self, group: Group, steps: Collection[str], used: set[str]) -> list[Trial]:
        with ExitStack() as stack:
            leases: list[Lease] = []
            for node in group:
                # Of a few nodes, each has to serve twice.
                others = used if len(self._partners) > len(used) else {lease.node for lease in leases}
                leases.append(self._take(node, others, stack))
                used.add(leases[-1].node)
            if any(lease.reading.passive.failing for lease in leases):
                return []
            ladder = self.context.new_ladder(*leases)
            if len(leases) == 1:
                self.testbed.history.add_trials(ladder.alone(long_checks=()))
            else:
                # Once bandwidth is cleared, the higher steps will ask the same question.
                ladder.climb(
                    leases[0].reading.rails,
                    lambda step, _: BANDWIDTH in steps or step in steps,
                    slow_too=True,
                )
            return ladder.trials

    def _run(self, trials: Sequence[Trial], size: int, may_queue: bool) -> None:
        used: set[str] = set()
        # A figure without a mark keeps nobody drained, so it is not worth a place in the queue.
        for group in self._groups(size, may_queue and any(trial.why for trial in trials)):
            if not (steps := {trial.step for trial in self._open(trials)}) or self.testbed.stopping.is_set():
                return
            try:
                found = self._test(group, steps, used)
            except GateError:
                if None in group:
                    return
                continue
            self._trials += found
            self.context.note(found)
            self.context.learn(self._trials)

    def consult(self, trials: Iterable[Trial], may_queue: bool) -> None:
        """Runs the steps that these trials leave open, until the peers' figures settle them."""
        unasked = [trial for trial in self._open(trials) if trial.step not in self._asked]
        self._asked.update(trial.step for trial in unasked)
        for size in (1, 2):
            if own := [trial for trial in unasked if len(trial.nodes) == size]:
                self._run(own, size, may_queue)
