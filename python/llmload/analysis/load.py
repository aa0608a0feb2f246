"""The figures and facts of a load cell: one closed or open loop, run to its end."""

import math

from llmload.analysis import counters, thresholds, trend
from llmload.analysis.client import add_client_use
from llmload.analysis.evidence import token_basis
from llmload.analysis.facts import (
    ForeignRequests,
    FullLoad,
    IdleStreams,
    ImageCost,
    Precision,
    RepeatedImages,
    Sending,
    TokenCounts,
    Unknown,
)
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.load_tally import LoadTally
from llmload.analysis.queues import queue_cause
from llmload.analysis.steady import steady_rate
from llmload.analysis.verdict import NO_TOKEN_ARRIVED, Summary
from llmload.model.cell import LATENCIES, Cell, ErrorCount, Rate
from llmload.model.observation import Calibration, EarlyEnd, Observation
from llmload.model.spec import ClosedLoop, OpenLoop

_ONLY_WARMUP = "Every request began in the warm-up, so none was measured. Shorten --warmup."
_STOPPED_IN_WARMUP = "It was stopped before any request after the warm-up had ended."
#: Records that end this long before the last checkpoint show a wait, not our delay in storing.
_LONG_WAIT_S = 2.0
#: A random schedule hardly ever has a gap as long as this many of its mean ones.
_SURELY_UNSENT = 10
_TOO_SHORT = "The load was too short to give its rate an interval. Send more requests."
_IMAGES_UNCOUNTED = (
    "The server did not count a prompt with images and without, so their cost is unknown. "
    "Use a gateway that passes its usage on."
)
_OPEN_REQUESTS_LOST = "The requests that were open when llmload was stopped have no records."


def summarise_load(observation: Observation) -> Summary:
    summary, tally = summarise_traffic(observation)
    if not summary.why_unmeasured:
        _set_replies(summary.cell, tally)
        _set_prompts(summary.cell, tally, observation)
        _add_images(summary, tally, observation)
        _add_server_side(summary, observation, tally)
    return summary


def summarise_traffic(observation: Observation) -> tuple[Summary, LoadTally]:
    """What a load of any requests has: their counts and rates, and how its schedule was kept."""
    cell = observation.spec.place.cell("valid")
    tally = LoadTally(observation)
    if not tally.all_ends.count:
        return Summary(cell, why_unmeasured="No request was sent."), tally

    summary = Summary(cell, [*tally.requests.facts(), tally.estimates], by_machine=tally.by_machine)
    errors = tally.requests.errors
    cell.completed_requests = tally.completed.requests
    cell.failed_requests = errors.count
    cell.errors = [ErrorCount(kind, count) for kind, count in errors.by_kind.most_common()]
    tally.requests.set_columns(cell)
    add_client_use(summary, observation.course.meter)
    if warming := observation.course.warming:
        summary.facts.append(warming)
        cell.warming_requests, cell.warming_s = warming.requests, warming.seconds
    if observation.course.ending != "complete" and not errors.requests:
        summary.why_unmeasured = _STOPPED_IN_WARMUP
        return summary, tally
    cell.objectives = tally.objectives.results() or None
    if observation.course.ending == "unfinished":
        cell.reason = _what_was_lost(observation, tally)
    early_end = observation.course.early_end
    if early_end and not early_end.is_clear_pass and observation.course.ending == "complete":
        cell.ended_early = early_end.outcome
        cell.reason = _why_it_ended(early_end)
    elif observation.course.ending == "complete":
        _mark_a_short_look(cell, errors.requests, observation.spec.sending.full_requests)
    if not tally.completed.output_tokens:
        summary.why_unmeasured = NO_TOKEN_ARRIVED if errors.requests else _ONLY_WARMUP
        return summary, tally

    schedule = observation.spec.lane.schedule
    steady = steady_rate(observation, tally)
    if isinstance(schedule, ClosedLoop):
        # An open loop's rate is its schedule's, so its interval only shows the luck of arrivals.
        if not observation.spec.lane.has_pauses:
            summary.facts.append(_precision(steady))
        summary.facts.append(IdleStreams(tally.send_lag_ns / schedule.streams / 1e9))
    else:
        sending = _sending(observation, tally)
        cell.offered_rate = sending.offered_rate
        cell.achieved_rate = sending.achieved_rate
        summary.facts.append(sending)
    _set_rates(cell, tally, steady)
    is_streamed = not observation.spec.lane.embeds
    cell.models = tally.by_model.figures(cell.measured_s or 1, is_streamed=is_streamed) or None
    tally.by_target.add_to(summary)
    if steady:
        summary.facts.append(FullLoad(steady.tok_s, cell.total_tok_s or 0))
    return summary, tally


def _precision(steady: Rate | None) -> Precision | Unknown:
    if steady and steady.margin is not None:
        return Precision(steady.margin, "Run the load for longer.")
    return Unknown(Precision, _TOO_SHORT)


def _why_it_ended(early_end: EarlyEnd) -> str:
    sure = "its latencies were sure to hold"
    if early_end.broken:
        how = "all but sure" if early_end.is_by_evidence else "sure"
        sure = f"{early_end.broken} was {how} to break"
    return f"It ended early, after {early_end.sending_s:,.1f} s, once {sure}."


def _mark_a_short_look(cell: Cell, requests: int, full_requests: int) -> None:
    if requests < full_requests:
        cell.ended_early = "likely_fail" if cell.missed_objectives else "pass"
        cell.reason = (
            f"It was a short look, with {requests:,} of the {full_requests:,} requests of a step."
        )


def _what_was_lost(observation: Observation, tally: LoadTally) -> str:
    """A run is often killed because its server hangs, which the requests that ended do not show."""
    lost = "It was cut off. Open requests are in no figure or objective, however slow they were."
    meter = observation.course.meter
    waited_s = (meter.last.now_ns - tally.all_ends.last_ns) / 1e9 if meter else 0
    if waited_s < _LONG_WAIT_S:
        return lost
    return f"{lost} No request ended in its last {waited_s:,.0f} s or more."


def _total(tok_s: float, steady: Rate | None) -> Rate:
    """The start and the drain happen once, so all that they cost counts as uncertain."""
    if steady is None or steady.margin is None:
        return Rate(tok_s)
    loss = abs(steady.tok_s / tok_s - 1)
    margin = steady.margin + loss
    is_telling = loss <= thresholds.DRAIN_LOSS and margin <= thresholds.IMPRECISE
    return Rate.within(tok_s, margin if is_telling else None)


def _set_rates(cell: Cell, tally: LoadTally, steady: Rate | None) -> None:
    work = tally.work
    length_s = (tally.all_ends.last_ns - tally.start_ns) / 1e9
    cell.window_start_ns = tally.start_ns
    cell.window_end_ns = tally.all_ends.last_ns
    cell.measured_s = length_s
    cell.set_total(_total(work.output_tokens / length_s, steady))
    if steady:
        cell.set_steady(steady)
    cell.request_rate = work.requests / length_s
    cell.prompt_tok_s = work.prompt_tokens / length_s or None
    if tally.objectives.has_goodput:
        good_share = tally.objectives.good_requests / tally.completed.requests
        cell.goodput = good_share * work.requests / length_s


def _set_replies(cell: Cell, tally: LoadTally) -> None:
    work = tally.work
    cell.output_tokens = work.output_tokens
    cell.mean_context = work.contexts / work.output_tokens
    cell.active_requests = work.decoding_ns / 1e9 / (cell.measured_s or 1)
    distributions = {**tally.completed.latencies, "send_lag": tally.send_lag}
    cell.latencies = {
        name: values.percentiles() for name, values in distributions.items() if name in LATENCIES
    }
    tally.gaps.set_columns(cell)
    cell.ttft_ms = cell.latency("ttft").p50
    cell.itl_ms = cell.latency("itl").p50
    cell.per_request_tok_s = 1e3 / cell.itl_ms if cell.itl_ms else None
    slow_itl_ms = cell.latency("itl").p90
    cell.speed_p10_tok_s = 1e3 / slow_itl_ms if slow_itl_ms else None
    cell.stalled_share = tally.gaps.stalled_share
    if max(tally.by_turn, default=0) > 1:
        cell.depths = tally.depths()
        cell.turns = [tally.by_turn[turn].as_turn(turn) for turn in sorted(tally.by_turn)]


def _set_prompts(cell: Cell, tally: LoadTally, observation: Observation) -> None:
    completed = tally.completed
    if completed.has_unsized_prompts and completed.prompt_tokens:
        # Only first turns have sizes, and those are the smallest.
        cell.prompt_tok_s = cell.mean_context = None
        return
    cell.prompt_tokens = round(completed.prompt_tokens / completed.requests) or None
    if completed.intended_cached_tokens:
        cell.intended_cached_share = completed.intended_cached_tokens / completed.prompt_tokens
    cell.cached_share = completed.cached_share
    hits = counters.cache_hits(observation.samples)
    has_every_request = not observation.course.lacks_open_requests
    if cell.cached_share is None and hits is not None and has_every_request:
        all_tokens = tally.all_prompt_tokens
        cell.cached_share = min(1.0, hits / all_tokens) if all_tokens else None
    if completed.resent_tokens and completed.prompt_tokens:
        cell.resent_share = completed.resent_tokens / completed.prompt_tokens
    if completed.reusable_tokens and completed.cached_share is not None:
        cell.evicted_share = completed.lost_tokens / completed.reusable_tokens
    elif completed.reusable_tokens and hits is not None and has_every_request:
        cell.evicted_share = max(0.0, 1 - hits / max(tally.all_expected_hits, 1))


def _add_images(summary: Summary, tally: LoadTally, observation: Observation) -> None:
    cell, completed = summary.cell, tally.completed
    if not completed.images:
        return
    cell.images = completed.images / completed.requests
    summary.facts.append(RepeatedImages(observation.course.repeats_cold_images))
    costs = (observation.conditions.calibration or Calibration()).tokens_an_image
    by_model = tally.by_model.completed or dict.fromkeys(costs, completed)
    if not (by_model and by_model.keys() <= costs.keys()):
        summary.facts.append(Unknown(ImageCost, _IMAGES_UNCOUNTED))
        return
    tokens = sum(costs[model] * own.images for model, own in by_model.items())
    # The first few of a dataset's images may be far larger than the rest.
    if tokens <= completed.prompt_tokens:
        cell.image_tokens = tokens / completed.requests
    summary.facts.append(ImageCost(min(costs.values())))


def _sending(observation: Observation, tally: LoadTally) -> Sending:
    records = observation.records
    due = tally.due
    completed = tally.completed
    parts = []
    if completed.requests >= thresholds.TREND_REQUESTS and due.length_ns > 0:
        reply_tokens = completed.output_tokens / completed.requests
        parts = trend.parts_of_sending(records, due.first_ns, due.last_ns, reply_tokens)
    offered_rate, achieved_rate = _rates_if_held_back(observation, tally) or (
        due.rate,
        tally.sent.rate,
    )
    return Sending(
        offered_rate=offered_rate,
        achieved_rate=achieved_rate,
        lag_p99_ms=tally.send_lag.statistic("p99"),
        seconds=due.length_ns / 1e9,
        parts=parts,
    )


def _rates_if_held_back(observation: Observation, tally: LoadTally) -> tuple[float, float] | None:
    """The offered and achieved rates, if the time ran out on requests that have no records."""
    schedule = observation.spec.lane.schedule
    sending = observation.spec.sending
    if not (isinstance(schedule, OpenLoop) and schedule.max_in_flight and sending.duration_s):
        return None
    if sending.max_requests or observation.course.ending != "complete":
        return None
    early_end = observation.course.early_end
    sending_s = min(sending.duration_s, early_end.sending_s if early_end else math.inf)
    unsent_s = sending_s - (tally.due.last_ns - tally.start_ns) / 1e9
    if unsent_s * schedule.rate < _SURELY_UNSENT:
        return None
    return schedule.rate, tally.sent.count / sending_s


def add_foreign_requests(summary: Summary, observation: Observation) -> None:
    if observation.course.lacks_open_requests:
        # The server's gauges include them, so they would pass for someone else's.
        summary.facts.append(Unknown(ForeignRequests, _OPEN_REQUESTS_LOST))
    else:
        summary.facts.append(counters.foreign_requests(observation, observation.samples))


def _add_server_side(summary: Summary, observation: Observation, tally: LoadTally) -> None:
    samples = observation.samples
    counts = None
    if observation.course.lacks_open_requests:
        # The server's counters include them, so they would pass for someone else's.
        summary.facts.append(Unknown(TokenCounts, _OPEN_REQUESTS_LOST))
    else:
        # Only a counter that ran from the start: short requests end between the samples of others.
        spans = [span for span in counters.live_spans(samples) if span.first is samples[0]]
        step_ns = (summary.cell.itl_ms or 0) * 1e6
        counts = counters.add_token_counts(summary, observation, spans, step_ns)
    add_foreign_requests(summary, observation)
    summary.cell.token_basis = token_basis(tally.estimates, counts)
    summary.facts.append(tally.requests.short_replies_given(counts))
    summary.facts.append(counters.preemptions(observation))

    after_warmup = counters.since(observation, tally.start_ns)
    summary.cell.queued_for = queue_cause(observation, after_warmup)
    summary.cell.acceptance = counters.acceptance(after_warmup)
    add_gpu_figures(summary, after_warmup, observation.conditions)
