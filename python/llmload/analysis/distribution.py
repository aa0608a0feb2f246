"""Percentiles of any number of values, in bounded memory."""

import math

import numpy as np

from llmload.model.cell import STATISTICS, Percentiles
from llmload.model.records import Floats, Ints

_EXACT_UP_TO = 20_000
#: Past that many values, they are counted in bins 0.1% wide, from a nanosecond to a month.
_LOG_BIN_WIDTH = math.log(1.001)
_SMALLEST_MS = 1e-6
_LARGEST_MS = 3e9
_BINS = math.ceil(math.log(_LARGEST_MS / _SMALLEST_MS) / _LOG_BIN_WIDTH)


class Distribution:
    def __init__(self) -> None:
        self.count = 0
        self._sum = 0.0
        self._max = 0.0
        self._values: list[Floats] = []
        self._bins: Ints | None = None

    def add(self, milliseconds: Floats, weight: int = 1) -> None:
        """NaN stands for a request that has no such value. Each counts `weight` times."""
        values = milliseconds[~np.isnan(milliseconds)]
        if not len(values):
            return
        self.count += weight * len(values)
        self._sum += weight * float(values.sum())
        self._max = max(self._max, float(values.max()))
        if self.count <= _EXACT_UP_TO:
            self._values.append(np.repeat(values, weight))
            return
        for earlier in self._values:
            self._add_to_bins(earlier, 1)
        self._values = []
        self._add_to_bins(values, weight)

    def add_standing_for(self, milliseconds: Floats, count: int) -> None:
        """As that many values, each as often as can be like the others."""
        if len(milliseconds):
            weight, left_over = divmod(count, len(milliseconds))
            self.add(milliseconds, weight)
            self.add(
                milliseconds[np.linspace(0, len(milliseconds) - 1, left_over).astype(np.int64)]
            )

    def _add_to_bins(self, values: Floats, weight: int) -> None:
        if self._bins is None:
            self._bins = np.zeros(_BINS, np.int64)
        ratios = np.maximum(values, _SMALLEST_MS) / _SMALLEST_MS
        places = np.minimum((np.log(ratios) / _LOG_BIN_WIDTH).astype(np.int64), _BINS - 1)
        first = int(places.min())
        counts = np.bincount(places - first)
        self._bins[first : first + len(counts)] += weight * counts

    def statistic(self, name: str, failures: int = 0) -> float | None:
        """`mean`, `max` or a percentile such as `p99.9`. Each failure is an endless value."""
        if name not in ("mean", "max") and self.count:
            return self._percentile(float(name[1:]), failures)
        if failures:
            return math.inf
        if not self.count:
            return None
        return self._sum / self.count if name == "mean" else self._max

    def _percentile(self, percent: float, failures: int) -> float:
        rank = percent / 100 * (self.count + failures - 1)
        if rank > self.count - 1:
            return math.inf
        if self._bins is None:
            return float(np.quantile(np.concatenate(self._values), rank / max(self.count - 1, 1)))
        place = int(np.searchsorted(np.cumsum(self._bins), rank, side="right"))
        middle_of_bin = _SMALLEST_MS * math.exp((place + 0.5) * _LOG_BIN_WIDTH)
        return min(middle_of_bin, self._max)

    def share_beyond(self, milliseconds: float) -> float:
        """Of the sum of all values: the parts of them that lie past this one."""
        if not self._sum:
            return 0.0
        if self._bins is None:
            excess = (np.concatenate(self._values) - milliseconds).clip(min=0).sum()
        else:
            middles = _SMALLEST_MS * np.exp((np.arange(_BINS) + 0.5) * _LOG_BIN_WIDTH)
            excess = self._bins @ (middles - milliseconds).clip(min=0)
        return float(excess / self._sum)

    def percentiles(self) -> Percentiles:
        return Percentiles(*(self.statistic(name) for name in STATISTICS))


def percentiles_of(milliseconds: Floats) -> Percentiles:
    distribution = Distribution()
    distribution.add(milliseconds)
    return distribution.percentiles()
