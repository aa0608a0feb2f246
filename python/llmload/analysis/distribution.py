"""Percentiles of any number of values, in bounded memory."""

import math

import numpy as np

from llmload.analysis.records import Floats, Ints

_EXACT_UP_TO = 20_000
#: Past that many values, they are counted in bins 0.1% wide, from a nanosecond to a month in milliseconds.
_BIN_RATIO = math.log(1.001)
_SMALLEST = 1e-6
_BINS = math.ceil(math.log(3e9 / _SMALLEST) / _BIN_RATIO)

STATISTICS = ("mean", "p50", "p90", "p99", "max")


class Distribution:
    def __init__(self) -> None:
        self.count = 0
        self._sum = 0.0
        self._max = 0.0
        self._values: list[Floats] = []
        self._bins: Ints | None = None

    def add(self, milliseconds: Floats) -> None:
        """NaN stands for a request that has no such value."""
        values = milliseconds[~np.isnan(milliseconds)]
        if not len(values):
            return
        self.count += len(values)
        self._sum += float(values.sum())
        self._max = max(self._max, float(values.max()))
        self._values.append(values)
        if self.count > _EXACT_UP_TO:
            places = np.log(np.maximum(np.concatenate(self._values), _SMALLEST) / _SMALLEST) / _BIN_RATIO
            counts = np.bincount(np.minimum(places.astype(np.int64), _BINS - 1), minlength=_BINS)
            self._bins, self._values = counts if self._bins is None else self._bins + counts, []

    def statistic(self, name: str, failures: int = 0) -> float | None:
        """`mean`, `max` or a percentile such as `p99.9`. Each of `failures` counts as an endless value."""
        if not self.count:
            return math.inf if failures else None
        if name in ("mean", "max"):
            return math.inf if failures else self._sum / self.count if name == "mean" else self._max
        rank = float(name[1:]) / 100 * (self.count + failures - 1)
        if rank > self.count - 1:
            return math.inf
        if self._bins is None:
            return float(np.quantile(np.concatenate(self._values), rank / max(self.count - 1, 1)))
        place = int(np.searchsorted(np.cumsum(self._bins), rank, side="right"))
        return min(_SMALLEST * math.exp((place + 0.5) * _BIN_RATIO), self._max)

    def columns(self, metric: str) -> dict[str, float | None]:
        return {f"{metric}_{name}_ms": self.statistic(name) for name in STATISTICS}
