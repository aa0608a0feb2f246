"""A load's rate while all of the load was on, without its start and its drain."""

from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.interval import rate_within, relative_margin
from llmload.analysis.load_tally import LoadTally
from llmload.model.cell import Rate
from llmload.model.lengths import Pause
from llmload.model.observation import Observation
from llmload.model.records import Batch, Floats, Ints, Mask, Records, ratios
from llmload.model.spec import AgentTraffic, ClosedLoop, DatasetTraffic, SyntheticTraffic

_SLICES = thresholds.SLICES
#: Replies that end together reach us within this share of the wait for a first token.
_WAVE_SHARE = 0.25


@dataclass(frozen=True)
class _Span:
    """After its start, up to and including its end."""

    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def holds(self, times: Ints) -> Mask:
        return (times > self.start_ns) & (times <= self.end_ns)

    def elapsed_ns(self, times: Ints) -> Floats:
        return (times - self.start_ns).clip(0, self.length_ns).astype(np.float64)

    def slice_of(self, times: Ints) -> Ints:
        return ((times - self.start_ns - 1) / self.length_ns * _SLICES).astype(np.int64)


def steady_rate(observation: Observation, tally: LoadTally) -> Rate | None:
    """None if the whole load was never on for long enough."""
    lane = observation.spec.lane
    schedule = lane.schedule
    has_pausing_users = lane.population is not None and lane.has_pauses
    if has_pausing_users:
        span = _population_span(observation, tally)
    elif isinstance(lane.traffic, AgentTraffic) and not lane.population:
        # Histories that grow from their first turns are no steady load.
        span = None
    elif isinstance(schedule, ClosedLoop):
        span = _closed_loop_span(observation.records, tally, schedule.streams)
    else:
        span = _open_loop_span(tally)
    if span is None:
        return None
    sums = _Sums(span, tally.completed.requests, _think_ns(observation))
    for batch in observation.records.completed():
        sums.add(batch)
    if not sums.tokens.any():
        return None

    margin = relative_margin(sums.tokens)
    if isinstance(schedule, ClosedLoop) and not has_pausing_users:
        # Streams that move in step make slices differ by what they hold, which is no noise.
        streams = min(schedule.streams, tally.all_ends.count)
        by_parts = sums.closed_loop_margin(streams, per_token=True)
        margin = by_parts if by_parts is None or margin is None else min(margin, by_parts)
        of_the_server = sums.closed_loop_margin(streams, per_token=False) or 0
        if margin and of_the_server <= thresholds.IMPRECISE < margin:
            # The replies were too few for their lengths to even out, by no fault of the server.
            return None
    return rate_within(sums.all_tokens / span.length_ns * 1e9, margin)


def _think_ns(observation: Observation) -> int:
    traffic = observation.spec.lane.traffic
    if isinstance(traffic, SyntheticTraffic | DatasetTraffic):
        return int(Pause.of(traffic.think_s).mean_s * 1e9)
    return 0


def _first_long_enough(starts_ns: list[int], end_ns: int, tally: LoadTally) -> _Span | None:
    least_ns = thresholds.FULL_LOAD_SHARE * (end_ns - tally.start_ns)
    spans = (_Span(max(start_ns, tally.start_ns), end_ns) for start_ns in starts_ns)
    return next((span for span in spans if span.length_ns > max(least_ns, 0)), None)


def _population_span(observation: Observation, tally: LoadTally) -> _Span | None:
    """Users who pause are all there from the start, and until the sending stops."""
    sending, course = observation.spec.sending, observation.course
    end_ns = tally.last_start_ns
    has_had_its_time = not (course.early_end or sending.max_requests)
    if has_had_its_time and course.ending == "complete":
        end_ns = max(end_ns, tally.start_ns + int((sending.duration_s or 0) * 1e9))
    return _first_long_enough([tally.start_ns], end_ns, tally)


def _closed_loop_span(records: Records, tally: LoadTally, streams: int) -> _Span | None:
    """From the end of a request until a stream has no more, so that it holds whole rounds."""
    last_ends_ns = np.zeros(streams, np.int64)
    first_end_ns = tally.all_ends.last_ns
    for batch in records:
        ends_ns = batch["end_ns"]
        np.maximum.at(last_ends_ns, batch["stream"], ends_ns)
        first_end_ns = int(ends_ns[ends_ns >= tally.start_ns].min(initial=first_end_ns))
    end_ns = int(last_ends_ns[last_ends_ns > 0].min())
    if reach_ns := _reach_of_a_wave(tally):
        first_end_ns, end_ns = (_wave_s_end(records, ns, reach_ns) for ns in (first_end_ns, end_ns))
    # A single round will do if its streams ended together, so that it has no drain.
    drain_ns = tally.all_ends.last_ns - end_ns
    is_whole_round = drain_ns <= thresholds.DRAIN_LOSS * (end_ns - tally.start_ns)
    starts_ns = [first_end_ns, tally.start_ns] if is_whole_round else [first_end_ns]
    return _first_long_enough(starts_ns, end_ns, tally)


def _reach_of_a_wave(tally: LoadTally) -> int:
    """0 unless requests mostly wait, so that a reply's tokens come nearly all at its end."""
    ttft_ms, latency_ms = (
        tally.completed.latencies[name].statistic("p50") or 0 for name in ("ttft", "latency")
    )
    return int(_WAVE_SHARE * ttft_ms * 1e6) if 2 * ttft_ms > latency_ms else 0


def _wave_s_end(records: Records, edge_ns: int, reach_ns: int) -> int:
    """A batch's replies end together. An edge among them would leave out the work of some."""

    def near(batch: Batch) -> Ints:
        ends_ns = batch["end_ns"]
        return ends_ns[(ends_ns > edge_ns) & (ends_ns <= edge_ns + reach_ns)]

    moments_ns = np.concatenate([[edge_ns], np.sort(records.gather(near)), [edge_ns + reach_ns]])
    return int(moments_ns[np.diff(moments_ns).argmax()])


def _open_loop_span(tally: LoadTally) -> _Span | None:
    """From when the server has filled, which takes as long as a request does, to the last send."""
    latency_ms = tally.completed.latencies["latency_from_due"].statistic("p90") or 0
    filled_ns = tally.load_start_ns + int(latency_ms * 1e6)
    return _first_long_enough([filled_ns, tally.all_ends.first_ns], tally.sent.last_ns, tally)


class _Sums:
    def __init__(self, span: _Span, requests: int, think_ns: int) -> None:
        self._span = span
        self._think_ns = think_ns
        self._requests = requests
        self._requests_seen = 0
        self.all_tokens = 0.0
        #: By slice of time: all tokens; and those after a request's first chunk, with their waits.
        self.tokens, self._paced_tokens, self._paced_ns = np.zeros((3, _SLICES))
        #: By group of requests: how many, their tokens, and the time that they did not decode.
        self._replies, self._reply_tokens, self._idle_ns = np.zeros((3, _SLICES))

    def add(self, batch: Batch) -> None:
        inside = self._span.holds(batch.moments)
        slices = self._span.slice_of(batch.moments[inside])
        tokens = batch.tokens[inside]
        self.all_tokens += float(batch.tokens_within(self._span.holds, self._span.elapsed_ns).sum())
        self.tokens += np.bincount(slices, tokens, _SLICES)
        self._paced_tokens += np.bincount(slices, tokens * batch.follows[inside], _SLICES)
        self._paced_ns += np.bincount(slices, batch.gaps[inside], _SLICES)

        numbers = self._requests_seen + np.arange(len(batch))
        self._requests_seen += len(batch)
        began_inside = self._span.holds(batch["first_token_ns"])
        groups = (numbers * _SLICES // self._requests % _SLICES)[began_inside]
        idle_ns = batch["first_token_ns"] - batch["due_ns"] + self._think_ns * (batch["turn"] > 1)
        self._replies += np.bincount(groups, minlength=_SLICES)
        self._reply_tokens += np.bincount(groups, batch["output_tokens"][began_inside], _SLICES)
        self._idle_ns += np.bincount(groups, idle_ns[began_inside], _SLICES)

    def closed_loop_margin(self, streams: int, *, per_token: bool) -> float | None:
        """A stream either decodes or waits for a reply to start. Each part has its own noise.

        Waits taken `per_token` include the luck of the replies' lengths.
        """
        waits_ns = ratios(self._idle_ns, self._reply_tokens if per_token else self._replies)
        decoding_share = min(1.0, self._paced_ns.sum() / streams / self._span.length_ns)
        parts = (
            (decoding_share, relative_margin(ratios(self._paced_ns, self._paced_tokens))),
            (1 - decoding_share, relative_margin(waits_ns)),
        )
        # A part whose noise cannot be told is wholly uncertain, so it must be a small one.
        if any(margin is None and share > thresholds.DRAIN_LOSS for share, margin in parts):
            return None
        return float(sum(share * (1.0 if margin is None else margin) for share, margin in parts))
