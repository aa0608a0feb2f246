"""When an open loop's requests are due: a pure function of the settings and the seed."""

from collections.abc import Iterator
from itertools import accumulate, count
from random import Random


def offsets_ns(kind: str, rate: float, burstiness: float, seed: int) -> Iterator[int]:
    if kind == "constant":
        return (round(number * 1e9 / rate) for number in count())
    # Poisson arrivals are gamma ones whose gaps deviate by exactly their mean.
    shape, random = 1 / burstiness**2 if kind == "gamma" else 1, Random(f"arrivals {seed}")
    gaps = (random.gammavariate(shape, 1e9 / rate / shape) for _ in count())
    return map(round, accumulate(gaps, initial=0.0))
