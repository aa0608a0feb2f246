"""The 95% interval of a rate, from the rates of its slices."""

import math

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.records import Floats

_STUDENT_T = {2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262, 15: 2.131, 30: 2.042}


def relative_margin(rates: Floats) -> float | None:
    """Half the interval's width, as a share of the mean; None with under three slices.

    Neighbouring slices are alike when step times wobble slowly, and then say less than their
    number suggests. The interval is widened as for a first-order autoregression.
    """
    rates = rates[np.isfinite(rates)]
    count = len(rates)
    if count < 3 or (mean := float(rates.mean())) <= 0:
        return None
    deviations = rates - mean
    if not (squares := float(deviations @ deviations)):
        return 0.0
    measured = float(deviations[1:] @ deviations[:-1]) / squares
    # The plain estimate runs low in a short series, by about this much.
    correlation = min(max(measured + (1 + 4 * measured) / count, 0.0), thresholds.MAX_CORRELATION)
    student_t = _STUDENT_T[max(degrees for degrees in _STUDENT_T if degrees < count)]
    error = math.sqrt(squares / (count - 1) / count * (1 + correlation) / (1 - correlation))
    return student_t * error / mean


def total_columns(total: float, margin: float | None) -> dict[str, float]:
    if margin is None:
        return {"total_tok_s": total}
    low, high = max(0.0, total * (1 - margin)), total * (1 + margin)
    return {"total_tok_s": total, "total_tok_s_low": low, "total_tok_s_high": high}
