"""A decode cell's rates and their intervals, from the chunks in counted time."""

from collections.abc import Callable

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.decode_window import Stretch
from llmload.analysis.evidence import spread_error
from llmload.analysis.facts import Drift, Precision, Unknown
from llmload.analysis.interval import rate_within
from llmload.analysis.pace import Pace, PaceFit, parts_for
from llmload.analysis.verdict import Summary
from llmload.model.cell import Rate
from llmload.model.records import Batch, Floats, Ints, Records, median, ratios

#: The deviations in half a 95% interval.
_INTERVAL_DEVIATIONS = 2


def add_rates(
    summary: Summary, records: Records, stretch: Stretch, step_ns: float, precision: float | None
) -> None:
    """From the cell's tokens. `precision` is the one that ended the window early, if one did."""
    cell = summary.cell
    counted = stretch.counted
    total_tok_s = (cell.output_tokens or 0) / (counted.length_ns / 1e9)
    pace = _pace(records, stretch, step_ns, lambda batch: batch.tokens)
    if not pace.waits_ns.any():
        _set_total_alone(summary, total_tok_s)
        return

    fit = PaceFit(pace)
    streams = float(counted.mean_decoding()[0])
    cell.mean_context = fit.mean_context
    # Where a count was spread by text, a change of text looks like one of speed. So a trend
    # counts only if it is also there with the count spread evenly.
    fits = [fit]
    if stretch.estimates.has_uneven_chunks:
        fits.append(PaceFit(_pace(records, stretch, step_ns, _spread_evenly)))
    summary.facts.append(Drift(min(map(_drift, fits), key=abs)))
    if fit.margin is None:
        _set_total_alone(summary, total_tok_s)
        return

    misplaced = spread_error(stretch.estimates) * _INTERVAL_DEVIATIONS / thresholds.SURE_DEVIATIONS
    # The fit knows only whole waits. A count of arrivals also has the luck of the window's edges.
    unexplained = abs(streams * 1e9 / fit.token_ns / total_tok_s - 1)
    at_the_edges = min(unexplained, counted.edge_count * step_ns / counted.length_ns)
    total = _widened(rate_within(total_tok_s, fit.margin + at_the_edges + misplaced), precision)
    cell.set_total(total)
    summary.facts.append(Precision(total.margin or 0, "Give a longer --duration."))
    at_context = _if_agreed([one.at_context(cell.context or 0, streams) for one in fits])
    if at_context:
        cell.set_at_context(_widened(at_context, precision))


def _spread_evenly(batch: Batch) -> Floats:
    sizes = ratios(batch["output_tokens"] - batch["hidden_tokens"], batch.chunks_received)
    was_spread = ~batch.equals("counted_by", "running")
    return np.where(was_spread[batch.owners], sizes[batch.owners] * batch.counts, batch.tokens)


def _drift(fit: PaceFit) -> float:
    first_half, second_half = (median(half) for half in np.split(fit.speeds, 2))
    return second_half / first_half - 1 if first_half and second_half else 0.0


def _if_agreed(rates: list[Rate | None]) -> Rate | None:
    """The first, if the others are as good as the same."""
    first, *others = rates
    if first is None:
        return None
    tolerance = thresholds.COUNT_TOLERANCE * first.tok_s
    agree = all(other and abs(other.tok_s - first.tok_s) <= tolerance for other in others)
    return first if agree else None


def _set_total_alone(summary: Summary, tok_s: float) -> None:
    summary.cell.set_total(Rate(tok_s))
    why = "The window held too few chunks for an interval. Give a longer --duration."
    summary.facts.append(Unknown(Precision, why))


def _pace(
    records: Records, stretch: Stretch, step_ns: float, tokens_of: Callable[[Batch], Ints | Floats]
) -> Pace:
    counted = stretch.counted
    parts = parts_for(counted.length_ns, step_ns)
    tokens, waits_ns, contexts = np.zeros((3, parts))
    for batch in records:
        has_gap = counted.holds(batch.moments) & batch.follows
        elapsed_ns = counted.elapsed_ns(batch.moments[has_gap])
        places = (elapsed_ns * parts // (counted.length_ns + 1)).astype(np.int64)
        chunk_tokens = tokens_of(batch)
        tokens += np.bincount(places, chunk_tokens[has_gap], parts)
        waits_ns += np.bincount(places, batch.gaps[has_gap], parts)
        contexts += np.bincount(places, (chunk_tokens * batch.contexts)[has_gap], parts)
    # A slice in which fewer streams decode gives fewer tokens, as if each had waited longer.
    decoding = counted.mean_decoding(thresholds.SLICES)
    scarcity = np.nan_to_num(ratios(np.full(len(decoding), decoding.mean()), decoding))
    waits_ns *= np.repeat(scarcity, parts // thresholds.SLICES)
    return Pace(tokens, waits_ns, contexts)


def _widened(rate: Rate, precision: float | None) -> Rate:
    """The rule that stopped the window found the widened interval within `precision`."""
    margin = rate.margin
    if not (margin and precision) or margin >= precision:
        return rate
    widest = precision * (1 - 1e-9)
    return Rate.within(rate.tok_s, min(margin * thresholds.EARLY_STOP_WIDENING, widest))
