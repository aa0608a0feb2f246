"""Whether an open loop was steady, or the server was falling further and further behind."""

import numpy as np

from llmload.analysis.records import Floats, Ints, Mask, Records, ratios

PARTS = 3


def waits_by_part_s(records: Records, first_due_ns: int, last_due_ns: int, reply_tokens: float) -> Floats:
    """What a typical request took in each equal part of the sending: its wait for the first token, and its
    other tokens at the pace of that time. Real latencies would not do, as the last requests finish on a
    server that is emptying."""

    def sums(times: Ints, values: Ints | Mask) -> Floats:
        inside = (times >= first_due_ns) & (times <= last_due_ns)
        parts = (times[inside] - first_due_ns) * PARTS // (last_due_ns - first_due_ns + 1)
        return np.bincount(parts, values[inside], PARTS).astype(np.float64)

    waits, requests, gaps, tokens = np.zeros((4, PARTS))
    for batch in records:
        due, heard = batch["due_ns"], batch.has("first_token_ns")
        waits += sums(due, (batch["first_token_ns"] - due) * heard)
        requests += sums(due, heard)
        gaps += sums(batch.times, batch.gaps)
        tokens += sums(batch.times, batch.tokens * batch.follows)
    decoding = (reply_tokens - 1) * ratios(gaps, tokens)
    return (ratios(waits, requests) + (decoding if np.isfinite(decoding).all() else 0)) / 1e9
