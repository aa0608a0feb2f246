"""Splits a batch's values among a few parts, such as servers or machines, in one pass."""

from collections.abc import Sequence

import numpy as np

from llmload.analysis.distribution import Distribution
from llmload.model.records import Floats, Ints


def add_by_part(distributions: Sequence[Distribution], parts: Ints, values: Floats) -> None:
    """`parts` has each value's index among the distributions."""
    counts = np.bincount(parts, minlength=len(distributions))
    by_part = np.split(values[np.argsort(parts)], np.cumsum(counts)[:-1])
    for part in np.flatnonzero(counts).tolist():
        distributions[part].add(by_part[part])
