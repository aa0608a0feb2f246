"""The figures and facts of a prefill cell, from its cold samples."""

from itertools import groupby

import numpy as np

from llmload.analysis import counters, thresholds
from llmload.analysis.checks.answers import NEVER_STORED
from llmload.analysis.distribution import percentiles_of
from llmload.analysis.facts import ForeignRequests, Unknown, WarmSamples
from llmload.analysis.gpus import add_gpu_figures
from llmload.analysis.interval import relative_margin
from llmload.analysis.requests import RequestTally
from llmload.analysis.verdict import NO_TOKEN_ARRIVED, Summary
from llmload.model.observation import Observation
from llmload.model.records import Ints, Records
from llmload.model.server import Sample

#: The server's samples around each round of warming.
_Rounds = list[list[Sample]]
#: A round has one reading of the counters before it, and one after.
_READINGS_IN_A_ROUND = 2


def summarise_prefill(observation: Observation) -> Summary:
    tally = RequestTally(observation.conditions, final_counts_suffice=True)
    for batch in observation.records:
        tally.add(batch)
    # One token a request is too few to say anything about the output.
    tally.estimates.replies = 0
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
    sizes = np.where(counted > 0, counted, completed.column("intended_prompt_tokens"))
    speeds = sizes / ttft_ms * 1e3

    cell.set_total(float(np.median(speeds)), relative_margin(speeds))
    cell.prompt_tokens = round(float(np.median(sizes)))
    cell.ttft_ms = float(np.median(ttft_ms))
    cell.latencies["ttft"] = percentiles_of(ttft_ms)
    cell.completed_requests = len(sizes)
    cell.failed_requests = tally.errors.count
    tally.set_clock_columns(cell)
    tally.estimates.has_uncounted_prompts = not counted.all()

    rounds = [list(own) for _, own in groupby(observation.samples, lambda sample: sample.round)]
    summary.facts.append(_warm_samples(observation, completed, sizes, rounds, tally))
    summary.facts.append(_foreign_requests(observation, rounds))
    if rounds:
        # The readings before and after a round are of an idle GPU.
        add_gpu_figures(summary, rounds[-1][1:-1], observation.conditions)
    return summary


def _warm_samples(
    observation: Observation, completed: Records, sizes: Ints, rounds: _Rounds, tally: RequestTally
) -> WarmSamples | Unknown:
    calibration = observation.conditions.calibration
    if calibration is None:
        return Unknown(WarmSamples, NEVER_STORED)
    cached = completed.column("cached_tokens").astype(np.float64)
    if not cached.any():
        hits = sum(counters.cache_hits(samples) or 0 for samples in rounds)
        cached = np.full(len(sizes), hits / len(sizes))
    tolerance = np.maximum(thresholds.WARM_SHARE * sizes, thresholds.PROMPT_TOLERANCE_TOKENS)
    return WarmSamples(
        samples=tally.errors.requests,
        warm=int((cached > calibration.template_tokens + tolerance).sum()),
        highest_cached_share=float((cached / sizes).max()),
    )


def _foreign_requests(observation: Observation, rounds: _Rounds) -> ForeignRequests | Unknown:
    if observation.conditions.engine.gauges_lag:
        return Unknown(ForeignRequests, "The server's gauges lag too much for a prefill.")
    by_round = [
        counters.foreign_requests(observation.records, samples, _READINGS_IN_A_ROUND)
        for samples in rounds or [[]]
    ]
    known = [fact for fact in by_round if isinstance(fact, ForeignRequests)]
    return max(known, key=lambda fact: fact.count) if known else by_round[0]
