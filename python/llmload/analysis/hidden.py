"""Tokens that a server counted and never streamed, and did not say so of.

Its final count is spread over the chunks that did come, which makes them look faster than they
were. Such a reply is told from one in large chunks by the wait in which the tokens were made,
and by its want of text.
"""

import numpy as np
import pyarrow as pa

from llmload.analysis import thresholds
from llmload.model.observation import Calibration
from llmload.model.records import Batch, Mask, Records, ratios

#: The `counted_by` of such a reply. It is never stored.
GUESSED = "guessed"


def with_hidden_tokens_first(records: Records, calibration: Calibration | None) -> Records:
    """Each chunk of such a reply becomes one token, and the first takes the rest."""

    def corrected(batch: Batch) -> pa.RecordBatch:
        hides = _hides_tokens(batch, calibration or Calibration())
        return _corrected(batch, hides) if hides.any() else batch.arrow

    return Records(lambda: map(corrected, records))


def _hides_tokens(batch: Batch, calibration: Calibration) -> Mask:
    tokens = batch["output_tokens"]
    extra = tokens - batch.chunks
    has_extra = extra > np.maximum(thresholds.COUNT_TOLERANCE * tokens, thresholds.UNSEEN_TOKENS)
    suspected = has_extra & batch.equals("counted_by", "total") & ~batch.has("hidden_tokens")
    if not suspected.any() or calibration.hidden_tokens:
        return np.asarray(suspected)

    streaming_ns = batch.per_request(batch.gaps)
    chunk_gap_ns = np.nan_to_num(ratios(streaming_ns, batch.chunks - 1))
    silent_ns = batch["end_ns"] - batch["sent_ns"] - streaming_ns
    had_the_time = silent_ns >= thresholds.HIDDEN_WAIT_SHARE * extra * chunk_gap_ns
    usual_bytes = calibration.bytes_per_token or thresholds.USUAL_TOKEN_BYTES
    lacks_text = batch["text_bytes"] < thresholds.HIDDEN_TEXT_SHARE * usual_bytes * tokens
    return np.asarray(suspected & had_the_time & lacks_text)


def _corrected(batch: Batch, hides: Mask) -> pa.RecordBatch:
    hidden = batch["output_tokens"] - batch.chunks
    guess = 1 + hidden[batch.owners] * ~batch.follows
    offsets = np.concatenate([[0], np.cumsum(batch.chunks)])
    columns = {
        "chunk_tokens": pa.ListArray.from_arrays(
            offsets, np.where(hides[batch.owners], guess, batch.tokens)
        ),
        "hidden_tokens": np.where(hides, hidden, batch["hidden_tokens"]),
        "counted_by": np.where(hides, GUESSED, batch.arrow["counted_by"].to_pylist()),
    }
    names = batch.arrow.schema.names
    return pa.record_batch({name: columns.get(name, batch.arrow[name]) for name in names})
