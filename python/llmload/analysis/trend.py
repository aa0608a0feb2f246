"""Whether an open loop was steady, or the server was falling further and further behind."""

import numpy as np

from llmload.analysis.facts import PartOfSending
from llmload.model.records import Floats, Ints, Mask, Records, ratios

_PARTS = 3


def parts_of_sending(
    records: Records, first_due_ns: int, last_due_ns: int, reply_tokens: float
) -> list[PartOfSending]:
    """The waits in each equal part of the sending.

    Whole latencies would not do, as the last requests finish on a server that is emptying.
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
        gaps_ns += sum_by_part(batch.moments, batch.gaps)
        tokens += sum_by_part(batch.moments, batch.tokens * batch.follows)
    ttfts_s = ratios(waits_ns, requests) / 1e9
    token_gaps_s = ratios(gaps_ns, tokens) / 1e9
    if not np.isfinite(token_gaps_s).all():
        token_gaps_s = np.zeros(_PARTS)
    return [
        PartOfSending(ttft_s, token_s, ttft_s + (reply_tokens - 1) * token_s)
        for ttft_s, token_s in zip(ttfts_s.tolist(), token_gaps_s.tolist(), strict=True)
    ]
