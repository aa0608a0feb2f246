"""A test of a mean that stays valid however often it is looked at.

It bets on each value in turn, at odds that are fair if the mean is at its limit. By Ville's
inequality, a bettor with no edge ever multiplies their wealth by 1 / risk with a chance of at most
that risk. The values may have any distribution between 0 and 1.

A value is the mean over a *round* of requests. Those that are open at once share the server's
steps, so together they may be worth only one observation.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmload.model.records import Floats, Ints

#: One value can lose at most this share of the wealth...
_MOST_LOSS = 0.9
#: ...and win at most this many times it, so that one stall of the server settles nothing.
_MOST_GAIN = 3.0


class Wager:
    """On a mean above `limit`."""

    def __init__(self, limit: float, risk: float) -> None:
        self._limit = limit
        self._stake = 1 / max(limit / _MOST_LOSS, (1 - limit) / _MOST_GAIN)
        self._log_goal = -math.log(risk)
        self._log_wealth = 0.0

    def add(self, value: float) -> None:
        self._log_wealth += math.log1p(self._stake * (value - self._limit))

    @property
    def is_won(self) -> bool:
        return self._log_wealth >= self._log_goal


@dataclass
class _Round:
    numbers: range
    #: For each wager: the sum of the requests' values, and how many had one.
    sums: Floats
    counts: Floats
    ended: int = 0


class Rounds:
    """Deals requests into rounds in the order of their starts, and gives each round to the wagers.

    A round's size is set before it begins, and it counts only when it and all before it have
    ended. So fast requests, which end first, get no extra weight.
    """

    def __init__(self, wagers: Sequence[Wager], first_number: int) -> None:
        self._wagers = wagers
        self._next_number = first_number
        self._open: deque[_Round] = deque()

    def deal(self, started: int, size: int) -> None:
        """Every request that has started gets a round."""
        while self._next_number < started:
            numbers = range(self._next_number, self._next_number + size)
            sums, counts = np.zeros((2, len(self._wagers)))
            self._open.append(_Round(numbers, sums, counts))
            self._next_number = numbers.stop

    def add(self, numbers: Ints, values: Floats) -> None:
        """Requests that have ended. `values` has a row for each wager, with NaN for no value."""
        for one in self._open:
            own = values[:, (numbers >= one.numbers.start) & (numbers < one.numbers.stop)]
            one.ended += own.shape[1]
            one.sums += np.nansum(own, axis=1)
            one.counts += (~np.isnan(own)).sum(axis=1)
        while self._open and self._open[0].ended == len(self._open[0].numbers):
            whole = self._open.popleft()
            for wager, total, count in zip(self._wagers, whole.sums, whole.counts, strict=True):
                if count:
                    wager.add(total / count)
