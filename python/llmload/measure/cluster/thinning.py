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
#: Of a cell's requests, so that a small sample stands for only a small part of them.
WHOLE_AT_FIRST = 16 * SAMPLED_ONE_IN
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


def _kept_gaps_ns(batch: Batch, firsts: Ints, judged_gap_ns: float) -> Ints:
    """Of each request: no gap this long or longer is merged."""
    heard = batch.chunks > 0
    longest_ns = np.zeros(len(batch))
    longest_ns[heard] = np.maximum.reduceat(batch.gaps, firsts[heard])
    pause_ns = np.fmax(thresholds.PAUSE_GAPS * batch.mean_gaps_ns, thresholds.PAUSE_S * 1e9)
    least_ns = np.minimum(np.minimum(longest_ns, judged_gap_ns), pause_ns)
    return np.asarray(least_ns.clip(min=1), np.int64)


def _stand_alone(batch: Batch, kept_gaps_ns: Ints) -> Mask:
    """A reply's first chunk, its last, to which a final count may be added, and its long gaps."""
    is_first = ~batch.follows
    return np.asarray(is_first | np.roll(is_first, -1) | (batch.gaps >= kept_gaps_ns[batch.owners]))


def thinned(arrow: pa.RecordBatch, judged_gap_ns: float = np.inf) -> pa.RecordBatch:
    batch = Batch(arrow)
    # A window's edges are set by the steps of stream 0.
    may_be_thinned = (batch.chunks >= _FEWEST_CHUNKS) & (batch["stream"] != 0)
    # Large chunks are few already, and each one matters at a window's edges.
    may_be_thinned &= batch["output_tokens"] <= thresholds.BURST_TOKENS * batch.chunks
    if not may_be_thinned.any():
        return arrow
    lots, phases = np.divmod(_dealt(batch), RUN_CHUNKS)
    is_thinned = may_be_thinned & (lots > 0)

    firsts = np.cumsum(batch.chunks) - batch.chunks
    kept_gaps_ns = _kept_gaps_ns(batch, firsts, judged_gap_ns)
    alone = _stand_alone(batch, kept_gaps_ns) | ~is_thinned[batch.owners]
    # Runs end at other places in each request, so that no moment has more ends than another.
    places = np.arange(len(alone)) + (phases - firsts)[batch.owners]
    ends_a_run = alone | np.roll(alone, -1) | (places % RUN_CHUNKS == 0)
    # The time between tokens leaves out all that came with the first.
    came_first = batch.times == batch["first_token_ns"][batch.owners]
    ends_a_run |= came_first & ~np.roll(came_first, -1)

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
        kept_gap_ns=kept_gaps_ns,
    ).arrow
