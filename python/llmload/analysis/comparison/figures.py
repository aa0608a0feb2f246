"""The figures of a cell that can be compared, each with its uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.comparison.change import Estimate, Failures
from llmload.analysis.comparison.pairing import ByRequest
from llmload.analysis.embeddings import as_work
from llmload.analysis.interval import relative_margin
from llmload.analysis.student import Z_95
from llmload.base import limits
from llmload.model.cell import Cell
from llmload.model.plan import LONE_SAMPLE_MARGIN, LONG_SAMPLE_S
from llmload.model.records import Batch, Floats, Ints, Records, ratios

AT_CONTEXT = "total_tok_s_at_context"
#: The margins assumed for a figure that has no interval of its own.
_ASSUMED_MARGIN = 0.03
_ASSUMED_PREFILL_MARGIN = 0.05
_ASSUMED_TTFT_MARGIN = 0.35
_ASSUMED_DURING_MARGIN = 0.15
#: The machine's scheduler can hold one request up for this long.
_REQUEST_JITTER_MS = 10.0
#: The state of the machine can move all of a cell's requests by this much; less if they come alone.
_DRIFT_MS = 2.0
_PREFILL_DRIFT_MS = 0.5
#: Even the whole range of fewer values misses their median over 5 times in 100.
_FEWEST_FOR_AN_INTERVAL = 6
_TAIL_SHARE = 0.9
#: With fewer requests, the tail is one of them.
_FEWEST_FOR_A_TAIL = 20


@dataclass
class Figures:
    cell: Cell
    #: In tok/s, by metric, the most telling first.
    speeds: dict[str, Estimate] = field(default_factory=dict)
    #: The median, in milliseconds. A prefill has none here, as its speed says the same.
    ttft: Estimate | None = None
    #: The p90 of a load with enough requests. A median misses a minority that waits.
    ttft_tail: Estimate | None = None

    @property
    def wait(self) -> str:
        """What those two are of. Embeddings come all at once."""
        return "latency" if self.cell.is_of_embeddings else "ttft"

    @property
    def failures(self) -> Failures | None:
        cell = self.cell
        if cell.failed_requests is None:
            return None
        requests = cell.failed_requests + (cell.completed_requests or 0)
        if cell.phase == "decode":
            # The requests that the window's end cuts are not among the completed.
            requests += cell.concurrency or 0
        return Failures(cell.failed_requests, requests) if requests else None


def figures_of(cell: Cell, records: Records) -> Figures:
    """`records` may be empty, as an imported cell's are."""
    if cell.phase == "prefill":
        return Figures(cell, _prefill_speeds(cell))
    if cell.phase == "inject":
        return _injection_figures(cell)
    rates = {
        AT_CONTEXT: cell.at_context,
        "steady_tok_s": cell.steady,
        "total_tok_s": cell.total,
    }
    speeds = {
        metric: Estimate.within(rate.tok_s, _margin(rate.margin))
        for metric, rate in rates.items()
        if rate and rate.tok_s
    }
    if cell.phase == "decode":
        return Figures(cell, speeds, _decode_ttft(cell, records))

    if cell.is_of_embeddings:
        records = as_work(records)
    measured = records.completed().where(
        lambda batch: batch["due_ns"] + batch["held_ns"] >= (cell.window_start_ns or 0)
    )
    if cell.concurrency is None:
        return Figures(cell, _open_loop_speeds(cell, measured), *_load_ttfts(cell, measured))
    if cell.total_tok_s:
        # How long the drain takes is luck, and the total's own interval may not know of that.
        margin = max(_margin(cell.margin), _lost_to_the_drain(cell, measured))
        speeds["total_tok_s"] = Estimate.within(cell.total_tok_s, margin)
    each = _end_to_end_speeds(measured)
    speeds = {metric: speed._replace(by_request=each) for metric, speed in speeds.items()}
    return Figures(cell, speeds, *_load_ttfts(cell, measured))


def _injection_figures(cell: Cell) -> Figures:
    """A few injections give no interval."""
    figures = Figures(cell)
    if cell.during_tok_s:
        figures.speeds["during_tok_s"] = Estimate.within(cell.during_tok_s, _ASSUMED_DURING_MARGIN)
    if cell.ttft_ms:
        ttft = Estimate.within(cell.ttft_ms, _ASSUMED_PREFILL_MARGIN)
        figures.ttft = ttft._replace(jitter=_REQUEST_JITTER_MS + (cell.itl_ms or 0))
    return figures


def _margin(own: float | None) -> float:
    return _ASSUMED_MARGIN if own is None else own


def _lost_to_the_drain(cell: Cell, measured: Records) -> float:
    """The share of a closed loop's time that its streams stood idle after the last sending."""
    ends_ns = measured.column("end_ns")
    if not (len(ends_ns) and cell.measured_s and cell.concurrency):
        return 0.0
    last_ends_ns = ends_ns[ends_ns >= measured.column("sent_ns").max()]
    idle_s = float((ends_ns.max() - last_ends_ns).sum()) / 1e9
    return idle_s / cell.concurrency / cell.measured_s


def _jitter_ms(cell: Cell) -> float:
    return _REQUEST_JITTER_MS / math.sqrt(cell.completed_requests or 1)


def _prefill_speeds(cell: Cell) -> dict[str, Estimate]:
    if not cell.total_tok_s:
        return {}
    ttft_ms = cell.ttft_ms or math.inf
    if cell.margin is None:
        # So long a sample holds as much of the server's work as a decode window does.
        is_long = (cell.ttft_ms or 0) > LONG_SAMPLE_S * 1e3
        assumed = LONE_SAMPLE_MARGIN if is_long else _ASSUMED_PREFILL_MARGIN
        margin = math.hypot(assumed, _jitter_ms(cell) / ttft_ms)
    else:
        margin = math.hypot(cell.margin, _PREFILL_DRIFT_MS / ttft_ms)
    return {"total_tok_s": Estimate.within(cell.total_tok_s, margin)}


def are_prefills_alike(a: Cell, b: Cell) -> bool:
    """Whether their times differ by no more than the machine's own drift, intervals and all.

    A prefill of a few milliseconds is never known to 5%, and that leaves no doubt that matters.
    """
    if a.phase != "prefill" or not (a.ttft_ms and b.ttft_ms):
        return False
    noise_ms = math.hypot((a.margin or 0) * a.ttft_ms, (b.margin or 0) * b.ttft_ms)
    return abs(a.ttft_ms - b.ttft_ms) + noise_ms <= _DRIFT_MS


def _slice_means(values: Floats) -> Floats:
    slices = np.array_split(values, min(thresholds.SLICES, len(values)))
    return np.array([one.mean() for one in slices])


def _median(
    figure: float, values: Floats, assumed_margin: float, *, in_series: bool = True
) -> Estimate:
    """Woodruff's interval: that of the share of values under the median, turned back into values.

    In a series, neighbours wait in one queue, and say less than their number suggests.
    """
    values = values[values > 0]
    if len(values) < _FEWEST_FOR_AN_INTERVAL:
        return Estimate.within(figure, assumed_margin)
    middle = float(np.median(values))
    margin = Z_95 / math.sqrt(len(values))
    if in_series:
        shares_under = _slice_means(np.heaviside(middle - values, 0.5))
        margin = max(margin, relative_margin(shares_under) or 0)
    low, high = np.quantile(values, np.clip([(1 - margin) / 2, (1 + margin) / 2], 0, 1))
    return Estimate(figure, math.log(middle / low), math.log(high / middle))


def _ttft_ms(batch: Batch, since: str) -> Floats:
    waits_ms = (batch["first_token_ns"] - batch[since]) / 1e6
    return np.where(batch.has("first_token_ns"), waits_ms, np.nan)


def _decode_ttft(cell: Cell, records: Records) -> Estimate | None:
    """All its first requests start at once, so they are one sample of how a start can go."""
    if not cell.ttft_ms:
        return None
    firsts = records.where(lambda batch: batch["conversation"] < (cell.concurrency or 1))
    ttfts_ms = firsts.gather(lambda batch: _ttft_ms(batch, "sent_ns"))
    among_them = _median(cell.ttft_ms, ttfts_ms, assumed_margin=0, in_series=False)
    between_starts = math.log1p(_ASSUMED_TTFT_MARGIN)
    # A request may just catch a step, or just miss it.
    missed_step_ms = min(cell.itl_ms or 0, cell.ttft_ms)
    return Estimate(
        cell.ttft_ms,
        under=max(among_them.under, between_starts),
        over=max(among_them.over, between_starts),
        jitter=_REQUEST_JITTER_MS + missed_step_ms,
    )


def _by_request(measured: Records, pick: Callable[[Batch], Floats]) -> ByRequest:
    keys = measured.gather(
        lambda batch: (
            (batch["conversation"] * limits.MAX_TURNS + batch["agent"]) * limits.MAX_TURNS
            + batch["turn"]
        )
    )
    values = measured.gather(pick)
    return ByRequest(keys[values > 0], values[values > 0])


def _median_of_load(figure: float, each: ByRequest, assumed_margin: float) -> Estimate:
    return _median(figure, each.values, assumed_margin)._replace(by_request=each)


def _tail(values: Floats) -> Estimate | None:
    """Its interval is found as a median's is."""
    if len(values) < _FEWEST_FOR_A_TAIL:
        return None
    margin = Z_95 * math.sqrt(_TAIL_SHARE * (1 - _TAIL_SHARE) / len(values))
    shares = [_TAIL_SHARE - margin, _TAIL_SHARE, min(_TAIL_SHARE + margin, 1)]
    low, tail, high = map(float, np.quantile(values, shares))
    return Estimate(tail, math.log(tail / low), math.log(high / tail), _REQUEST_JITTER_MS)


def _load_ttfts(cell: Cell, measured: Records) -> tuple[Estimate | None, Estimate | None]:
    """The median and the tail. In an open loop a user waits from the due time."""
    is_open_loop = cell.concurrency is None
    if cell.is_of_embeddings:
        ttft_ms = cell.latency("latency_from_due" if is_open_loop else "latency").p50
    else:
        ttft_ms = cell.latency("ttft_from_due").p50 if is_open_loop else cell.ttft_ms
    if not ttft_ms:
        return None, None
    since = "due_ns" if is_open_loop else "sent_ns"
    each = _by_request(measured, lambda batch: _ttft_ms(batch, since))
    estimate = _median_of_load(ttft_ms, each, _ASSUMED_TTFT_MARGIN)
    return estimate._replace(jitter=max(_DRIFT_MS, _jitter_ms(cell))), _tail(each.values)


def _waits_ns(batch: Batch) -> Ints:
    return batch["end_ns"] - batch["due_ns"]


def _end_to_end_speeds(measured: Records) -> ByRequest:
    return _by_request(measured, lambda batch: ratios(batch["output_tokens"], _waits_ns(batch)))


def _open_loop_speeds(cell: Cell, measured: Records) -> dict[str, Estimate]:
    """Its total is set by its schedule. A slow server shows in decoding, or in its queue."""
    speeds = {}
    if cell.per_request_tok_s:
        each = _by_request(
            measured, lambda batch: ratios(np.ones(len(batch)), batch.token_gap_ns())
        )
        speeds["per_request_tok_s"] = _median_of_load(cell.per_request_tok_s, each, _ASSUMED_MARGIN)
    latency_ms = cell.latency("latency_from_due").mean
    if cell.total_tok_s and cell.request_rate and latency_ms:
        tok_s = cell.total_tok_s / cell.request_rate / latency_ms * 1e3
        speeds["end_to_end_tok_s"] = Estimate.within(tok_s, _end_to_end_margin(measured))._replace(
            jitter=tok_s * max(_DRIFT_MS, _jitter_ms(cell)) / latency_ms,
            by_request=_end_to_end_speeds(measured),
        )
    return speeds


def _end_to_end_margin(measured: Records) -> float:
    tokens = measured.column("output_tokens").astype(np.float64)
    if len(tokens) < _FEWEST_FOR_AN_INTERVAL:
        return _ASSUMED_MARGIN
    by_slice = ratios(_slice_means(tokens), _slice_means(measured.gather(_waits_ns)))
    return _margin(relative_margin(by_slice))
