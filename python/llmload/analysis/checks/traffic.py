"""Checks that the rate was steady and sure, and that an open loop kept to its schedule."""

from itertools import pairwise

from llmload.analysis import thresholds
from llmload.analysis.checks.answers import PASSED, Answer, Failed
from llmload.analysis.facts import Drift, FullLoad, Precision, Sending
from llmload.base.units import show_ms


def imprecise(precision: Precision) -> Answer:
    if precision.margin <= thresholds.IMPRECISE:
        return PASSED
    return Failed(f"The rate is known only to ±{precision.margin:.0%}. {precision.remedy}")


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
    parts = sending.parts
    if not parts or sending.fell_behind:
        return PASSED
    part_s = sending.seconds / len(parts)
    least_growth_s = max(thresholds.WAIT_GROWTH * part_s, thresholds.WAIT_GROWTH_S)
    growths_s = (later.typical_s - earlier.typical_s for earlier, later in pairwise(parts))
    if not all(growth_s > least_growth_s for growth_s in growths_s):
        return PASSED

    def change(first_s: float, last_s: float) -> str:
        return f"from {show_ms(first_s * 1e3)} to {show_ms(last_s * 1e3)}"

    first, last = parts[0], parts[-1]
    evidence = f"mean {sending.wait} went {change(first.ttft_s, last.ttft_s)}"
    if last.token_gap_s:
        evidence += f", and the time between tokens {change(first.token_gap_s, last.token_gap_s)}"
    return Failed(
        f"Requests took ever longer: between the first third and the last, {evidence}. "
        "A longer run would give worse latencies. Lower the rate.",
        suspect=False,
    )
