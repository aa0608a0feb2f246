"""When an open loop's conversations are due: a pure function of the spec."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice
from random import Random

from llmload.model.spec import OpenLoop, SendUntil

#: Over more arrivals than this, chance moves the rate by under 1%, and they are not drawn ahead.
_MOST_SCALED = 100_000


def planned_arrivals(rate: float, stop: SendUntil, turns: int) -> tuple[int, int]:
    """How many conversations start in the warm-up, and after it; 0 if a file decides."""
    bounds = []
    if stop.duration_s:
        bounds.append(max(stop.duration_s * rate, stop.min_requests / turns))
    if stop.max_requests:
        bounds.append(stop.max_requests / turns)
    return round(stop.warmup_s * rate), round(min(bounds, default=0))


def offsets_ns(loop: OpenLoop, seed: int, spells: Sequence[int] = ()) -> Iterator[int]:
    """`spells` are numbers of arrivals, one after another, over each of which the rate is exact.

    Left to chance, a hundred requests come at 10% more or less than their cell is named for.
    """
    if loop.arrivals == "constant":
        return (round(number * 1e9 / loop.rate) for number in count())
    shape = 1 / loop.burstiness**2 if loop.arrivals == "gamma" else 1.0
    gaps = _gaps(shape, Random(f"arrivals {seed}"), spells)
    return (round(offset * 1e9 / loop.rate) for offset in accumulate(gaps, initial=0.0))


def _gaps(shape: float, random: Random, spells: Sequence[int]) -> Iterator[float]:
    """With a mean of 1."""
    drawn = (random.gammavariate(shape, 1 / shape) for _ in count())
    for spell in spells:
        if spell > _MOST_SCALED:
            yield from islice(drawn, spell)
            continue
        gaps = list(islice(drawn, spell))
        total = sum(gaps)
        if total:
            yield from (gap * spell / total for gap in gaps)
    yield from drawn
