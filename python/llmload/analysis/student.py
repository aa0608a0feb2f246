"""How far a 95% interval reaches: by the normal distribution, and by Student's t."""

import math
from functools import cache
from statistics import NormalDist

#: The chance that a 95% interval lies wholly on one given side of the truth.
TAIL = 0.025
Z_95 = NormalDist().inv_cdf(1 - TAIL)
#: From here on it is the normal distribution, to within half a percent.
_MANY_DEGREES = 500
_HALVINGS = 50


def _share_within(angle: float, degrees: int) -> float:
    """The chance that |t| is under tan(angle) * sqrt(degrees): a finite series in the cosine."""
    cosine = math.cos(angle)
    is_odd = degrees % 2
    term = cosine if is_odd else 1.0
    series = 0.0
    for power in range(is_odd, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return 2 / math.pi * (angle + series) if is_odd else series


@cache
def t_beyond(tail: float, degrees: int) -> float:
    """The value that t passes with the chance `tail`."""
    degrees = min(degrees, _MANY_DEGREES)
    low, high = 0.0, math.pi / 2
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if _share_within(middle, degrees) < 1 - 2 * tail:
            low = middle
        else:
            high = middle
    return math.tan(low) * math.sqrt(degrees)
