"""The tokens made in counted time, where a chunk holds those of many steps.

Such a chunk may arrive inside counted time with tokens made outside it, or the other way round.
Requests that restart in rhythm with the chunks make that a bias, and not just luck.
"""

from typing import NamedTuple

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.counted_time import CountedTime
from llmload.model.records import Batch, Floats, Ints, Mask, Records, ratios


class _Waits(NamedTuple):
    """Each wait of a stream for a chunk."""

    streams: Ints
    tokens: Floats
    length_ns: Ints
    counted_ns: Floats
    #: False for the last wait of a request that was cut. Its `tokens` are those of a usual chunk.
    was_answered: Mask
    #: The chunks that it stands for. Only the one at an edge lies across it.
    chunks: Ints


class Made(NamedTuple):
    tokens: float
    #: Of each chunk that lies across an edge, the tokens on its shorter side.
    across_edges: float


def tokens_made_in(records: Records, counted: CountedTime, settling_ns: int, streams: int) -> Made:
    """A wait that is counted only in part gets that part's worth, at its stream's usual pace.

    `settling_ns` is how far the edges of counted time lie after the chunks that set them.
    """
    whole_tokens, whole_ns = np.zeros((2, streams))
    across_edges = 0.0
    for batch in records:
        waits = _waits(batch, counted, settling_ns)
        whole = _is_whole(waits)
        shares = np.nan_to_num(ratios(waits.counted_ns, waits.length_ns), nan=1)
        whole_tokens += np.bincount(waits.streams[whole], (shares * waits.tokens)[whole], streams)
        whole_ns += np.bincount(waits.streams[whole], waits.counted_ns[whole], streams)
        across_edges += float(((1 - shares) * waits.tokens / waits.chunks)[whole].sum())
    paces = ratios(whole_tokens, whole_ns)

    total = float(whole_tokens.sum())
    for batch in records:
        waits = _waits(batch, counted, settling_ns)
        pace = paces[waits.streams]
        pace = np.where(np.isnan(pace), ratios(waits.tokens, waits.length_ns), pace)
        in_part = ~_is_whole(waits) & (waits.counted_ns > 0)
        inside = np.minimum(waits.counted_ns * pace, waits.tokens)[in_part]
        total += float(inside.sum())
        across_edges += float(
            (np.minimum(inside, waits.tokens[in_part] - inside) / waits.chunks[in_part]).sum()
        )
        total += int(batch.tokens[~batch.follows & counted.holds(batch.times)].sum())
    return Made(total, across_edges)


def _is_whole(waits: _Waits) -> Mask:
    return waits.was_answered & (waits.counted_ns >= thresholds.WHOLE_WAIT * waits.length_ns)


def _waits(batch: Batch, counted: CountedTime, settling_ns: int) -> _Waits:
    # A chunk that came with the one before has no wait, and goes by its arrival.
    waited = batch.follows & ((batch.gaps > 0) | counted.holds(batch.times))
    was_cut = batch.equals("outcome", "cancelled") & (batch.chunks > 1)
    last_chunks = np.cumsum(batch.chunks)[was_cut] - 1
    usual_sizes = ratios(batch.per_request(batch.tokens * batch.follows), batch.chunks_received - 1)

    since_ns = np.concatenate([(batch.times - batch.gaps)[waited], batch.times[last_chunks]])
    until_ns = np.concatenate([batch.times[waited], batch["end_ns"][was_cut]])
    elapsed_ns = counted.elapsed_ns(np.stack([since_ns, until_ns]) + settling_ns)
    return _Waits(
        streams=np.concatenate([batch["stream"][batch.owners][waited], batch["stream"][was_cut]]),
        tokens=np.concatenate([batch.tokens[waited], usual_sizes[was_cut]]),
        length_ns=until_ns - since_ns,
        counted_ns=elapsed_ns[1] - elapsed_ns[0],
        was_answered=np.arange(len(since_ns)) < waited.sum(),
        chunks=np.concatenate([batch.counts[waited], np.ones(was_cut.sum(), np.int64)]),
    )
