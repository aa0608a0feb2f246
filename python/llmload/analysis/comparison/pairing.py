"""Two runs with one seed send the same requests, and can be compared request by request.

The bursts and lengths of the traffic are then the same in both, and are no longer noise.
"""

import math
from typing import NamedTuple

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.interval import relative_margin
from llmload.model.records import Floats, Ints

#: With less of either run in pairs, they do not speak for its figure.
_PAIRED_SHARE = 0.7


class ByRequest(NamedTuple):
    #: In the order of sending, and the same for the same request of another run.
    keys: Ints
    values: Floats


def paired_reach(a: ByRequest, b: ByRequest, ratio: float) -> tuple[float, float] | None:
    """How far the interval of two figures' ratio reaches under it and over it, in logarithms."""
    _, in_a, in_b = np.intersect1d(a.keys, b.keys, return_indices=True)
    if len(in_a) < max(thresholds.SLICES, _PAIRED_SHARE * max(len(a.keys), len(b.keys))):
        return None
    slices = np.array_split(b.values[in_b] / a.values[in_a], thresholds.SLICES)
    by_slice = np.array([np.median(one) for one in slices])
    margin = relative_margin(by_slice) or 0.0
    # The figures may have moved by more than the typical request did. That much is in doubt.
    beyond_typical = math.log(ratio / by_slice.mean())
    return margin + max(beyond_typical, 0), margin + max(-beyond_typical, 0)
