"""The 95% interval of a rate, from the rates of its slices."""

import math

import numpy as np

from llmload.analysis import thresholds
from llmload.model.records import Floats

#: By degrees of freedom. Between two entries, the wider one is used.
_STUDENT_T = {
    2: 4.303,
    3: 3.182,
    4: 2.776,
    5: 2.571,
    6: 2.447,
    7: 2.365,
    8: 2.306,
    9: 2.262,
    15: 2.131,
    30: 2.042,
}


def relative_margin(rates: Floats) -> float | None:
    """Half the interval's width, as a share of the mean; None with under three slices.

    Neighbouring slices are alike when step times wobble slowly, and then say less than their
    number suggests. The interval is widened as for a first-order autoregression.
    """
    rates = rates[np.isfinite(rates)]
    count = len(rates)
    if count < 3 or rates.mean() <= 0:
        return None
    mean = float(rates.mean())
    deviations = rates - mean
    squares = float(deviations @ deviations)
    if not squares:
        return 0.0
    measured = float(deviations[1:] @ deviations[:-1]) / squares
    # The plain estimate runs low in a short series, by about this much.
    unbiased = measured + (1 + 4 * measured) / count
    correlation = min(max(unbiased, 0.0), thresholds.MAX_CORRELATION)
    student_t = _STUDENT_T[max(degrees for degrees in _STUDENT_T if degrees < count)]
    error = math.sqrt(squares / (count - 1) / count * (1 + correlation) / (1 - correlation))
    return student_t * error / mean
