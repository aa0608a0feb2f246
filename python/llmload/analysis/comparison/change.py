"""The change in one figure, its 95% interval, and what that shows."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

from llmload.analysis.comparison.pairing import ByRequest, paired_reach
from llmload.analysis.student import TAIL, Z_95

Outcome = Literal["better", "worse", "same", "inconclusive"]

DEFAULT_THRESHOLD = 0.05
#: Two runs of one server differ by about this much, however tight each one's interval.
_RUN_TO_RUN_NOISE = 0.01
#: A share of failed requests may move by this much, in points, and be the same.
_ERROR_TOLERANCE = 0.01


def _widening(found: int, cells: int) -> float:
    return NormalDist().inv_cdf(1 - TAIL * max(found, 1) / max(cells, found, 1)) / Z_95


class Rule(NamedTuple):
    """Each cell is another chance of a false alarm; but the more cells show a change in one
    direction, the less each of them must show (Benjamini and Hochberg).
    """

    threshold: float
    cells: int
    #: How many of them are taken to be worse, and better.
    worse: int
    better: int

    def widening(self, gain: float) -> float:
        """How many times its noise a change must be, to be real."""
        return _widening(self.better if gain > 0 else self.worse, self.cells)


class Estimate(NamedTuple):
    value: float
    #: How far its 95% interval reaches on each side, as the logarithm of a factor.
    under: float
    over: float
    #: In the value's unit: a difference that the machine alone can make.
    jitter: float = 0.0
    by_request: ByRequest | None = None

    @classmethod
    def within(cls, value: float, margin: float) -> "Estimate":
        return cls(value, math.log1p(margin), math.log1p(margin))


@dataclass(frozen=True)
class Change:
    metric: str
    a: float | None = None
    b: float | None = None
    #: As a share of `a`; for errors, the difference of the two shares.
    size: float | None = None
    low: float | None = None
    high: float | None = None
    #: None if it has no say in the outcome of its cell.
    outcome: Outcome | None = None

    @property
    def noise(self) -> float | None:
        """The interval's side towards no change."""
        if self.size is None or self.low is None or self.high is None:
            return None
        return self.high - self.size if self.size <= 0 else self.size - self.low

    @property
    def is_beyond_noise(self) -> bool:
        return (self.low or 0) > 0 or (self.high or 0) < 0

    @property
    def is_proven(self) -> bool:
        return self.outcome in ("worse", "better")


class _Interval(NamedTuple):
    low: float
    high: float


def _outcome(gain: float, interval: _Interval, widened: _Interval, threshold: float) -> Outcome:
    """To ask that the whole interval be past the threshold would let twice as much slip by."""
    if max(-interval.low, interval.high) <= threshold:
        return "same"
    if abs(gain) > threshold and not widened.low <= 0 <= widened.high:
        return "better" if gain > 0 else "worse"
    return "inconclusive"


def _reach(a: Estimate, b: Estimate) -> tuple[float, float]:
    """Of the interval of b over a: under it and over it, in logarithms."""
    apart = math.hypot(b.under, a.over), math.hypot(b.over, a.under)
    if a.by_request is None or b.by_request is None:
        return apart
    return min(apart, paired_reach(a.by_request, b.by_request, b.value / a.value) or apart, key=sum)


def change_of(
    metric: str, a: Estimate | None, b: Estimate | None, rule: Rule, *, is_time: bool = False
) -> Change:
    if a is None or b is None:
        return Change(metric, a.value if a else None, b.value if b else None)
    down, up = (math.hypot(side, _RUN_TO_RUN_NOISE) for side in _reach(a, b))
    jitter = min(a.jitter, b.jitter)
    least = max(b.value - jitter, 0) / a.value
    most = (b.value + jitter) / a.value

    def interval(widening: float) -> _Interval:
        return _Interval(least / math.exp(down * widening) - 1, most * math.exp(up * widening) - 1)

    size = b.value / a.value - 1
    gain = -size if is_time else size
    outcome = _outcome(gain, interval(1), interval(rule.widening(gain)), rule.threshold)
    return Change(metric, a.value, b.value, size, *interval(1), outcome)


class Failures(NamedTuple):
    failed: int
    requests: int

    @property
    def share(self) -> float:
        return self.failed / self.requests

    def reach(self, z: float) -> tuple[float, float]:
        """How far Wilson's interval lies under the share, and over it."""
        spread = z * z / self.requests
        middle = (self.share + spread / 2) / (1 + spread)
        half = math.sqrt(spread * self.share * (1 - self.share) + spread**2 / 4) / (1 + spread)
        return self.share - middle + half, middle + half - self.share


def change_in_errors(a: Failures | None, b: Failures | None, rule: Rule) -> Change:
    if a is None or b is None:
        return Change("errors", a.share if a else None, b.share if b else None)
    if not (a.failed or b.failed):
        return Change("errors", 0.0, 0.0, 0.0, outcome="same")
    size = b.share - a.share

    def interval(z: float) -> _Interval:
        (a_under, a_over), (b_under, b_over) = a.reach(z), b.reach(z)
        return _Interval(size - math.hypot(b_under, a_over), size + math.hypot(b_over, a_under))

    widened = interval(Z_95 * rule.widening(-size))
    outcome = _outcome(-size, interval(Z_95), widened, _ERROR_TOLERANCE)
    return Change("errors", a.share, b.share, size, *interval(Z_95), outcome)
