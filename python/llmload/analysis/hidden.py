"""Tokens that a server counted and never streamed, and did not say so of.

A final count that is spread over the chunks that did come, or that lands on the last of them, makes
them look faster than they were. Such a reply is told from one in large chunks by the wait in which
the tokens were made.
"""

import numpy as np
import pyarrow as pa

from llmload.analysis import thresholds
from llmload.model.observation import Calibration
from llmload.model.records import Batch, Ints, Mask, Records, ratios

#: The `counted_by` of a reply whose streamed tokens can only be guessed. It is never stored.
GUESSED = "guessed"


def with_hidden_tokens_first(records: Records, calibration: Calibration | None) -> Records:
    """Moves such tokens to their reply's first chunk, as the core does with those it is told of."""

    def corrected(batch: Batch) -> pa.RecordBatch:
        return _without_late_jumps(_unspread(batch, calibration or Calibration())).arrow

    return Records(lambda: map(corrected, records))


def _unspread(batch: Batch, calibration: Calibration) -> Batch:
    """With no running count, each chunk is taken to hold what it did in the probes."""
    hides = _hides_tokens(batch, calibration)
    usual_sizes = np.full(len(batch), calibration.tokens_per_chunk or 1.0)
    for model, own in calibration.of_others.items():
        is_own = batch.equals("model", model)
        hides = np.where(is_own, _hides_tokens(batch, own), hides)
        usual_sizes[is_own] = own.tokens_per_chunk or 1
    if not hides.any():
        return batch
    sizes = np.minimum(usual_sizes, ratios(batch["output_tokens"], batch.chunks_received))
    size = sizes.clip(min=1)[batch.owners]
    received = batch.chunks_received
    so_far = np.cumsum(batch.counts) - (np.cumsum(received) - received)[batch.owners]
    usual = (np.floor(so_far * size) - np.floor((so_far - batch.counts) * size)).astype(np.int64)
    streamed = np.where(hides[batch.owners], usual, batch.tokens)
    return _with_streamed(batch, streamed, is_guess=hides)


def _without_late_jumps(batch: Batch) -> Batch:
    """A running count may leave out the hidden tokens, and the final one add them."""
    rows = np.flatnonzero(batch.chunks > 2)
    lasts = np.cumsum(batch.chunks)[rows] - 1
    if not (batch.tokens[lasts] > thresholds.BURST_TOKENS).any():
        return batch
    firsts = lasts - batch.chunks[rows] + 1
    between = batch["output_tokens"][rows] - batch.tokens[firsts] - batch.tokens[lasts]
    usual = np.ceil(between / (batch.chunks_received[rows] - 2)).astype(np.int64)
    jumps = batch.tokens[lasts] - usual
    token_ns = ratios(batch.times[lasts - 1] - batch.times[firsts], between)
    least_wait_ns = thresholds.HIDDEN_WAIT_SHARE * jumps * token_ns
    came_at_once = (jumps > thresholds.BURST_TOKENS) & (batch.gaps[lasts] < least_wait_ns)
    had_the_time = batch.times[firsts] - batch["sent_ns"][rows] >= least_wait_ns
    hides = came_at_once & had_the_time & batch.equals("counted_by", "running")[rows]
    if not hides.any():
        return batch
    streamed = batch.tokens.copy()
    streamed[lasts[hides]] = usual[hides]
    return _with_streamed(batch, streamed, is_guess=np.zeros(len(batch), np.bool_))


def _hides_tokens(batch: Batch, calibration: Calibration) -> Mask:
    """Unless the probes showed that the server hides tokens unsaid, a reply must lack text."""
    was_spread = batch.equals("counted_by", "total") & ~batch.has("hidden_tokens")
    if not was_spread.any():
        return was_spread
    tokens = batch["output_tokens"]
    extra = tokens - batch.chunks_received
    has_extra = extra > np.maximum(thresholds.COUNT_TOLERANCE * tokens, thresholds.UNSEEN_TOKENS)
    suspected = has_extra & was_spread
    hid_in_the_probes = calibration.hidden_tokens and not calibration.names_hidden_tokens
    if not suspected.any() or hid_in_the_probes:
        return np.asarray(suspected)

    streaming_ns = batch.per_request(batch.gaps)
    chunk_gap_ns = np.nan_to_num(batch.mean_gaps_ns)
    usual_size = calibration.tokens_per_chunk or 1
    missing_chunks = tokens / usual_size - batch.chunks_received
    silent_ns = batch["end_ns"] - batch["sent_ns"] - streaming_ns
    had_the_time = silent_ns >= thresholds.HIDDEN_WAIT_SHARE * missing_chunks * chunk_gap_ns
    usual_bytes = calibration.bytes_per_token or thresholds.USUAL_TOKEN_BYTES
    lacks_text = batch["text_bytes"] < thresholds.HIDDEN_TEXT_SHARE * usual_bytes * tokens
    is_unusual = tokens > thresholds.HIDDEN_CHUNK_RATIO * usual_size * batch.chunks_received
    # Where reasoning is known to be withheld, a summary of it may have filled the silence.
    may_have_hidden = had_the_time | calibration.names_hidden_tokens
    return np.asarray(suspected & may_have_hidden & lacks_text & is_unusual)


def _with_streamed(batch: Batch, streamed: Ints, is_guess: Mask) -> Batch:
    """`streamed` replaces the chunks' tokens. What a reply then lacks is hidden in its first."""
    hidden = batch.per_request(batch.tokens - streamed).astype(np.int64)
    offsets = np.concatenate([[0], np.cumsum(batch.chunks)])
    tokens = streamed + hidden[batch.owners] * ~batch.follows
    return batch.with_columns(
        chunk_tokens=pa.ListArray.from_arrays(offsets, tokens),
        hidden_tokens=batch["hidden_tokens"] + hidden,
        counted_by=np.where(is_guess, GUESSED, batch.arrow["counted_by"].to_pylist()),
    )
