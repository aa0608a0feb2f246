"""A cell's figures for each of its servers, and whether one is slower than its peers."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.distribution import Distribution
from llmload.analysis.facts import SlowTarget, SlowTargets
from llmload.analysis.parts import add_by_part, target_indexes
from llmload.analysis.verdict import Summary
from llmload.model.cell import TargetFigures
from llmload.model.observation import Observation
from llmload.model.records import Batch, Floats, Ints, Mask

_IN_WORDS = {"itl": "time between tokens", "ttft": "TTFT", "latency": "latency"}


class TargetTally:
    """With one server and no `--target`, it does nothing."""

    def __init__(self, observation: Observation) -> None:
        self._names = observation.conditions.deployment.targets
        self._embeds = observation.spec.lane.embeds
        self._tokens, self._completed, self._failed = np.zeros((3, len(self._names)))
        self._latencies = {name: [Distribution() for _ in self._names] for name in _IN_WORDS}

    def __bool__(self) -> bool:
        return bool(self._names)

    def sums(self, batch: Batch, values: Floats | Ints | Mask) -> Floats:
        """Of a value of each request, for each server."""
        return np.bincount(target_indexes(batch, self._names), values, len(self._names)).astype(
            np.float64
        )

    def add_tokens(self, batch: Batch, tokens: Floats | Ints) -> None:
        """Those of each request that are in the cell's total."""
        if self:
            self._tokens += self.sums(batch, tokens)

    def add_outcomes(self, batch: Batch, counts: Mask | bool = True) -> None:
        """`counts` picks among those that completed."""
        if self:
            self._completed += self.sums(batch, batch.equals("outcome", "completed") & counts)
            self._failed += self.sums(batch, batch.has("error_kind"))

    def add_latencies(self, batch: Batch, latencies_ms: Mapping[str, Floats]) -> None:
        for name in self._latencies.keys() & latencies_ms.keys() if self else ():
            if name == "latency" or not self._embeds:
                add_by_part(
                    self._latencies[name], target_indexes(batch, self._names), latencies_ms[name]
                )

    def add_to(self, summary: Summary, streams: Floats | None = None) -> None:
        """The cell must have its total. `streams` are each server's, where those are fixed."""
        if not self:
            return
        each_token = (summary.cell.total_tok_s or 0) / max(self._tokens.sum(), 1)
        summary.cell.targets = [
            TargetFigures(
                target=name,
                requests=int(self._completed[index]),
                failed_requests=int(self._failed[index]),
                total_tok_s=float(self._tokens[index] * each_token) if self._tokens.any() else None,
                ttft_p50_ms=self._latencies["ttft"][index].statistic("p50"),
                ttft_p99_ms=self._latencies["ttft"][index].statistic("p99"),
                itl_p50_ms=self._latencies["itl"][index].statistic("p50"),
                latency_p50_ms=self._latencies["latency"][index].statistic("p50"),
                latency_p99_ms=self._latencies["latency"][index].statistic("p99"),
            )
            for index, name in enumerate(self._names)
        ]
        slow: dict[str, SlowTarget] = {}
        # Where a reply is streamed, its latency is mostly its length.
        for name in ["latency"] if self._embeds else ["itl", "ttft"]:
            for one in self._slow_in(name, streams):
                slow.setdefault(one.target, one)
        summary.facts.append(SlowTargets(sorted(slow.values(), key=lambda one: -one.ratio)))

    def _slow_in(self, name: str, streams: Floats | None) -> Iterator[SlowTarget]:
        # A time between tokens is itself a mean of many.
        fewest = 1 if name == "itl" else thresholds.SLOW_TARGET_REQUESTS
        medians = {
            index: _Median(values)
            for index, values in enumerate(self._latencies[name])
            if values.count >= fewest
        }
        by_speed = sorted(medians, key=lambda index: medians[index].ms)
        for index, own in medians.items():
            peers = [
                medians[other]
                for other in by_speed
                # One with more streams than another is slower by no fault of its own.
                if other != index and (streams is None or _is_as_busy(streams, other, index))
            ]
            if peers and own.is_surely_above(usual := peers[len(peers) // 2], name):
                yield SlowTarget(self._names[index], _IN_WORDS[name], own.ms, usual.ms)


def _is_as_busy(streams: Sequence[float] | Floats, peer: int, own: int) -> bool:
    return bool(streams[peer] >= thresholds.AS_MANY_STREAMS * streams[own])


class _Median:
    """With the values between which it lies, but for a small chance."""

    def __init__(self, values: Distribution) -> None:
        reach = min(50 * thresholds.SURE_DEVIATIONS / math.sqrt(values.count), 50)
        self.low_ms, self.ms, self.high_ms = (
            values.statistic(f"p{50 + side * reach}") or 0.0 for side in (-1, 0, 1)
        )

    def is_surely_above(self, peer: "_Median", name: str) -> bool:
        least_ms = 0 if name == "itl" else thresholds.SLOW_TARGET_MS
        is_far = self.ms > max(thresholds.SLOW_TARGET * peer.ms, peer.ms + least_ms)
        return is_far and self.low_ms > peer.high_ms


def add_first_tokens_by_target(summary: Summary, observation: Observation) -> None:
    """For a prefill or an injection, whose rate is no sum over servers."""
    tally = TargetTally(observation)
    for batch in observation.records if tally else ():
        tally.add_outcomes(batch)
        if observation.spec.intruder:
            batch = batch.where(batch["conversation"] == observation.spec.place.concurrency)
        tally.add_latencies(batch, {"ttft": batch.wait_ms("sent_ns", "first_token_ns")})
    tally.add_to(summary)
