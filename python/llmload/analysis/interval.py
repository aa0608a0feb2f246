"""95% intervals: of a rate, from the rates of its slices, and of a median."""

import math

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.student import TAIL, t_beyond
from llmload.model.cell import Rate
from llmload.model.records import Floats

_FEWEST_DEGREES = 2
#: More values that follow each other are not trusted to be worth more.
_MOST_DEGREES = 9
_JITTER_CORRELATION = -0.5
#: The median of a few samples varies this much more than their mean.
_MEDIAN_OVER_MEAN = 1.2
#: A normal distribution's standard deviation, over its median absolute deviation.
_DEVIATION_OVER_MAD = 1.4826
#: Fewer samples say too little of their spread.
_SAMPLES_FOR_A_SPREAD = 6


def student_t(degrees: int) -> float:
    return round(t_beyond(TAIL, min(degrees, _MOST_DEGREES)), 3)


def relative_margin(rates: Floats, *, detrended: bool = False) -> float | None:
    """Half the interval's width, as a share of the mean; None with too few slices.

    Neighbouring slices are alike when step times wobble slowly, and then say less than their
    number suggests. The interval is widened for that.
    """
    rates = rates[np.isfinite(rates)]
    count = len(rates)
    fitted = 2 if detrended else 1
    degrees = count - fitted
    if degrees < _FEWEST_DEGREES or rates.mean() <= 0:
        return None
    mean = float(rates.mean())
    squares = float(((rates - mean) ** 2).sum())
    error = math.sqrt(squares / degrees / _independent_count(rates, fitted))
    return student_t(min(degrees, thresholds.SLICES - fitted)) * error / mean


def _independent_count(series: Floats, fitted: int = 1) -> float:
    """How many independent values a series is worth, as a first-order autoregression."""
    count = len(series)
    deviations = series - series.mean()
    squares = float(deviations @ deviations)
    if not squares:
        return count
    measured = float(deviations[1:] @ deviations[:-1]) / squares
    # The plain estimate runs low in a short series, by about this much.
    unbiased = measured + (fitted + (3 + fitted) * measured) / count
    # A late token shortens the next wait, but it takes many slices to be sure of that.
    correlation = max(unbiased, _JITTER_CORRELATION if count > thresholds.SLICES else 0.0)
    return max(count * (1 - correlation) / (1 + correlation), thresholds.LEAST_INDEPENDENT_SLICES)


def rate_within(tok_s: float, margin: float | None) -> Rate:
    """No interval is narrower than the method's own resolution."""
    return Rate.within(tok_s, None if margin is None else max(margin, thresholds.LEAST_MARGIN))


def median_rate(samples: Floats) -> Rate:
    """The median of samples in their order, with its own interval from three of them on."""
    ordered = np.sort(samples)
    count = len(ordered)
    middle = float(np.median(ordered))
    if count <= _FEWEST_DEGREES:
        return Rate(middle)
    rank = _rank_of_bound(count)
    if rank:
        low, high = float(ordered[rank - 1]), float(ordered[-rank])
    else:
        # Even the whole range of so few misses the median too often, so take them as log-normal.
        error = _MEDIAN_OVER_MEAN * float(np.log(ordered).std(ddof=1)) / math.sqrt(count)
        factor = math.exp(student_t(count - 1) * error)
        low, high = middle / factor, middle * factor
    # Samples that follow each other share a slow wobble. Ranks show it, whatever the outliers.
    ranks = samples.argsort().argsort().astype(np.float64)
    widening = math.sqrt(max(1, count / _independent_count(ranks)))
    low, high = (middle * (bound / middle) ** widening for bound in (low, high))
    least = middle * thresholds.LEAST_MARGIN
    return Rate(middle, min(low, middle - least), max(high, middle + least))


def samples_for_margin(earlier: Floats, margin: float, most: int) -> int | None:
    """About how many samples like these give a median that margin; None if too few to tell."""
    if len(earlier) < _SAMPLES_FOR_A_SPREAD:
        return None
    logs = np.log(earlier)
    spread = _DEVIATION_OVER_MAD * float(np.median(np.abs(logs - np.median(logs))))
    for count in range(_FEWEST_DEGREES + 1, most):
        if student_t(count - 1) * _MEDIAN_OVER_MEAN * spread / math.sqrt(count) <= margin:
            return count
    return most


def _rank_of_bound(count: int) -> int:
    """The sample of this rank from either end bounds the median; 0 if none does surely enough."""
    chance = 0.0
    for below in range(count):
        chance += math.comb(count, below) / 2**count
        if chance > TAIL:
            return below
    return 0
