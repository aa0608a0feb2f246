"""When an open loop's requests are due: a pure function of the settings and the seed."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice
from random import Random

#: Over more requests than this, chance moves the rate by under 1%, and they are not drawn ahead.
_MOST_SCALED = 100_000


def offsets_ns(kind: str, rate: float, burstiness: float, seed: int, spells: Sequence[int] = ()) -> Iterator[int]:
    """`burstiness` is the gaps' standard deviation over their mean, for `gamma`; a Poisson process has 1.

    `spells` are numbers of requests, one after another, over each of which the rate is exact. Left to
    chance, a hundred requests come at 10% more or less than the rate that their cell is named for.
    """
    if kind == "constant":
        return (round(number * 1e9 / rate) for number in count())
    shape = 1 / burstiness**2 if kind == "gamma" else 1.0
    gaps = _gaps(shape, Random(f"arrivals {seed}"), spells)
    return (round(offset * 1e9 / rate) for offset in accumulate(gaps, initial=0.0))


def _gaps(shape: float, random: Random, spells: Sequence[int]) -> Iterator[float]:
    """With a mean of 1."""
    drawn = (random.gammavariate(shape, 1 / shape) for _ in count())
    for spell in spells:
        if spell > _MOST_SCALED:
            yield from islice(drawn, spell)
        elif total := sum(gaps := list(islice(drawn, spell))):
            yield from (gap * spell / total for gap in gaps)
    yield from drawn
