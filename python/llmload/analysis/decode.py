"""The figures of a sustained-decode cell."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from llmload.analysis import server, thresholds
from llmload.analysis.counted_time import CountedTime, align_window, settling_ns
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import ClientUse, Evidence, Setup
from llmload.analysis.findings import verdict
from llmload.analysis.interval import relative_margin, total_columns
from llmload.analysis.records import Batch, Records, median, ratios
from llmload.analysis.silence import find_silence


def analyse_decode(
    records: Records,
    samples: Sequence[server.Sample],
    streams: int,
    window: tuple[int, int] | None,
    setup: Setup,
    client: ClientUse | None = None,
    cold_ttft_s: float | None = None,
    *,
    stopped_at: float | None = None,
) -> dict[str, Any]:
    """`window` is None if none opened. `cold_ttft_s` is the prefill time of one of the cell's prompts.
    `stopped_at` is the precision that ended the window early, if one did."""
    e = Evidence(setup, streams, client=client)
    for batch in records:
        e.read(batch)
    if window is None or not e.tokens:
        return verdict(e, measured=False) | e.client_columns()

    step_ns = median(records.gather(lambda batch: ratios(batch.per_request(batch.gaps), batch.chunks - 1))) or 0.0
    asked, window = window, align_window(records, *window, step_ns)
    if window == asked and window[1] - window[0] < thresholds.FEWEST_STEPS * step_ns:
        e.broken_step_s = step_ns / 1e9
    first, end = records.column("first_token_ns"), records.column("end_ns")
    heard, shift = first > 0, settling_ns(step_ns)
    counted = CountedTime.of(first[heard] + shift, end[heard] + shift, streams, window)
    e.counted_share, e.measured_s = counted.share, counted.length_ns / 1e9
    active = float(counted.mean_decoding()[0])
    e.decoding_share = active / streams
    if e.short_reply:
        # Where replies are cut short, the pauses between them are the server's doing.
        e.decoding_share = counted.mean_decoding_in_window() / streams
    started = records.column("stream")[heard & (first <= window[1])]
    e.never_started = streams - len(np.unique(started))

    figures = _rates(e, records, counted, window, stopped_at)
    completed = records.gather(lambda batch: batch.equals("outcome", "completed"))
    figures |= _first_requests(e, records, samples, window[0], cold_ttft_s)
    in_window = [sample for sample in samples if sample["received_ns"] >= window[0]]
    figures |= _server_side(e, records, samples, in_window, counted, step_ns)
    find_silence(e, records, in_window, counted, step_ns)
    figures |= server.read_gpus(e, in_window, figures["total_tok_s"])
    figures |= {
        "active_requests": active,
        "completed_requests": int((completed & (end > window[0]) & (end <= window[1])).sum()),
        "failed_requests": e.errors.total(),
        "measured_s": e.measured_s,
        "window_start_ns": window[0],
        "window_end_ns": window[1],
    }
    measured = figures["output_tokens"] > 0
    return (figures if measured else {}) | verdict(e, measured=measured) | e.client_columns()


def _rates(
    e: Evidence, records: Records, counted: CountedTime, window: tuple[int, int], stopped_at: float | None
) -> dict[str, Any]:
    slices, total = thresholds.SLICES, 0
    tokens, waits = np.zeros(slices), np.zeros(slices)
    gaps, paces = Distribution(), []
    for batch in records:
        counts = counted.holds(batch.times)
        total += int(batch.tokens[counts].sum())
        paces.append(batch.token_gap_ns((batch.times > window[0]) & (batch.times <= window[1])))
        later = counts & batch.follows
        gaps.add(batch.gaps[later] / batch.tokens[later] / 1e6)
        places = (counted.elapsed_ns(batch.times[later]) * slices // (counted.length_ns + 1)).astype(np.int64)
        tokens += np.bincount(places, batch.tokens[later], slices)
        waits += np.bincount(places, batch.gaps[later], slices)
    # A slice's rate is its streams times their speed. Counting its tokens would add the noise of its edges.
    rates = counted.mean_decoding(slices) * ratios(tokens, waits)
    before, after = (median(half) for half in np.split(rates, 2))
    e.drift = after / before - 1 if before and after else None
    pace = np.concatenate(paces)
    pace = pace[pace > 0]
    margin = relative_margin(rates)
    if margin and stopped_at:
        # The rule that stopped it found the widened interval within that, on all but the same slices.
        margin = max(margin, min(margin * thresholds.EARLY_STOP_WIDENING, stopped_at))
    return {
        **total_columns(total / e.measured_s, margin),
        "output_tokens": total,
        "itl_ms": median(pace / 1e6),
        "per_request_tok_s": median(1e9 / pace),
        **gaps.columns("gap"),
    }


def _first_requests(
    e: Evidence, records: Records, samples: Sequence[server.Sample], opened_ns: int, cold_ttft_s: float | None
) -> dict[str, Any]:
    def firsts(batch: Batch) -> Batch:
        return batch.where((batch["conversation"] < (e.streams or 0)) & batch.has("first_token_ns"))

    def column(name: str) -> Any:
        return records.gather(lambda batch: firsts(batch)[name])

    ttft_ms = (column("first_token_ns") - column("sent_ns")) / 1e6
    sizes = np.where(column("prompt_tokens") > 0, column("prompt_tokens"), column("intended_prompt_tokens"))
    told = records.gather(lambda batch: firsts(batch).has("cached_tokens"))
    hits = server.rise([sample for sample in samples if sample["sent_ns"] <= opened_ns + 1e8], "cached_tokens")
    if len(sizes) and sizes.min() > 2 * e.setup.template_tokens:
        if told.all() or hits is not None:
            e.cached_share = min(1.0, float((column("cached_tokens").sum() if told.all() else hits) / sizes.sum()))
            e.cold_start = e.cached_share < thresholds.COLD_SHARE
        elif cold_ttft_s and cold_ttft_s > thresholds.TELLING_PREFILL_S:
            e.cold_start = bool(ttft_ms.min() / 1e3 > (1 - thresholds.COLD_SHARE / 2) * cold_ttft_s)
    spread = Distribution()
    spread.add(ttft_ms)
    size = median(sizes)
    return {"ttft_ms": median(ttft_ms), "prompt_tokens": size and round(size), **spread.columns("ttft")}


def _server_side(
    e: Evidence,
    records: Records,
    samples: Sequence[server.Sample],
    in_window: Sequence[server.Sample],
    counted: CountedTime,
    step_ns: float,
) -> dict[str, Any]:
    e.counts = server.check_counts(records, server.live_spans(in_window), step_ns, e.setup.counter_skips_first_tokens)
    e.foreign_requests = server.foreign_requests(records, in_window)
    e.preemptions = server.rise(samples, "preemptions") or 0
    # The server's rate leaves out the pauses that ours does.
    tokens = length_ns = 0
    for pair in pairwise(in_window):
        for a, b in server.live_spans(pair):
            moments = np.array([server.middle_ns(a), server.middle_ns(b)])
            inside = np.diff(moments.clip(counted.edges[0], counted.edges[-1]))[0]
            if inside and np.diff(counted.elapsed_ns(moments))[0] >= 0.999 * inside:
                tokens += b["generated_tokens"] - a["generated_tokens"]
                length_ns += int(moments[1] - moments[0])
    return {
        "server_tok_s": tokens / length_ns * 1e9 if length_ns else None,
        "acceptance": server.acceptance(in_window),
        **server.count_columns(e),
    }
