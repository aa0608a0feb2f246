"""Whether an open loop was steady, or the server was falling further and further behind."""

import numpy as np

from llmload.model.records import Floats, Ints, Mask, Records, ratios

_PARTS = 3


def waits_by_part_s(
    records: Records, first_due_ns: int, last_due_ns: int, reply_tokens: float
) -> Floats:
    """What a typical request took in each equal part of the sending.

    That is its wait for the first token, and its other tokens at the pace of that time. Real
    latencies would not do, as the last requests finish on a server that is emptying.
    """

    def sum_by_part(times: Ints, values: Ints | Mask) -> Floats:
        inside = (times >= first_due_ns) & (times <= last_due_ns)
        parts = (times[inside] - first_due_ns) * _PARTS // (last_due_ns - first_due_ns + 1)
        return np.bincount(parts, values[inside], _PARTS).astype(np.float64)

    waits_ns, requests, gaps_ns, tokens = np.zeros((4, _PARTS))
    for batch in records:
        due_ns = batch["due_ns"]
        heard = batch.has("first_token_ns")
        waits_ns += sum_by_part(due_ns, (batch["first_token_ns"] - due_ns) * heard)
        requests += sum_by_part(due_ns, heard)
        gaps_ns += sum_by_part(batch.times, batch.gaps)
        tokens += sum_by_part(batch.times, batch.tokens * batch.follows)
    typical_ns = ratios(waits_ns, requests)
    decoding_ns = (reply_tokens - 1) * ratios(gaps_ns, tokens)
    if np.isfinite(decoding_ns).all():
        typical_ns += decoding_ns
    return typical_ns / 1e9
