"""The figures and facts of an injection cell: what one cold prompt does to streams that decode."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from statistics import median

import numpy as np
import pyarrow as pa

from llmload.analysis import counters, thresholds
from llmload.analysis.client import add_client_use
from llmload.analysis.counted_time import CountedTime
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import add_evidence, token_basis
from llmload.analysis.facts import Background, Estimates, Silence, Unknown, WarmSamples
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.objectives import SPEEDS, ObjectiveTally
from llmload.analysis.prefill import warm_samples
from llmload.analysis.requests import RequestTally
from llmload.analysis.silence import Pauses
from llmload.analysis.targets import add_first_tokens_by_target
from llmload.analysis.verdict import Summary
from llmload.model.cell import Cell, ErrorCount, Stretch
from llmload.model.observation import Observation
from llmload.model.records import Batch, Floats, Ints, Mask, Records, ratios
from llmload.model.server import Sample
from llmload.model.spec import Inject

#: A timeline has this many stretches before the intruder's wait, and as many after it...
_STRETCHES_BESIDE = 4
#: ...and at most this many in it.
_STRETCHES_DURING = 8
_WAITS_AT_EDGES = 2
#: Among streams, a prompt may take this many times as long as it does alone.
_SLOWEST_PREFILL = 3
_NONE_WAS_SENT = (
    "No prompt was injected, as the background's streams did not all decode for long enough."
)
_HITS_UNKNOWN = "The server did not say how much of the injected prompt was cached."


@dataclass(frozen=True)
class _Injection:
    background: Batch
    intruder: Batch
    duration_ns: int

    @property
    def sent_ns(self) -> int:
        return int(self.intruder["sent_ns"][0])

    @property
    def first_token_ns(self) -> int:
        return int(self.intruder["first_token_ns"][0])

    @property
    def start_ns(self) -> int:
        return self.sent_ns - self.duration_ns

    @property
    def end_ns(self) -> int:
        return self.first_token_ns + self.duration_ns

    @property
    def ttft_ms(self) -> float:
        return (self.first_token_ns - self.sent_ns) / 1e6

    def tok_s(self, edges_ns: Ints) -> Floats:
        """Between each two edges. A chunk's tokens were made over the wait before it."""
        made = np.zeros(len(edges_ns))
        background = self.background
        ends = np.cumsum(background.chunks)
        for first, end in zip(ends - background.chunks, ends, strict=True):
            if end > first:
                # Unix nanoseconds are too large for a float to hold exactly.
                times = background.times[first:end] - self.sent_ns
                made += np.interp(
                    edges_ns - self.sent_ns, times, background.tokens[first:end].cumsum()
                )
        return np.asarray(np.diff(made) / np.diff(edges_ns).clip(min=1) * 1e9)

    @cached_property
    def rates(self) -> Floats:
        """Before, during and after.

        A chunk that lies across the freeze holds tokens that were made on either side of it, at the
        pace that the streams had there. Only the rest were made during it.
        """
        before = self._decode_tok_s(self.start_ns, self.sent_ns)
        after = self._decode_tok_s(self.first_token_ns, self.end_ns)
        (overall,) = self.tok_s(np.array([self.start_ns, self.end_ns]))
        beside = (before + after) * self.duration_ns
        during = (overall * (self.end_ns - self.start_ns) - beside) / (self.ttft_ms * 1e6)
        return np.array([before, max(during, 0), after])

    def _decode_tok_s(self, start_ns: int, end_ns: int) -> float:
        """By the chunks whose waits lie wholly in that time."""
        background = self.background
        times, gaps = background.times, background.gaps
        is_inside = background.follows & (times - gaps >= start_ns) & (times <= end_ns)
        waits_ns = background.per_request(gaps * is_inside)
        if not waits_ns.any():
            return float(self.tok_s(np.array([start_ns, end_ns]))[0])
        usual_wait_ns = ratios(waits_ns, background.per_request(is_inside.astype(np.int64)))
        # The two edges cut a wait each. Any more time with no chunk is the stream's own silence.
        least_ns = end_ns - start_ns - _WAITS_AT_EDGES * np.nan_to_num(usual_wait_ns)
        tokens = background.per_request(background.tokens * is_inside)
        return float(np.nansum(ratios(tokens, np.maximum(waits_ns, least_ns))) * 1e9)

    @cached_property
    def is_during(self) -> Mask:
        """Whether the wait before each chunk of the background overlaps the intruder's."""
        times, gaps = self.background.times, self.background.gaps
        return (
            self.background.follows & (times > self.sent_ns) & (times - gaps < self.first_token_ns)
        )

    @cached_property
    def freezes_ms(self) -> Floats:
        """Of each stream."""
        longest = np.zeros(len(self.background))
        during = self.is_during
        np.maximum.at(longest, self.background.owners[during], self.background.gaps[during] / 1e6)
        # A stream that had no chunk after the first token was still waiting when it was cut.
        last_ns = self.background["first_token_ns"] + self.background.per_request(
            self.background.gaps
        )
        is_waiting = (last_ns < self.first_token_ns) & self.background.equals(
            "outcome", "cancelled"
        )
        return np.maximum(longest, is_waiting * (self.background["end_ns"] - last_ns) / 1e6)

    def at_its_server(self) -> "_Injection":
        """Without the streams of other servers, which the intruder cannot disturb."""
        target = next(iter(self.intruder.texts("target")), None)
        if target is None:
            return self
        own = self.background.where(self.background.equals("target", target))
        return replace(self, background=own)

    def silences(self) -> Iterator[Silence]:
        """Before and after the intruder's wait, in which alone a stream has cause to stop."""
        background = self.background
        records = Records(lambda: [background.arrow])
        step_ns = float(np.median(background.gaps[background.follows]))
        for span in ((self.start_ns, self.sent_ns), (self.first_token_ns, self.end_ns)):
            counted = CountedTime.all_of(*span)
            pauses = Pauses(records, counted, step_ns, float(np.median(background.tokens)))
            yield pauses.silence(len(background), samples=())

    def timeline(self) -> list[Stretch]:
        """The wait fills the middle third, and its stretches are no shorter than a few steps."""
        wait_ns = self.first_token_ns - self.sent_ns
        step_ns = np.median(self.background.gaps[self.background.follows])
        during = int(np.clip(wait_ns / max(2 * step_ns, 1), 1, _STRETCHES_DURING))
        beside_ns = min(self.duration_ns, max(wait_ns, 2 * _STRETCHES_BESIDE * step_ns))
        offsets_ns = np.concatenate(
            [
                np.linspace(-beside_ns, 0, _STRETCHES_BESIDE, endpoint=False),
                np.linspace(0, wait_ns, during, endpoint=False),
                np.linspace(wait_ns, wait_ns + beside_ns, _STRETCHES_BESIDE + 1),
            ]
        ).astype(np.int64)
        rates = self.tok_s(self.sent_ns + offsets_ns).tolist()
        spans = pairwise((offsets_ns / 1e9).tolist())
        return [Stretch(*span, tok_s) for span, tok_s in zip(spans, rates, strict=True)]


def _rounds(records: Records) -> Iterator[Batch]:
    """The requests of each injection. Each numbers its conversations from 0."""
    if records.is_empty():
        return iter(())
    # A batch whose hidden tokens were moved has wider numbers.
    tables = [pa.Table.from_batches([batch.arrow]) for batch in records]
    (arrow,) = pa.concat_tables(tables, promote_options="permissive").combine_chunks().to_batches()
    batch = Batch(arrow)
    # Requests get their ids in the order of their starts.
    order = np.argsort(batch["request_id"])
    seen: set[int] = set()
    numbers = np.zeros(len(batch), np.int64)
    number = 0
    for row, conversation in zip(
        order.tolist(), batch["conversation"][order].tolist(), strict=True
    ):
        if conversation in seen:
            number += 1
            seen.clear()
        seen.add(conversation)
        numbers[row] = number
    return (batch.where(numbers == one) for one in range(number + 1))


def _injection_in(batch: Batch, streams: int, stop: Inject) -> _Injection | None:
    is_intruder = batch["conversation"] == streams
    intruder = batch.where(is_intruder & batch.has("first_token_ns"))
    background = batch.where(~is_intruder)
    if not (len(intruder) and background.follows.any()):
        return None
    return _Injection(background, intruder, int(stop.duration_s * 1e9))


def _has_ended_too_soon(batch: Batch, injection: _Injection | None, streams: int) -> bool:
    background = batch.where(batch["conversation"] < streams)
    ended_ns = background.completed()["end_ns"]
    if injection is None:
        return len(ended_ns) > 0 and len(background) == len(batch)
    return bool((ended_ns < injection.end_ns).any())


def _lacked_a_slot(batch: Batch, streams: int, stop: Inject) -> bool:
    """Whether a request waited far longer than a prefill, and until a whole reply had ended."""
    background = batch.where(batch["conversation"] < streams).completed()
    ends_ns = background["end_ns"][background["output_tokens"] >= background["max_tokens"]]
    if not len(ends_ns):
        return False
    waiting = batch.where(~batch.has("first_token_ns") | (batch["first_token_ns"] > ends_ns.min()))
    prefill_s = _SLOWEST_PREFILL * max(stop.alone_ttft_s, default=0)
    waits_s = (ends_ns.min() - waiting["start_ns"][~waiting.has("error_kind")]) / 1e9
    return bool((waits_s > stop.duration_s + prefill_s).any())


def lack_of_slots(observation: Observation) -> str | None:
    """Why the cell is over the server's capacity, if it is."""
    stop, streams = observation.spec.stop, observation.spec.place.concurrency or 1
    assert isinstance(stop, Inject)
    if not any(_lacked_a_slot(batch, streams, stop) for batch in _rounds(observation.records)):
        return None
    return (
        f"the server has no slot or no room for {streams + 1:,} requests: "
        "one waited until another had ended"
    )


def background_ended(observation: Observation) -> bool:
    """Whether one of its replies ended too soon, in any injection."""
    stop, streams = observation.spec.stop, observation.spec.place.concurrency or 1
    assert isinstance(stop, Inject)
    return any(
        _has_ended_too_soon(batch, _injection_in(batch, streams, stop), streams)
        for batch in _rounds(observation.records)
    )


def summarise_injections(observation: Observation) -> Summary:
    spec = observation.spec
    stop, streams = spec.stop, spec.place.concurrency or 1
    assert isinstance(stop, Inject)
    cell = spec.place.cell("valid")
    if observation.records.is_empty():
        return Summary(cell, why_unmeasured=_NONE_WAS_SENT)

    rounds = list(_rounds(observation.records))
    found = [_injection_in(batch, streams, stop) for batch in rounds]
    injections = [injection for injection in found if injection]
    tally = RequestTally(observation.conditions)
    for batch in rounds:
        tally.add(batch)
    ended = sum(map(_has_ended_too_soon, rounds, found, [streams] * len(rounds)))
    summary = Summary(cell, [*tally.facts(), Background(len(rounds), ended)])
    tally.set_columns(cell)
    cell.completed_requests = sum(len(batch.completed()) for batch in rounds)
    cell.failed_requests = tally.errors.count
    cell.errors = [ErrorCount(kind, count) for kind, count in tally.errors.by_kind.most_common()]
    add_client_use(summary, observation.course.meter)
    if not injections:
        summary.why_unmeasured = _NONE_WAS_SENT
        return summary

    _set_figures(cell, injections, stop)
    cell.objectives = ObjectiveTally(spec, _latencies(injections), tally.errors).results() or None
    summary.facts.append(_warm_intruders(injections, observation))
    unseen = median(int(one.intruder["hidden_tokens"][0]) for one in injections)
    tally.hidden.delay_prefill = unseen >= thresholds.UNSEEN_TOKENS
    silences = (silence for one in injections for silence in one.silences())
    summary.facts.append(max(silences, key=lambda silence: silence.silent_streams))
    _add_counts(summary, observation, injections)
    add_first_tokens_by_target(summary, observation)
    return summary


def _set_figures(cell: Cell, injections: list[_Injection], stop: Inject) -> None:
    cell.injections = len(injections)
    cell.prompt_tokens = int(injections[0].intruder.prompt_sizes[0])
    cell.ttft_ms = median(one.ttft_ms for one in injections)
    cell.alone_ttft_ms = median(stop.alone_ttft_s) * 1e3 if stop.alone_ttft_s else None
    cell.freeze_ms = median(float(one.freezes_ms.max()) for one in injections)
    rates = np.median([one.rates for one in injections], axis=0).tolist()
    cell.before_tok_s, cell.during_tok_s, cell.after_tok_s = rates
    if cell.before_tok_s:
        cell.per_request_tok_s = cell.before_tok_s / (cell.concurrency or 1)
        cell.itl_ms = 1e3 / cell.per_request_tok_s
    typical = sorted(injections, key=lambda one: one.ttft_ms)[len(injections) // 2]
    cell.timeline = typical.timeline()
    cell.window_start_ns, cell.window_end_ns = typical.start_ns, typical.end_ns


def _latencies(injections: list[_Injection]) -> dict[str, Distribution]:
    """For objectives: the intruder's wait, and what the background felt in it."""
    latencies: dict[str, Distribution] = defaultdict(Distribution)
    for one in map(_Injection.at_its_server, injections):
        background, during = one.background, one.is_during
        waits_ms = background.per_request(background.gaps * during) / 1e6
        tokens = background.per_request(background.tokens * during)
        latencies["ttft"].add(np.array([one.ttft_ms]))
        latencies["latency"].add((one.intruder["end_ns"] - one.sent_ns) / 1e6)
        latencies["freeze"].add(one.freezes_ms)
        latencies["chunk_gap"].add(background.gaps[during] / 1e6)
        latencies["itl"].add(ratios(waits_ms, tokens))
        latencies[SPEEDS].add(ratios(1e3 * tokens, waits_ms))
    return latencies


def _warm_intruders(
    injections: list[_Injection], observation: Observation
) -> WarmSamples | Unknown:
    told = [one.intruder for one in injections if one.intruder.has("cached_tokens")[0]]
    calibration = observation.conditions.calibration
    if not (told and calibration):
        return Unknown(WarmSamples, _HITS_UNKNOWN)
    cached = np.concatenate([intruder["cached_tokens"] for intruder in told])
    sizes = np.concatenate([intruder.prompt_sizes for intruder in told])
    return warm_samples(cached, sizes, calibration)


def _add_counts(summary: Summary, observation: Observation, injections: list[_Injection]) -> None:
    estimates = Estimates()
    for one in injections:
        times = one.background.times
        is_inside = (times > one.start_ns) & (times <= one.end_ns)
        add_evidence(estimates, one.background, one.background.tokens * is_inside)
    # A server may go on with a reply for a moment after it is cut, so each round stands alone.
    rounds: list[list[Sample]] = [
        list(samples) for _, samples in groupby(observation.samples, lambda sample: sample.round)
    ]
    spans = [span for samples in rounds for span in counters.live_spans(samples)]
    step_ns = (summary.cell.itl_ms or 0) * 1e6
    counts = counters.add_token_counts(summary, observation, spans, step_ns)
    summary.cell.token_basis = token_basis(estimates, counts)
    summary.facts += [
        estimates,
        counters.foreign_requests(observation, observation.samples),
        counters.preemptions(observation),
    ]
    add_gpu_figures(summary, observation.samples, observation.conditions)
