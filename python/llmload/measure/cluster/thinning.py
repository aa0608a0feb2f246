"""Merges runs of a reply's chunks, so that a fast load's records can be stored and judged.

A merged entry has the time of its last chunk and the tokens of them all. What a verdict reads from
single chunks is kept: see docs/clusters.md.
"""

import numpy as np
import pyarrow as pa

from llmload.analysis import thresholds
from llmload.model.records import Batch, Ints, Mask
from llmload.model.spec import Spec

#: The most chunks in one entry.
RUN_CHUNKS = 32
#: One request in this many keeps every chunk, and stands for the others in the figures of gaps.
SAMPLED_ONE_IN = 64
#: Of a cell's requests. One with few would have no sample.
WHOLE_AT_FIRST = 2 * SAMPLED_ONE_IN
#: Fewer chunks than this would hardly become fewer.
_FEWEST_CHUNKS = 8
#: Its multiples fill a range evenly, and keep step with no machine, stream or server.
_GOLDEN_RATIO = np.uint64(0x9E37_79B9_7F4A_7C15)


def judged_gap_ns(spec: Spec) -> float:
    """Goodput asks of each request how many of its gaps pass this."""
    limits_ms = [one.limit_ms for one in spec.objectives if one.metric == "gap"]
    return min(limits_ms, default=np.inf) * 1e6


def _dealt(batch: Batch) -> Ints:
    """For each request, a number that is even over all of the sample's and the runs' places."""
    share = (batch["request_id"].astype(np.uint64) * _GOLDEN_RATIO) >> np.uint64(32)
    return np.asarray(share.astype(np.int64) * (SAMPLED_ONE_IN * RUN_CHUNKS) >> 32)


def _stand_alone(batch: Batch, firsts: Ints, judged_gap_ns: float) -> Mask:
    """The chunks whose own gap is kept."""
    heard = batch.chunks > 0
    longest_ns = np.maximum.reduceat(batch.gaps, firsts[heard])
    long_ns = np.maximum(
        thresholds.PAUSE_GAPS * batch.mean_gaps_ns[heard], thresholds.PAUSE_S * 1e9
    )
    least_ns = np.fmin(np.minimum(longest_ns, judged_gap_ns), long_ns).clip(min=1)
    alone = batch.gaps >= np.repeat(least_ns, batch.chunks[heard])
    alone[firsts[heard]] = True
    # A final count may be added to the last.
    alone[firsts[heard] + batch.chunks[heard] - 1] = True
    return np.asarray(alone)


def thinned(arrow: pa.RecordBatch, judged_gap_ns: float = np.inf) -> pa.RecordBatch:
    batch = Batch(arrow)
    # A window's edges are set by the steps of stream 0.
    may_be_thinned = (batch.chunks >= _FEWEST_CHUNKS) & (batch["stream"] != 0)
    if not may_be_thinned.any():
        return arrow
    lots, phases = np.divmod(_dealt(batch), RUN_CHUNKS)
    is_thinned = may_be_thinned & (lots > 0)

    firsts = np.cumsum(batch.chunks) - batch.chunks
    alone = _stand_alone(batch, firsts, judged_gap_ns) | ~is_thinned[batch.owners]
    # Runs end at other places in each request, so that no moment has more ends than another.
    places = np.arange(len(alone)) + (phases - firsts)[batch.owners]
    ends_a_run = alone | np.roll(alone, -1) | (places % RUN_CHUNKS == 0)

    kept = np.flatnonzero(ends_a_run)
    offsets = pa.array(np.searchsorted(kept, np.append(firsts, len(alone))), pa.int32())
    tokens = np.diff(np.cumsum(batch.tokens)[kept], prepend=0).astype(np.int32)
    counts = np.diff(kept, prepend=-1).astype(np.int32)
    weights = np.where(is_thinned, 0, np.where(may_be_thinned, SAMPLED_ONE_IN, 1))
    return batch.with_columns(
        chunk_ns=pa.ListArray.from_arrays(offsets, batch.times[kept]),
        chunk_tokens=pa.ListArray.from_arrays(offsets, tokens),
        chunk_counts=pa.ListArray.from_arrays(offsets, counts),
        gap_weight=weights.astype(np.int32),
    ).arrow
