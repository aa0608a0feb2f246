"""What the server's counters and gauges say of a cell."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from msgspec import structs

from llmload.analysis import thresholds
from llmload.analysis.facts import ForeignRequests, Preemptions, TokenCounts, Unknown
from llmload.analysis.verdict import Summary
from llmload.model.observation import Observation
from llmload.model.records import Ints, Records
from llmload.model.server import Sample

_NO_COUNTERS = "The server's counters could not be read. Turn on its /metrics, or give --metrics."
_COUNTER_FELL = (
    "A counter of the server fell, so its readings are not all of one process. "
    "If there are replicas, name each one with --metrics."
)
_NO_LIVE_COUNTER = "No live token counter of the server ran through the cell."
_TOO_FEW_SAMPLES = "The cell was too short to sample the server's gauges. A longer one has them."


class CounterSpan(NamedTuple):
    """Two samples between which the live token counter can be subtracted."""

    first: Sample
    last: Sample

    @property
    def tokens(self) -> int:
        return (self.last.generated_tokens or 0) - (self.first.generated_tokens or 0)


def with_usable_counters(observation: Observation) -> Observation:
    """Counters that do not speak for the whole server are taken out of the samples."""
    conditions = observation.conditions
    why_not = conditions.deployment.why_no_counters
    if not why_not and not _has_fallen(observation.samples):
        return observation
    deployment = structs.replace(conditions.deployment, why_no_counters=why_not or _COUNTER_FELL)
    only_gpus = [
        Sample(
            round=one.round,
            sent_ns=one.sent_ns,
            received_ns=one.received_ns,
            gpus_ns=one.gpus_ns,
            gpus=one.gpus,
        )
        for one in observation.samples
    ]
    conditions = structs.replace(conditions, deployment=deployment)
    return replace(observation, conditions=conditions, samples=only_gpus)


def _has_fallen(samples: Sequence[Sample]) -> bool:
    for before, after in pairwise(samples):
        pairs = [(before.cached_tokens, after.cached_tokens)]
        if before.epoch == after.epoch:
            pairs.append((before.generated_tokens, after.generated_tokens))
        # A server may be started again between the rounds of a resumed prefill.
        if before.round == after.round and any(
            earlier is not None and later is not None and later < earlier
            for earlier, later in pairs
        ):
            return True
    return False


def why_no_counters(observation: Observation) -> str:
    return observation.conditions.deployment.why_no_counters or _NO_COUNTERS


def since(observation: Observation, start_ns: int) -> list[Sample]:
    return [sample for sample in observation.samples if sample.received_ns >= start_ns]


def rise(readings: Iterable[int | None]) -> int | None:
    known = [reading for reading in readings if reading is not None]
    return max(0, known[-1] - known[0]) if len(known) > 1 else None


def cache_hits(samples: Iterable[Sample]) -> int | None:
    return rise(sample.cached_tokens for sample in samples)


def live_spans(samples: Iterable[Sample]) -> list[CounterSpan]:
    """The longest that there are."""
    counted = (sample for sample in samples if sample.generated_tokens is not None)
    epochs = (list(group) for _, group in groupby(counted, lambda sample: sample.epoch))
    return [CounterSpan(epoch[0], epoch[-1]) for epoch in epochs if len(epoch) > 1]


def add_token_counts(
    summary: Summary, observation: Observation, spans: Sequence[CounterSpan], step_ns: float
) -> TokenCounts | None:
    """Sets our count against the live counter's, over the same stretches of time."""
    if not spans:
        message = _NO_LIVE_COUNTER if _gauged(observation.samples) else why_no_counters(observation)
        summary.facts.append(Unknown(TokenCounts, message))
        return None
    slack_ns = int(step_ns) + thresholds.COUNTER_DELAY_NS

    def when(sample: Sample) -> tuple[int, int, int]:
        """The earliest, likeliest and latest moment whose tokens it may have counted."""
        return sample.sent_ns - slack_ns, sample.middle_ns, sample.received_ns + slack_ns

    moments = np.array([[when(span.first), when(span.last)] for span in spans], np.int64)
    arrived = observation.records.tokens_by(moments.ravel()).reshape(moments.shape).sum(axis=0)
    start_earliest, start, start_latest = arrived[0].tolist()
    end_earliest, end, end_latest = arrived[1].tolist()
    left_out = 0
    if observation.conditions.engine.counter_skips_first_tokens:
        left_out = _first_tokens_between(observation.records, moments[:, 0, 0], moments[:, 1, 2])
    counts = TokenCounts(
        server=sum(span.tokens for span in spans),
        ours=end - start,
        ours_at_least=max(0, end_earliest - start_latest - left_out),
        ours_at_most=end_latest - start_earliest,
        streams=observation.spec.place.concurrency or 1,
    )
    summary.facts.append(counts)
    summary.cell.server_tokens = counts.server
    summary.cell.client_tokens = counts.ours
    return counts


def _first_tokens_between(records: Records, starts_ns: Ints, ends_ns: Ints) -> int:
    count = 0
    for batch in records:
        first_ns = batch["first_token_ns"][:, None]
        count += int(((first_ns >= starts_ns) & (first_ns <= ends_ns)).sum())
    return count


def _gauged(samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.running is not None]


def _sums_before(times_ns: Ints, values: Ints, moments_ns: Ints) -> Ints:
    order = np.argsort(times_ns)
    sums = np.concatenate([[0], np.cumsum(values[order])])
    return np.asarray(sums[np.searchsorted(times_ns[order], moments_ns)], np.int64)


def _our_requests(records: Records, samples: Sequence[Sample]) -> Ints:
    """The most requests of ours that the server could have been holding at each sample."""
    earliest_ns = np.array([sample.sent_ns for sample in samples]) - thresholds.GAUGE_DELAY_NS
    latest_ns = np.array([sample.received_ns for sample in samples])
    held = np.zeros(len(samples), np.int64)
    for batch in records:
        # An engine takes each input of a batch of embeddings for a request.
        requests = batch["inputs"].clip(min=1)
        held += _sums_before(batch["start_ns"], requests, latest_ns)
        held -= _sums_before(batch["end_ns"], requests, earliest_ns)
    return held


def foreign_requests(
    observation: Observation, samples: Sequence[Sample], least: int = thresholds.PERSISTENT_SAMPLES
) -> ForeignRequests | Unknown:
    """It takes `least` samples to believe a gauge."""
    gauged = _gauged(samples)
    if len(gauged) < least:
        return Unknown(
            ForeignRequests, _TOO_FEW_SAMPLES if gauged else why_no_counters(observation)
        )
    seen = np.array([(sample.running or 0) + (sample.waiting or 0) for sample in gauged])
    extra = seen - _our_requests(observation.records, gauged)
    extra = extra[extra > 0]
    persists = len(extra) >= max(least, thresholds.PERSISTENT_SHARE * len(gauged))
    return ForeignRequests(float(np.median(extra)) if persists else 0)


def preemptions(observation: Observation) -> Preemptions | Unknown | None:
    count = rise(sample.preemptions for sample in observation.samples)
    if count is not None:
        return Preemptions(count)
    if not observation.conditions.engine.preempts:
        return None
    if _gauged(observation.samples):
        return Unknown(Preemptions, "The server gave no count of the requests that it evicted.")
    return Unknown(Preemptions, why_no_counters(observation))


def acceptance(samples: Sequence[Sample]) -> float | None:
    """The share of drafted tokens that speculative decoding kept."""
    drafted = rise(sample.draft_tokens for sample in samples)
    if drafted:
        return (rise(sample.accepted_tokens for sample in samples) or 0) / drafted
    gauges = [sample.acceptance for sample in samples if sample.acceptance]
    return median(gauges) if gauges else None
