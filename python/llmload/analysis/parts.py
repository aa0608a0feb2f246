"""Splits a batch's values among a few parts, such as servers or machines, in one pass."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from llmload.analysis.distribution import Distribution
from llmload.model.records import Batch, Floats, Ints


def target_indexes(batch: Batch, names: Sequence[str]) -> Ints:
    """Of each request's server."""
    import pyarrow.compute as pc

    found = pc.index_in(batch.arrow["target"], pa.array(names, pa.string()))
    return np.asarray(found.fill_null(0), np.int64)


def add_by_part(distributions: Sequence[Distribution], parts: Ints, values: Floats) -> None:
    """`parts` has each value's index among the distributions."""
    counts = np.bincount(parts, minlength=len(distributions))
    by_part = np.split(values[np.argsort(parts)], np.cumsum(counts)[:-1])
    for part in np.flatnonzero(counts).tolist():
        distributions[part].add(by_part[part])
