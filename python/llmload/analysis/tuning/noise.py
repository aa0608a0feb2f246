"""The noise between launches, and what it leaves open. All is in logarithms of the figure."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from llmload.analysis.student import TAIL, Z_95, t_beyond
from llmload.analysis.tuning.samples import Samples
from llmload.model.tuning import SOUND, Noise

#: The spread between launches, until some configuration has been launched twice.
ASSUMED_SPREAD = 0.02
#: While choosing what to repeat, the assumption weighs as much as this many repeats.
_ASSUMED_DEGREES = 2
#: A few launches may agree by luck, so none is taken to be known better than this.
_LEAST_MARGIN = 0.01


def pooled_noise(grid: Sequence[Samples]) -> Noise:
    """Two or three launches say little of their own spread, so all configurations share one."""
    repeated = [one for one in grid if one.status in SOUND and one.degrees]
    degrees = sum(one.degrees for one in repeated)
    if not degrees:
        return Noise(ASSUMED_SPREAD, 0)
    return Noise(math.sqrt(sum(one.squares for one in repeated) / degrees), degrees)


def _margin_of_one(samples: Samples, pooled: float, reach: float) -> float:
    """One that is noisier than the rest keeps its own noise. A lone launch has its cells'."""
    if samples.degrees:
        own = reach * math.sqrt(samples.squares / samples.degrees)
    else:
        own = samples.own_margin
    return max(reach * pooled, own, _LEAST_MARGIN) / math.sqrt(len(samples.scores))


def margin(noise: Noise, *terms: Samples, tail: float = TAIL) -> float:
    """Of a sum or a difference of their scores."""
    reach = t_beyond(tail, noise.degrees) if noise.degrees else NormalDist().inv_cdf(1 - tail)
    return math.hypot(*(_margin_of_one(one, noise.spread, reach) for one in terms))


def _shortfall(leader: Samples, rival: Samples) -> float:
    return leader.score - rival.score - rival.slack


def may_catch_up(leader: Samples, rival: Samples, noise: Noise, leeway: float = 1) -> bool:
    """For the choice of launches. After one or two repeats, Student's t rules out almost nobody."""
    squares = noise.degrees * noise.spread**2 + _ASSUMED_DEGREES * ASSUMED_SPREAD**2
    spread = math.sqrt(squares / (noise.degrees + _ASSUMED_DEGREES))
    margins = (_margin_of_one(one, spread, Z_95) for one in (leader, rival))
    return _shortfall(leader, rival) <= leeway * math.hypot(*margins)


def ties_of(leader: Samples, field: Sequence[Samples], noise: Noise) -> list[Samples]:
    """The true best is the leader or one of these, 19 times in 20.

    Each near rival is another chance that luck put a worse one in front, so they share the 1 in 20.
    """
    rivals = [one for one in field if one is not leader]
    near = sum(may_catch_up(leader, one, noise) for one in rivals)
    tail = min(TAIL, 2 * TAIL / max(near, 1))
    return [
        one for one in rivals if _shortfall(leader, one) <= margin(noise, leader, one, tail=tail)
    ]
