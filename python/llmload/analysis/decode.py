"""The figures and facts of a sustained-decode cell."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from llmload.analysis import counters, thresholds
from llmload.analysis.checks.answers import NEVER_STORED
from llmload.analysis.client import add_client_use
from llmload.analysis.counted_time import CountedTime, settling_ns
from llmload.analysis.decode_rate import add_rates
from llmload.analysis.decode_window import choose_stretch
from llmload.analysis.distribution import Distribution, percentiles_of
from llmload.analysis.evidence import token_basis
from llmload.analysis.facts import BrokenSteps, Chunks, ColdStart, CountedShare, Decoding, Unknown
from llmload.analysis.gaps import Gaps, add_gaps
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.large_chunks import tokens_made_in
from llmload.analysis.requests import RequestTally
from llmload.analysis.silence import Pauses
from llmload.analysis.targets import TargetTally
from llmload.analysis.verdict import NO_TOKEN_ARRIVED, Summary
from llmload.model.observation import Calibration, Observation, Window
from llmload.model.records import Batch, Floats, Ints, Mask, Records, median
from llmload.model.server import Sample
from llmload.model.spec import HoldWindow

#: The sample that is asked for as the window opens or closes leaves this soon after.
_EDGE_SAMPLE_NS = 100_000_000
_OF_FIRST_REQUESTS = [
    "sent_ns",
    "first_token_ns",
    "outcome",
    "prompt_tokens",
    "intended_prompt_tokens",
    "cached_tokens",
]
_MAY_BE_COLD = (
    "Each replica or rank has its own cache, and none said that it held the prompts, so decode "
    "TTFT may include prefill. Turn on the count of cached tokens in the usage."
)


def summarise_decode(observation: Observation) -> Summary:
    place = observation.spec.place
    course = observation.course
    tally = RequestTally(observation.conditions)
    for batch in observation.records:
        tally.add(batch)
    summary = Summary(place.cell("valid"), tally.facts())

    # A window that the server did not live through measured nothing.
    window = course.window if course.ending == "complete" else None
    if window and tally.chunks.tokens:
        _DecodeWindow(observation, window, summary).add_all(tally)
    if not summary.cell.output_tokens:
        summary.cell = place.cell("failed")
        summary.why_unmeasured = NO_TOKEN_ARRIVED
    tally.set_columns(summary.cell)
    if window:
        add_client_use(summary, course.meter)
    return summary


class _DecodeWindow:
    """Adds the window's figures and facts to a summary."""

    def __init__(self, observation: Observation, asked: Window, summary: Summary) -> None:
        stop = observation.spec.stop
        assert isinstance(stop, HoldWindow)
        self._observation = observation
        self._records = observation.records
        self._stop = stop
        self._streams = observation.spec.place.concurrency or 1
        self._summary = summary
        self._cell = summary.cell
        self._facts = summary.facts

        self._step_ns = median(self._records.gather(lambda batch: batch.mean_gaps_ns)) or 0.0
        self._stretch = choose_stretch(self._records, asked, self._streams, self._step_ns)
        self._window = self._stretch.window
        self._counted = self._stretch.counted
        self._stopped_at = stop.precision if asked.stopped_early else None
        is_short = asked.end_ns - asked.start_ns < thresholds.FEWEST_STEPS * self._step_ns
        if is_short and not self._stretch.holds_whole_steps:
            self._facts.append(BrokenSteps(self._step_ns / 1e9))

    def add_all(self, tally: RequestTally) -> None:
        self._cell.window_start_ns = self._window.start_ns
        self._cell.window_end_ns = self._window.end_ns
        self._cell.measured_s = self._counted.length_ns / 1e9
        self._cell.failed_requests = tally.errors.count
        samples = self._observation.samples
        in_window = [sample for sample in samples if sample.received_ns >= self._window.start_ns]
        if self._stop.drain_s:
            # The samples go on while the replies end, under a load that is no longer the cell's.
            last_ns = self._window.end_ns + _EDGE_SAMPLE_NS + self._step_ns
            in_window = [sample for sample in in_window if sample.sent_ns <= last_ns]

        calibration = self._observation.conditions.calibration or Calibration()
        self._add_streams(
            were_cut_short=tally.short_replies.count > 0 and calibration.forces_lengths
        )
        self._cell.output_tokens = self._tokens_in_counted_time(tally.chunks)
        add_rates(self._summary, self._records, self._stretch, self._step_ns, self._stopped_at)
        self._add_gaps()
        if not tally.hidden.is_guess:
            self._add_speed_of_a_request()
        self._add_first_requests()
        self._add_targets()
        self._add_server_side(in_window, tally)
        if tally.hidden.is_guess and self._cell.token_basis == "usage":
            self._cell.token_basis = "estimate"
        self._add_pauses(in_window, max(tally.chunks.tokens / tally.chunks.count, 1))
        add_gpu_figures(self._summary, in_window, self._observation.conditions)

    def _add_streams(self, were_cut_short: bool) -> None:
        active = float(self._counted.mean_decoding()[0])
        self._cell.active_requests = active
        if were_cut_short:
            # Where replies are cut short, the pauses between them are the server's doing.
            active = self._counted.mean_decoding_in_window()

        first_tokens_ns = self._records.column("first_token_ns")
        has_started = (first_tokens_ns > 0) & (first_tokens_ns <= self._window.end_ns)
        streams_started = len(np.unique(self._records.column("stream")[has_started]))
        never_started = self._streams - streams_started
        is_sized = bool(self._stop.drain_s)
        self._facts.append(Decoding(self._streams, active / self._streams, never_started, is_sized))
        self._facts.append(CountedShare(self._counted.share))

        ends_ns = self._records.gather(lambda batch: batch.completed()["end_ns"])
        self._cell.completed_requests = int(self._counted.in_window(ends_ns).sum())

    def _tokens_in_counted_time(self, chunks: Chunks) -> int:
        arrived = self._stretch.estimates.figure_tokens
        if chunks.tokens <= thresholds.GROUPED_TOKENS * chunks.count:
            return arrived
        settled_ns = settling_ns(self._step_ns)
        made = tokens_made_in(self._records, self._counted, settled_ns, self._streams)
        self._stretch.estimates.edge_share = made.across_edges / max(made.tokens, 1)
        # The count of arrivals is exact, so an estimate replaces it only where that matters.
        matters = abs(made.tokens - arrived) > thresholds.EDGE_ERROR * arrived
        return round(made.tokens) if matters else arrived

    def _add_gaps(self) -> None:
        window = self._window
        gaps = Gaps()
        for batch in self._records:
            gaps.add(batch, self._counted.holds(batch.times))
            began_ns = batch.times - batch.gaps
            gaps.note_freezes(batch, (batch.times > window.start_ns) & (began_ns < window.end_ns))
            # A stream that was cut while it waited had waited at least that long.
            was_cut = batch.equals("outcome", "cancelled") & (batch.chunks > 0)
            last_chunks_ns = batch.times[np.cumsum(batch.chunks)[was_cut] - 1]
            gaps.note_wait(window.end_ns - int(last_chunks_ns.min(initial=window.end_ns)))
        gaps.set_columns(self._cell)

    def _add_speed_of_a_request(self) -> None:
        by_request_ns = self._records.gather(self._token_gaps_ns)
        by_request_ns = by_request_ns[by_request_ns > 0]
        self._cell.itl_ms = median(by_request_ns / 1e6)
        self._cell.per_request_tok_s = median(1e9 / by_request_ns)

    def _token_gaps_ns(self, batch: Batch) -> Floats:
        return batch.token_gap_ns(among=self._counted.in_window(batch.times))

    def _add_targets(self) -> None:
        tally = TargetTally(self._observation)
        if not tally:
            return
        streams = []
        for batch in self._records:
            is_first = batch["conversation"] < self._streams
            ttft_ms = np.where(is_first, batch.wait_ms("sent_ns", "first_token_ns"), np.nan)
            tally.add_tokens(batch, batch.per_request(self._counted.tokens_of(batch)))
            tally.add_outcomes(batch, self._counted.in_window(batch["end_ns"]))
            tally.add_latencies(batch, {"itl": self._token_gaps_ns(batch) / 1e6, "ttft": ttft_ms})
            streams.append(tally.sums(batch, is_first))
        tally.add_to(self._summary, np.sum(streams, axis=0))

    def _is_first_request(self, batch: Batch) -> Mask:
        return (batch["conversation"] < self._streams) & batch.has("first_token_ns")

    def _add_first_requests(self) -> None:
        # There is one for each stream, so they are read once and kept, without their chunks.
        batches = [
            batch.arrow.select(_OF_FIRST_REQUESTS).filter(self._is_first_request(batch))
            for batch in self._records
        ]
        firsts = Records(lambda: batches)
        ttft_ms = (firsts.column("first_token_ns") - firsts.column("sent_ns")) / 1e6
        sizes = firsts.gather(lambda batch: batch.prompt_sizes)
        size = median(sizes)
        self._cell.prompt_tokens = None if size is None else round(size)
        self._cell.ttft_ms = median(ttft_ms)
        self._cell.latencies["ttft"] = percentiles_of(ttft_ms)
        if len(sizes):
            self._facts.append(self._cold_start(firsts, sizes, ttft_ms))

    def _cold_start(
        self, firsts: Records, sizes: Ints, ttft_ms: Floats
    ) -> ColdStart | Unknown | None:
        calibration = self._observation.conditions.calibration
        if calibration is None:
            return Unknown(ColdStart, NEVER_STORED)
        if sizes.min() <= 2 * calibration.template_tokens:
            # So short a prompt may not fill one block of the cache.
            return None

        has_several_caches = self._observation.conditions.deployment.has_several_caches
        has_count = firsts.gather(lambda batch: batch.has("cached_tokens"))
        if has_count.any():
            # A reply that ended without the count had none cached. One that was cut does not tell.
            tells = has_count | firsts.gather(lambda batch: batch.equals("outcome", "completed"))
            sizes = sizes[tells]
            hits: int | None = int(firsts.column("cached_tokens").sum())
        else:
            opened_ns = self._window.start_ns + _EDGE_SAMPLE_NS
            samples = self._observation.samples
            hits = counters.cache_hits(sample for sample in samples if sample.sent_ns <= opened_ns)
        if hits is not None:
            cached_share = min(1.0, float(hits / sizes.sum()))
            least = thresholds.PARTLY_COLD_SHARE if has_several_caches else thresholds.COLD_SHARE
            return ColdStart(cached_share < least, cached_share)

        cold_ttft_s = self._stop.cold_ttft_s or 0
        # Even a cached prompt waits for one step.
        if cold_ttft_s - self._step_ns / 1e9 <= thresholds.TELLING_PREFILL_S:
            return Unknown(ColdStart, _MAY_BE_COLD) if has_several_caches else None
        nearly_cold_s = (1 - thresholds.COLD_SHARE / 2) * cold_ttft_s
        return ColdStart(bool(ttft_ms.min() / 1e3 > nearly_cold_s))

    def _add_server_side(self, in_window: Sequence[Sample], tally: RequestTally) -> None:
        spans = counters.live_spans(in_window)
        counts = counters.add_token_counts(self._summary, self._observation, spans, self._step_ns)
        estimates = self._stretch.estimates
        estimates.predates_draining = self._stop.drain_s is None
        self._facts.append(estimates)
        self._cell.token_basis = token_basis(estimates, counts)
        self._facts.append(tally.short_replies_given(counts))
        self._facts.append(counters.foreign_requests(self._observation, in_window))
        self._facts.append(counters.preemptions(self._observation))
        self._cell.acceptance = counters.acceptance(in_window)
        self._cell.server_tok_s = _server_rate(in_window, self._counted)

    def _add_pauses(self, in_window: Sequence[Sample], tokens_per_chunk: float) -> None:
        usual_gap_ns = self._usual_gap_ns()
        # The step is a mean of each reply, which its own silence lengthens.
        step_ns = min(self._step_ns, usual_gap_ns or self._step_ns)
        pauses = Pauses(self._records, self._counted, step_ns, tokens_per_chunk)
        silence = pauses.silence(self._streams, in_window)
        self._facts.append(silence)
        if not silence.silent_streams:
            self._facts.append(pauses.stall(usual_gap_ns))

    def _usual_gap_ns(self) -> float:
        """The median between arrivals, which pauses leave alone as they do not the mean."""
        gaps = Distribution()
        for batch in self._records:
            add_gaps(gaps, batch, batch.single_gaps, batch.single_gaps > thresholds.BURST_GAP_NS)
        return (gaps.statistic("p50") or 0) * 1e6


def _server_rate(samples: Sequence[Sample], counted: CountedTime) -> float | None:
    """The live counter's rate. It leaves out the pauses that ours does."""
    tokens = 0
    length_ns = 0
    for pair in pairwise(samples):
        for span in counters.live_spans(pair):
            moments = np.array([span.first.middle_ns, span.last.middle_ns])
            (in_window_ns,) = np.diff(moments.clip(counted.start_ns, counted.end_ns))
            (counted_ns,) = np.diff(counted.elapsed_ns(moments))
            if in_window_ns and counted_ns >= thresholds.ALL_COUNTED * in_window_ns:
                tokens += span.tokens
                length_ns += span.last.middle_ns - span.first.middle_ns
    return tokens / length_ns * 1e9 if length_ns else None
