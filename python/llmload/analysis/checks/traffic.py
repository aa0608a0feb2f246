"""Checks that the rate was steady, and that an open loop kept to its schedule."""

from itertools import pairwise

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed
from llmload.analysis.facts import Drift, FullLoad, Sending


def unsteady(drift: Drift | None, full: FullLoad | None) -> Answer:
    if full and full.tok_s > full.total_tok_s * (1 + thresholds.DRIFT):
        return Failed(
            f"At full load the server gave {full.tok_s:,.1f} tok/s; the start and the drain "
            f"bring it to {full.total_tok_s:,.1f}. A longer run narrows the gap.",
            suspect=False,
        )
    if drift and abs(drift.change) > thresholds.DRIFT:
        return Failed(
            f"The rate changed by {drift.change:+.0%} between the window's halves. "
            "Try a longer --duration.",
            suspect=False,
        )
    return PASSED


def rate_not_reached(sending: Sending) -> Answer:
    if not sending.fell_behind:
        return PASSED
    return Failed(
        f"Requests left at {sending.achieved_rate:,.1f} a second, not {sending.offered_rate:,.1f}. "
        "Latency from the due time includes the wait. Raise --max-in-flight or lower the rate.",
        suspect=False,
    )


def overloaded(sending: Sending) -> Answer:
    waits_s = sending.waits_s
    if not waits_s or sending.fell_behind:
        return PASSED
    part_s = sending.seconds / len(waits_s)
    least_growth_s = max(thresholds.WAIT_GROWTH * part_s, thresholds.WAIT_GROWTH_S)
    if not all(later - earlier > least_growth_s for earlier, later in pairwise(waits_s)):
        return PASSED
    return Failed(
        f"Requests took ever longer, from {waits_s[0]:,.1f} s in the first third to "
        f"{waits_s[-1]:,.1f} s in the last, so a longer run would give worse latencies. "
        "Lower the rate.",
        suspect=False,
    )
