"""The figures and facts of a prefill cell, from its cold samples."""

from itertools import groupby

import numpy as np
from msgspec import structs

from llmload.analysis import counters, thresholds
from llmload.analysis.checks.answers import NEVER_STORED
from llmload.analysis.client import add_client_use
from llmload.analysis.distribution import percentiles_of
from llmload.analysis.facts import (
    Estimates,
    ForeignRequests,
    Hidden,
    Precision,
    Unknown,
    WarmSamples,
)
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.interval import median_rate
from llmload.analysis.requests import AT_A_LIMIT, RequestTally
from llmload.analysis.targets import add_first_tokens_by_target
from llmload.analysis.verdict import NO_TOKEN_ARRIVED, Summary
from llmload.model.cell import Rate
from llmload.model.observation import Calibration, Observation
from llmload.model.records import Batch, Floats, Ints, Records
from llmload.model.server import Sample

#: The server's samples around each round of warming.
_Rounds = list[list[Sample]]
#: A round has one reading of the counters before it, and one after.
_READINGS_IN_A_ROUND = 2
_MORE_SAMPLES = "A higher --concurrency gives more samples."
_TOO_QUICK = (
    "The prompt took so little time that its samples show the jitter of a request, and give no "
    "interval for the speed of prefill. A longer context does."
)
_HITS_UNKNOWN = (
    "The server does not say what it took from its cache. "
    "Turn on its /metrics, or its count of cached tokens in the usage."
)


def summarise_prefill(observation: Observation) -> Summary:
    tally = RequestTally(observation.conditions)
    for batch in observation.records:
        tally.add(batch)
    # One token a request is too few to say anything about the output.
    tally.short_replies.count = 0
    cell = observation.spec.place.cell("valid")
    summary = Summary(cell, tally.facts())
    completed = observation.records.completed()
    if completed.is_empty():
        summary.why_unmeasured = NO_TOKEN_ARRIVED
        return summary

    # If a parser swallowed the one token, the end of the request stops the clock.
    first_tokens_ns = completed.column("first_token_ns")
    stops_ns = np.where(first_tokens_ns > 0, first_tokens_ns, completed.column("end_ns"))
    ttft_ms = np.maximum(stops_ns - completed.column("sent_ns"), 1) / 1e6
    counted = completed.column("prompt_tokens")
    sizes = completed.gather(lambda batch: batch.prompt_sizes)
    rounds = [list(own) for _, own in groupby(observation.samples, lambda sample: sample.round)]
    cached = _cached_tokens(completed, rounds)
    computed = sizes if cached is None else np.maximum(sizes - cached, 1)

    calibration = observation.conditions.calibration
    # A template that nobody counted is taken for half of the longest, and may be that much off.
    template = (
        thresholds.TEMPLATE_TOKENS / 2 if calibration and calibration.leaves_out_template else 0
    )
    template_error = template / (max(int(sizes.min()), 1) + template)

    speeds = (computed + template) / ttft_ms * 1e3
    rate = median_rate(speeds)
    if rate.low and rate.high:
        rate = Rate(rate.tok_s, rate.low * (1 - template_error), rate.high * (1 + template_error))
    precision = _precision(rate, speeds)
    is_only_jitter = (
        np.median(ttft_ms) < thresholds.JITTERY_TTFT_MS
        and isinstance(precision, Precision)
        and precision.margin > thresholds.IMPRECISE
    )
    cell.set_total(Rate(rate.tok_s) if is_only_jitter else rate)
    cell.token_basis = "usage" if counted.all() else "estimate"
    cell.prompt_tokens = round(float(np.median(sizes)))
    cell.ttft_ms = float(np.median(ttft_ms))
    cell.latencies["ttft"] = percentiles_of(ttft_ms)
    cell.completed_requests = len(sizes)
    cell.failed_requests = tally.errors.count
    tally.set_columns(cell)

    _note_tokens_before_the_first_chunk(completed, tally.hidden)
    add_client_use(summary, observation.course.meter)
    summary.facts.append(
        Estimates(has_uncounted_prompts=not counted.all(), template_error=template_error)
    )
    summary.facts.append(Unknown(Precision, _TOO_QUICK) if is_only_jitter else precision)
    summary.facts.append(_warm_samples(observation, cached, sizes, tally))
    summary.facts.append(_foreign_requests(observation, rounds))
    add_first_tokens_by_target(summary, observation)
    if rounds:
        # The readings before and after a round are of an idle GPU.
        add_gpu_figures(summary, rounds[-1][1:-1], observation.conditions)
    return summary


def _precision(rate: Rate, speeds: Floats) -> Precision | Unknown | None:
    """Two samples give no interval, but the rate is no surer than they agree."""
    if rate.margin is not None:
        return Precision(rate.margin, _MORE_SAMPLES)
    apart = float(np.ptp(speeds)) / 2 / rate.tok_s
    if apart > thresholds.IMPRECISE:
        return Precision(apart, _MORE_SAMPLES)
    if apart > thresholds.PAIR_APART:
        return Unknown(Precision, f"Two samples disagree, and give no interval. {_MORE_SAMPLES}")
    return None


def _note_tokens_before_the_first_chunk(completed: Records, hidden: Hidden) -> None:
    """A server that refuses a reply of one token may make several before it shows any."""
    unseen = completed.gather(_made_before_the_first_arrival)
    # One more may be an end token that was counted.
    hidden.delay_prefill = bool(np.median(unseen) >= thresholds.UNSEEN_TOKENS)
    hidden.tokens = int(unseen.sum()) if hidden.delay_prefill else 0


def _made_before_the_first_arrival(batch: Batch) -> Floats:
    tokens = batch["output_tokens"]
    # With no count from the server, a reply that shows little of its length may have hidden it.
    is_counted = batch.equals("counted_by", "running") | batch.equals("counted_by", "total")
    may_be_whole = ~batch.has("finish_reason") | batch.matches("finish_reason", AT_A_LIMIT)
    may_hide = ~is_counted & may_be_whole & (2 * tokens < batch["max_tokens"])
    made = np.where(may_hide, batch["max_tokens"], tokens)
    came_later = batch.times > batch["first_token_ns"][batch.owners]
    return np.asarray(made - batch.per_request(batch.tokens * came_later) - 1).clip(min=0)


def _cached_tokens(completed: Records, rounds: _Rounds) -> Floats | None:
    """Of each sample, by its usage or else by the server's counter; None if neither tells."""
    cached = completed.column("cached_tokens").astype(np.float64)
    hits = [counters.cache_hits(samples) for samples in rounds]
    if not cached.any() and any(count is not None for count in hits):
        return np.full(len(cached), sum(count or 0 for count in hits) / len(cached))
    return cached if completed.gather(lambda batch: batch.has("cached_tokens")).any() else None


def _warm_samples(
    observation: Observation, cached: Floats | None, sizes: Ints, tally: RequestTally
) -> WarmSamples | Unknown:
    calibration = observation.conditions.calibration
    if calibration is None:
        return Unknown(WarmSamples, NEVER_STORED)
    if cached is None:
        return Unknown(WarmSamples, _HITS_UNKNOWN)
    return structs.replace(warm_samples(cached, sizes, calibration), samples=tally.errors.requests)


def warm_samples(cached: Floats | Ints, sizes: Ints, calibration: Calibration) -> WarmSamples:
    tolerance = np.maximum(thresholds.WARM_SHARE * sizes, thresholds.PROMPT_TOLERANCE_TOKENS)
    return WarmSamples(
        samples=len(sizes),
        warm=int((cached > calibration.template_tokens + tolerance).sum()),
        highest_cached_share=float((cached / sizes).max()),
    )


def _foreign_requests(observation: Observation, rounds: _Rounds) -> ForeignRequests | Unknown:
    if observation.conditions.engine.gauges_lag:
        return Unknown(ForeignRequests, "The server's gauges lag too much for a prefill.")
    by_round = [
        counters.foreign_requests(observation, samples, _READINGS_IN_A_ROUND)
        for samples in rounds or [[]]
    ]
    known = [fact for fact in by_round if isinstance(fact, ForeignRequests)]
    return max(known, key=lambda fact: fact.count) if known else by_round[0]
