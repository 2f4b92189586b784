"""How likely a count of slow results is by chance."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import exp, lgamma, log
from typing import NamedTuple


class Tally(NamedTuple):
    slow: int = 0
    total: int = 0

    @property
    def fast(self) -> int:
        return self.total - self.slow

    @property
    def mostly_slow(self) -> bool:
        """More than two in three."""
        return self.slow > 2 * self.fast

    def without(self, part: Tally) -> Tally:
        return Tally(self.slow - part.slow, self.total - part.total)

    def __str__(self) -> str:
        return f"{self.slow} of {self.total}"


def tally(results: Iterable[bool]) -> Tally:
    slow = list(results)
    return Tally(sum(slow), len(slow))


def combined(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies)))


def log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


@lru_cache(maxsize=4096)
def log_chance(own: Tally, others: Tally) -> float:
    """Fisher's exact test, one-sided: the log of the chance that `own` is this slow, were both alike.

    Unlike a binomial test it allows for the background rate being an estimate, which matters in small files.
    """
    if own.slow * others.total <= others.slow * own.total:
        return 0.0
    slow, fast = own.slow + others.slow, own.fast + others.fast
    terms = [
        log_choose(slow, own.slow + more) + log_choose(fast, own.fast - more)
        for more in range(min(own.fast, others.slow) + 1)
    ]
    top = max(terms)
    return top + log(sum(exp(term - top) for term in terms)) - log_choose(slow + fast, own.total)


def chance(own: Tally, others: Tally) -> float:
    return exp(log_chance(own, others))


def alike(one: Tally, other: Tally) -> bool:
    """Whether two rates are within three standard errors of each other."""
    if not one.total or not other.total:
        return False
    rate = (one.slow + other.slow) / (one.total + other.total)
    variance = rate * (1 - rate) * (1 / one.total + 1 / other.total)
    return (one.slow / one.total - other.slow / other.total) ** 2 <= 9 * variance
